//! How much of what was written to a TCP socket its reader on this machine has yet to read.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Linux's lists of sockets, which `proc_net(5)` describes.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];

/// The bytes that are in the kernel on their way from one local port to another. It is `None` if
/// the kernel does not list both ends, as after a reset or on another system than Linux.
pub fn unread_bytes(writer_port: u16, reader_port: u16) -> Option<u64> {
    let tables = TABLES.iter().filter_map(|path| File::open(path).ok());
    let rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    let (mut unsent, mut unread) = (None, None);
    for socket in rows.filter_map(|row| Socket::parse(&row)) {
        if socket.ports == [writer_port, reader_port] {
            *unsent.get_or_insert(0) += socket.send_queue;
        } else if socket.ports == [reader_port, writer_port] {
            *unread.get_or_insert(0) += socket.receive_queue;
        }
    }
    Some(unsent? + unread?)
}

struct Socket {
    /// Its own and its peer's.
    ports: [u16; 2],
    send_queue: u64,
    receive_queue: u64,
}

impl Socket {
    fn parse(row: &str) -> Option<Self> {
        let mut fields = row.split_whitespace().skip(1);
        let mut port = || u16::from_str_radix(fields.next()?.split_once(':')?.1, 16).ok();
        let ports = [port()?, port()?];
        let (send, receive) = fields.nth(1)?.split_once(':')?;
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self { ports, send_queue: number(send)?, receive_queue: number(receive)? })
    }
}
