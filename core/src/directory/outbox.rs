//! Messages that wait for room on a link, and peers' requests that are answered when there is room.
//!
//! # Invariants
//!
//! - A peer's messages leave in the order that they were added.
//! - Any message may be lost. A hello or a timer makes up for it.

use heapless::Vec;

use super::port::{Peers, Port};
use crate::PeerId;
use crate::format::directory::{DirectoryMessage, MESSAGE_BYTES};
use crate::format::encode;

/// A peer that has stopped reading must not take every slot.
const MESSAGES_PER_PEER_MAX: usize = 16;

/// Room for one message that waits for its link, or one request that waits to be served.
#[derive(Clone, Default)]
pub struct OutgoingMessage {
    peer: PeerId,
    /// The bytes are the peer's own request, whose answer has yet to be written.
    pub(super) is_request: bool,
    pub(super) bytes: Vec<u8, MESSAGE_BYTES>,
}

/// The outgoing messages of all peers.
pub(super) struct Outbox<'a> {
    slots: &'a mut [OutgoingMessage],
    length: usize,
}

impl<'a> Outbox<'a> {
    pub fn new(slots: &'a mut [OutgoingMessage]) -> Self {
        Self { slots, length: 0 }
    }

    /// Sends a message. If there is no room the message is lost.
    pub fn send(&mut self, peer: PeerId, message: &DirectoryMessage, port: &mut dyn Port) {
        self.add(peer, false, message, port);
    }

    /// Keeps a peer's request, to be answered when its link has room.
    pub fn answer_later(&mut self, peer: PeerId, request: &DirectoryMessage, port: &mut dyn Port) {
        self.add(peer, true, request, port);
    }

    fn waiting(&self) -> &[OutgoingMessage] {
        &self.slots[..self.length]
    }

    fn add(
        &mut self,
        peer: PeerId,
        is_request: bool,
        message: &DirectoryMessage,
        port: &mut dyn Port,
    ) {
        let held = self.waiting().iter().filter(|waiting| waiting.peer == peer).count();
        if held >= MESSAGES_PER_PEER_MAX || self.length == self.slots.len() {
            return;
        }
        let mut buffer = [0; MESSAGE_BYTES];
        // A message that is passed on for a peer may be too long.
        let Some(length) = encode(message, &mut buffer) else { return };
        let bytes = Vec::from_slice(&buffer[..length]).unwrap_or_default();
        self.slots[self.length] = OutgoingMessage { peer, is_request, bytes };
        self.length += 1;
        port.wake(peer);
    }

    /// Removes and returns a peer's oldest message.
    pub fn take(&mut self, peer: PeerId) -> Option<&OutgoingMessage> {
        let at = self.waiting().iter().position(|waiting| waiting.peer == peer)?;
        self.slots[at..self.length].rotate_left(1);
        self.length -= 1;
        Some(&self.slots[self.length])
    }

    /// Drops the messages of peers that have no session.
    pub fn drop_undeliverable(&mut self, peers: &dyn Peers) {
        while let Some(lost) = self.waiting().iter().find(|waiting| !peers.is_ready(waiting.peer)) {
            self.take(lost.peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, outbox};
    use super::*;

    #[test]
    fn each_peer_has_a_bounded_share_in_order_and_loses_it_with_its_session() {
        let mut port = FakePort::new("A.HQ");
        let mut outbox = outbox();
        let slow = port.peer("B.HQ");
        let lost = port.peer("C.HQ");
        for round in 0..30 {
            outbox.send(slow, &DirectoryMessage::Seen { round }, &mut port);
        }
        outbox.send(lost, &DirectoryMessage::Hail, &mut port);
        assert_eq!(outbox.length, MESSAGES_PER_PEER_MAX + 1);
        port.state(lost).is_ready = false;
        outbox.drop_undeliverable(&port);
        assert!(outbox.take(lost).is_none());
        assert!(core::iter::from_fn(|| Some(outbox.take(slow)?.bytes[1])).eq(0..16));
    }
}
