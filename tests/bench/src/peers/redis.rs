//! Redis streams with `appendfsync always`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Queue;
use crate::node::{self, Process};

pub struct Redis {
    pub process: Process,
    stream: BufReader<TcpStream>,
    line: String,
}

fn command(out: &mut Vec<u8>, words: &[&[u8]]) {
    out.extend(format!("*{}\r\n", words.len()).bytes());
    for word in words {
        out.extend(format!("${}\r\n", word.len()).bytes());
        out.extend(*word);
        out.extend(b"\r\n");
    }
}

impl Redis {
    /// Starts a server, and returns once it has loaded what the folder holds.
    pub fn start(folder: &Path) -> Result<Self> {
        let address = node::free_address()?;
        let mut server = Command::new("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        // Rewriting the log in the background would only slow it down here.
        server.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
        let child = server.arg("--dir").arg(folder).stdout(Stdio::null()).spawn();
        let process =
            Process(child.context("cannot run redis-server; install Debian's redis-server")?);
        let stream = node::connect(address)?;
        let mut redis = Self {
            process,
            stream: BufReader::with_capacity(1 << 20, stream),
            line: String::new(),
        };
        while let Err(error) = redis.call(&[b"XLEN", b"bench"]) {
            ensure!(error.to_string().contains("LOADING"), error);
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(redis)
    }

    /// Reads one reply, and adds its strings to `strings`.
    fn reply(&mut self, strings: &mut Vec<Vec<u8>>) -> Result<()> {
        self.line.clear();
        self.stream.read_line(&mut self.line)?;
        match self.line.trim_end().split_at_checked(1).context("Redis closed the connection")? {
            ("+" | ":", _) | (_, "-1") => {}
            ("$", length) => {
                let mut string = vec![0; length.parse::<usize>()? + 2];
                self.stream.read_exact(&mut string)?;
                string.truncate(string.len() - 2);
                strings.push(string);
            }
            ("*", count) => (0..count.parse::<usize>()?).try_for_each(|_| self.reply(strings))?,
            (_, error) => bail!("Redis: {error}"),
        }
        Ok(())
    }

    fn call(&mut self, words: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let mut request = Vec::new();
        let mut strings = Vec::new();
        command(&mut request, words);
        self.stream.get_mut().write_all(&request)?;
        self.reply(&mut strings).map(|()| strings)
    }
}

impl Queue for Redis {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let mut batch = Vec::new();
        let mut ids = Vec::new();
        (0..in_flight)
            .for_each(|_| command(&mut batch, &[b"XADD", b"bench", b"*", b"b", &crate::body()]));
        for _ in 0..count / in_flight {
            self.stream.get_mut().write_all(&batch)?;
            (0..in_flight).try_for_each(|_| self.reply(&mut ids))?;
            ids.clear();
        }
        Ok(())
    }

    /// Reads and acknowledges `count` messages as a consumer group does. They are not deleted,
    /// which would cost Redis more.
    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()> {
        self.call(&[b"XGROUP", b"CREATE", b"bench", b"g", b"0"])?;
        let batch = in_flight.to_string();
        let mut request = Vec::new();
        // Each acknowledgement shares a round trip with the next read, as Postroad's does.
        for round in 0..count / in_flight {
            let mut strings = Vec::new();
            command(
                &mut request,
                &[
                    b"XREADGROUP",
                    b"GROUP",
                    b"g",
                    b"c",
                    b"COUNT",
                    batch.as_bytes(),
                    b"STREAMS",
                    b"bench",
                    b">",
                ],
            );
            self.stream.get_mut().write_all(&std::mem::take(&mut request))?;
            (0..=round.min(1)).try_for_each(|_| self.reply(&mut strings))?;
            // The stream's name, then an id, a field and a value for each message.
            ensure!(strings.len() == 1 + 3 * in_flight, "Redis gave too few messages");
            let ids = strings[1..].iter().step_by(3).map(Vec::as_slice);
            command(
                &mut request,
                &[&b"XACK"[..], b"bench", b"g"].into_iter().chain(ids).collect::<Vec<_>>(),
            );
        }
        self.stream.get_mut().write_all(&request)?;
        self.reply(&mut Vec::new())
    }
}
