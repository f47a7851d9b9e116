//! Any server of MQTT 3.1.1, at QoS 1.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use super::Queue;
use crate::node::{self, Process};

pub const TOPIC: &[u8] = b"bench";
const CONNECT: u8 = 0x10;
const CONNECTED: u8 = 0x20;
const PUBLISH_ONCE_OR_MORE: u8 = 0x32;
const PUBLISHED: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;

pub struct MqttServer {
    pub process: Process,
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
    ensure!(answer[0] == CONNECTED && answer[3] == 0, "the server refused the connection");
    Ok(stream)
}

impl MqttServer {
    /// Takes a server that has just been started.
    pub fn new(process: Process, address: SocketAddr) -> Result<Self> {
        Ok(Self { process, address, publisher: connect(address, "publisher")? })
    }

    /// Connects a client with a persistent session, and subscribes it at QoS 1.
    pub fn subscriber(&self, client: &str, topic: &[u8]) -> Result<TcpStream> {
        let mut subscriber = connect(self.address, client)?;
        subscriber.write_all(&packet(SUBSCRIBE, &[&[0, 1], &text(topic), &[1]]))?;
        let mut answer = [0; 5];
        subscriber.read_exact(&mut answer)?;
        ensure!(answer[4] == 1, "the server refused the subscription");
        Ok(subscriber)
    }

    /// Has the server queue what is sent, for one subscriber that is away.
    pub fn with_absent_subscriber(self) -> Result<Self> {
        self.subscriber("subscriber", TOPIC)?;
        Ok(self)
    }

    /// Checks that it really queued what was sent.
    pub fn check_queued(&self) -> Result<()> {
        let mut first = [0];
        connect(self.address, "subscriber")?.read_exact(&mut first)?;
        ensure!(first[0] & 0xF7 == PUBLISH_ONCE_OR_MORE, "the server kept nothing");
        Ok(())
    }
}

/// Takes and acknowledges the messages that have come to a subscriber, or waits for one. Returns how
/// many there were.
pub fn take(stream: &mut BufReader<TcpStream>) -> Result<usize> {
    let body = crate::body();
    let mut one = packet(PUBLISH_ONCE_OR_MORE, &[&text(TOPIC), &[0, 0], &body]);
    let id = one.len() - body.len() - 2;
    let mut answers = Vec::new();
    while answers.is_empty() || stream.buffer().len() >= one.len() {
        stream.read_exact(&mut one)?;
        ensure!(one.ends_with(&body), "a body was wrong");
        answers.extend([PUBLISHED, 2, one[id], one[id + 1]]);
    }
    stream.get_mut().write_all(&answers)?;
    Ok(answers.len() / 4)
}

impl Queue for MqttServer {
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
                    "the server refused a message"
                );
            }
        }
        Ok(())
    }

    /// The server sets how many are in flight.
    fn drain(&mut self, count: usize, _: usize) -> Result<()> {
        let mut stream = BufReader::with_capacity(1 << 20, connect(self.address, "subscriber")?);
        let mut taken = 0;
        while taken < count {
            taken += take(&mut stream)?;
        }
        Ok(())
    }
}
