//! How the node's other threads make requests of it: HTTP's and the bridges'.
//!
//! A [`Client`] has a session with the broker, as a client on a socket has, and so the same
//! permissions and limits. It hands typed [`Request`]s to the reactor, where its [`Session`] stages
//! them, and gets typed [`Reply`]s after the commit. Dropping a client closes its session.

mod client;
mod message;
mod recorder;
mod session;

pub(crate) use client::Client;
pub(crate) use message::{Batch, Incoming, Outgoing};
pub(crate) use session::Session;

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use postroad_broker::Settlement;
use postroad_core::Receipt;
use postroad_protocol::wire::ReceiveMode;
use postroad_protocol::{Command, HistoryRequest, MessageFilter, Refusal, Sent};
use tokio::sync::mpsc;

use crate::admin::AdminReply;
use crate::budget::Budget;
use crate::reactor::Origin;

/// The most that one client brings to one turn, so that others are not kept waiting.
const TURN_BYTES_MAX: usize = 1 << 20;

/// A request for messages. It is answered as soon as there are any.
pub(crate) struct Receive {
    pub queue: String,
    /// The most messages to give.
    pub count: usize,
    /// How long to wait for the first message.
    pub wait: Duration,
    pub filter: MessageFilter,
    pub mode: ReceiveMode,
}

enum Request {
    /// Asks to be admitted. The token is empty if the client has none.
    Hello {
        token: String,
    },
    /// Sends messages in order, until one is refused.
    Send {
        address: String,
        messages: Vec<Outgoing>,
    },
    Receive(Receive),
    Settle {
        settlement: Settlement,
        receipts: Vec<Receipt>,
    },
    Command(Command),
    History(HistoryRequest),
    Feed(crate::historian::FeedRequest),
    /// Asks to be carried to the HTTP gateway of the node of this name.
    Reach(String),
}

/// Each request has one reply or one refusal, in the order of the requests.
enum Reply {
    Welcome {
        body_bytes_max: usize,
    },
    /// The messages that are durable, and why the next was refused, if it was.
    Sent {
        sent: Vec<Sent>,
        refusal: Option<Refusal>,
    },
    Batch(Box<Batch>),
    Settled,
    Admin(AdminReply),
}

/// The end that gateways and bridges connect through.
#[derive(Clone)]
pub(crate) struct Connector(mpsc::UnboundedSender<Session>);

/// The node's end, which outlasts each mount.
pub(crate) struct Listener(RefCell<mpsc::UnboundedReceiver<Session>>);

pub(crate) fn listen() -> (Connector, Listener) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Connector(sender), Listener(RefCell::new(receiver)))
}

impl Connector {
    /// Opens a session on behalf of whoever is at `origin`. The messages that it receives are
    /// charged to `budget`, and a receive that finds no room there leases nothing.
    pub async fn connect(
        &self,
        origin: Origin,
        token: Option<&str>,
        budget: Arc<Budget>,
    ) -> Result<Client, Refusal> {
        // The channels need no bound, since a client has only a few requests unanswered.
        let (request_sender, requests) = mpsc::unbounded_channel();
        let (reply_sender, replies) = mpsc::unbounded_channel();
        // If the node has stopped, the session is dropped here, and the client says so.
        let _ = self.0.send(Session::new(origin, budget, requests, reply_sender));
        Client::greet(request_sender, replies, token.unwrap_or_default()).await
    }
}

impl Listener {
    pub fn poll_accept(&self, task: &mut Context) -> Poll<Session> {
        match self.0.borrow_mut().poll_recv(task) {
            Poll::Ready(Some(session)) => Poll::Ready(session),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }
}
