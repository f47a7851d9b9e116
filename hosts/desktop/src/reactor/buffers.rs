//! Keeping the buffers of all clients within one bound.
//!
//! While memory is short, each connection reads only a little, and those with larger requests wait
//! for a *grant* to read them whole. So any number may send at once, and they are only slowed. Nothing
//! but closing gets back what a client does not read, so at the bound the fullest are closed.
//!
//! Links are not counted, so no client can stall or close one. Each has a small bound of its own in
//! a crowd, or while memory is short.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Connection;
use super::connections::ConnectionId;

/// The most that all clients may hold, unread or unwritten.
const BYTES_MAX: usize = 128 << 20;
/// Past the bound, clients are closed until they hold no more than this, so that the next turn has room.
const BYTES_AFTER_EVICTION: usize = 112 << 20;
/// Memory is short when the clients hold more than this.
const SHORT_BYTES: usize = 48 << 20;
/// How many connections may read a large request at once while memory is short.
const GRANTS_MAX: usize = 4;
/// A slow sender loses its grant after this long.
const GRANT_TIME: Duration = Duration::from_millis(500);

struct Grant {
    holder: ConnectionId,
    ends_at: Instant,
}

#[derive(Default)]
pub(super) struct Buffers {
    bytes: usize,
    /// Some connection may have kept an empty buffer, while memory was not short.
    has_spare: bool,
    grants: Vec<Grant>,
    /// The connections that wait for a grant, longest first.
    waiting: VecDeque<ConnectionId>,
}

impl Buffers {
    pub fn is_short(&self) -> bool {
        self.bytes > SHORT_BYTES
    }

    /// Whether nothing more may be read or pushed in this turn.
    pub fn is_full(&self) -> bool {
        self.bytes > BYTES_MAX
    }

    /// Whether more clients must be closed, once memory has been full.
    pub fn needs_eviction(&self) -> bool {
        self.bytes > BYTES_AFTER_EVICTION
    }

    pub fn eviction_cause() -> String {
        let mib = BYTES_MAX >> 20;
        format!("connections hold over {mib} MiB that is unread or unsent, and this one held most")
    }

    /// Whether the connections' empty buffers should now be freed.
    pub fn take_spare_to_free(&mut self) -> bool {
        self.is_short() && std::mem::take(&mut self.has_spare)
    }

    /// Counts what a connection holds now. In a crowd it keeps no spare room, at some cost in speed.
    pub fn count(&mut self, connection: &mut Connection, is_link: bool, is_crowded: bool) {
        if is_crowded || self.is_short() {
            connection.release_buffers();
        } else {
            self.has_spare = true;
        }
        self.bytes -= connection.counted_bytes;
        connection.counted_bytes = if is_link { 0 } else { connection.allocated_bytes() };
        self.bytes += connection.counted_bytes;
    }

    pub fn forget(&mut self, id: ConnectionId, connection: &Connection) {
        self.bytes -= connection.counted_bytes;
        self.end_grant(id);
        self.waiting.retain(|waiter| *waiter != id);
    }

    pub fn may_read_all(&self, id: ConnectionId) -> bool {
        !self.is_short() || self.grants.iter().any(|grant| grant.holder == id)
    }

    pub fn ask_for_grant(&mut self, id: ConnectionId) {
        if !self.waiting.contains(&id) {
            self.waiting.push_back(id);
        }
    }

    pub fn end_grant(&mut self, id: ConnectionId) {
        self.grants.retain(|grant| grant.holder != id);
    }

    /// Gives a grant to the connection that has waited longest, if one is free.
    pub fn next_grant(&mut self, now: Instant) -> Option<ConnectionId> {
        self.grants.retain(|grant| grant.ends_at > now);
        if self.grants.len() >= GRANTS_MAX {
            return None;
        }
        let holder = self.waiting.pop_front()?;
        self.grants.push(Grant { holder, ends_at: now + GRANT_TIME });
        Some(holder)
    }

    /// When a grant that a connection waits for will be free.
    pub fn deadline(&self) -> Option<Instant> {
        if self.waiting.is_empty() {
            return None;
        }
        self.grants.iter().map(|grant| grant.ends_at).min()
    }
}

#[cfg(test)]
mod tests {
    use postroad_broker::SessionId;

    use super::*;

    #[test]
    fn while_memory_is_short_a_few_connections_at_a_time_read_whole_requests() {
        let mut buffers = Buffers { bytes: SHORT_BYTES + 1, ..Buffers::default() };
        let ids: Vec<ConnectionId> = (0..6).map(|number| SessionId(number).into()).collect();
        ids.iter().for_each(|id| buffers.ask_for_grant(*id));
        let now = Instant::now();
        assert!(std::iter::from_fn(|| buffers.next_grant(now)).eq(ids[..4].iter().copied()));
        assert!(buffers.may_read_all(ids[0]) && !buffers.may_read_all(ids[4]));

        buffers.end_grant(ids[0]);
        assert_eq!(buffers.next_grant(now), Some(ids[4]));
        assert_eq!(buffers.deadline(), Some(now + GRANT_TIME));
        assert_eq!(buffers.next_grant(now + GRANT_TIME), Some(ids[5]));
        assert!(!buffers.may_read_all(ids[1]));
    }
}
