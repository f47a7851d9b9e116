//! Mosquitto with QoS 1 and no persistence. With it, it would still only save now and then.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Queue;
use crate::node::{self, Process};

const TOPIC: &[u8] = b"bench";
const CONNECT: u8 = 0x10;
const CONNECTED: u8 = 0x20;
const PUBLISH_ONCE_OR_MORE: u8 = 0x32;
const PUBLISHED: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;

pub struct Mosquitto {
    _process: Process,
    address: SocketAddr,
    publisher: TcpStream,
}

fn packet(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let rest = parts.concat();
    let mut packet = vec![kind];
    let mut length = rest.len();
    while length >= 128 {
        packet.push(length as u8 | 128);
        length /= 128;
    }
    [packet, vec![length as u8], rest].concat()
}

fn text(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// Opens a session that the broker keeps, with what is published for it, while the client is away.
fn connect(address: SocketAddr, client: &str) -> Result<TcpStream> {
    let mut stream = node::connect(address)?;
    let mut answer = [0; 4];
    stream
        .write_all(&packet(CONNECT, &[&text(b"MQTT"), &[4, 0, 0, 0], &text(client.as_bytes())]))?;
    stream.read_exact(&mut answer)?;
    ensure!(answer[0] == CONNECTED && answer[3] == 0, "Mosquitto refused the connection");
    Ok(stream)
}

impl Mosquitto {
    /// Starts a broker that queues, in RAM, for one subscriber that is away.
    pub fn start(folder: &Path) -> Result<Self> {
        let address = node::free_address()?;
        let settings = folder.join("mosquitto.conf");
        let lines = "allow_anonymous true\npersistence false\nmax_queued_messages 0\nmax_inflight_messages 100\nset_tcp_nodelay true\nlog_dest none";
        std::fs::write(&settings, format!("listener {} 127.0.0.1\n{lines}\n", address.port()))?;
        let start = |program| Command::new(program).arg("-c").arg(&settings).spawn();
        let child = start("mosquitto").or_else(|_| start("/usr/sbin/mosquitto"));
        let process = Process(child.context("cannot run mosquitto; install Debian's mosquitto")?);
        let mut subscriber = connect(address, "subscriber")?;
        subscriber.write_all(&packet(SUBSCRIBE, &[&[0, 1], &text(TOPIC), &[1]]))?;
        subscriber.read_exact(&mut [0; 5])?;
        drop(subscriber);
        Ok(Self { _process: process, address, publisher: connect(address, "publisher")? })
    }

    /// Checks that it really queued what was sent.
    pub fn check_queued(&self) -> Result<()> {
        let mut first = [0];
        connect(self.address, "subscriber")?.read_exact(&mut first)?;
        ensure!(first[0] & 0xF7 == PUBLISH_ONCE_OR_MORE, "Mosquitto kept nothing");
        Ok(())
    }
}

impl Queue for Mosquitto {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let publish = |id: usize| {
            packet(
                PUBLISH_ONCE_OR_MORE,
                &[&text(TOPIC), &(id as u16).to_be_bytes(), &crate::body()],
            )
        };
        if in_flight == 1 {
            let one = publish(1);
            let publisher = &mut self.publisher;
            return Ok((0..count).try_for_each(|_| {
                publisher.write_all(&one).and(publisher.read_exact(&mut [0; 4]))
            })?);
        }
        // In halves, so that the broker always has work.
        let halves = [1..=in_flight / 2, in_flight / 2 + 1..=in_flight]
            .map(|ids| ids.flat_map(publish).collect::<Vec<_>>());
        let rounds = 2 * count / in_flight;
        let mut answers = vec![0; 4 * in_flight / 2];
        for round in 0..=rounds {
            if round < rounds {
                self.publisher.write_all(&halves[round % 2])?;
            }
            if round > 0 {
                self.publisher.read_exact(&mut answers)?;
                ensure!(
                    answers.chunks(4).all(|answer| answer[0] == PUBLISHED),
                    "Mosquitto refused a message"
                );
            }
        }
        Ok(())
    }

    /// The broker sets how many are in flight. It walks them all for each, so more would be slower.
    fn drain(&mut self, count: usize, _: usize) -> Result<()> {
        let mut stream = BufReader::with_capacity(1 << 20, connect(self.address, "subscriber")?);
        let mut one = packet(PUBLISH_ONCE_OR_MORE, &[&text(TOPIC), &[0, 0], &crate::body()]);
        let id = one.len() - crate::BODY_BYTES - 2;
        let mut answers = Vec::new();
        for _ in 0..count {
            stream.read_exact(&mut one)?;
            ensure!(one.ends_with(&crate::body()), "a body was wrong");
            answers.extend([PUBLISHED, 2, one[id], one[id + 1]]);
            if stream.buffer().len() < one.len() {
                stream.get_mut().write_all(&std::mem::take(&mut answers))?;
            }
        }
        Ok(())
    }
}
