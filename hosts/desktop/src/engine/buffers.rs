//! Keeping the buffers of all clients within one bound.
//!
//! While memory is short, each connection reads only a little, and those with larger requests take
//! turns at reading them whole. So any number may send at once, and they are only slowed. Nothing
//! but closing gets back what a client does not read, so at the bound the fullest are closed.
//!
//! Links are not counted, so no client can stall or close one. Each has a small bound of its own in
//! a crowd, or while memory is short.

use std::collections::VecDeque;
use std::time::Duration;

use postroad_client::ErrorKind;
use tokio::time::Instant;

use super::Engine;
use super::connection::{Connection, Role};

/// The most that all clients may hold, unread or unwritten.
const BYTES_MAX: usize = 128 << 20;
/// Once that is passed, connections are closed until this is not, so that the next turn has room.
const BYTES_AFTER_SHEDDING: usize = 112 << 20;
/// Above this, memory is short.
const SHORT_BYTES: usize = 48 << 20;
/// How many connections may read a large request at once while memory is short.
const GRANTS_MAX: usize = 4;
/// A slow sender gives up its turn after this long.
const GRANT_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Buffers {
    bytes: usize,
    /// Some connection may have kept an empty buffer, while memory was not short.
    has_spare: bool,
    /// The connections whose turn it is, and when that ends.
    grants: Vec<(usize, Instant)>,
    /// The connections that wait for a turn, longest first.
    waiting: VecDeque<usize>,
}

impl Buffers {
    pub fn is_short(&self) -> bool {
        self.bytes > SHORT_BYTES
    }

    /// Whether nothing more may be read or answered in this turn.
    pub fn is_full(&self) -> bool {
        self.bytes > BYTES_MAX
    }

    pub fn may_read_all(&self, token: usize) -> bool {
        !self.is_short() || self.grants.iter().any(|grant| grant.0 == token)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.grants.iter().map(|grant| grant.1).min().filter(|_| !self.waiting.is_empty())
    }

    /// Counts what a connection holds now. One of a crowd keeps no spare room, at some cost in speed.
    pub fn weigh(&mut self, connection: &mut Connection, is_crowded: bool) {
        if is_crowded || self.is_short() {
            connection.release_buffers();
        } else {
            self.has_spare = true;
        }
        let is_link = matches!(connection.role, Role::Link(_));
        let held = if is_link { 0 } else { connection.allocated_bytes() };
        self.bytes = self.bytes + held - std::mem::replace(&mut connection.weighed, held);
    }

    /// Notes how a connection stands after its input was read and acted on.
    pub fn note_read(&mut self, token: usize, connection: &Connection, took_request: bool) {
        if took_request {
            self.grants.retain(|grant| grant.0 != token);
        } else if connection.is_held_back() && !self.waiting.contains(&token) {
            self.waiting.push_back(token);
        }
    }

    pub fn forget(&mut self, token: usize, connection: &Connection) {
        self.bytes -= connection.weighed;
        self.grants.retain(|grant| grant.0 != token);
        self.waiting.retain(|waiter| *waiter != token);
    }
}

impl Engine<'_, '_> {
    /// Gets back memory at the end of a turn, and lets those that waited for it go on.
    pub(super) fn tend_buffers(&mut self, now: Instant) {
        let buffers = &mut self.door.buffers;
        if buffers.is_short() && std::mem::take(&mut buffers.has_spare) {
            self.connections.iter_mut().flatten().for_each(|it| buffers.weigh(it, true));
        }
        if buffers.is_full() {
            self.shed_buffers();
        }
        let buffers = &mut self.door.buffers;
        buffers.grants.retain(|grant| grant.1 > now);
        while buffers.grants.len() < GRANTS_MAX
            && let Some(token) = buffers.waiting.pop_front()
        {
            buffers.grants.push((token, now + GRANT_TIME));
            self.active.insert(token);
        }
    }

    fn shed_buffers(&mut self) {
        while self.door.buffers.bytes > BYTES_AFTER_SHEDDING {
            let held = |token: &usize| self.connections[*token].as_ref().map_or(0, |it| it.weighed);
            let Some(token) = (0..self.connections.len()).max_by_key(held) else { return };
            let Some(connection) = &mut self.connections[token] else { return };
            let cause = format!(
                "connections hold over {} MiB that is unread or unsent, and this one held most",
                BYTES_MAX >> 20
            );
            self.gate.strangers.log("a connection", &connection.from, &cause);
            if connection.role.session().is_some() {
                connection.hang_up(ErrorKind::Full, &cause);
                connection.flush();
            }
            self.drop_connection(token);
        }
    }
}
