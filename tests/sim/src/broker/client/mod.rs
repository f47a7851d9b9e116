//! The clients, and the host's side of their connections.

mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use bytes::BytesMut;
use fastrand::Rng;
use postroad_broker::{
    AckMode, Channel, Credentials, DeliveryTag, Durable, Emit, Hello, Message, Outcome, Outputs,
    Recipient, RequestError, Room, SessionId, Stage, SubscriptionId, TransactionId,
};
use postroad_core::{Cursor, Error, MessageId, Node, Receipt};
use postroad_protocol::text::{Token, TokenEncoding};

use super::model::{Exit, Fact, Model, Number, correlation_id, number_of};
use super::output::Output;
use crate::Tally;
use requests::Requests;

const CLIENTS_MAX: u32 = 5;

/// A user, and what the model expects its permissions to mean for each queue.
pub(super) struct User {
    pub name: &'static str,
    pub grants: &'static str,
    may_send: [bool; 2],
    may_receive: [bool; 2],
    random: fn() -> u64,
}

impl User {
    pub fn token(&self) -> Token {
        Token::generate(self.name, self.random)
    }
}

pub(super) static USERS: [User; 2] = [
    User {
        name: "till",
        grants: "send:orders,receive:alarms",
        may_send: [true, false],
        may_receive: [false, true],
        random: || 1,
    },
    User {
        name: "clerk",
        grants: "receive:*",
        may_send: [false; 2],
        may_receive: [true; 2],
        random: || 2,
    },
];

/// A message that a client holds. It can answer once it has read as far as `end`.
#[derive(Clone, Copy)]
struct Held<Name> {
    number: Number,
    name: Name,
    end: u64,
}

struct WaitingReceive {
    queue: usize,
    count: u32,
    given: u32,
    is_selective: bool,
    deadline: Option<Instant>,
}

struct Subscription {
    queue: usize,
    ack: AckMode,
    prefetch: usize,
    unanswered: Vec<Held<DeliveryTag>>,
}

struct Transaction {
    id: TransactionId,
    /// The producer under which the commit is numbered, which is also its sends' stream.
    producer: u64,
    sent: Vec<Number>,
    received: Vec<Number>,
    answers: Vec<(SubscriptionId, Held<DeliveryTag>, Outcome)>,
}

#[derive(Default)]
enum Activity {
    #[default]
    Idle,
    Receiving(WaitingReceive),
    /// The commit has been postponed, and must be asked for again.
    Committing,
    /// The client has said that it is leaving, and reads the rest of its output.
    Leaving,
}

#[derive(Default)]
struct Client {
    /// The number that is the same on each of the client's connections.
    id: u64,
    /// `None` for a client that has shown no token.
    user: Option<&'static User>,
    output: Output,
    activity: Activity,
    received: Vec<Held<Receipt>>,
    subscriptions: BTreeMap<u64, Subscription>,
    /// The messages of `ack:auto` that the broker has not been told are written.
    unwritten: VecDeque<Held<SubscriptionId>>,
    /// The messages of `ack:auto` that the client has not read.
    unread: VecDeque<Held<()>>,
    transaction: Option<Transaction>,
}

impl Client {
    /// How many messages count against a subscription's prefetch.
    fn prefetched(&self, id: u64) -> usize {
        let unwritten = self.unwritten.iter().filter(|held| held.name == SubscriptionId(id));
        self.subscriptions[&id].unanswered.len() + unwritten.count()
    }

    /// Every message whose lease the client holds.
    fn held(&self) -> Vec<Number> {
        let mut held: Vec<_> = self.received.iter().map(|held| held.number).collect();
        held.extend(self.unwritten.iter().map(|held| held.number));
        for subscription in self.subscriptions.values() {
            held.extend(subscription.unanswered.iter().map(|held| held.number));
        }
        if let Some(transaction) = &self.transaction {
            held.extend(&transaction.received);
            held.extend(transaction.answers.iter().map(|(_, held, _)| held.number));
        }
        held
    }

    fn read(&mut self, bytes: u64, model: &mut Model) {
        self.output.read = self.output.written.min(self.output.read + bytes);
        while let Some(held) = self.unread.pop_front_if(|held| held.end <= self.output.read) {
            model.messages[held.number].was_read = true;
        }
    }
}

/// What a transaction does if its commit takes effect.
struct Commit {
    producer: u64,
    sent: Vec<Number>,
    removed: Vec<Number>,
}

impl Commit {
    fn settle(self, has_taken_effect: Fact, model: &mut Model) {
        for number in self.sent {
            model.messages[number].sent = has_taken_effect;
        }
        for number in self.removed {
            model.messages[number].removed = has_taken_effect;
        }
    }
}

pub(super) struct Clients {
    connected: BTreeMap<SessionId, Client>,
    pub model: Model,
    pub tally: Tally,
    /// The commits that have been asked for since the last turn that ended.
    recent_commits: Vec<Commit>,
    /// The broker has asked for another turn.
    is_woken: bool,
    /// The source of every id that must differ from all before it.
    last_id: u64,
    random: Rng,
}

