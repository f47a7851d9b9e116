//! Finding the way to other nodes: whom the host should dial, who is reached through a PSC, and
//! when a member asks again for a node's address or key.
//!
//! # Invariants
//!
//! - A peer or a route in the configuration comes first.
//! - A node that has an address is never tried through its PSC while it is down, since later
//!   messages could then overtake those that wait there.
//! - No peer is reached through itself, or through this node.

use super::Settings;
use super::contacts::Contacts;
use super::object::{Filter, Kind, Object, Property};
use super::port::{PeerRoute, Port};
use super::replica::Replica;
use super::requests::Requests;
use super::trust;
use crate::deadline::Deadline;
use crate::{Error, NodeName, PeerId};

/// The longest pause between look-ups for the keys of nodes that call.
const ADMISSION_PAUSE_MS_MAX: u64 = 200;

/// Decides each peer's route.
#[derive(Default)]
pub(super) struct Router {
    hello_ms: u64,
    retry_ms: u64,
    /// The routes must be worked out again.
    is_dirty: bool,
    /// When a member next has a peer to ask about.
    look_up_at: Deadline,
    /// When a member may next ask for the key of a node that calls.
    admission_look_up_at: u64,
    /// Changes whenever the nodes to dial, or their addresses, may have. The count wraps.
    updates: u32,
}

/// The PSC of a node's site, as far as that is known here.
fn psc_of<'r>(node: &Object, replica: &'r Replica) -> Option<&'r str> {
    let psc = match replica.partitions.find(node.partition) {
        Some(site) => site.psc.as_str(),
        None => replica.cached().find(|site| site_filter(node).matches(site))?.get(Property::PSC),
    };
    if psc.is_empty() { None } else { Some(psc) }
}

/// Finds the object of a node's site.
fn site_filter(node: &Object) -> Filter<'static> {
    Filter { kind: Some(Kind::Site), controllers_of: Some(node.partition), ..Filter::default() }
}

/// Asks for the objects that give a node's key. With no room, they are asked for next time.
fn look_up_key(node: &str, replica: &Replica, requests: &mut Requests, now: u64) {
    let id = Kind::Node.id_of(node);
    requests.refresh(Filter { id: Some(id), ..Filter::default() }, replica, now);
    if let Some(node) = replica.object(id) {
        requests.refresh(site_filter(&node), replica, now);
    }
}

impl Router {
    pub fn start(&mut self, settings: &Settings) {
        self.hello_ms = settings.hello_ms;
        self.retry_ms = settings.retry_ms();
    }

    pub fn updates(&self) -> u32 {
        self.updates
    }

    pub fn deadline(&self) -> Deadline {
        self.look_up_at
    }

    /// Has the routes worked out again.
    pub fn invalidate(&mut self) {
        self.is_dirty = true;
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.is_dirty || self.look_up_at.is_due(now)
    }

    /// Has a member ask for the key of a node that calls, so that a key which it lacks or has wrong
    /// is right at the next attempt.
    pub fn look_up_caller(
        &mut self,
        node: &NodeName,
        replica: &Replica,
        requests: &mut Requests,
        now: u64,
    ) {
        if replica.is_on() && !replica.is_controller() && self.admission_look_up_at <= now {
            // Strangers must not keep the member asking.
            self.admission_look_up_at = now + self.retry_ms.min(ADMISSION_PAUSE_MS_MAX);
            look_up_key(node.as_str(), replica, requests, now);
        }
    }

    /// Works out every peer's route. After [`Error::Busy`] that is still due.
    pub fn update(
        &mut self,
        doubts_psc: bool,
        replica: &Replica,
        contacts: &Contacts,
        requests: &mut Requests,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        self.look_up_at.fire(port.now());
        let result = self.route_all(doubts_psc, replica, contacts, requests, port);
        // The PSCs that messages now go through are dialled in the next pass.
        self.is_dirty = matches!(result, Ok(true) | Err(Error::Busy));
        result.map(drop)
    }

    /// Says whether any messages now take another way.
    fn route_all(
        &mut self,
        doubts_psc: bool,
        replica: &Replica,
        contacts: &Contacts,
        requests: &mut Requests,
        port: &mut dyn Port,
    ) -> Result<bool, Error> {
        let psc = replica.site().and_then(|site| port.peers().named(site.psc.as_str()));
        let has_psc =
            replica.is_psc() || !doubts_psc && psc.is_some_and(|psc| port.peers().is_ready(psc));
        let mut is_rerouted = false;
        let mut next = port.peers().next_after(None);
        port.review_sessions(&|node| trust::listed_key(node, replica)?.ok());
        while let Some(peer) = next {
            self.keep_key_fresh(peer, replica, requests, port);
            let is_psc = Some(peer) == psc;
            let contact = contacts.find(peer);
            let is_permanent = contact.is_some_and(|contact| contact.is_follower() || is_psc);
            let stands_in_for_psc = contact.is_some() && !has_psc;
            port.set_permanent(peer, is_permanent);
            let has_mail = port.has_unrouted_mail(peer);
            let via = if has_mail { self.way_to(peer, replica, requests, port)? } else { None };
            let is_wanted = is_permanent || stands_in_for_psc || has_mail && via.is_none();
            is_rerouted |= port.set_route(peer, PeerRoute { is_wanted, is_psc, via });
            next = port.peers().next_after(Some(peer));
        }
        self.updates = self.updates.wrapping_add(1);
        if is_rerouted {
            port.apply_routes();
        }
        Ok(is_rerouted)
    }

