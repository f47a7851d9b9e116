//! The table of connections, and which of them each phase of a turn has to visit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use postroad_broker::topics::Push;
use postroad_broker::{Durable, Emit, Message, Outputs, Recipient, RequestError, Room, SessionId};
use postroad_core::{Cursor, Error, LinkId};
use postroad_protocol::{ErrorKind, Refusal};
use postroad_std::ByteStream;
use slab::Slab;

use super::buffers::Buffers;
use super::connection::{GREETING_BYTES_MAX, INPUT_BYTES_MAX, LINK_BYTES_MIN, SHORT_INPUT_BYTES};
use super::timers::Timers;
use super::{Connection, Origin, Wakeups};
use crate::admin::Reply;
use crate::gateway::{Protocol, Service, explain};
use crate::refusal_log::RefusalLog;

/// With more connections than this, each keeps small buffers, at some cost in speed.
const CROWD: usize = 32;

/// A connection's key in the table. A client's session has the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(usize);

impl ConnectionId {
    pub fn session(self) -> SessionId {
        SessionId(self.0 as u32)
    }
}

impl From<SessionId> for ConnectionId {
    fn from(session: SessionId) -> Self {
        Self(session.0 as usize)
    }
}

/// What is at the other end of a connection.
pub(super) enum Role {
    /// Nothing has been read yet, or only a TLS handshake.
    Unidentified(Service),
    Client(Box<dyn Protocol>),
    Link(LinkId),
}

pub(super) struct Entry {
    pub connection: Connection,
    pub role: Role,
}

impl Entry {
    fn is_link(&self) -> bool {
        matches!(self.role, Role::Link(_))
    }

    fn start_timer(&self, id: ConnectionId, timers: &mut Timers) {
        if let Role::Client(protocol) = &self.role
            && let Some(deadline) = protocol.deadline()
        {
            timers.start(id, deadline, protocol.is_leaving());
        }
    }

    /// Tells a client at once why it is being closed, in place of any replies that are not durable.
    fn abort(&mut self, refusal: &Refusal) {
        let Self { connection, role } = self;
        match role {
            Role::Client(protocol) => connection.abort(|out| protocol.put_closing(refusal, out)),
            Role::Unidentified(service) => {
                connection.abort(|out| (service.open)().put_closing(refusal, out));
            }
            Role::Link(_) => {}
        }
    }

    /// Brings the connection's share of the clients' memory up to date.
    fn count_memory(&mut self, buffers: &mut Buffers, is_crowded: bool) {
        let is_link = self.is_link();
        buffers.count(&mut self.connection, is_link, is_crowded);
    }
}

/// How a connection's input stood after it was read, and before it was used.
#[derive(Clone, Copy)]
pub(super) struct Filled {
    pub new_bytes: usize,
    input_bytes: usize,
    was_full: bool,
}

pub(super) struct Connections {
    entries: Slab<Entry>,
    buffers: Buffers,
    wakeups: Arc<Wakeups>,
    /// The connections to read in the next turn, besides those whose streams become ready.
    ready: BTreeSet<ConnectionId>,
    /// The connections to write after the next commit.
    unflushed: BTreeSet<ConnectionId>,
    timers: Timers,
    /// The connections that have left the table, and still have sessions or links.
    retired: Vec<(ConnectionId, Entry)>,
}

