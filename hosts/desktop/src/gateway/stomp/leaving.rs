//! Whether a client that has sent DISCONNECT has read all that it was sent.
//!
//! Of a client on this machine, Linux says so. Of any other, TCP shows it when the client closes: a
//! socket that is closed with bytes unread sends a reset, and one that is closed with none sends a
//! reset only in answer to more bytes. So once the client has stopped sending, the node waits for
//! the first kind of reset, and then writes a *probe* to draw the second. A client that answers
//! with neither has shut only its sending half, and may never read the rest. The node never
//! closes first, since once both have closed no reset can come.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use postroad_std::unread_bytes;

use crate::reactor::Connection;

/// How long a client may take to read the rest and close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the RECEIPT is held back. Some clients ask for one and close at once, and a RECEIPT that
/// crossed that close would be answered with a reset.
const RECEIPT_WAIT: Duration = Duration::from_millis(200);
/// How often the node looks at a client that has yet to close.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// How long a reset may take to come, on this machine and from another.
const RESET_WAIT_LOCAL: Duration = Duration::from_millis(200);
const RESET_WAIT_REMOTE: Duration = Duration::from_secs(2);
/// What the answer to a probe may take beyond two round trips.
const ANSWER_SLACK: Duration = Duration::from_millis(200);

pub(super) struct Leaving {
    /// The RECEIPT of the DISCONNECT, until it is written.
    pub receipt: BytesMut,
    receipt_at: Instant,
    state: State,
    /// When the state is over.
    due: Instant,
    timeout: Instant,
    has_probed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Writing,
    AwaitingClose,
    AwaitingReset,
    Read,
}

impl Leaving {
    pub fn new(now: Instant) -> Self {
        Self {
            receipt: BytesMut::new(),
            receipt_at: now + RECEIPT_WAIT,
            state: State::Writing,
            due: now,
            timeout: now + CLOSE_TIMEOUT,
            has_probed: false,
        }
    }

    pub fn has_read_all(&self) -> bool {
        self.state == State::Read
    }

    pub fn deadline(&self) -> Instant {
        self.due.min(self.timeout)
    }

    /// Adds the RECEIPT to the output once it is due, unless the client has closed by then.
    pub fn release_receipt(&mut self, connection: &mut Connection, now: Instant) {
        if !self.receipt.is_empty() && self.receipt_at <= now {
            connection.poll_for_end();
            if !connection.has_ended {
                connection.output.unsplit(self.receipt.split());
            }
        }
    }

    /// Takes the next step after a flush, if one is due. The connection of a client that the node
    /// gives up on is closed.
    pub fn advance(&mut self, connection: &mut Connection, now: Instant) {
        if self.has_read_all() {
            return;
        }
        let (state, wait) = if !connection.output.is_empty() {
            (State::Writing, RESET_WAIT_LOCAL)
        } else if connection.has_ended {
            let is_local = connection.origin.channel.is_local;
            (State::AwaitingReset, if is_local { RESET_WAIT_LOCAL } else { RESET_WAIT_REMOTE })
        } else if self.receipt.is_empty() {
            (State::AwaitingClose, LOOK_PERIOD)
        } else {
            (State::Writing, self.receipt_at - now)
        };
        if connection.was_reset || self.timeout <= now {
            connection.is_closing = true;
        } else if state != self.state || state == State::Writing {
            self.state = state;
            self.due = now + wait;
        } else if self.due <= now {
            self.due = now + wait;
            self.look(connection);
        }
    }

    /// Decides without waiting, since the node is stopping.
    pub fn conclude(&mut self, connection: &mut Connection) {
        connection.poll_for_end();
        // The first look may only send the probe.
        for _ in 0..2 {
            let has_left = connection.has_ended && connection.output.is_empty();
            if has_left && !(self.has_read_all() || connection.was_reset || connection.is_closing) {
                self.look(connection);
            }
        }
    }

    /// Looks for proof, once all is written and no reset has come unasked.
    fn look(&mut self, connection: &mut Connection) {
        let ends = connection.origin.local_ends;
        let unread = ends.and_then(|ends| unread_bytes(ends.node.port(), ends.client.port()));
        match (unread, self.has_probed) {
            (Some(1..), _) => {}
            (Some(0), _) => {
                connection.write_directly(&self.receipt.split());
                self.state = State::Read;
                connection.is_closing = false;
            }
            (None, _) if !connection.has_ended => {}
            (None, false) => {
                self.probe(connection);
                self.has_probed = true;
                // A later reset may be that of a client that has died since, with bytes unread.
                if let Some(round_trip) = connection.origin.round_trip {
                    self.due = self.due.min(Instant::now() + round_trip * 2 + ANSWER_SLACK);
                }
            }
            (None, true) => {
                self.probe(connection);
                let was_answered = connection.is_closing;
                connection.is_closing = !was_answered;
                if was_answered {
                    self.state = State::Read;
                }
            }
        }
    }

    /// Only a write shows a reset that came after the client's close. It then fails, which marks
    /// the connection as closing.
    fn probe(&mut self, connection: &mut Connection) {
        let receipt = self.receipt.split();
        connection.write_directly(if receipt.is_empty() { b"\n" } else { &receipt });
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::task::Waker;

    use super::*;

    /// Whether a client that behaves so is taken to have read all, when only TCP can tell. What it
    /// returns is kept open meanwhile.
    async fn is_believed<T>(behave: impl FnOnce(TcpStream) -> T) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, from) = listener.accept().unwrap();
        server.set_nonblocking(true).unwrap();
        let server = tokio::net::TcpStream::from_std(server).unwrap();
        server.writable().await.unwrap();
        let round_trip = postroad_std::round_trip(&server);
        assert_eq!(round_trip.is_some(), cfg!(target_os = "linux"));
        let mut connection = Connection::new(Box::new(server), from.into(), Waker::noop().clone());
        connection.origin.round_trip = round_trip;
        connection.write_directly(b"MESSAGE");
        client.peek(&mut [0]).unwrap();
        let _kept = behave(client);
        let mut leaving = Leaving::new(Instant::now());
        while !leaving.has_read_all() && !connection.is_closing {
            tokio::time::sleep(Duration::from_millis(10)).await;
            connection.poll_for_end();
            leaving.advance(&mut connection, Instant::now());
        }
        leaving.has_read_all()
    }

    #[tokio::test]
    async fn a_half_close_is_no_proof_however_late_it_comes() {
        let shut_late = |client: TcpStream| {
            std::thread::spawn(move || {
                std::thread::sleep(LOOK_PERIOD * 3 / 2);
                (client.shutdown(Shutdown::Write), client)
            })
        };
        assert!(!is_believed(shut_late).await);
    }

    #[tokio::test]
    async fn only_a_whole_close_with_nothing_unread_is_proof() {
        assert!(is_believed(|mut client| client.read_exact(&mut [0; 7]).unwrap()).await);
        assert!(!is_believed(drop).await);
        assert!(!is_believed(|client| (client.shutdown(Shutdown::Write), client)).await);
    }
}
