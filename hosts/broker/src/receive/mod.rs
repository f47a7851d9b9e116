//! Receives: giving messages to the clients that ask for them, as the messages come.

mod batch;
mod search;
mod settlement;

use std::collections::VecDeque;
use std::time::Instant;

use postroad_core::{Address, Error, Node, Transaction};
use postroad_protocol::wire::ReceiveMode;
use postroad_protocol::{ErrorKind, MessageFilter};

pub(crate) use search::{SEARCH_BYTES_MAX, search_cost};
pub use settlement::Settlement;

use crate::filter::Filter;
use crate::{Outputs, RequestError, SessionId, TransactionId};
use batch::{Batch, REPLY_BYTES_MAX};
use search::Search;

/// Making a batch of this many messages takes longer than handing a sync to another thread.
const LARGE_BATCH: u32 = 128;
/// Once a turn has read or written this much for waiting receives, the rest have the next turn.
const TURN_BYTES_MAX: usize = 4 * SEARCH_BYTES_MAX;

/// A request for messages. It is answered as soon as there are any.
pub struct Receive<'r> {
    /// The queue's address.
    pub queue: &'r str,
    /// The most messages to give.
    pub count: u32,
    /// When to answer with none. Without a deadline the receive waits for ever.
    pub deadline: Option<Instant>,
    /// Which messages are wanted.
    pub filter: MessageFilter,
    /// Whether the messages are leased, and to whom.
    pub mode: ReceiveMode,
    /// The transaction that messages leased to the session become part of.
    pub transaction: Option<TransactionId>,
}

/// A receive that has not been answered yet.
struct WaitingReceive {
    session: SessionId,
    count: u32,
    deadline: Option<Instant>,
    transaction: Option<Transaction>,
    search: Search,
}

impl WaitingReceive {
    fn has_timed_out(&self, now: Instant) -> bool {
        self.search.is_exhausted && self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// Every session's waiting receive.
#[derive(Default)]
pub(crate) struct WaitingReceives {
    /// The receive that has waited longest is first.
    queue: VecDeque<Box<WaitingReceive>>,
    /// The node's count of arrivals when the receives were last served.
    arrivals_seen: u64,
    is_large_batch_wanted: bool,
}

impl WaitingReceives {
    pub fn add(
        &mut self,
        node: &mut Node,
        session: SessionId,
        queue: Address,
        receive: Receive,
        transaction: Option<Transaction>,
    ) -> Result<(), RequestError> {
        let Receive { count, deadline, filter, mode, .. } = receive;
        let transaction = match mode {
            ReceiveMode::Lease { .. } => transaction,
            ReceiveMode::Browse { .. } | ReceiveMode::Detached { .. } => None,
        };
        let search = Search::new(queue, Filter::new(node, filter)?, &mode, session);
        let count = count.max(1);
        self.is_large_batch_wanted |= count >= LARGE_BATCH;
        let receive = WaitingReceive { session, count, deadline, transaction, search };
        self.queue.push_back(Box::new(receive));
        Ok(())
    }

    pub fn cancel(&mut self, session: SessionId) {
        self.queue.retain(|receive| receive.session != session);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.queue.iter().filter_map(|receive| receive.deadline).min()
    }

    pub fn has_arrivals(&self, node: &Node) -> bool {
        self.arrivals_seen != node.arrivals()
    }

    /// Whether a large batch has been asked for since the last call.
    pub fn take_large_batch_wanted(&mut self) -> bool {
        std::mem::take(&mut self.is_large_batch_wanted)
    }

    /// Answers each receive that has messages or has timed out.
    pub fn serve(
        &mut self,
        node: &mut Node,
        now: Instant,
        outputs: &mut impl Outputs,
    ) -> Result<(), Error> {
        if self.has_arrivals(node) {
            self.arrivals_seen = node.arrivals();
            self.queue.iter_mut().for_each(|receive| receive.search.is_exhausted = false);
        }
        let scans = self.queue.iter().filter(|receive| receive.search.is_scanning()).count();
        let scan_bytes_max = SEARCH_BYTES_MAX / scans.max(1);
        let mut turn_bytes = 0;
        for _ in 0..self.queue.len() {
            let Some(mut receive) = self.queue.pop_front() else { break };
            let session = receive.session;
            // A detached lease would not end with a client that has gone.
            if receive.search.is_detached() && outputs.is_gone(session) {
                receive.search.is_exhausted = true;
            }
            let given = if receive.search.is_exhausted || turn_bytes >= TURN_BYTES_MAX {
                Ok(0)
            } else if outputs.has_room_for_batch(session, REPLY_BYTES_MAX) {
                receive.search.allow(scan_bytes_max);
                Batch::fill(&mut receive, node, outputs, &mut turn_bytes)
                    .map_err(|error| RequestError::for_queue(node, &receive.search.queue, error))
            } else {
                let cause = "the node holds all that it may of unread answers; try again";
                Err(RequestError::refused(ErrorKind::Unavailable, cause))
            };
            match given {
                Ok(0) if !receive.has_timed_out(now) => {
                    if !receive.search.is_exhausted {
                        outputs.wake(session);
                    }
                    self.queue.push_back(receive);
                }
                Ok(_) => outputs.end_receive(session, Ok(receive.search.browse_cursor())),
                Err(error) => outputs.end_receive(session, Err(error.unless_fatal()?)),
            }
        }
        Ok(())
    }
}
