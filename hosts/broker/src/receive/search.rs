//! Finding the next message for a receive.
//!
//! A receive that takes whatever comes next asks the core for it. A selective receive or a browse
//! *scans* the queue instead, a bounded amount in each turn.

use postroad_core::{Address, Consumer, Cursor, Delivery, Error, Node};
use postroad_protocol::wire::ReceiveMode;

use crate::SessionId;
use crate::filter::Filter;
use crate::session::detached_consumer;

/// All scans together read about this much in one turn, so that other clients are not kept waiting.
pub(crate) const SEARCH_BYTES_MAX: usize = 4 << 20;

/// What looking at a message counts for, toward [`SEARCH_BYTES_MAX`].
pub(crate) fn search_cost(message: &Delivery) -> usize {
    (message.attribute_bytes() + message.body_bytes()) as usize + 512
}

/// The terms on which a receive leases messages.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub consumer: Consumer,
    pub duration_ms: u64,
    /// The lease outlasts the session.
    is_detached: bool,
}

#[derive(Clone, Copy)]
enum Purpose {
    Lease(Lease),
    /// With `all`, even messages that are not free are shown.
    Browse {
        all: bool,
    },
}

pub(super) struct Search {
    pub queue: Address,
    filter: Filter,
    purpose: Purpose,
    /// The queue has been read to its end since the request came, or since anything arrived.
    pub is_exhausted: bool,
    /// How far a scan has read.
    cursor: Cursor,
    /// The scan has passed a wanted message that was not free, so the next scan starts again.
    has_passed_wanted: bool,
    /// What the scan has read. A large message may take it past its share for several turns.
    pub bytes_read: usize,
    /// What the scan may have read by the end of this turn.
    bytes_allowed: usize,
}

impl Search {
    pub fn new(queue: Address, filter: Filter, mode: &ReceiveMode, session: SessionId) -> Self {
        let lease = |consumer, duration_ms, is_detached| {
            (Purpose::Lease(Lease { consumer, duration_ms, is_detached }), Cursor::default())
        };
        let (purpose, cursor) = match *mode {
            ReceiveMode::Lease { lease_ms } => lease(session.consumer(), lease_ms, false),
            ReceiveMode::Detached { lease_ms, holder } => {
                lease(detached_consumer(holder), lease_ms, true)
            }
            ReceiveMode::Browse { ref cursor, all } => (Purpose::Browse { all }, **cursor),
        };
        Self {
            queue,
            filter,
            purpose,
            is_exhausted: false,
            cursor,
            has_passed_wanted: false,
            bytes_read: 0,
            bytes_allowed: 0,
        }
    }

    /// The lease, if the receive takes whatever comes next.
    pub fn unselective_lease(&self) -> Option<Lease> {
        match self.purpose {
            Purpose::Lease(lease) if self.filter.is_empty() => Some(lease),
            _ => None,
        }
    }

    pub fn is_detached(&self) -> bool {
        matches!(self.purpose, Purpose::Lease(lease) if lease.is_detached)
    }

    /// Whether this is a scan that has not come to the end of its queue.
    pub fn is_scanning(&self) -> bool {
        !self.is_exhausted && self.unselective_lease().is_none()
    }

    /// The cursor that a browse ends with.
    pub fn browse_cursor(&self) -> Option<&Cursor> {
        match self.purpose {
            Purpose::Browse { .. } => Some(&self.cursor),
            Purpose::Lease(_) => None,
        }
    }

    /// Gives a scan its share of this turn, less what it has overdrawn.
    pub fn allow(&mut self, bytes: usize) {
        self.bytes_allowed = self.bytes_allowed.min(self.bytes_read) + bytes;
    }

    /// The next message of a batch. With none, the search is either exhausted or out of turn.
    ///
    /// A client will look at the first message, but may die before it comes to the rest. Those are
    /// leased as prefetched, so that its death is not held against them.
    #[inline]
    pub fn next(&mut self, node: &mut Node, is_first: bool) -> Result<Option<Delivery>, Error> {
        let Some(lease) = self.unselective_lease() else { return self.scan(node, is_first) };
        let duration_ms = Some(lease.duration_ms);
        let found = node.retry_briefly(|node| {
            if is_first {
                node.receive(&self.queue, lease.consumer, duration_ms)
            } else {
                node.prefetch(&self.queue, lease.consumer, duration_ms)
            }
        })?;
        self.is_exhausted = matches!(found, Some(None));
        Ok(found.flatten())
    }

    fn scan(&mut self, node: &mut Node, is_first: bool) -> Result<Option<Delivery>, Error> {
        while self.bytes_read < self.bytes_allowed {
            let next = node.retry_briefly(|node| node.browse(&self.queue, &mut self.cursor))?;
            let Some(next) = next else { break };
            let Some(message) = next else {
                if std::mem::take(&mut self.has_passed_wanted) {
                    self.cursor = Cursor::default();
                }
                self.is_exhausted = true;
                break;
            };
            self.bytes_read += search_cost(&message);
            if !self.filter.passes(node, &message)? {
                continue;
            }
            let Lease { consumer, duration_ms, .. } = match self.purpose {
                Purpose::Browse { all } if all || message.is_available() => {
                    return Ok(Some(message));
                }
                Purpose::Browse { .. } => continue,
                Purpose::Lease(lease) => lease,
            };
            if is_first {
                let claimed =
                    node.retry(|node| node.claim(&message, consumer, Some(duration_ms)))?;
                if claimed.is_some() {
                    return Ok(claimed);
                }
            } else if message.is_available() {
                // The batch ends at a message that cannot join it, so that no later one overtakes.
                return node.retry(|node| node.claim_ahead(&message, consumer, Some(duration_ms)));
            }
            self.has_passed_wanted = true;
        }
        Ok(None)
    }
}