impl Clients {
    pub fn new(random: Rng) -> Self {
        Self {
            connected: BTreeMap::new(),
            model: Model::default(),
            tally: Tally::default(),
            recent_commits: Vec::new(),
            is_woken: false,
            last_id: 0,
            random,
        }
    }

    fn client(&mut self, session: SessionId) -> &mut Client {
        self.connected.get_mut(&session).expect("the broker has nothing for a closed session")
    }

    /// Does a turn's staging. Without `has_requests`, clients only finish what they have begun.
    pub fn stage(
        &mut self,
        stage: &mut Stage,
        now: Instant,
        has_requests: bool,
    ) -> Result<(), RequestError> {
        for session in (0..CLIENTS_MAX).map(SessionId) {
            if !self.connected.contains_key(&session) {
                if has_requests && self.random.u8(..4) == 0 {
                    self.connect(stage, session);
                }
                continue;
            }
            if has_requests && self.random.u8(..50) == 0 {
                self.tally.add("clients that died", 1u8);
                self.close(stage, session);
                continue;
            }
            let Self { connected, model, tally, recent_commits, last_id, random, .. } = self;
            let strangers = connected.values().find_map(|client| client.received.first().copied());
            let client = connected.get_mut(&session).expect("the client is connected");
            let mut requests =
                Requests { stage, session, client, model, tally, recent_commits, last_id, random };
            requests.note_written()?;
            if requests.carry_on()? {
                self.tally.add("clients that left properly", 1u8);
                self.close(stage, session);
            } else if has_requests {
                requests.make_some(now, strangers)?;
            }
        }
        Ok(())
    }

    fn connect(&mut self, stage: &mut Stage, session: SessionId) {
        self.last_id += 1;
        // Sometimes this is a client that has given up on a connection which the host still has.
        let old = self.connected.iter().next().map(|(session, client)| (*session, client.id));
        let old = if self.random.u8(..8) == 0 { old } else { None };
        let id = old.map_or(self.last_id, |(_, id)| id);
        let user = USERS.get(self.random.usize(..3 * USERS.len()));
        let token = user.map(|user| user.token().to_text()).unwrap_or_default();
        let channel = Channel { is_local: true, ..Channel::default() };
        let hello = Hello {
            client: Some(id),
            credentials: Credentials {
                token: &token,
                channel,
                has_proved_ownership: false,
                remote: None,
            },
            first_message_id: MessageId::new(self.last_id, 1),
        };
        let replaced = stage.open_session(session, &hello).expect("the client is admitted");
        assert_eq!(replaced, old.map(|(session, _)| session));
        if let Some(replaced) = replaced {
            self.tally.add("sessions replaced", 1u8);
            self.forget(stage, replaced);
        }
        self.connected.insert(session, Client { id, user, ..Client::default() });
    }

    fn close(&mut self, stage: &mut Stage, session: SessionId) {
        stage.close_session(session);
        self.forget(stage, session);
    }

    /// Notes that the broker has closed a session.
    fn forget(&mut self, stage: &mut Stage, session: SessionId) {
        let client = self.connected.remove(&session).expect("the client is connected");
        for number in client.held() {
            self.model.release(number);
        }
        // A commit that was postponed is aborted, unless it had been decided.
        if let Some(Transaction { producer, .. }) = client.transaction
            && stage.node().last_sent(producer) == 0
        {
            for commit in self.recent_commits.extract_if(.., |commit| commit.producer == producer) {
                commit.settle(Fact::No, &mut self.model);
            }
        }
    }

    pub fn close_all(&mut self, stage: &mut Stage) {
        while let Some((&session, _)) = self.connected.first_key_value() {
            self.close(stage, session);
        }
    }

    /// Ends every connection with the power. The node then says which commits took effect, and each
    /// must have done so whole or not at all.
    pub fn lose_all(&mut self, node: &Node) {
        self.connected.clear();
        for commit in self.recent_commits.drain(..) {
            self.tally.add("commits settled after a power cut", 1u8);
            let fact = if node.last_sent(commit.producer) == 1 { Fact::Yes } else { Fact::No };
            commit.settle(fact, &mut self.model);
        }
    }

    /// Writes to every client, and lets each read some. Returns whether that calls for another turn.
    pub fn emit(&mut self, emit: &Emit) -> bool {
        let mut needs_turn = std::mem::take(&mut self.is_woken);
        for (&session, client) in &mut self.connected {
            let took_pushes = client.output.takes_pushes();
            client.output.flush(&mut self.model, emit.durable());
            if self.random.bool() {
                client.read(self.random.u64(..60_000), &mut self.model);
            }
            needs_turn |= took_pushes != client.output.takes_pushes()
                || emit.needs_note_of(session, client.output.written)
                || matches!(client.activity, Activity::Committing);
        }
        // The node forgets old producers, so only the commits that are still under way are kept.
        self.recent_commits.retain(|commit| {
            let mut open = self.connected.values().filter_map(|client| client.transaction.as_ref());
            open.any(|transaction| transaction.producer == commit.producer)
        });
        needs_turn
    }

