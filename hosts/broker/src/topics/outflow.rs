//! What an MQTT client has been sent, and has not finished answering.
//!
//! A packet's id follows from its message's number, so a message that is sent again has the id that
//! it had. An exchange at QoS 2 outlasts the connection. If its message is still in the queue it is
//! sent again, and otherwise it is released, whatever took the message away.

use std::collections::BTreeMap;

use postroad_core::Receipt;

/// How many messages a client may have unanswered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// The most of any QoS above 0.
    pub messages: usize,
    /// The most at QoS 2.
    pub exchanges: usize,
}

/// What a client says of a message that it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    /// PUBACK.
    Acknowledged,
    /// PUBREC.
    Received,
    /// PUBREC with a reason that is an error, which ends the exchange.
    Refused,
    /// PUBCOMP.
    Completed,
}

/// What a packet's id is in use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sent {
    /// The message of this number, at QoS 1.
    Message(u64),
    /// A message of a group's queue, at QoS 1.
    Shared(Receipt),
    /// The message of this number, at QoS 2.
    Exchange(u64, Step),
}

/// How far an exchange has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The exchange is from an earlier connection.
    Suspended,
    Published,
    Released,
}

#[derive(Default)]
pub(super) struct Outflow {
    pub window: Window,
    /// The number from which the session's queue is read on.
    pub cursor: u64,
    /// No message from this number on has ever been sent.
    pub sent_below: u64,
    sent: BTreeMap<u16, Sent>,
    counts: Counts,
}

/// How many of each kind of [`Sent`] there are.
#[derive(Default)]
struct Counts {
    shared: usize,
    exchanges: usize,
    suspended: usize,
}

impl Counts {
    fn of(&mut self, sent: Sent) -> Option<&mut usize> {
        match sent {
            Sent::Message(_) => None,
            Sent::Shared(_) => Some(&mut self.shared),
            Sent::Exchange(_, Step::Suspended) => Some(&mut self.suspended),
            Sent::Exchange(..) => Some(&mut self.exchanges),
        }
    }
}

impl Outflow {
    /// Whether the client takes another message.
    pub fn has_room(&self) -> bool {
        self.sent.len() - self.counts.suspended < self.window.messages
            && self.counts.exchanges < self.window.exchanges
    }

    /// How many messages of groups the client has unanswered.
    pub fn shared(&self) -> usize {
        self.counts.shared
    }

    pub fn exchange_count(&self) -> usize {
        self.counts.exchanges + self.counts.suspended
    }

    pub fn get(&self, packet_id: u16) -> Option<Sent> {
        self.sent.get(&packet_id).copied()
    }

    pub fn insert(&mut self, packet_id: u16, sent: Sent) {
        self.remove(packet_id);
        self.sent.insert(packet_id, sent);
        if let Some(count) = self.counts.of(sent) {
            *count += 1;
        }
    }

    pub fn remove(&mut self, packet_id: u16) {
        if let Some(count) = self.sent.remove(&packet_id).and_then(|sent| self.counts.of(sent)) {
            *count -= 1;
        }
    }

    /// An id that is not in use, for the message of this number.
    pub fn free_id(&self, number: u64) -> u16 {
        let mut packet_id = (number.wrapping_sub(1) % u64::from(u16::MAX)) as u16 + 1;
        while self.sent.contains_key(&packet_id) {
            packet_id = packet_id.checked_add(1).unwrap_or(1);
        }
        packet_id
    }

    /// The number of each exchange's message and the exchange's id, oldest first.
    pub fn exchanges(&self) -> Vec<(u64, u16)> {
        let numbered = self.sent.iter().filter_map(|(packet_id, sent)| match sent {
            Sent::Exchange(number, _) => Some((*number, *packet_id)),
            Sent::Message(_) | Sent::Shared(_) => None,
        });
        let mut exchanges: Vec<_> = numbered.collect();
        exchanges.sort_unstable();
        exchanges
    }

    /// The id of the suspended exchange for the message of this number, if there is one.
    pub fn suspended_id(&self, number: u64) -> Option<u16> {
        let wanted = Sent::Exchange(number, Step::Suspended);
        let mut all = self.sent.iter().take_while(|_| self.counts.suspended > 0);
        all.find(|(_, sent)| **sent == wanted).map(|(packet_id, _)| *packet_id)
    }

    /// Marks each suspended exchange as released, and returns their ids, oldest first.
    pub fn release_suspended(&mut self) -> Vec<u16> {
        let mut exchanges = if self.counts.suspended > 0 { self.exchanges() } else { Vec::new() };
        exchanges
            .retain(|(number, id)| self.get(*id) == Some(Sent::Exchange(*number, Step::Suspended)));
        for (number, packet_id) in &exchanges {
            self.insert(*packet_id, Sent::Exchange(*number, Step::Released));
        }
        exchanges.into_iter().map(|(_, packet_id)| packet_id).collect()
    }

    /// Forgets all that ends with a connection, and starts again from the queue's first message.
    pub fn suspend(&mut self) {
        let exchanges = self.exchanges();
        *self = Self { sent_below: self.sent_below, ..Self::default() };
        for (number, packet_id) in exchanges {
            self.insert(packet_id, Sent::Exchange(number, Step::Suspended));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_keeps_its_id_across_connections_and_no_other_message_takes_it() {
        let mut outflow = Outflow::default();
        assert_eq!([1, 65_535, 65_536].map(|number| outflow.free_id(number)), [1, 65_535, 1]);
        outflow.insert(65_535, Sent::Exchange(65_535, Step::Published));
        outflow.insert(1, Sent::Message(65_536));
        outflow.suspend();
        outflow.window = Window { messages: 1, exchanges: 1 };
        assert!(outflow.has_room());
        assert_eq!(outflow.suspended_id(65_535), Some(65_535));
        assert_eq!(outflow.free_id(2 * 65_535), 1);
    }
}
