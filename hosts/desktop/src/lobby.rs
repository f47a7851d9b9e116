//! The way in for the node's own gateways and bridges, each of which is its client through a pipe.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use postroad_client::owner::LocalEnds;
use postroad_client::{Client, Error};
use tokio::io::DuplexStream;
use tokio::sync::mpsc;

use crate::budget::Account;
use crate::http::WriteReport;

/// The most that a pipe holds in each direction.
const PIPE_BYTES: usize = 64 * 1024;

/// Where a connection is from. For a pipe, that is whoever the gateway is serving.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub from: String,
    /// It is on this machine.
    pub is_local: bool,
    /// It is inside TLS.
    pub is_encrypted: bool,
    /// It is a bridge of the node's own configuration, and needs no token.
    pub is_own: bool,
    /// The addresses of a socket between the node and a program on its machine. A pipe has none.
    pub local_ends: Option<LocalEnds>,
    /// How long the round trip of a STOMP client's TCP handshake took, where the system says.
    pub round_trip: Option<Duration>,
    /// What to charge for messages, if a gateway holds them until its own client reads.
    pub account: Option<Arc<Account>>,
}

impl Origin {
    /// An origin of which nothing more is known.
    pub fn new(from: String, is_local: bool) -> Self {
        Self {
            from,
            is_local,
            is_encrypted: false,
            is_own: false,
            local_ends: None,
            round_trip: None,
            account: None,
        }
    }

    #[cfg(feature = "nats")]
    pub fn own(from: String) -> Self {
        Self { is_own: true, ..Self::new(from, true) }
    }
}

impl From<SocketAddr> for Origin {
    fn from(from: SocketAddr) -> Self {
        Self::new(from.to_string(), from.ip().to_canonical().is_loopback())
    }
}

pub(crate) type Visitor = (DuplexStream, Origin);

/// The gateways' end.
#[derive(Clone)]
pub(crate) struct Lobby {
    visitors: mpsc::UnboundedSender<Visitor>,
    pub writes: Arc<WriteReport>,
}

/// The node's end, which outlasts each mount.
pub(crate) struct Reception {
    visitors: Mutex<mpsc::UnboundedReceiver<Visitor>>,
    pub writes: Arc<WriteReport>,
}

pub(crate) fn open() -> (Lobby, Reception) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let writes = Arc::<WriteReport>::default();
    let lobby = Lobby { visitors: sender, writes: writes.clone() };
    (lobby, Reception { visitors: Mutex::new(receiver), writes })
}

impl Lobby {
    pub async fn enter(&self, origin: &Origin, token: Option<String>) -> Result<Client, Error> {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        // If the node has stopped, its end is dropped, and the client says so.
        let _ = self.visitors.send((theirs, origin.clone()));
        Client::inside(ours, token).await
    }
}

impl Reception {
    pub fn poll_next(&self, context: &mut Context) -> Poll<Visitor> {
        match self.visitors.lock().unwrap_or_else(PoisonError::into_inner).poll_recv(context) {
            Poll::Ready(Some(visitor)) => Poll::Ready(visitor),
            _ => Poll::Pending,
        }
    }
}