    /// Checks, as the host is about to sleep until `deadline`, that no client waits for a message
    /// which it could have, or for a timeout which would not wake the host.
    pub fn check_none_starves(&mut self, now: Instant, deadline: Option<Instant>) {
        for client in self.connected.values() {
            if let Activity::Receiving(receive) = &client.activity {
                let is_wanted =
                    |number: &Number| !receive.is_selective || !correlation_id(*number).is_empty();
                assert_eq!(
                    self.model.due(receive.queue).find(is_wanted),
                    None,
                    "a receive starves"
                );
                if let Some(own) = receive.deadline {
                    assert!(
                        now < own && deadline.is_some_and(|wakes| wakes <= own),
                        "a receive oversleeps"
                    );
                }
            }
            for (&id, subscription) in &client.subscriptions {
                if client.prefetched(id) >= subscription.prefetch {
                    self.tally.add("subscriptions at their prefetch", 1u8);
                } else if client.output.takes_pushes() {
                    assert_eq!(
                        self.model.due(subscription.queue).next(),
                        None,
                        "a subscription starves"
                    );
                }
            }
        }
    }
}

impl Outputs for Clients {
    fn is_gone(&self, _: SessionId) -> bool {
        false
    }

    fn has_room_for_batch(&self, _: SessionId, _: usize) -> bool {
        true
    }

    fn room_for_push(&self, session: SessionId) -> Room {
        if self.connected[&session].output.takes_pushes() { Room::Available } else { Room::Full }
    }

    fn push(&mut self, _: SessionId, _: &postroad_broker::topics::Push) -> bool {
        unreachable!("none of these clients speaks MQTT")
    }

    fn position(&self, session: SessionId) -> u64 {
        self.connected[&session].output.buffered
    }

    fn put_message(
        &mut self,
        session: SessionId,
        recipient: Recipient,
        message: &mut Message,
    ) -> Result<(), Error> {
        let mut body = BytesMut::new();
        message.append_body(&mut body)?;
        let number = number_of(&body);
        let client = self.connected.get_mut(&session).expect("a closed session is given nothing");
        let end = client.output.put_message(number);
        match recipient {
            Recipient::Receive => {
                let Activity::Receiving(receive) = &mut client.activity else {
                    panic!("message {number} has come unasked");
                };
                receive.given += 1;
                assert!(receive.given <= receive.count, "a batch is larger than was asked for");
                self.model.lease(number, receive.queue, receive.is_selective);
                self.tally.add("messages received", 1u8);
                if receive.is_selective {
                    assert_ne!(correlation_id(number), "", "message {number} was not selected");
                    self.tally.add("messages received selectively", 1u8);
                }
                match &mut client.transaction {
                    Some(transaction) => transaction.received.push(number),
                    None => client.received.push(Held {
                        number,
                        name: message.delivery().receipt(),
                        end,
                    }),
                }
            }
            Recipient::Subscription { id, tag } => {
                let prefetched = client.prefetched(id.0);
                let subscription =
                    client.subscriptions.get_mut(&id.0).expect("the client subscribes");
                assert!(prefetched < subscription.prefetch, "a subscription is past its prefetch");
                assert_eq!(tag.is_none(), subscription.ack == AckMode::Auto);
                self.model.lease(number, subscription.queue, false);
                self.tally.add("messages pushed", 1u8);
                if let Some(name) = tag {
                    subscription.unanswered.push(Held { number, name, end });
                } else {
                    self.tally.add("messages pushed with ack:auto", 1u8);
                    self.model.messages[number].exit = Exit::Written;
                    self.model.messages[number].was_read = false;
                    client.unwritten.push_back(Held { number, name: id, end });
                    client.unread.push_back(Held { number, name: (), end });
                }
            }
        }
        Ok(())
    }

    fn end_receive(&mut self, session: SessionId, result: Result<Option<&Cursor>, RequestError>) {
        let Activity::Receiving(receive) = std::mem::take(&mut self.client(session).activity)
        else {
            panic!("a receive has ended that was never begun");
        };
        assert!(result.is_ok(), "a receive has failed: {result:?}");
        if receive.given == 0 {
            assert!(receive.deadline.is_some(), "a receive without a deadline has ended empty");
            self.tally.add("receives that timed out", 1u8);
        }
    }

    fn flush(&mut self, session: SessionId, durable: Durable) {
        self.tally.add("batches written in pieces", 1u8);
        let client = self.connected.get_mut(&session).expect("a closed session is given nothing");
        client.output.flush(&mut self.model, durable);
    }

    fn close(&mut self, _: SessionId, error: RequestError) {
        panic!("the broker has closed a session: {error:?}");
    }

    fn wake(&mut self, _: SessionId) {
        self.is_woken = true;
    }
}
