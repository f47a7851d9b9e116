//! A client of HTTP that can leave an answer unread, and that reads chunked ones.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::{Node, PATIENCE, text};

pub const FLAGS: [&str; 2] = ["--http", "127.0.0.1:0"];

/// Where a node serves HTTP, which changes each time that it starts.
pub fn address_of(node: &Node) -> String {
    let log = node.log();
    log.rsplit_once("console are at http://").unwrap().1.split_once('/').unwrap().0.to_owned()
}

/// Sends a request. `request` is a method and a path, and each of the `headers` ends with CRLF.
pub fn begin(address: &str, request: &str, headers: &str, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = if headers.contains("Content-Length") {
        String::new()
    } else {
        format!("Content-Length: {}\r\n", body.len())
    };
    let head = format!("{request} HTTP/1.1\r\nHost: {address}\r\n{length}{headers}\r\n");
    stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body)).unwrap();
    stream
}

pub fn call(address: &str, request: &str, body: &[u8]) -> Reply {
    Reply::to(begin(address, request, "", body))
}

/// An answer of which only the head has been read.
pub struct Reply {
    pub status: u16,
    head: String,
    rest: BufReader<TcpStream>,
}

impl Reply {
    pub fn to(stream: TcpStream) -> Self {
        let mut rest = BufReader::new(stream);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            assert_ne!(
                rest.read_until(b'\n', &mut head).unwrap(),
                0,
                "the answer ended at {head:?}"
            );
        }
        let head = text(&head);
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), rest }
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn bytes(mut self) -> Vec<u8> {
        let mut body =
            vec![0; self.header("content-length").map_or(0, |length| length.parse().unwrap())];
        self.rest.read_exact(&mut body).unwrap();
        while self.header("transfer-encoding") == Some("chunked") {
            let mut line = String::new();
            self.rest.read_line(&mut line).unwrap();
            let mut chunk = vec![0; usize::from_str_radix(line.trim(), 16).unwrap() + 2];
            self.rest.read_exact(&mut chunk).unwrap();
            match &chunk[..chunk.len() - 2] {
                [] => break,
                chunk => body.extend_from_slice(chunk),
            }
        }
        body
    }

    pub fn text(self) -> String {
        text(&self.bytes())
    }

    pub fn json(self) -> Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }
}
