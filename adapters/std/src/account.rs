//! Which account is at the other end of a TCP connection within this machine.

use std::net::SocketAddr;

/// Whether the socket at `theirs`, which is connected to `ours`, belongs to this process's account
/// or to root. Only Linux says, so elsewhere the answer is no.
#[allow(unused_variables)]
pub fn is_own_account(ours: SocketAddr, theirs: SocketAddr) -> bool {
    cfg_select! {
        // A table that changes while it is read may skip a row.
        target_os = "linux" => (0..3).find_map(|_| linux::is_own_account(ours, theirs)) == Some(true),
        _ => false,
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::net::SocketAddr;

    use crate::socket_table::{BEING_ACCEPTED, ESTABLISHED, LISTENING, Socket, canonical, sockets};

    /// `None` if the table does not have the socket.
    #[allow(unsafe_code)]
    pub fn is_own_account(ours: SocketAddr, theirs: SocketAddr) -> Option<bool> {
        let ours = canonical(ours);
        let theirs = canonical(theirs);
        let sockets = sockets();
        // SAFETY: the call touches no memory, and cannot fail.
        let own = unsafe { libc::geteuid() };
        let is_own =
            |socket: &Socket| socket.account.is_some_and(|account| account == own || account == 0);

        let far = sockets.iter().find(|socket| socket.local == theirs && socket.remote == ours)?;
        if far.account.is_some() || ![ESTABLISHED, BEING_ACCEPTED].contains(&far.state) {
            return Some(is_own(far));
        }
        // The other side has not accepted the connection yet, so its listener's account counts.
        let may_accept = |socket: &&Socket| {
            socket.state == LISTENING
                && socket.local.port() == theirs.port()
                && (socket.local == theirs || socket.local.ip().is_unspecified())
        };
        sockets.iter().filter(may_accept).map(is_own).reduce(|one, other| one && other)
    }

    #[test]
    fn each_end_of_our_own_connection_is_ours_even_before_it_is_accepted() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let caller = stream.local_addr().unwrap();
        let callee = stream.peer_addr().unwrap();
        assert!(super::is_own_account(caller, callee));
        let _accepted = listener.accept().unwrap();
        assert!(super::is_own_account(caller, callee) && super::is_own_account(callee, caller));
        // A socket that has been closed is nobody's.
        drop(stream);
        assert!(!super::is_own_account(callee, caller));
    }
}
