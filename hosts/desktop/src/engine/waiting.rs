//! Giving messages to the clients that ask for them, as they come.

use std::collections::BTreeSet;

use bytes::BytesMut;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response, Selector, Taking};
use postroad_core::{Address, Consumer, Cursor, Delivery, Error, Node, Transaction};
use tokio::time::Instant;

use super::Engine;
use super::connection::{Connection, Role};
use super::delivering::{deliver, deliver_stored};
use super::fault::Fault;

/// A batch of messages ends once their bodies come to this.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// The most that a batch can come to, since its last message may be of any size.
const ANSWER_BYTES_MAX: usize = BATCH_BYTES_MAX + wire::REQUEST_BYTES_MAX;
/// A batch is written in pieces, so that the client reads one while the next is made.
const PIECE_BYTES: usize = 60 * 1024;
/// A piece cannot go until the last commit is durable, which is not asked for every message.
const POLL_MESSAGES_MIN: u32 = 32;
/// All searches together read about this much in one turn, so that others are not kept waiting.
pub(super) const SEARCH_BYTES_MAX: usize = 4 << 20;
/// Once a turn has read or written this much for those who wait, the rest have the next turn.
const TURN_BYTES_MAX: usize = 4 * SEARCH_BYTES_MAX;

/// Holds leases that outlast their connection. No connection has so high a number.
pub(super) fn detached(holder: u32) -> Consumer {
    Consumer(holder | 1 << 31)
}

/// A request for messages that has not been answered yet.
pub(super) struct Wait {
    pub queue: Address,
    pub count: u32,
    pub selector: Selector,
    pub taking: Taking,
    pub transaction: Option<Transaction>,
    pub deadline: Option<Instant>,
    pub search: Search,
}

#[derive(Default)]
pub(super) struct Search {
    /// The queue has been read to its end since the request came, or since anything arrived.
    exhausted: bool,
    /// How far a selective receive has read.
    cursor: Cursor,
    /// It passed a message that it wants and that was not free.
    passed_one: bool,
    /// What it has read. A large message may take it past its share for several turns.
    bytes_read: usize,
    /// What it may have read by the end of this turn.
    bytes_allowed: usize,
}

/// What it costs to look at a message, beside [`SEARCH_BYTES_MAX`].
pub(super) fn cost(message: &Delivery) -> usize {
    message.body_bytes() as usize + 512
}

pub(super) fn is_selected(
    node: &mut Node,
    selector: &Selector,
    message: &Delivery,
) -> Result<bool, Error> {
    if selector.id.is_some_and(|id| id != message.id()) {
        return Ok(false);
    }
    let Some(wanted) = &selector.correlation_id else { return Ok(true) };
    let mut buffer = vec![0; message.attribute_bytes() as usize];
    Ok(node.attributes(message, &mut buffer)?.correlation_id == wanted)
}

/// What a batch may still take.
struct Room {
    messages: u32,
    bytes: usize,
}

impl Room {
    fn is_left(&self) -> bool {
        self.messages > 0 && self.bytes > 0
    }

    fn take(&mut self, message: &Delivery) {
        let bytes = (message.body_bytes() + message.attribute_bytes()) as usize;
        (self.messages, self.bytes) = (self.messages - 1, self.bytes.saturating_sub(bytes));
    }
}

/// Writes up to a piece of the messages that are stored after `last`, and says whether there may
/// be more such.
fn give_following(
    node: &mut Node,
    last: &Delivery,
    (consumer, lease_ms): (Consumer, u64),
    room: &mut Room,
    output: &mut BytesMut,
) -> Result<bool, Error> {
    let (most, end) = (room.messages, output.len() + PIECE_BYTES);
    let given = node.receive_after(
        last,
        consumer,
        Some(lease_ms),
        most,
        &mut |message, properties, stored| {
            deliver_stored(message, properties, stored, output);
            room.take(message);
            room.is_left() && output.len() < end
        },
    );
    if given == Err(Error::Storage) { Err(Error::Storage) } else { Ok(given != Ok(0)) }
}

