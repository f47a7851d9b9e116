//! The table of the sessions whose clients are on the node's other threads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use postroad_broker::topics::Push;
use postroad_broker::{Durable, Message, Outputs, Recipient, RequestError, Room, SessionId};
use postroad_core::{Cursor, Error};
use postroad_protocol::Refusal;
use slab::Slab;

use super::Wakeups;
use crate::admin::Reply;
use crate::gateway::{Context, explain};
use crate::in_process::Session;

/// In-process sessions are numbered from here, which is far above any connection's number.
const FIRST_ID: u32 = 1 << 30;

struct Entry {
    session: Session,
    waker: Waker,
}

#[derive(Default)]
pub(super) struct InProcessSessions {
    entries: Slab<Entry>,
    wakeups: Arc<Wakeups<SessionId>>,
    /// The sessions to stage in the next turn, besides those whose clients make requests.
    ready: BTreeSet<SessionId>,
    /// The sessions to flush after the next commit.
    unflushed: BTreeSet<SessionId>,
    /// The sessions that have left the table, and that the broker still has.
    retired: Vec<SessionId>,
}

pub(super) fn is_in_process(id: SessionId) -> bool {
    id.0 >= FIRST_ID
}

fn key(id: SessionId) -> usize {
    (id.0 - FIRST_ID) as usize
}

impl InProcessSessions {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn insert(&mut self, session: Session) {
        let id = SessionId(FIRST_ID + self.entries.vacant_key() as u32);
        self.entries.insert(Entry { session, waker: self.wakeups.waker(id) });
        self.ready.insert(id);
    }

    pub fn next_retired(&mut self) -> Option<SessionId> {
        self.retired.pop()
    }

    /// Whether any session needs a turn at once.
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.unflushed.is_empty()
    }

    /// The sessions to stage in this turn.
    pub fn take_ready(&mut self, reactor: &Waker) -> BTreeSet<SessionId> {
        self.wakeups.drain_into(&mut self.ready, reactor);
        std::mem::take(&mut self.ready)
    }

    /// Stages the requests of the context's session, and returns about how many bytes that was.
    pub fn stage(&mut self, context: &mut Context) -> Result<usize, Error> {
        let id = context.session;
        let Some(Entry { session, waker }) = self.entries.get_mut(key(id)) else { return Ok(0) };
        self.unflushed.insert(id);
        let clock = context.clock;
        clock.hold(|| session.stage(waker, context))
    }

    /// Adds the reply to a request that had to wait for the database.
    pub fn put_reply(&mut self, id: SessionId, reply: Reply) {
        self.reply_to(id).put_reply(reply);
    }

    /// Hands the replies over, and retires the sessions that are over.
    pub fn emit(&mut self, durable: Durable) {
        for id in std::mem::take(&mut self.unflushed) {
            let session = &mut self.entries[key(id)].session;
            session.flush(durable);
            if session.is_over() {
                self.entries.remove(key(id));
                self.retired.push(id);
            } else if session.wants_turn() {
                self.ready.insert(id);
            }
        }
    }

    /// Tells every client why there will be no more replies.
    pub fn abort(self, refusal: &Refusal) {
        for (_, entry) in self.entries {
            entry.session.abort(refusal.clone());
        }
    }

    /// A session that is being given something to flush.
    fn reply_to(&mut self, id: SessionId) -> &mut Session {
        self.unflushed.insert(id);
        &mut self.entries[key(id)].session
    }
}

impl Outputs for InProcessSessions {
    fn is_gone(&self, id: SessionId) -> bool {
        self.entries[key(id)].session.is_gone()
    }

    fn has_room_for_batch(&self, id: SessionId, bytes: usize) -> bool {
        self.entries[key(id)].session.has_room_for_batch(bytes)
    }

    fn room_for_push(&self, _: SessionId) -> Room {
        unreachable!("an in-process client cannot subscribe")
    }

    /// No bytes are written to an in-process client, so the broker never cuts its batch into pieces.
    fn position(&self, _: SessionId) -> u64 {
        0
    }

    fn put_message(
        &mut self,
        id: SessionId,
        _: Recipient,
        message: &mut Message,
    ) -> Result<(), Error> {
        self.entries[key(id)].session.put_message(message)
    }

    fn push(&mut self, _: SessionId, _: &Push) -> bool {
        unreachable!("an in-process client does not speak MQTT")
    }

    fn end_receive(&mut self, id: SessionId, result: Result<Option<&Cursor>, RequestError>) {
        self.reply_to(id).end_receive(result);
    }

    fn flush(&mut self, id: SessionId, durable: Durable) {
        self.entries[key(id)].session.flush(durable);
    }

    fn close(&mut self, id: SessionId, error: RequestError) {
        self.reply_to(id).close(explain(error));
    }

    fn wake(&mut self, id: SessionId) {
        self.ready.insert(id);
    }
}