impl Connections {
    pub fn new(wakeups: Arc<Wakeups>) -> Self {
        Self {
            entries: Slab::new(),
            buffers: Buffers::default(),
            wakeups,
            ready: BTreeSet::new(),
            unflushed: BTreeSet::new(),
            timers: Timers::default(),
            retired: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Whether links should use small buffers.
    pub fn is_crowded(&self) -> bool {
        self.count() > CROWD || self.buffers.is_short()
    }

    pub fn insert(
        &mut self,
        stream: Box<dyn ByteStream>,
        origin: Origin,
        role: Role,
        admit_by: Option<Instant>,
    ) -> ConnectionId {
        let id = ConnectionId(self.entries.vacant_key());
        let mut connection = Connection::new(stream, origin, self.wakeups.waker(id));
        connection.admit_by = admit_by;
        self.entries.insert(Entry { connection, role });
        self.ready.insert(id);
        id
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Entry> {
        self.entries.get_mut(id.0)
    }

    /// Takes a connection out of the table. The reactor ends its session or its link.
    pub fn retire(&mut self, id: ConnectionId) {
        if let Some(entry) = self.entries.try_remove(id.0) {
            self.buffers.forget(id, &entry.connection);
            self.timers.stop(id);
            self.retired.push((id, entry));
        }
    }

    /// Retires a connection, and tells it why if it is a client.
    pub fn evict(&mut self, id: ConnectionId, refusal: &Refusal) {
        if let Some(entry) = self.get_mut(id) {
            entry.abort(refusal);
        }
        self.retire(id);
    }

    pub fn next_retired(&mut self) -> Option<(ConnectionId, Entry)> {
        self.retired.pop()
    }

    /// Tells every client why there will be no more replies.
    pub fn abort_clients(&mut self, refusal: &Refusal) {
        for (_, entry) in &mut self.entries {
            if matches!(entry.role, Role::Client(_)) {
                entry.abort(refusal);
            }
        }
    }

    /// Has a connection read in the next turn.
    pub fn wake(&mut self, id: ConnectionId) {
        self.ready.insert(id);
    }

    pub fn wake_all(&mut self, mut ids: BTreeSet<ConnectionId>) {
        self.ready.append(&mut ids);
    }

    pub fn flush_later(&mut self, mut ids: BTreeSet<ConnectionId>) {
        self.unflushed.append(&mut ids);
    }

    /// Whether any connection needs a turn at once.
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.unflushed.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.deadline().into_iter().chain(self.buffers.deadline()).min()
    }

    /// The connections to read in this turn.
    pub fn take_ready(&mut self, reactor: &Waker) -> BTreeSet<ConnectionId> {
        self.wakeups.drain_into(&mut self.ready, reactor);
        std::mem::take(&mut self.ready)
    }

    /// Reads as much as a connection may hold now, unless it must wait for memory.
    pub fn fill(&mut self, id: ConnectionId) -> Option<Filled> {
        let is_crowded = self.is_crowded();
        let entry = self.entries.get_mut(id.0)?;
        let is_link = entry.is_link();
        if self.buffers.is_full() && !is_link {
            self.ready.insert(id);
            return None;
        }
        let greeting_bytes_max = match &entry.role {
            Role::Client(protocol) => protocol.greeting_bytes_max(),
            Role::Unidentified(_) | Role::Link(_) => GREETING_BYTES_MAX,
        };
        let connection = &mut entry.connection;
        let is_admitted = connection.admit_by.is_none();
        let input_bytes_max = if is_link && (is_crowded || !is_admitted) {
            LINK_BYTES_MIN
        } else if !is_admitted {
            greeting_bytes_max
        } else if self.buffers.may_read_all(id) {
            INPUT_BYTES_MAX
        } else {
            SHORT_INPUT_BYTES
        };
        let held_bytes = connection.input.len();
        connection.fill(input_bytes_max);
        let input_bytes = connection.input.len();
        let was_full = connection.is_input_full();
        Some(Filled { new_bytes: input_bytes - held_bytes, input_bytes, was_full })
    }

    /// Notes how a connection stands after its input has been used.
    pub fn note_read(&mut self, id: ConnectionId, filled: Filled) {
        let is_crowded = self.count() > CROWD;
        let Some(entry) = self.entries.get_mut(id.0) else { return };
        let connection = &mut entry.connection;
        let has_new_room = filled.was_full && !connection.is_input_full();
        if std::mem::take(&mut connection.wants_turn) || has_new_room {
            self.ready.insert(id);
        }
        if connection.input.len() < filled.input_bytes {
            self.buffers.end_grant(id);
        } else if connection.is_held_back() {
            self.buffers.ask_for_grant(id);
        }
        entry.start_timer(id, &mut self.timers);
        entry.count_memory(&mut self.buffers, is_crowded);
    }

    /// Has a client's protocol add to its output, and then go on with any requests that have waited.
    fn reply_late(
        &mut self,
        session: SessionId,
        put: impl FnOnce(&mut dyn Protocol, &mut Connection),
    ) {
        let id = ConnectionId::from(session);
        if let Some(Entry { connection, role: Role::Client(protocol) }) = self.entries.get_mut(id.0)
        {
            put(protocol.as_mut(), connection);
            self.unflushed.insert(id);
            if !connection.input.is_empty() {
                self.ready.insert(id);
            }
        }
    }

    /// Adds the reply to a request that had to wait for the database or the directory.
    pub fn put_reply(&mut self, session: SessionId, reply: Reply) {
        self.reply_late(session, |protocol, connection| {
            protocol.put_reply(reply, &mut connection.output);
        });
    }

    /// Runs the protocols' timers, writes what is durable, and gets memory back.
    pub fn emit(&mut self, emit: &Emit, now: Instant, log: &mut RefusalLog) {
        for id in self.timers.take_due(now) {
            let entry = &mut self.entries[id.0];
            if let Entry { connection, role: Role::Client(protocol) } = entry
                && !connection.is_closing
            {
                if protocol.tend(connection, emit.durable(), now) {
                    self.unflushed.insert(id);
                }
                entry.start_timer(id, &mut self.timers);
            }
        }
        for id in std::mem::take(&mut self.unflushed) {
            self.write(id, emit);
        }
        self.reclaim_memory(log);
        while let Some(id) = self.buffers.next_grant(now) {
            self.ready.insert(id);
        }
    }

    /// Writes a connection's output, and retires the connection if it is over.
    fn write(&mut self, id: ConnectionId, emit: &Emit) {
        let is_crowded = self.count() > CROWD;
        let Some(entry) = self.entries.get_mut(id.0) else { return };
        let room =
            |connection: &Connection| (connection.takes_requests(), connection.takes_pushes());
        let room_before = room(&entry.connection);
        entry.connection.flush(emit.durable());
        entry.count_memory(&mut self.buffers, is_crowded);

        let Entry { connection, role } = entry;
        if std::mem::take(&mut connection.wants_turn)
            || emit.needs_note_of(id.session(), connection.written_bytes())
        {
            self.ready.insert(id);
        }
        let is_leaving = matches!(role, Role::Client(protocol) if protocol.is_leaving());
        let is_over = connection.has_ended && !is_leaving && !self.ready.contains(&id);
        if connection.is_closing || is_over {
            self.retire(id);
        } else if room(connection) != room_before {
            self.ready.insert(id);
        }
    }

    /// Frees spare buffers while memory is short, and at the bound closes the fullest clients.
    fn reclaim_memory(&mut self, log: &mut RefusalLog) {
        if self.buffers.take_spare_to_free() {
            for (_, entry) in &mut self.entries {
                entry.count_memory(&mut self.buffers, true);
            }
        }
        if !self.buffers.is_full() {
            return;
        }
        let refusal = Refusal::new(ErrorKind::Full, Buffers::eviction_cause());
        while self.buffers.needs_eviction()
            && let Some((key, fullest)) =
                self.entries.iter().max_by_key(|(_, entry)| entry.connection.counted_bytes)
        {
            log.log("a connection", &fullest.connection.origin.from, &refusal.message);
            self.evict(ConnectionId(key), &refusal);
        }
    }

    /// Lets each protocol make its last decisions as the node stops, and returns the clients. What
    /// they have sent and has not been taken is thrown away.
    pub fn conclude(&mut self, durable: Durable) -> Vec<ConnectionId> {
        let mut clients = Vec::new();
        for (key, Entry { connection, role }) in &mut self.entries {
            if let Role::Client(protocol) = role {
                protocol.conclude(connection, durable);
                connection.input.clear();
                clients.push(ConnectionId(key));
            }
        }
        clients
    }

    fn of_session(&self, session: SessionId) -> &Connection {
        &self.entries[ConnectionId::from(session).0].connection
    }
}

impl Outputs for Connections {
    fn is_gone(&self, session: SessionId) -> bool {
        let connection = self.of_session(session);
        connection.has_ended || connection.is_closing
    }

    /// A batch is never refused here, since [`Buffers`] bounds all the outputs together.
    fn has_room_for_batch(&self, _: SessionId, _bytes: usize) -> bool {
        true
    }

    fn room_for_push(&self, session: SessionId) -> Room {
        if self.buffers.is_full() {
            Room::NotThisTurn
        } else if self.of_session(session).takes_pushes() {
            Room::Available
        } else {
            Room::Full
        }
    }

    #[inline]
    fn position(&self, session: SessionId) -> u64 {
        let connection = self.of_session(session);
        connection.written_bytes() + connection.output.len() as u64
    }

    #[inline]
    fn put_message(
        &mut self,
        session: SessionId,
        recipient: Recipient,
        message: &mut Message,
    ) -> Result<(), Error> {
        let id = ConnectionId::from(session);
        let is_crowded = self.count() > CROWD;
        let entry = &mut self.entries[id.0];
        let Entry { connection, role: Role::Client(protocol) } = entry else {
            unreachable!("only a client has a session")
        };
        let start = connection.output.len();
        if let Err(error) = protocol.put_message(recipient, message, &mut connection.output) {
            connection.output.truncate(start);
            return Err(error);
        }
        // A receive's batch is counted and written when it ends.
        if let Recipient::Subscription { .. } = recipient {
            entry.count_memory(&mut self.buffers, is_crowded);
            self.unflushed.insert(id);
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, session: SessionId, push: &Push) -> bool {
        let id = ConnectionId::from(session);
        let entry = &mut self.entries[id.0];
        let Entry { connection, role: Role::Client(protocol) } = entry else {
            unreachable!("only a client has a session")
        };
        let is_taken = protocol.push(push, &mut connection.output);
        // The output is about to be written, so a crowd gains nothing by trimming it now.
        entry.count_memory(&mut self.buffers, false);
        self.unflushed.insert(id);
        is_taken
    }

    fn end_receive(&mut self, session: SessionId, result: Result<Option<&Cursor>, RequestError>) {
        self.reply_late(session, |protocol, connection| {
            protocol.end_receive(result, &mut connection.output);
        });
    }

    fn flush(&mut self, session: SessionId, durable: Durable) {
        self.entries[ConnectionId::from(session).0].connection.flush(durable);
    }

    fn close(&mut self, session: SessionId, error: RequestError) {
        self.reply_late(session, |protocol, connection| {
            protocol.close(connection, &explain(error))
        });
    }

    fn wake(&mut self, session: SessionId) {
        self.ready.insert(session.into());
    }
}
