//! Handing what the broker has for a session to the table that holds that session.

use postroad_broker::topics::Push;
use postroad_broker::{Durable, Message, Outputs, Recipient, RequestError, Room, SessionId};
use postroad_core::{Cursor, Error};

use super::connections::Connections;
use super::in_process::{InProcessSessions, is_in_process};
use crate::admin::Reply;

pub(super) struct AllOutputs<'r> {
    pub connections: &'r mut Connections,
    pub in_process: &'r mut InProcessSessions,
}

impl AllOutputs<'_> {
    #[inline]
    fn table(&self, session: SessionId) -> &dyn Outputs {
        if is_in_process(session) { self.in_process } else { self.connections }
    }

    #[inline]
    fn table_mut(&mut self, session: SessionId) -> &mut dyn Outputs {
        if is_in_process(session) { self.in_process } else { self.connections }
    }

    /// Adds the reply to a request that had to wait for the database or the directory.
    pub fn put_reply(&mut self, session: SessionId, reply: Reply) {
        if is_in_process(session) {
            self.in_process.put_reply(session, reply);
        } else {
            self.connections.put_reply(session, reply);
        }
    }
}

impl Outputs for AllOutputs<'_> {
    fn is_gone(&self, session: SessionId) -> bool {
        self.table(session).is_gone(session)
    }

    fn has_room_for_batch(&self, session: SessionId, bytes: usize) -> bool {
        self.table(session).has_room_for_batch(session, bytes)
    }

    fn room_for_push(&self, session: SessionId) -> Room {
        self.table(session).room_for_push(session)
    }

    #[inline]
    fn position(&self, session: SessionId) -> u64 {
        self.table(session).position(session)
    }

    #[inline]
    fn put_message(
        &mut self,
        session: SessionId,
        recipient: Recipient,
        message: &mut Message,
    ) -> Result<(), Error> {
        self.table_mut(session).put_message(session, recipient, message)
    }

    #[inline]
    fn push(&mut self, session: SessionId, push: &Push) -> bool {
        self.table_mut(session).push(session, push)
    }

    fn end_receive(&mut self, session: SessionId, result: Result<Option<&Cursor>, RequestError>) {
        self.table_mut(session).end_receive(session, result);
    }

    fn flush(&mut self, session: SessionId, durable: Durable) {
        self.table_mut(session).flush(session, durable);
    }

    fn close(&mut self, session: SessionId, error: RequestError) {
        self.table_mut(session).close(session, error);
    }

    fn wake(&mut self, session: SessionId) {
        self.table_mut(session).wake(session);
    }
}
