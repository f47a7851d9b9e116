//! Reading a client's requests, and answering those that need not wait.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Buf;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Request, Response, Taking};
use postroad_core::directory::Ticket;
use postroad_core::{Consumer, Error, Guid, Receipt, Sequence};
use tokio::time::Instant;

use super::Engine;
use super::connection::{Connection, Role};
use super::directory::Awaited;
use super::fault::{Fault, resolve};
use super::gate::User;
use super::sending::Sending;
use super::waiting::{Search, Wait, detached};

/// Making a batch this large takes longer than handing a sync to another thread.
const LARGE_BATCH: u32 = 128;

#[derive(Default)]
pub(super) struct Session {
    /// `None` until it has said hello.
    id: Option<u64>,
    /// `None` for the owner, and for a client that needs no token.
    pub user: Option<User>,
    pub sending: Sending,
    /// Later requests wait behind it.
    pub wait: Option<Wait>,
    /// Likewise behind a question to the database, which has this number.
    pub ticket: Option<u64>,
    /// And behind a request to the directory.
    pub errand: Option<(Ticket, Awaited)>,
    /// Its next request has had the look-up that it needed.
    pub has_looked_up: bool,
    /// The objects that have been looked up for it.
    pub checked: BTreeSet<Guid>,
    /// The request just taken is not done, and must be taken again in the next turn.
    is_postponed: bool,
    /// How many messages waited for the peer when a postponed command about it began.
    pub backlog_before: Option<u64>,
}

impl Session {
    fn is_free(&self) -> bool {
        self.wait.is_none() && self.ticket.is_none() && self.errand.is_none()
    }

    pub fn has_transaction(&self) -> bool {
        matches!(self.sending.transaction(), Ok(Some(_)))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wait.as_ref()?.deadline
    }
}

impl Engine<'_, '_> {
    /// Acts on the client's whole requests. The answers are written after the commit.
    pub(super) fn take_requests(&mut self, token: usize) -> Result<(), Error> {
        let Some(mut connection) = self.connections[token].take() else { return Ok(()) };
        let (was_full, mut input) =
            (connection.is_input_full(), std::mem::take(&mut connection.input));
        let mut result = Ok(());
        while result.is_ok()
            && !(connection.closing || connection.is_backed_up())
            && matches!(&connection.role, Role::Client(session) if session.is_free())
            && let Some(length) = wire::next_length(&input)
        {
            if length > connection.request_bytes_max() {
                let limit = connection.request_bytes_max().min(self.node.body_bytes_max() as usize);
                connection.hang_up(
                    ErrorKind::TooLarge,
                    &format!(
                        "a request of {length} bytes is larger than the limit of {limit} bytes"
                    ),
                );
                break;
            }
            let Some(payload) = input.get(4..4 + length) else { break };
            if let Role::Client(session) = &mut connection.role
                && self.look_up_first(token, session, payload)
            {
                break;
            }
            result = self.take_request(token, &mut connection, payload);
            if let Role::Client(session) = &mut connection.role
                && std::mem::take(&mut session.is_postponed)
            {
                self.active.insert(token);
                break;
            }
            input.advance(4 + length);
        }
        connection.input = input;
        if let Role::Client(session) = &mut connection.role
            && !connection.closing
        {
            session.sending.answer(&mut connection.output);
        }
        if was_full && !connection.is_input_full() {
            self.active.insert(token);
        }
        self.connections[token] = Some(connection);
        result
    }

    fn greet(&mut self, connection: &mut Connection, client: u64, token: &str) {
        let user = match self.admit_client(connection, token) {
            Ok(user) => user,
            Err(cause) => return connection.hang_up(ErrorKind::Forbidden, cause),
        };
        // Whatever is still unread on its old connection, the client has given up on.
        let old = (0..self.connections.len())
            .find(|old| self.session(*old).is_some_and(|old| old.id == Some(client)));
        old.into_iter().for_each(|old| self.drop_connection(old));
        if let Role::Client(session) = &mut connection.role {
            (session.id, session.user, connection.greet_by) = (Some(client), user, None);
        }
        let (version, body_bytes_max) = (wire::VERSION, self.node.body_bytes_max());
        wire::put(
            &mut connection.output,
            &Response::Welcome { version, body_bytes_max, mount: self.mount },
            &wire::encode(&self.node.producer_mark()),
        );
    }

