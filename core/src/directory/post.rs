//! Messages in and out.
//!
//! Nearly nothing is queued. What is due to a peer is a flag, or the request that it made, and the
//! message is written when the link has room. So it is never stale, and says only what is durable.

use heapless::Vec;

use super::message::{Ids, MESSAGE_BYTES, Message, PAGE_BYTES_MAX};
use super::{Directory, PartitionId};
use crate::decode::decode;
use crate::encode::encode;
use crate::link::Below;
use crate::{Error, PeerId};

/// So that a peer which has stopped reading cannot take them all.
const PARCELS_PER_PEER_MAX: usize = 16;

/// Room for one message that waits for its link, or one request that waits to be served.
#[derive(Clone, Default)]
pub struct Parcel {
    peer: PeerId,
    is_request: bool,
    bytes: Vec<u8, MESSAGE_BYTES>,
}

pub(super) struct Parcels<'a> {
    slots: &'a mut [Parcel],
    length: usize,
}

impl<'a> Parcels<'a> {
    pub fn new(slots: &'a mut [Parcel]) -> Self {
        Self { slots, length: 0 }
    }

    /// Sends a message. If there is no room it is lost, as any may be.
    pub fn send(&mut self, peer: PeerId, message: &Message, below: &mut Below) {
        self.add(peer, false, message, below);
    }

    /// Keeps a peer's request, to be answered when its link has room.
    pub fn serve(&mut self, peer: PeerId, request: &Message, below: &mut Below) {
        self.add(peer, true, request, below);
    }

    fn add(&mut self, peer: PeerId, is_request: bool, message: &Message, below: &mut Below) {
        let held = self.slots[..self.length].iter().filter(|parcel| parcel.peer == peer).count();
        let mut buffer = [0; MESSAGE_BYTES];
        if let Some(slot) = self.slots.get_mut(self.length).filter(|_| held < PARCELS_PER_PEER_MAX)
            && let Some(length) = encode(message, &mut buffer)
        {
            let bytes = Vec::from_slice(&buffer[..length]).unwrap_or_default();
            (*slot, self.length) = (Parcel { peer, is_request, bytes }, self.length + 1);
            below.links.wake(peer);
        }
    }

    fn take(&mut self, peer: PeerId) -> Option<Parcel> {
        let at = self.slots[..self.length].iter().position(|parcel| parcel.peer == peer)?;
        self.slots[at..self.length].rotate_left(1);
        self.length -= 1;
        Some(self.slots[self.length].clone())
    }

    pub fn drop_undeliverable(&mut self, below: &Below) {
        while let Some(gone) =
            self.slots[..self.length].iter().find(|it| !below.links.is_ready(it.peer))
        {
            self.take(gone.peer);
        }
    }
}

impl Directory<'_> {
    pub const FRAME_BYTES_MIN: usize = MESSAGE_BYTES;

    pub fn take(&mut self, peer: PeerId, mut bytes: &[u8], below: &mut Below) -> Result<(), Error> {
        let Some(message) = decode(&mut bytes).filter(|_| self.is_on()) else { return Ok(()) };
        if below.links.is_other_account(peer) {
            below.links.note_trouble(peer, crate::Trouble::OtherAccount, 0, below.queues.now);
            return Ok(());
        }
        // Whom it is from is judged by what is known now.
        self.survey(below)?;
        if self.member.doubts_psc && self.upstream(below).next() == Some(peer) {
            (self.member.doubts_psc, self.chores.steer) = (false, true);
        }
        let mut result = Ok(());
        match message {
            Message::Answer { ticket, path: Ids([]), .. } | Message::Found { ticket, .. }
                if !self.was_asked(peer, ticket) => {}
            Message::Answer { .. } if self.contacts.find(peer).is_none() => {}
            Message::Answer { .. } => self.take_answer(&message, below),
            Message::Welcome { .. } => result = self.take_welcome(peer, &message, below),
            Message::Rejoin => self.rejoin(below),
            Message::Found { .. } => result = self.take_found(&message, bytes, below),
            _ if !self.is_controller() => {}
            Message::Hello { .. } => result = self.take_hello(peer, &message, bytes, below),
            Message::Hail => self.take_hail(peer, below),
            Message::Seen { round } => self.take_seen(peer, round),
            Message::Claim(claim)
                if !self.controls(peer, PartitionId::of_site(claim.site), below) => {}
            Message::Claim(claim) => result = self.consider(claim, below),
            Message::Changes { .. } | Message::Reload { .. } | Message::NotNow { .. } => {
                result = self.take_changes(peer, &message, bytes, below)
            }
            Message::Ask { .. } => result = self.take_ask(peer, &message, below),
            Message::Want { .. } | Message::Join { .. } | Message::Query { .. } => {
                self.parcels.serve(peer, &message, below)
            }
        }
        self.unless_fatal(result)
    }

    pub fn give(
        &mut self,
        peer: PeerId,
        is_first: bool,
        out: &mut [u8],
        below: &mut Below,
    ) -> usize {
        if !self.is_on() {
            return 0;
        }
        if is_first {
            self.greet(peer, below);
        }
        let room = out.len().min(PAGE_BYTES_MAX);
        let out = &mut out[..room];
        while let Some(Parcel { is_request, bytes, .. }) = self.parcels.take(peer) {
            let length = match decode(&mut &bytes[..]).filter(|_| is_request) {
                Some(Message::Want { partition, position, floor }) => {
                    self.write_changes(partition, position, floor, out)
                }
                Some(Message::Join { needs_site }) => {
                    self.write_welcome(peer, needs_site, out, below)
                }
                Some(query @ Message::Query { .. }) => self.write_found(&query, out),
                Some(_) => self.write_hello(peer, &mut Some(0), out, below),
                None => out.iter_mut().zip(&bytes).map(|(slot, byte)| *slot = *byte).count(),
            };
            if length > 0 {
                return length;
            }
        }
        self.write_what_is_due(peer, out, below)
    }
}
