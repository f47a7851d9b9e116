//! What the clients have been promised about each message.

use std::collections::BTreeSet;

use postroad_core::Delivery;

use crate::Tally;

pub(super) const QUEUES: [&str; 2] = ["orders", "alarms"];

/// A message's index in the model. Its body starts with that number.
pub(super) type Number = usize;

/// How sure the clients can be that something has happened to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    No,
    /// The broker has taken the request, and no reply has left the host. A crash may undo it.
    Staged,
    /// A reply has left the host, so nothing may undo it.
    Yes,
}

/// Why a message leaves its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Acknowledged,
    Rejected,
    /// The message was written to a subscriber that sends no acknowledgements.
    Written,
}

#[derive(Debug)]
pub(super) struct Tracked {
    /// An index into [`QUEUES`].
    pub queue: usize,
    /// Messages of one stream keep their order. Each transaction is a stream, and plain sends are one.
    pub stream: u64,
    pub sent: Fact,
    pub removed: Fact,
    pub exit: Exit,
    /// A client holds the message's lease.
    pub is_held: bool,
    /// A subscriber that sends no acknowledgements has read the message.
    pub was_read: bool,
}

#[derive(Default)]
pub(super) struct Model {
    pub messages: Vec<Tracked>,
}

pub(super) fn body(number: Number) -> Vec<u8> {
    let mut body = (number as u32).to_le_bytes().to_vec();
    body.resize(4 + number * 7 % 90, number as u8);
    body
}

/// The number of the message that has this body, which must be intact.
pub(super) fn number_of(found: &[u8]) -> Number {
    let number = u32::from_le_bytes(*found.first_chunk().expect("a body has a number")) as usize;
    assert_eq!(found, body(number), "the body of message {number} has changed");
    number
}

/// The correlation id of a message, by which a receive may select it.
pub(super) fn correlation_id(number: Number) -> &'static str {
    if number.is_multiple_of(3) { "rare" } else { "" }
}

impl Tracked {
    /// Whether the broker must offer the message to a consumer that has room.
    fn is_due(&self) -> bool {
        self.sent == Fact::Yes && self.removed == Fact::No && !self.is_held
    }
}

impl Model {
    /// Adds a message that has not been sent yet.
    pub fn add(&mut self, queue: usize, stream: u64) -> Number {
        self.messages.push(Tracked {
            queue,
            stream,
            sent: Fact::No,
            removed: Fact::No,
            exit: Exit::Acknowledged,
            is_held: false,
            was_read: false,
        });
        self.messages.len() - 1
    }

    pub fn stage_removal(&mut self, number: Number, exit: Exit) {
        let message = &mut self.messages[number];
        message.removed = Fact::Staged;
        message.exit = exit;
        message.is_held = false;
    }

    pub fn release(&mut self, number: Number) {
        self.messages[number].is_held = false;
    }

    /// The messages of a queue that must be offered, in order.
    pub fn due(&self, queue: usize) -> impl Iterator<Item = Number> {
        let is_due = move |number: &Number| {
            let message = &self.messages[*number];
            message.queue == queue && message.is_due()
        };
        (0..self.messages.len()).filter(is_due)
    }

    /// Checks a message that the broker has leased from `queue`. One that was not chosen by a selector
    /// must be the first of its stream.
    pub fn lease(&mut self, number: Number, queue: usize, is_selected: bool) {
        let message = &self.messages[number];
        assert_eq!(message.queue, queue, "message {number} came from another queue");
        assert_ne!(
            message.sent,
            Fact::No,
            "message {number} was refused or rolled back, and has come"
        );
        assert_eq!(
            message.removed,
            Fact::No,
            "message {number} has come again after it was removed"
        );
        assert!(!message.is_held, "message {number} is out with two consumers");
        if !is_selected {
            let mut earlier = self.due(queue).take_while(|other| *other < number);
            let overtaken = earlier.find(|other| self.messages[*other].stream == message.stream);
            assert_eq!(overtaken, None, "message {number} has overtaken another");
        }
        self.messages[number].is_held = true;
    }

    /// Checks all that the queues hold while no client is connected, and settles what was in doubt.
    pub fn audit(
        &mut self,
        queues: &[Vec<(Delivery, Vec<u8>)>; QUEUES.len()],
        dead_letters: &[(Delivery, Vec<u8>)],
        tally: &mut Tally,
    ) {
        let dead: BTreeSet<_> = dead_letters.iter().map(|(_, body)| number_of(body)).collect();
        assert_eq!(dead.len(), dead_letters.len(), "a message is a dead letter twice");
        let mut queued = BTreeSet::new();
        for (queue, contents) in queues.iter().enumerate() {
            for (_, body) in contents {
                let number = number_of(body);
                assert_eq!(
                    self.messages[number].queue, queue,
                    "message {number} is in another queue"
                );
                assert!(queued.insert(number), "message {number} is in its queue twice");
            }
        }
        for (number, message) in self.messages.iter_mut().enumerate() {
            let is_queued = queued.contains(&number);
            let is_dead = dead.contains(&number);
            message.is_held = false;
            if is_queued {
                assert_ne!(message.sent, Fact::No, "message {number} was never sent: {message:?}");
                assert_ne!(message.removed, Fact::Yes, "message {number} is back: {message:?}");
                assert!(!is_dead, "message {number} is both queued and a dead letter");
                message.sent = Fact::Yes;
                message.removed = Fact::No;
            } else if message.removed == Fact::No {
                assert_ne!(message.sent, Fact::Yes, "message {number} is lost: {message:?}");
                assert!(!is_dead, "message {number} is a dead letter for no reason");
                message.sent = Fact::No;
            } else {
                let is_accounted_for = match message.exit {
                    Exit::Acknowledged => !is_dead,
                    Exit::Rejected => is_dead,
                    Exit::Written => is_dead || message.was_read,
                };
                assert!(is_accounted_for, "message {number} is lost, or wrongly dead: {message:?}");
                if message.removed == Fact::Staged
                    && message.exit == Exit::Written
                    && !message.was_read
                {
                    tally.add("unread messages kept as dead letters", 1u8);
                }
                message.removed = Fact::Yes;
            }
        }
    }
}
