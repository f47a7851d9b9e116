//! How much of what was written to a TCP socket its reader on this machine has yet to read.

/// The bytes that are in the kernel on their way from one local port to another. Returns `None` if
/// the kernel does not list both ends, as after a reset.
#[cfg(target_os = "linux")]
pub fn unread_bytes(writer_port: u16, reader_port: u16) -> Option<u64> {
    let mut unsent = None;
    let mut unread = None;
    for socket in crate::socket_table::sockets() {
        let ports = [socket.local.port(), socket.remote.port()];
        if ports == [writer_port, reader_port] {
            *unsent.get_or_insert(0) += socket.send_queue_bytes;
        } else if ports == [reader_port, writer_port] {
            *unread.get_or_insert(0) += socket.receive_queue_bytes;
        }
    }
    Some(unsent? + unread?)
}

/// Always `None`, since only Linux lists its sockets' queues.
#[cfg(not(target_os = "linux"))]
pub fn unread_bytes(_: u16, _: u16) -> Option<u64> {
    None
}