impl Wait {
    /// The holder and the length of its leases, if it takes whatever comes next.
    fn plain_lease(&self, consumer: Consumer) -> Option<(Consumer, u64)> {
        match self.taking {
            _ if self.selector != Selector::default() => None,
            Taking::Lease(ms) => Some((consumer, ms)),
            Taking::Detached(ms, holder) => Some((detached(holder), ms)),
            Taking::Show { .. } => None,
        }
    }

    /// Whether it reads through its queue, and has not come to the end.
    fn is_searching(&self) -> bool {
        !self.search.exhausted && self.plain_lease(Consumer(0)).is_none()
    }

    /// The next message for it. With none, the search is either exhausted or out of turn.
    fn next(
        &mut self,
        node: &mut Node,
        consumer: Consumer,
        is_first: bool,
    ) -> Result<Option<Delivery>, Error> {
        if let Some((consumer, ms)) = self.plain_lease(consumer) {
            let found = node.retry_briefly(|node| match is_first {
                true => node.receive(&self.queue, consumer, Some(ms)),
                false => node.prefetch(&self.queue, consumer, Some(ms)),
            })?;
            self.search.exhausted = matches!(found, Some(None));
            return Ok(found.flatten());
        }
        let Self { queue, selector, taking, search, .. } = self;
        let consumer =
            if let Taking::Detached(_, holder) = taking { detached(*holder) } else { consumer };
        let (cursor, lease_ms, all) = match taking {
            Taking::Lease(ms) | Taking::Detached(ms, _) => (&mut search.cursor, Some(*ms), false),
            Taking::Show { cursor, all } => (&mut **cursor, None, *all),
        };
        while search.bytes_read < search.bytes_allowed {
            let Some(next) = node.retry_briefly(|node| node.browse(queue, cursor))? else { break };
            let Some(message) = next else {
                if std::mem::take(&mut search.passed_one) {
                    *cursor = Cursor::default();
                }
                search.exhausted = true;
                break;
            };
            search.bytes_read += cost(&message);
            let found = match lease_ms {
                _ if !is_selected(node, selector, &message)? => continue,
                Some(ms) if is_first => {
                    node.retry(|node| node.claim(&message, consumer, Some(ms)))?
                }
                // The batch ends at one that cannot join it, so that no later one overtakes.
                Some(ms) if message.is_available() => {
                    return node.retry(|node| node.claim_ahead(&message, consumer, Some(ms)));
                }
                Some(_) => None,
                None => Some(message).filter(|message| all || message.is_available()),
            };
            if found.is_some() {
                return Ok(found);
            }
            search.passed_one |= lease_ms.is_some();
        }
        Ok(None)
    }

    /// Writes a batch of messages to the connection, and returns how many there were. What that
    /// reads and writes is added to `turn_bytes`.
    fn give(
        &mut self,
        node: &mut Node,
        consumer: Consumer,
        connection: &mut Connection,
        turn_bytes: &mut usize,
    ) -> Result<u32, Error> {
        let read_before = self.search.bytes_read;
        let (mut room, mut polled_at) = (Room { messages: self.count, bytes: BATCH_BYTES_MAX }, 0);
        let mut in_bulk = self.plain_lease(consumer).filter(|_| self.transaction.is_none());
        while room.is_left() {
            let delivery = match self.next(node, consumer, room.messages == self.count) {
                Ok(Some(delivery)) => delivery,
                Err(error) if room.messages == self.count || error == Error::Storage => {
                    return Err(error);
                }
                _ => break,
            };
            deliver(node, &delivery, &mut connection.output)?;
            if let Some(transaction) = self.transaction {
                node.retry(|node| node.enlist(transaction, &delivery.receipt()))?;
            }
            room.take(&delivery);
            if let Some(lease) = in_bulk.filter(|_| room.is_left())
                && !give_following(node, &delivery, lease, &mut room, &mut connection.output)?
            {
                // Its messages are scattered among others.
                in_bulk = None;
            }
            let given = self.count - room.messages;
            if connection.output.len() - connection.committed >= PIECE_BYTES
                && given >= polled_at + POLL_MESSAGES_MIN
            {
                polled_at = given;
                if node.poll_commit()? {
                    connection.flush();
                }
            }
        }
        *turn_bytes += self.search.bytes_read - read_before + BATCH_BYTES_MAX - room.bytes;
        Ok(self.count - room.messages)
    }

