//! Whether a client that has sent DISCONNECT has read all that it was sent.
//!
//! Of a client on this machine, Linux says so. Of any other, TCP shows it when the client closes: a
//! socket that is closed with bytes unread sends a reset, and one that is closed with none sends a
//! reset only in answer to more bytes. So once the client has stopped sending, the node waits for
//! the first kind of reset, and then writes a *probe* to draw the second. A client that answers
//! with neither has shut only its sending half, and may never read the rest. The node never
//! closes first, since once both have closed no reset can come.

use std::time::Duration;

use bytes::BytesMut;
use postroad_std::unread_bytes;
use tokio::time::Instant;

use crate::engine::connection::Connection;

/// How long a client may take to read the rest and close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long its RECEIPT is held back. Some clients ask for one and close at once, and a RECEIPT that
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
    stage: Stage,
    /// When the stage is over.
    due: Instant,
    timeout: Instant,
    has_probed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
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
            stage: Stage::Writing,
            due: now,
            timeout: now + CLOSE_TIMEOUT,
            has_probed: false,
        }
    }

    pub fn has_read_all(&self) -> bool {
        self.stage == Stage::Read
    }

    pub fn deadline(&self) -> Instant {
        self.due.min(self.timeout)
    }

    /// Takes the next step, if one is due. It closes the connection of a client that it gives up on.
    pub fn advance(&mut self, connection: &mut Connection, now: Instant) {
        if self.has_read_all() {
            return;
        }
        if !self.receipt.is_empty() && self.receipt_at <= now {
            connection.fill(false, true);
            if !connection.ended {
                connection.output.unsplit(self.receipt.split());
            }
        }
        connection.flush();
        let (stage, wait) = match connection.ended {
            _ if !connection.output.is_empty() => (Stage::Writing, RESET_WAIT_LOCAL),
            false if !self.receipt.is_empty() => (Stage::Writing, self.receipt_at - now),
            false => (Stage::AwaitingClose, LOOK_PERIOD),
            true if connection.is_local => (Stage::AwaitingReset, RESET_WAIT_LOCAL),
            true => (Stage::AwaitingReset, RESET_WAIT_REMOTE),
        };
        if connection.was_reset || self.timeout <= now {
            connection.closing = true;
        } else if stage != self.stage || stage == Stage::Writing {
            (self.stage, self.due) = (stage, now + wait);
        } else if self.due <= now {
            self.due = now + wait;
            self.look(connection);
        }
    }

    /// Decides without waiting, since the node is stopping.
    pub fn conclude(&mut self, connection: &mut Connection) {
        connection.fill(false, true);
        // The first look may only send the probe.
        for _ in 0..2 {
            let has_left = connection.ended && connection.output.is_empty();
            if has_left && !(self.has_read_all() || connection.was_reset || connection.closing) {
                self.look(connection);
            }
        }
    }

    /// Looks for proof, once all is written and no reset has come unasked.
    fn look(&mut self, connection: &mut Connection) {
        let ends = connection.local_ends;
        let unread = ends.and_then(|ends| unread_bytes(ends.node.port(), ends.client.port()));
        match (unread, self.has_probed) {
            (Some(1..), _) => {}
            (Some(0), _) => {
                connection.write(&self.receipt.split());
                (self.stage, connection.closing) = (Stage::Read, false);
            }
            (None, _) if !connection.ended => {}
            (None, false) => {
                self.probe(connection);
                self.has_probed = true;
                // A later reset may be that of a client that has died since, with bytes unread.
                if let Some(round_trip) = connection.round_trip {
                    self.due = self.due.min(Instant::now() + round_trip * 2 + ANSWER_SLACK);
                }
            }
            (None, true) => {
                self.probe(connection);
                let was_answered = connection.closing;
                connection.closing = !was_answered;
                if was_answered {
                    self.stage = Stage::Read;
                }
            }
        }
    }

    /// Only a write shows a reset that came after the client's close. It then fails, which marks
    /// the connection as closing.
    fn probe(&mut self, connection: &mut Connection) {
        let receipt = self.receipt.split();
        connection.write(if receipt.is_empty() { b"\n" } else { &receipt });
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
        connection.round_trip = round_trip;
        connection.write(b"MESSAGE");
        client.peek(&mut [0]).unwrap();
        let _kept = behave(client);
        let mut leaving = Leaving::new(Instant::now());
        while !leaving.has_read_all() && !connection.closing {
            tokio::time::sleep(Duration::from_millis(10)).await;
            connection.fill(false, true);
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