    /// Has a member check, once in each hello interval, a key that it has admitted a peer by.
    fn keep_key_fresh(
        &mut self,
        peer: PeerId,
        replica: &Replica,
        requests: &mut Requests,
        port: &mut dyn Port,
    ) {
        if replica.is_controller() || !port.peers().is_admitted_by_directory(peer) {
            return;
        }
        let mut look_ups = port.look_ups(peer);
        if look_ups.key_at <= port.now() {
            look_ups.key_at = port.now() + self.hello_ms;
            port.set_look_ups(peer, look_ups);
            if let Ok(name) = port.peers().name(peer) {
                look_up_key(name.as_str(), replica, requests, port.now());
            }
        }
        self.look_up_at.tighten(Deadline::at(look_ups.key_at));
    }

    /// The PSC to go through for a node that cannot be dialled. A member asks about a node that it
    /// has no way to, or whose way is not working.
    fn way_to(
        &mut self,
        peer: PeerId,
        replica: &Replica,
        requests: &mut Requests,
        port: &mut dyn Port,
    ) -> Result<Option<PeerId>, Error> {
        let id = Kind::Node.id_of(port.peers().name(peer)?.as_str());
        let hidden = replica.object(id).filter(|node| node.get(Property::ADDRESS).is_empty());
        let psc = hidden.and_then(|node| psc_of(&node, replica)?.parse::<NodeName>().ok());
        let via = match psc {
            Some(psc) if psc != *port.own_name() => {
                Some(port.add_peer(&psc)?).filter(|via| *via != peer)
            }
            _ => None,
        };
        let is_working = port.peers().is_ready(via.unwrap_or(peer));
        if replica.is_controller() || is_working && via.is_none() {
            return Ok(via);
        }

        let now = port.now();
        let mut look_ups = port.look_ups(peer);
        let is_newly_hidden = hidden.is_some() && via.is_none() && !look_ups.is_hidden;
        look_ups.is_hidden = hidden.is_some();
        if is_newly_hidden || look_ups.address_at <= now {
            look_ups.address_at = now + if is_working { self.hello_ms } else { self.retry_ms };
            // With no room, these are asked for next time.
            requests.refresh(Filter { id: Some(id), ..Filter::default() }, replica, now);
            if let Some(node) = hidden {
                requests.refresh(
                    Filter { controllers_of: Some(node.partition), ..Filter::default() },
                    replica,
                    now,
                );
            }
        }
        port.set_look_ups(peer, look_ups);
        self.look_up_at.tighten(Deadline::at(look_ups.address_at));
        Ok(via)
    }
}

#[cfg(test)]
mod tests {
    use super::super::PartitionId;
    use super::super::fake::{FakePort, Site, claim, contacts, member, requests};
    use super::*;

    #[test]
    fn only_a_node_with_no_address_is_reached_through_its_psc() {
        for address in ["", "till:1801"] {
            let mut site = Site::new();
            let shop = PartitionId::of_site("SHOP");
            site.replica.consider(claim("SHOP", "A.SHOP", 1), &mut site.port).unwrap();
            site.replica.partitions.find_mut(shop).unwrap().is_owned = true;
            let entry = [(Property::NAME, "TILL.SHOP"), (Property::ADDRESS, address)];
            site.writer(shop).set(Kind::Node.id_of("TILL.SHOP"), Kind::Node, entry).unwrap();
            let Site { replica, port, .. } = &mut site;
            let contacts = contacts(replica, port);
            let till = port.peer("TILL.SHOP");
            port.state(till).has_mail = true;
            Router::default().update(false, replica, &contacts, &mut requests(), port).unwrap();
            let via = address.is_empty().then_some(port.peer("A.SHOP"));
            assert_eq!(
                port.state(till).route,
                PeerRoute { is_wanted: via.is_none(), is_psc: false, via }
            );
        }
    }

    #[test]
    fn a_member_asks_about_an_unknown_node_once_in_each_retry_interval() {
        let port = &mut FakePort::new("M.HQ");
        let replica = member(port);
        let contacts = contacts(&replica, port);
        let stranger = port.peer("X.SHOP");
        port.state(stranger).has_mail = true;
        port.state(stranger).is_ready = false;
        let mut requests = requests();
        let mut router = Router::default();
        router.start(&Settings::default());
        for (now, asked) in [(0, 1), (9999, 1), (10_000, 2)] {
            port.now = now;
            router.update(false, &replica, &contacts, &mut requests, port).unwrap();
            assert_eq!(requests.rows().len(), asked);
        }
        assert_eq!(router.deadline(), Deadline::at(20_000));
    }
}