    fn take_request(
        &mut self,
        token: usize,
        connection: &mut Connection,
        payload: &[u8],
    ) -> Result<(), Error> {
        if connection.greet_by.is_some()
            && let Some((Request::Hello { client, token, .. }, _)) = wire::decode(payload)
        {
            self.greet(connection, client, token);
            return Ok(());
        }
        let request = wire::decode(payload);
        if let Some((request, tail)) = &request
            && !matches!(request, Request::Send)
            && let Some(answered) = self.check_ownership(connection, request, tail)
        {
            return answered;
        }
        let Connection { role: Role::Client(session), output, from, .. } = connection else {
            return Ok(());
        };
        let request = request.filter(|_| session.id.is_some());
        let (sending, consumer) = (&mut session.sending, Consumer(token as u32));
        if let (Some(user), Some((request, tail))) = (&session.user, &request)
            && let Err(fault) = self.authorize(user, from, request, tail)
        {
            if matches!(request, Request::Target(_)) {
                sending.forbid(fault);
                return Ok(());
            }
            sending.answer(output);
            return fault.tell(output);
        }
        match &request {
            Some((Request::Send, body)) => return sending.send(&mut self.node, body, output),
            Some((Request::Target(target), attributes)) => {
                sending.aim(&self.node, target, attributes);
                return Ok(());
            }
            _ => sending.answer(output),
        }
        let answer = match request {
            Some((Request::Begin { producer, first, id }, _)) => {
                (sending.next, sending.next_id) = (Some(Sequence { producer, number: first }), id);
                return Ok(());
            }
            Some((Request::Receive { queue, count, wait_ms, selector, taking }, _)) => {
                match resolve(&self.node, queue)
                    .and_then(|queue| Ok((queue, sending.transaction()?)))
                {
                    Ok((queue, transaction)) => {
                        let deadline = wait_ms
                            .and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
                        let transaction =
                            transaction.filter(|_| matches!(taking, Taking::Lease(_)));
                        let (count, search) = (count.max(1), Search::default());
                        session.wait = Some(Wait {
                            queue,
                            count,
                            selector,
                            taking,
                            transaction,
                            deadline,
                            search,
                        });
                        self.waiting.push_back(token);
                        self.large_batch_wanted |= count >= LARGE_BATCH;
                        return Ok(());
                    }
                    Err(fault) => Err(fault),
                }
            }
            Some((Request::Acknowledge, tail)) => sending
                .acknowledge(&mut self.node, &receipts(tail).collect::<Vec<_>>())
                .map(|()| Vec::new()),
            Some((Request::Reject, tail)) => receipts(tail)
                .try_for_each(|receipt| self.node.retry(|node| node.reject(&receipt)))
                .map_or_else(|error| Err(error.into()), |()| Ok(Vec::new())),
            Some((Request::SendOnce { key, follows }, body)) => {
                let key = (session.user.as_ref(), key);
                let sent = match follows && sending.has_refused_once {
                    true => Err(Fault::invalid("the send before it was refused")),
                    false => sending.send_once(&mut self.node, key, body, None),
                };
                sending.has_refused_once = sent.is_err();
                sent.map(|sent| wire::encode(&sent))
            }
            Some((request @ (Request::Release | Request::ReleaseDetached { .. }), tail)) => {
                let consumer = if let Request::ReleaseDetached { holder } = request {
                    detached(holder)
                } else {
                    consumer
                };
                receipts(tail).for_each(|receipt| self.node.release(consumer, &receipt));
                Ok(Vec::new())
            }
            Some((Request::ReturnUnread, tail)) => {
                receipts(tail).for_each(|receipt| self.node.return_unread(consumer, &receipt));
                Ok(Vec::new())
            }
            Some((Request::Command, json)) => self.command(json, session),
            Some((Request::Open { id }, _)) => {
                sending.next_id = id;
                return match self.allow_transaction(session.user.as_ref(), 0) {
                    Ok(()) => sending.open(&mut self.node, consumer),
                    Err(fault) => sending.doom(&mut self.node, fault),
                };
            }
            Some((Request::Check, _)) => sending.transaction().map(|_| Vec::new()),
            Some((Request::Commit(sequence), _)) => {
                sending.commit(&mut self.node, sequence).map(|()| Vec::new())
            }
            Some((Request::Abort, _)) => {
                sending.abort(&mut self.node);
                Ok(Vec::new())
            }
            Some((Request::Backup { file }, _)) => self.back_up(token, file),
            Some((Request::History, json)) => {
                match self.follower.ask(&mut self.node, token, json) {
                    Ok(ticket) => {
                        session.ticket = Some(ticket);
                        return Ok(());
                    }
                    Err(fault) => Err(fault),
                }
            }
            Some((Request::Directory, json)) => {
                let Some(answer) = self.begin_errand(token, session, json).transpose() else {
                    return Ok(());
                };
                answer
            }
            Some((
                Request::Hello { .. }
                | Request::Send
                | Request::Target(_)
                | Request::Challenge { .. }
                | Request::Prove,
                _,
            ))
            | None => {
                tracing::warn!(
                    "{} sent a request that is malformed or from a newer version; closing",
                    connection.from
                );
                connection
                    .hang_up(ErrorKind::Invalid, "the request is malformed, or needs a newer node");
                return Ok(());
            }
        };
        // Any of these may have taken long.
        self.clock.renew();
        session.is_postponed = matches!(answer, Err(Fault::Postponed));
        if session.is_postponed {
            return Ok(());
        }
        session.backlog_before = None;
        answer
            .map(|tail| wire::put(output, &Response::Done, &tail))
            .or_else(|fault| fault.tell(output))
    }
}

pub(super) fn receipts(tail: &[u8]) -> impl Iterator<Item = Receipt> {
    tail.as_chunks().0.iter().map(Receipt::from_bytes)
}
