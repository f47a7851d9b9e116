//! The controllers that a node deals with, what is due to each, and when to ask each again.
//!
//! Nearly nothing is queued for a contact. What is due is a flag, and the message is written when
//! the link has room. The message is therefore never stale, and says only what is durable.
//!
//! # Invariants
//!
//! - Contacts follow from the sites and from who controls each. This node is never its own contact.
//! - The timer is no later than any contact's own.

use heapless::Vec;

use super::object::{PartitionId, Property};
use super::port::{Peers, Port};
use super::replica::Replica;
use crate::deadline::Deadline;
use crate::table::{Keyed, Table};
use crate::{Error, Limit, NodeName, PeerId};

/// How many of the sites that it cannot reach a hello names.
pub(super) const CUT_OFF_MAX: usize = 8;

/// What a peer is to this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PeerRole {
    /// The peer and this node are both PSCs.
    Psc,
    /// The peer is a BSC of this PSC.
    Bsc,
    /// The peer is a controller that this node may ask.
    #[default]
    Upstream,
}

/// Room for one controller that this node deals with.
#[derive(Clone, Default)]
pub struct Contact {
    pub(super) peer: PeerId,
    pub(super) role: PeerRole,
    pub(super) site: PartitionId,
    /// The latest update of the contacts still called for this one.
    is_current: bool,
    pub(super) is_join_due: bool,
    /// The partition from which a hello has yet to be written.
    pub(super) hello_from: Option<u64>,
    /// The partition from which a push has yet to be written.
    pub(super) push_from: Option<u64>,
    /// Some partition that the peer is the source of may be behind.
    pub(super) may_want: bool,
    /// When to give up on the one request for changes that may be outstanding.
    pub(super) asked_until: Deadline,
    /// If the peer is a source, when to ask for a hello that has not come.
    pub(super) hello_by: Deadline,
    pub(super) is_hail_due: bool,
    /// The last round in which the peer lacked nothing.
    pub(super) seen_round: u32,
    /// The sites that the peer last said it cannot reach.
    pub(super) cut_off: Vec<PartitionId, CUT_OFF_MAX>,
}

impl Keyed for Contact {
    type Key = PeerId;
    const LIMIT: Limit = Limit::Sites;

    fn key(&self) -> PeerId {
        self.peer
    }
}

impl Contact {
    /// Whether the peer takes hellos and changes from this node.
    pub(super) fn is_follower(&self) -> bool {
        self.role != PeerRole::Upstream
    }
}

/// The table of contacts.
pub(super) struct Contacts<'a> {
    table: Table<'a, Contact>,
    ask_again_at: Deadline,
}

impl<'a> Contacts<'a> {
    pub fn new(slots: &'a mut [Contact]) -> Self {
        Self { table: Table::new(slots), ask_again_at: Deadline::NEVER }
    }

    pub fn find(&self, peer: PeerId) -> Option<&Contact> {
        self.table.find(peer)
    }

