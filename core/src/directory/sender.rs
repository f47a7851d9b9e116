//! Choosing and writing the next message for a peer.
//!
//! # Invariants
//!
//! - Writing a message stages nothing, since a [`Sender`] can only read the replica and the port.
//! - The outbox goes first, then what is announced to a contact, then what is asked of a source.

use super::contacts::Contacts;
use super::hellos::Hellos;
use super::membership::{self, Membership};
use super::outbox::Outbox;
use super::page::write_alone;
use super::port::Port;
use super::replica::Replica;
use super::{Settings, look_up, replicator};
use crate::PeerId;
use crate::deadline::Deadline;
use crate::format::decode;
use crate::format::directory::DirectoryMessage;

/// The most that other messages on a link wait behind.
const PAGE_BYTES_MAX: usize = 8192;

/// The parts that may have something to say to `peer`.
pub(super) struct Sender<'s, 'a> {
    pub settings: &'s Settings<'a>,
    pub replica: &'s Replica<'a>,
    pub hellos: &'s Hellos,
    pub contacts: &'s mut Contacts<'a>,
    pub membership: &'s mut Membership<'a>,
    pub outbox: &'s mut Outbox<'a>,
    pub port: &'s dyn Port,
    pub peer: PeerId,
}

impl Sender<'_, '_> {
    /// Writes the most pressing message, and returns its length, or zero if none is due.
    pub fn write_next(&mut self, out: &mut [u8]) -> usize {
        let room = out.len().min(PAGE_BYTES_MAX);
        let out = &mut out[..room];
        let mut length = self.write_from_outbox(out);
        if length == 0 {
            length = self.write_announcement(out);
        }
        if length == 0 {
            length = self.write_request_to_source(out);
        }
        length
    }

    /// Writes a waiting message or the answer to a waiting request, and returns its length or zero.
    fn write_from_outbox(&mut self, out: &mut [u8]) -> usize {
        let Self { replica, hellos, peer, .. } = *self;
        let peers = self.port.peers();
        while let Some(waiting) = self.outbox.take(peer) {
            if !waiting.is_request {
                out[..waiting.bytes.len()].copy_from_slice(&waiting.bytes);
                return waiting.bytes.len();
            }
            let length = match decode(&mut &waiting.bytes[..]) {
                Some(DirectoryMessage::Want(want)) => {
                    replicator::write_changes(&want, replica, out)
                }
                Some(DirectoryMessage::Query(query)) => look_up::write_found(&query, replica, out),
                Some(DirectoryMessage::Join { needs_site }) => {
                    membership::write_welcome(peer, needs_site, replica, peers, out)
                }
                // The only other request that is kept is a hello, which is answered with one.
                _ => hellos.write(peer, 0, replica, self.contacts, peers, out).0,
            };
            if length > 0 {
                return length;
            }
        }
        0
    }

    /// Writes a join, a push or a hello that is due to a contact, and returns its length or zero.
    fn write_announcement(&mut self, out: &mut [u8]) -> usize {
        let Self { replica, port, peer, .. } = *self;
        let Some(contact) = self.contacts.find_mut(peer) else { return 0 };
        if core::mem::take(&mut contact.is_join_due) {
            return self.membership.write_join(replica, port.now(), out);
        }
        let length = replicator::write_push(contact, replica, out);
        if length > 0 {
            return length;
        }
        let Some(from) = contact.hello_from else { return 0 };
        let (length, next) =
            self.hellos.write(peer, from, replica, self.contacts, port.peers(), out);
        if let Some(contact) = self.contacts.find_mut(peer) {
            contact.hello_from = next;
        }
        length
    }

    /// Writes a request for a late hello or for changes, and returns its length or zero.
    fn write_request_to_source(&mut self, out: &mut [u8]) -> usize {
        let Self { replica, port, peer, .. } = *self;
        let again = Deadline::after(port.now(), Some(self.settings.retry_ms()));
        if let Some(contact) = self.contacts.find_mut(peer)
            && !contact.hello_by.is_set()
            && replica.partitions.iter().any(|partition| partition.source == Some(peer))
        {
            let is_hail_due = core::mem::take(&mut contact.is_hail_due);
            self.contacts.await_hello(peer, again);
            if is_hail_due {
                return write_alone(&DirectoryMessage::Hail, out);
            }
        }
        if let Some(contact) = self.contacts.find_mut(peer)
            && !contact.asked_until.is_set()
            && core::mem::take(&mut contact.may_want)
            && let Some(want) = replicator::next_want(peer, replica)
        {
            self.contacts.await_changes(peer, again);
            return write_alone(&DirectoryMessage::Want(want), out);
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::super::Role;
    use super::super::fake::{FakePort, contacts, outbox, replica};
    use super::*;

    #[test]
    fn a_request_that_has_no_answer_yet_holds_up_no_later_message() {
        let mut port = FakePort::new("A.HQ");
        let replica = replica(Role::Psc, 4);
        let mut contacts = contacts(&replica, &mut port);
        let mut outbox = outbox();
        let peer = port.peer("B.HQ");
        // A node that has no site cannot welcome another.
        outbox.answer_later(peer, &DirectoryMessage::Join { needs_site: false }, &mut port);
        outbox.send(peer, &DirectoryMessage::Seen { round: 7 }, &mut port);
        let mut sender = Sender {
            settings: &Settings::default(),
            replica: &replica,
            hellos: &Hellos::default(),
            contacts: &mut contacts,
            membership: &mut Membership::default(),
            outbox: &mut outbox,
            port: &port,
            peer,
        };
        let mut out = [0; 1024];
        let length = sender.write_next(&mut out);
        assert!(matches!(decode(&mut &out[..length]), Some(DirectoryMessage::Seen { round: 7 })));
        assert_eq!(sender.write_next(&mut out), 0);
    }
}
