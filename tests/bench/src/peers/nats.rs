//! A JetStream stream in files, with one replica. It acknowledges before it syncs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Queue;
use crate::servers::Nats;
use crate::{BODY_BYTES, body, node};

pub struct JetStream {
    stream: BufReader<TcpStream>,
    /// The last message's first line, and its body.
    line: String,
    payload: Vec<u8>,
}

impl JetStream {
    pub fn connect(server: &Nats) -> Result<Self> {
        let mut stream = node::connect(([127, 0, 0, 1], server.port).into())?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        stream.write_all(
            b"CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB i 1\r\n",
        )?;
        Ok(Self {
            stream: BufReader::with_capacity(1 << 20, stream),
            line: String::new(),
            payload: Vec::new(),
        })
    }

    /// With the stream `bench`.
    pub fn with_stream(server: &Nats) -> Result<Self> {
        let mut client = Self::connect(server)?;
        client.call("STREAM.CREATE.bench", json!({ "name": "bench" }))?;
        Ok(client)
    }

    fn next(&mut self) -> Result<()> {
        loop {
            self.line.clear();
            ensure!(self.stream.read_line(&mut self.line)? > 0, "NATS closed the connection");
            if self.line.starts_with("PING") {
                self.stream.get_mut().write_all(b"PONG\r\n")?;
            } else if self.line.starts_with("MSG") || self.line.starts_with("HMSG") {
                let length: usize =
                    self.line.trim_end().rsplit(' ').next().unwrap_or("").parse()?;
                self.payload.resize(length + 2, 0);
                self.stream.read_exact(&mut self.payload)?;
                self.payload.truncate(length);
                return Ok(());
            }
        }
    }

    fn put(&mut self, subject: &str, text: &str) -> Result<()> {
        let frame = format!("PUB {subject} i {}\r\n{text}\r\n", text.len());
        Ok(self.stream.get_mut().write_all(frame.as_bytes())?)
    }

    /// Calls the API, and tries again while the server is starting.
    pub fn call(&mut self, method: &str, request: Value) -> Result<Value> {
        let start = Instant::now();
        loop {
            self.put(&format!("$JS.API.{method}"), &request.to_string())?;
            self.next()?;
            let answer = serde_json::from_slice::<Value>(&self.payload).ok();
            if let Some(answer) = answer.filter(|answer| answer["error"].is_null()) {
                return Ok(answer);
            }
            ensure!(start.elapsed().as_secs() < 60, "NATS said {}", self.payload.escape_ascii());
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn messages(&mut self) -> Result<usize> {
        let info = self.call("STREAM.INFO.bench", json!({}))?;
        Ok(info["state"]["messages"].as_u64().context("no count")? as usize)
    }
}

impl Queue for JetStream {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let one = [format!("PUB bench i {BODY_BYTES}\r\n").as_bytes(), &body(), b"\r\n"].concat();
        let all = one.repeat(in_flight);
        let mut sent = 0;
        for answered in 0..count {
            if self.stream.buffer().is_empty() {
                let more = count.min(answered + in_flight) - sent;
                self.stream.get_mut().write_all(&all[..more * one.len()])?;
                sent += more;
            }
            self.next()?;
            ensure!(self.payload.starts_with(b"{\"stream\""), "{}", self.payload.escape_ascii());
        }
        Ok(())
    }

    /// Acknowledges once for each batch. The stream keeps its messages.
    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let config = json!({ "durable_name": "c", "ack_policy": "all", "max_ack_pending": -1 });
        self.call(
            "CONSUMER.DURABLE.CREATE.bench.c",
            json!({ "stream_name": "bench", "config": config }),
        )?;
        for _ in 0..count / in_flight {
            self.put("$JS.API.CONSUMER.MSG.NEXT.bench.c", &in_flight.to_string())?;
            for _ in 0..in_flight {
                self.next()?;
                ensure!(self.payload.len() == BODY_BYTES, "{}", self.payload.escape_ascii());
            }
            let reply = self.line.split(' ').nth(3).context("no reply subject")?;
            let frame = format!("PUB {reply} 0\r\n\r\n");
            self.stream.get_mut().write_all(frame.as_bytes())?;
        }
        Ok(())
    }
}