    pub fn find_mut(&mut self, peer: PeerId) -> Option<&mut Contact> {
        self.table.find_mut(peer)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contact> + Clone {
        self.table.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Contact> {
        self.table.iter_mut()
    }

    /// The controllers that this node could ask now: its PSC first.
    pub fn upstream(&self, replica: &Replica, peers: &dyn Peers) -> impl Iterator<Item = PeerId> {
        let psc = replica.site().and_then(|site| peers.named(site.psc.as_str()));
        let others =
            self.iter().filter(move |other| !other.is_follower() && Some(other.peer) != psc);
        psc.into_iter().chain(others.map(|other| other.peer)).filter(|peer| peers.is_ready(*peer))
    }

    /// The sites whose PSCs this PSC has no session with.
    pub fn cut_off(&self, peers: &dyn Peers) -> impl Iterator<Item = PartitionId> {
        let pscs = self.iter().filter(|contact| contact.role == PeerRole::Psc);
        pscs.filter(|psc| !peers.is_ready(psc.peer)).map(|psc| psc.site)
    }

    /// Adds the contacts that the replica calls for, and marks the others as outdated.
    pub fn update(&mut self, replica: &Replica, port: &mut dyn Port) -> Result<(), Error> {
        self.iter_mut().for_each(|contact| contact.is_current = false);
        let identity = replica.identity;
        let own_site = identity.site.unwrap_or_default();
        let psc_role = if replica.is_psc() { PeerRole::Psc } else { PeerRole::Upstream };
        for site in replica.partitions.iter() {
            // A PSC that has no site yet takes the enterprise's objects, to find its own among them.
            let is_enrolling = identity.site.is_none() && Some(site.id) == identity.enterprise;
            if replica.is_psc() || site.id == own_site || is_enrolling {
                self.keep(&site.psc, psc_role, site.id, replica, port)?;
            }
        }
        let bsc_role = if replica.is_psc() { PeerRole::Bsc } else { PeerRole::Upstream };
        for node in replica.objects_in(own_site).filter(|node| node.is_controller()) {
            let name = node.get(Property::NAME).parse().unwrap_or_default();
            self.keep(&name, bsc_role, own_site, replica, port)?;
        }
        self.keep(&replica.controller, PeerRole::Upstream, PartitionId::ENTERPRISE, replica, port)
    }

    /// Notes a contact, unless this update has already found it to have another role.
    fn keep(
        &mut self,
        name: &NodeName,
        role: PeerRole,
        site: PartitionId,
        replica: &Replica,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if name.as_str().is_empty() || name == port.own_name() {
            return Ok(());
        }
        let peer = port.add_peer(name)?;
        port.want(peer);
        match self.find_mut(peer) {
            Some(old) if old.is_current || old.role == role && old.site == site => {
                old.is_current = true
            }
            _ => {
                self.table.put(Contact {
                    peer,
                    role,
                    site,
                    is_current: true,
                    ..Contact::default()
                })?;
                self.greet(peer, replica, port);
            }
        }
        Ok(())
    }

    /// Whether the latest update called for this peer.
    pub fn is_current(&self, peer: PeerId) -> bool {
        self.find(peer).is_some_and(|contact| contact.is_current)
    }

    pub fn remove_outdated(&mut self) {
        self.table.retain(|contact| contact.is_current);
    }

    /// Starts afresh with a peer, on a new session or in a new role.
    pub fn greet(&mut self, peer: PeerId, replica: &Replica, port: &mut dyn Port) {
        let Some(contact) = self.find_mut(peer) else { return };
        let is_given_controller = port.peers().name(peer) == Ok(&replica.controller);
        contact.hello_from = contact.is_follower().then_some(0);
        contact.push_from = None;
        contact.is_join_due = !contact.is_follower() || is_given_controller;
        contact.may_want = true;
        contact.asked_until = Deadline::NEVER;
        contact.hello_by = Deadline::NEVER;
        contact.is_hail_due = false;
        port.wake(peer);
    }

    /// Makes a hello due to every follower.
    pub fn say_hello(&mut self, port: &mut dyn Port) {
        for follower in self.iter_mut().filter(|contact| contact.is_follower()) {
            follower.hello_from = Some(0);
            port.wake(follower.peer);
        }
    }

    /// Has a peer asked for a hello, if none has come by then.
    pub fn await_hello(&mut self, peer: PeerId, until: Deadline) {
        if let Some(contact) = self.table.find_mut(peer) {
            contact.hello_by = until;
            self.ask_again_at.tighten(until);
        }
    }

    /// Has a peer asked for changes again, if none have come by then.
    pub fn await_changes(&mut self, peer: PeerId, until: Deadline) {
        if let Some(contact) = self.table.find_mut(peer) {
            contact.asked_until = until;
            self.ask_again_at.tighten(until);
        }
    }

    pub fn deadline(&self) -> Deadline {
        self.ask_again_at
    }

    /// Repeats the requests for changes that have had no answer, and asks for hellos that are late.
    /// Says whether the timer was due.
    pub fn ask_again_if_due(&mut self, port: &mut dyn Port) -> bool {
        if !self.ask_again_at.fire(port.now()) {
            return false;
        }
        for contact in self.table.iter_mut() {
            if contact.asked_until.fire(port.now()) {
                contact.may_want = true;
                port.wake(contact.peer);
            }
            if contact.hello_by.fire(port.now()) {
                contact.is_hail_due = true;
                port.wake(contact.peer);
            }
            self.ask_again_at.tighten(contact.asked_until.min(contact.hello_by));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, claim, contacts, pec};
    use super::*;

    #[test]
    fn a_new_psc_of_another_site_replaces_the_old_one() {
        let mut port = FakePort::new("A.HQ");
        let mut replica = pec(&mut port);
        replica.consider(claim("SHOP", "A.SHOP", 1), &mut port).unwrap();
        let mut contacts = contacts(&replica, &mut port);
        replica.consider(claim("SHOP", "B.SHOP", 2), &mut port).unwrap();
        contacts.update(&replica, &mut port).unwrap();
        contacts.remove_outdated();
        let expected = (port.peer("B.SHOP"), PeerRole::Psc, Some(0));
        assert!(contacts.iter().map(|psc| (psc.peer, psc.role, psc.hello_from)).eq([expected]));
    }

    #[test]
    fn a_late_hello_is_asked_for_and_the_timer_moves_to_the_next_wait() {
        let mut port = FakePort::new("A.HQ");
        let mut replica = pec(&mut port);
        replica.consider(claim("SHOP", "A.SHOP", 1), &mut port).unwrap();
        let mut contacts = contacts(&replica, &mut port);
        let shop = port.peer("A.SHOP");
        contacts.await_hello(shop, Deadline::at(10));
        contacts.await_changes(shop, Deadline::at(30));
        assert!(!contacts.ask_again_if_due(&mut port));
        port.now = 10;
        assert!(contacts.ask_again_if_due(&mut port) && contacts.find(shop).unwrap().is_hail_due);
        assert_eq!(contacts.deadline(), Deadline::at(30));
    }
}
