//! Linux's tables of TCP sockets, which `proc_net(5)` describes.

use std::net::{IpAddr, SocketAddr};

pub(crate) const ESTABLISHED: u8 = 0x01;
pub(crate) const BEING_ACCEPTED: u8 = 0x03;
pub(crate) const LISTENING: u8 = 0x0A;

/// A row of a table.
pub(crate) struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub state: u8,
    pub send_queue_bytes: u64,
    pub receive_queue_bytes: u64,
    /// The user id, or `None` while no process has the socket. The table may say root then.
    pub account: Option<u32>,
}

/// The sockets of IPv4 and of IPv6. A table that changes while it is read may skip a row.
pub(crate) fn sockets() -> Vec<Socket> {
    let read = |name| std::fs::read_to_string(format!("/proc/self/net/{name}"));
    let table: String = ["tcp", "tcp6"].into_iter().flat_map(read).collect();
    table.lines().filter_map(socket).collect()
}

/// An address in the form that a [`Socket`] has it.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Parses an address, which the table gives in 32-bit words of the machine's own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&*bytes) {
        Ok(four) => IpAddr::from(four),
        Err(_) => <[u8; 16]>::try_from(&*bytes).ok()?.into(),
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

fn socket(row: &str) -> Option<Socket> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, local, remote, state, queues, _, _, account, _, inode, ..] = fields[..] else {
        return None;
    };
    let (send, receive) = queues.split_once(':')?;
    Some(Socket {
        local: address(local)?,
        remote: address(remote)?,
        state: u8::from_str_radix(state, 16).ok()?,
        send_queue_bytes: u64::from_str_radix(send, 16).ok()?,
        receive_queue_bytes: u64::from_str_radix(receive, 16).ok()?,
        account: if inode == "0" { None } else { account.parse().ok() },
    })
}
