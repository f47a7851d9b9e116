//! RabbitMQ with one quorum queue, which syncs before it confirms. It speaks AMQP 0-9-1.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Queue;
use crate::node::{self, Process};
use crate::{BODY_BYTES, body};

/// Debian's `rabbitmq-server` on the path only wraps this, to change user.
const PROGRAM: &str = "/usr/lib/rabbitmq/bin/rabbitmq-server";
const METHOD: u8 = 1;
const BASIC: u16 = 60;

pub struct RabbitMq {
    _processes: [Process; 2],
    amqp: SocketAddr,
    pub stomp: SocketAddr,
}

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long(payload), &[0xCE]].concat()
}

fn method(class: u16, method: u16, arguments: &[&[u8]]) -> Vec<u8> {
    let payload = [&class.to_be_bytes()[..], &method.to_be_bytes(), &arguments.concat()].concat();
    frame(METHOD, (class != 10).into(), &payload)
}

/// A channel on which publishes are confirmed, and the queue `bench` is declared.
pub struct Channel {
    stream: BufReader<TcpStream>,
    published: u64,
    confirmed: u64,
}

impl Channel {
    fn next(&mut self) -> Result<Vec<u8>> {
        let mut head = [0; 7];
        self.stream.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes(head[3..].try_into()?) as usize + 1];
        Ok(self.stream.read_exact(&mut payload).map(|()| payload)?)
    }

    /// The arguments of the next frame, which must be this method.
    fn expect(&mut self, class: u16, method: u16) -> Result<Vec<u8>> {
        let mut payload = self.next()?;
        let is_it = payload.starts_with([class, method].map(u16::to_be_bytes).as_flattened());
        ensure!(is_it, "RabbitMQ said {}", String::from_utf8_lossy(&payload));
        Ok(payload.split_off(4))
    }

    fn ask(&mut self, (class, number): (u16, u16), arguments: &[&[u8]]) -> Result<Vec<u8>> {
        self.stream.get_mut().write_all(&method(class, number, arguments))?;
        self.expect(class, number + 1)
    }

    /// Returns how many messages it has.
    pub fn declare(&mut self) -> Result<usize> {
        let table = long(&[&short("x-queue-type")[..], b"S", &long(b"quorum")].concat());
        let answer = self.ask((50, 10), &[&[0, 0], &short("bench"), &[2], &table])?;
        Ok(u32::from_be_bytes(answer[6..10].try_into()?) as usize)
    }
}

impl Queue for Channel {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let size = (BODY_BYTES as u64).to_be_bytes();
        let header = [&BASIC.to_be_bytes()[..], &[0, 0], &size, &[0x10, 0, 2]].concat();
        let publish = method(BASIC, 40, &[&[0, 0, 0], &short("bench"), &[0]]);
        let one = [publish, frame(2, 1, &header), frame(3, 1, &body())].concat();
        let all = one.repeat(in_flight);
        let end = self.published + count as u64;
        while self.confirmed < end {
            let more = (self.confirmed + in_flight as u64).min(end) - self.published;
            if self.stream.buffer().is_empty() {
                self.stream.get_mut().write_all(&all[..more as usize * one.len()])?;
                self.published += more;
            }
            let tag = u64::from_be_bytes(self.expect(BASIC, 80)?[..8].try_into()?);
            self.confirmed = self.confirmed.max(tag);
        }
        Ok(())
    }

    /// Each acknowledgement is for a quarter of the prefetch.
    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()> {
        self.ask((BASIC, 10), &[&[0; 4], &(in_flight as u16).to_be_bytes(), &[0]])?;
        self.ask((BASIC, 20), &[&[0, 0], &short("bench"), &short("c"), &[0], &long(&[])])?;
        for number in 1..=count as u64 {
            self.expect(BASIC, 60).and(self.next())?;
            ensure!(self.next()?.starts_with(&body()), "a body was wrong");
            if number % (in_flight as u64 / 4) == 0 {
                self.stream.get_mut().write_all(&method(
                    BASIC,
                    80,
                    &[&number.to_be_bytes(), &[1]],
                ))?;
            }
        }
        self.ask((BASIC, 30), &[&short("c"), &[0]]).map(drop)
    }
}

impl RabbitMq {
    pub fn start(folder: &Path) -> Result<Self> {
        let [amqp, stomp, epmd, cluster] = [(); 4].map(|()| node::free_address());
        let amqp = amqp?;
        let stomp = stomp?;
        let epmd = epmd?.port().to_string();
        let settings = format!(
            "listeners.tcp.1 = {amqp}\nstomp.listeners.tcp.1 = {stomp}\n\
             distribution.listener.interface = 127.0.0.1\nlog.file.level = error\n"
        );
        std::fs::write(folder.join("rabbitmq.conf"), settings)?;
        std::fs::write(folder.join("plugins"), "[rabbitmq_stomp].")?;
        let cannot = "cannot run RabbitMQ; install Debian's rabbitmq-server";
        let mapper = Command::new("epmd").args(["-address", "127.0.0.1", "-port", &epmd]).spawn();
        let mapper = Process(mapper.context(cannot)?);
        let mut command = Command::new(PROGRAM);
        for (name, file) in [
            ("HOME", ""),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ] {
            command.env(name, folder.join(file));
        }
        command
            .current_dir(folder)
            .env("RABBITMQ_NODENAME", "bench@localhost")
            .env("ERL_EPMD_PORT", epmd);
        command.env("RABBITMQ_DIST_PORT", cluster?.port().to_string());
        command.env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-start_epmd false -rabbit quorum_commands_soft_limit 1024",
        );
        // With that the script becomes the server, and so killing it kills that.
        command.env("RABBITMQ_ALLOW_INPUT", "true").stdin(Stdio::piped()).stdout(Stdio::null());
        Ok(Self { _processes: [Process(command.spawn().context(cannot)?), mapper], amqp, stomp })
    }

    pub fn channel(&self) -> Result<Channel> {
        let stream = BufReader::with_capacity(1 << 20, node::connect(self.amqp)?);
        let mut channel = Channel { stream, published: 0, confirmed: 0 };
        channel.stream.get_mut().write_all(b"AMQP\0\0\x09\x01")?;
        channel.expect(10, 10)?;
        let login = [long(&[]), short("PLAIN"), long(b"\0guest\0guest"), short("en_US")].concat();
        channel.stream.get_mut().write_all(&method(10, 11, &[&login]))?;
        let tuning = channel.expect(10, 30)?;
        channel.stream.get_mut().write_all(&method(10, 31, &[&tuning[..6], &[0, 0]]))?;
        channel.ask((10, 40), &[&short("/"), &[0, 0]])?;
        channel.ask((20, 10), &[&[0]])?;
        channel.ask((85, 10), &[&[0]])?;
        channel.declare().map(|_| channel)
    }
}