    fn finish(&self, output: &mut BytesMut) {
        match &self.taking {
            Taking::Show { cursor, .. } => wire::put(output, &(Response::Done, cursor), &[]),
            Taking::Lease(_) | Taking::Detached(..) => wire::put(output, &Response::Done, &[]),
        }
    }
}

impl Engine<'_, '_> {
    /// Gives messages to the clients that wait for them, and adds those it answers to `answered`.
    pub(super) fn serve_waiting(
        &mut self,
        now: Instant,
        answered: &mut BTreeSet<usize>,
    ) -> Result<(), Error> {
        let arrived = std::mem::replace(&mut self.arrivals_seen, self.node.arrivals())
            != self.node.arrivals();
        let mut searchers = 0;
        for &token in &self.waiting {
            if let Some(Connection { role: Role::Client(session), .. }) =
                &mut self.connections[token]
                && let Some(wait) = &mut session.wait
            {
                wait.search.exhausted &= !arrived;
                searchers += usize::from(wait.is_searching());
            }
        }
        let (share, mut turn_bytes) = (SEARCH_BYTES_MAX / searchers.max(1), 0);
        for _ in 0..self.waiting.len() {
            let Some(token) = self.waiting.pop_front() else { break };
            let Some(connection) = &mut self.connections[token] else { continue };
            let is_gone = connection.ended;
            let Role::Client(session) = &mut connection.role else { continue };
            let Some(mut wait) = session.wait.take() else { continue };
            // Its leases would not end with it.
            wait.search.exhausted |= is_gone && matches!(wait.taking, Taking::Detached(..));
            let given = if wait.search.exhausted || turn_bytes >= TURN_BYTES_MAX {
                Ok(0)
            } else if connection.account.as_ref().is_some_and(|it| !it.has_room(ANSWER_BYTES_MAX)) {
                let cause = "the node holds all that it may of unread answers; try again";
                Fault::Refused(ErrorKind::Unavailable, cause.to_owned())
                    .tell(&mut connection.output)?;
                answered.insert(token);
                continue;
            } else {
                let before = connection.queued_bytes();
                let (search, consumer) = (&mut wait.search, Consumer(token as u32));
                search.bytes_allowed = search.bytes_allowed.min(search.bytes_read) + share;
                let given = self
                    .clock
                    .hold(|| wait.give(&mut self.node, consumer, connection, &mut turn_bytes));
                connection
                    .account
                    .iter()
                    .for_each(|it| it.add((connection.queued_bytes() - before) as usize));
                given
            };
            let is_over = wait.search.exhausted && wait.deadline.is_some_and(|it| it <= now);
            match (given, &mut connection.role) {
                (Err(error), _) => {
                    Fault::about(&mut self.node, &wait.queue, error).tell(&mut connection.output)?
                }
                (Ok(0), Role::Client(session)) if !is_over => {
                    if !wait.search.exhausted {
                        self.active.insert(token);
                    }
                    session.wait = Some(wait);
                    self.waiting.push_back(token);
                    continue;
                }
                (Ok(_), _) => wait.finish(&mut connection.output),
            }
            answered.insert(token);
            if !connection.input.is_empty() {
                self.active.insert(token);
            }
        }
        Ok(())
    }
}
