//! This node's place in a site: joining one, enrolling as its PSC, and being promoted.
//!
//! # Invariants
//!
//! - Only the controller that the node was told to use can move it to another site or enterprise.
//! - A node that settles in a site registers there from the start.
//! - Only a BSC that has a copy is promoted.

use heapless::String;

use super::contacts::{Contacts, PeerRole};
use super::object::{
    FieldBuffer, Fields, Filter, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property, hex, stir,
};
use super::outbox::Outbox;
use super::page::write_alone;
use super::port::{Peers, Port};
use super::registration::{Registrar, hash};
use super::replica::{Replica, reign_after};
use super::requests::{Purpose, Requests};
use super::{Refusal, Settings, trust};
use crate::access::PublicKey;
use crate::deadline::Deadline;
use crate::format::directory::{Claim, DirectoryMessage, Identity, Operation, Role, Welcome};
use crate::{Error, PeerId};

/// What this node knows of its own place in the directory.
#[derive(Default)]
pub(super) struct Membership<'a> {
    settings: Settings<'a>,
    own_key: String<44>,
    registrar: Registrar,
    /// The digest of the site's controllers when they were last fetched.
    controllers_fetched: Option<u64>,
    /// The digest of the enterprise's objects when the users were last fetched.
    users_fetched: Option<u64>,
    /// When to join again, if no welcome has come.
    join_at: Deadline,
    /// The PSC has left a look-up unanswered, and has said nothing since.
    pub doubts_psc: bool,
    /// The site's object may not name this node as it should.
    pub needs_enrolment_check: bool,
    /// This node and its members should check their registrations.
    pub needs_rejoin: bool,
}

/// The digest that this node's site has on a node's entry.
fn registered_digest(node: &str, replica: &Replica) -> u64 {
    let entry =
        replica.identity.site.and_then(|site| replica.objects.find(site, Kind::Node.id_of(node)));
    entry.map_or(0, |entry| entry.number_in(Property::DIGEST))
}

/// Sums up the addresses and keys of a site's controllers, in any order.
fn controllers_digest(site: PartitionId, replica: &Replica) -> u64 {
    let digests = replica.objects_in(site).filter(Object::is_controller).map(|node| {
        let with_address = hash(node.id.0[0], node.get(Property::ADDRESS).as_bytes());
        hash(with_address, node.get(Property::KEY).as_bytes())
    });
    digests.fold(0, u64::wrapping_add)
}

/// Writes a controller's answer to a node that joins, and returns its length or zero.
pub(super) fn write_welcome(
    peer: PeerId,
    needs_site: bool,
    replica: &Replica,
    peers: &dyn Peers,
    out: &mut [u8],
) -> usize {
    let Some(site) = replica.site() else { return 0 };
    let Some(enterprise) = replica.enterprise_site() else { return 0 };
    let Ok(joiner) = peers.name(peer) else { return 0 };
    // A PSC that was replaced and has lost its store must be fenced, not found a site.
    let mut listed = None;
    if needs_site
        && let Some(entry) = replica.object(Kind::Node.id_of(joiner.as_str()))
        && entry.is_controller()
    {
        listed = replica.partitions.find(entry.partition).filter(|site| site.psc != *joiner);
    }
    let users = replica
        .partitions
        .find(PartitionId::ENTERPRISE)
        .map(|row| row.position)
        .unwrap_or_default();
    let welcome = Welcome {
        site: replica.claim_to_pass_on(listed.unwrap_or(site)),
        is_listed: listed.is_some(),
        enterprise: replica.claim_to_pass_on(enterprise),
        registered: registered_digest(joiner.as_str(), replica),
        controllers: controllers_digest(site.id, replica),
        users: stir(users.term.into(), users.cursor) >> 32,
    };
    write_alone(&DirectoryMessage::Welcome(welcome), out)
}

impl<'a> Membership<'a> {
    pub fn start(&mut self, settings: &Settings<'a>, key: Option<PublicKey>) {
        self.settings = *settings;
        if let Some(key) = key {
            self.set_key(key);
        }
    }

    pub fn set_key(&mut self, key: PublicKey) {
        self.own_key = heapless::format!("{key}").unwrap_or_default();
    }

    pub fn registrar(&self) -> &Registrar {
        &self.registrar
    }

    pub fn deadline(&self) -> Deadline {
        self.join_at
    }

    /// The properties of this node's own entry.
    fn node_fields<'b>(
        &self,
        replica: &Replica,
        port: &dyn Port,
        buffer: &'b mut FieldBuffer,
    ) -> Fields<'b> {
        let store: String<36> = heapless::format!("{}", port.store_id()).unwrap_or_default();
        let joined = hex(replica.identity.joined);
        let properties = [
            (Property::NAME, port.own_name().as_str()),
            (Property::ADDRESS, self.settings.address),
            (Property::ROLE, if replica.is_controller() { replica.role().as_str() } else { "" }),
            (Property::STORE, &store),
            (Property::JOINED, &joined),
            (Property::KEY, &self.own_key),
        ];
        Fields::new(properties, buffer).unwrap_or_default()
    }

    fn check_registration(&mut self, registered: u64, replica: &Replica, port: &dyn Port) {
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let node = self.node_fields(replica, port, &mut buffer);
        self.registrar.check(registered, node, port);
    }

    /// Sends the next page of this node's registration, and says whether there was one.
    pub fn register_more(
        &mut self,
        replica: &Replica,
        requests: &mut Requests,
        port: &mut dyn Port,
    ) -> Result<bool, Error> {
        if !self.registrar.has_page_to_send(port) {
            return Ok(false);
        }
        let Some(site) = replica.identity.site else { return Ok(false) };
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let node = self.node_fields(replica, port, &mut buffer);
        self.registrar.send_page(site, node, requests, port)?;
        Ok(true)
    }

    /// Takes the result of one of the node's own requests.
    pub fn take_result(&mut self, purpose: Purpose, result: Result<(), Refusal>) {
        match purpose {
            Purpose::Register => self.registrar.take_answer(result),
            Purpose::Enrol => self.registrar.refusal = result.err(),
            Purpose::Cache if result.is_err() => self.fetch_again(),
            Purpose::Cache | Purpose::Host => {}
        }
    }

    fn fetch_again(&mut self) {
        self.controllers_fetched = None;
        self.users_fetched = None;
    }

    /// Checks this node's site and entry again: by itself if it is the PSC, and otherwise by asking.
    pub fn rejoin(&mut self, replica: &Replica, contacts: &mut Contacts, port: &mut dyn Port) {
        self.needs_enrolment_check = true;
        if replica.is_psc() {
            self.check_registration(
                registered_digest(port.own_name().as_str(), replica),
                replica,
                port,
            );
            return;
        }
        let best = contacts.upstream(replica, port.peers()).next();
        if let Some(contact) = best.and_then(|peer| contacts.find_mut(peer)) {
            contact.is_join_due = true;
            port.wake(contact.peer);
        }
    }

    /// Joins again if that is called for or a welcome is late, and says whether it was. When it is
    /// called for, a controller has all who may be its members join again too.
    pub fn rejoin_if_due(
        &mut self,
        replica: &Replica,
        contacts: &mut Contacts,
        outbox: &mut Outbox,
        port: &mut dyn Port,
    ) -> bool {
        if core::mem::take(&mut self.needs_rejoin) {
            let mut next =
                if replica.is_controller() { port.peers().next_after(None) } else { None };
            while let Some(peer) = next {
                let is_member =
                    contacts.find(peer).is_none_or(|contact| contact.role != PeerRole::Psc);
                if is_member && port.peers().is_ready(peer) {
                    outbox.send(peer, &DirectoryMessage::Rejoin, port);
                }
                next = port.peers().next_after(Some(peer));
            }
        } else if !self.join_at.fire(port.now()) {
            return false;
        }
        self.rejoin(replica, contacts, port);
        true
    }

    /// Writes a request to join, and returns its length.
    pub fn write_join(&mut self, replica: &Replica, now: u64, out: &mut [u8]) -> usize {
        self.join_at.tighten(Deadline::after(now, Some(self.settings.retry_ms())));
        let needs_site = replica.identity.role == Role::Psc && replica.identity.site.is_none();
        write_alone(&DirectoryMessage::Join { needs_site }, out)
    }

    /// Takes the site and the enterprise that a welcome names, and says whether its sender counts.
    pub fn take_welcome(
        &mut self,
        peer: PeerId,
        welcome: &Welcome,
        replica: &mut Replica,
        port: &mut dyn Port,
    ) -> Result<bool, Error> {
        let own = replica.identity;
        let site = PartitionId::of_site(welcome.site.site);
        let enterprise = Some(PartitionId::of_site(welcome.enterprise.site));
        let is_own_site = own.site == Some(site);
        let is_given_controller = *port.peers().name(peer)? == replica.controller;
        let speaks_for_site = is_own_site
            && (!replica.is_controller() || trust::controls(peer, site, replica, port.peers()));
        if !is_given_controller && !speaks_for_site {
            return Ok(false);
        }
        let follows = !replica.is_psc()
            && (matches!(own.role, Role::Member | Role::Bsc)
                || welcome.is_listed && own.site.is_none());
        if !replica.is_pec() {
            replica.consider(welcome.enterprise, port)?;
            if is_given_controller && own.enterprise != enterprise {
                replica.stage_identity(Identity { enterprise, ..own }, port)?;
            }
        }
        if follows || is_own_site {
            replica.consider(welcome.site, port)?;
        }
        if follows && !is_own_site {
            self.settle_at(site, replica, port)?;
        }
        self.join_at = Deadline::NEVER;
        Ok(true)
    }

    /// Compares a welcome's digests with what this node has, and sends or fetches what differs.
    pub fn compare_digests(
        &mut self,
        welcome: &Welcome,
        replica: &Replica,
        requests: &mut Requests,
        port: &dyn Port,
    ) {
        if replica.is_psc()
            || replica.identity.site != Some(PartitionId::of_site(welcome.site.site))
        {
            return;
        }
        self.check_registration(welcome.registered, replica, port);
        // A token that a member has once taken must not stay good there after it is changed.
        if self.users_fetched != Some(welcome.users)
            && replica.cached().any(|user| user.kind() == Some(Kind::User))
        {
            let filter = Filter { kind: Some(Kind::User), ..Filter::default() };
            self.users_fetched =
                requests.refresh(filter, replica, port.now()).then_some(welcome.users);
        }
        if !replica.is_controller() && self.controllers_fetched != Some(welcome.controllers) {
            let filter = Filter { controllers_of: replica.identity.site, ..Filter::default() };
            self.controllers_fetched =
                requests.refresh(filter, replica, port.now()).then_some(welcome.controllers);
        }
    }

    /// Settles a PSC that has no site yet in the site that names it, if any does.
    pub fn find_own_site(
        &mut self,
        replica: &mut Replica,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if replica.identity.role == Role::Psc
            && replica.identity.site.is_none()
            && let Some(site) = replica.site_led_by(port.own_name().as_str())
        {
            self.settle_at(site.id, replica, port)?;
        }
        Ok(())
    }

    fn settle_at(
        &mut self,
        site: PartitionId,
        replica: &mut Replica,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        let joined = reign_after(replica.identity.joined as u32, port).into();
        replica.stage_identity(Identity { site: Some(site), joined, ..replica.identity }, port)?;
        self.registrar = Registrar::default();
        self.doubts_psc = false;
        self.fetch_again();
        Ok(())
    }

    /// Asks the PEC to name this node in its site's object, if this is a PSC and the object does not.
    pub fn enrol_if_needed(
        &self,
        replica: &Replica,
        requests: &mut Requests,
        port: &dyn Port,
    ) -> Result<(), Error> {
        let psc = port.own_name().as_str();
        let address = self.settings.address;
        let claim = match replica.site() {
            Some(site) if replica.is_psc() => {
                Claim { site: &site.site, psc, reign: site.reign, address }
            }
            None if replica.identity.role == Role::Psc => {
                Claim { site: self.settings.site_for(psc), psc, reign: 0, address }
            }
            _ => return Ok(()),
        };
        let key = self.own_key.as_str();
        let listed = replica.site_object(claim.site);
        let is_listed =
            listed.is_some_and(|site| site.claim() == claim && site.get(Property::KEY) == key);
        if !is_listed
            && !requests.is_pending(Purpose::Enrol)
            && replica.identity.enterprise.is_some()
        {
            let enrol = Operation::Enrol { claim, is_new: replica.site().is_none(), key };
            requests.ask(PartitionId::ENTERPRISE, enrol, Purpose::Enrol, port.now())?;
        }
        Ok(())
    }

    /// Stages the claim that makes this BSC its site's PSC.
    pub fn promote(
        &self,
        replica: &mut Replica,
        port: &mut dyn Port,
    ) -> Result<Result<(), Refusal>, Error> {
        // With no copy the node would start an empty site, and every other copy would follow it.
        let has_copy = |id| replica.objects_in(id).next().is_some();
        let site = match replica.site() {
            Some(site)
                if replica.role() == Role::Bsc
                    && has_copy(site.id)
                    && has_copy(PartitionId::ENTERPRISE) =>
            {
                site
            }
            _ => return Ok(Err(Refusal::NotBackup)),
        };
        let reign = reign_after(site.reign, port);
        let site = site.site.clone();
        let psc = port.own_name().clone();
        replica.consider(
            Claim { site: &site, psc: psc.as_str(), reign, address: self.settings.address },
            port,
        )?;
        Ok(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, Site, claim, member, replica, requests};
    use super::*;

    #[test]
    fn only_the_given_controller_can_move_a_member() {
        let port = &mut FakePort::new("M.HQ");
        let mut replica = member(port);
        let site = claim("SHOP", "A.SHOP", 1);
        let welcome = Welcome {
            site,
            is_listed: false,
            enterprise: site,
            registered: 0,
            controllers: 0,
            users: 0,
        };
        for (sender, site) in [("A.SHOP", None), ("A.HQ", Some(PartitionId::of_site("SHOP")))] {
            let taken =
                Membership::default().take_welcome(port.peer(sender), &welcome, &mut replica, port);
            assert_eq!((taken, replica.identity.site), (Ok(site.is_some()), site));
        }
    }

    #[test]
    fn a_psc_that_is_not_listed_enrols_once() {
        let site = Site::new();
        let mut requests = requests();
        for _ in 0..2 {
            Membership::default()
                .enrol_if_needed(&site.replica, &mut requests, &site.port)
                .unwrap();
        }
        assert_eq!(requests.rows().len(), 1);
    }

    #[test]
    fn a_bsc_with_no_copy_is_not_promoted() {
        let mut replica = replica(Role::Bsc, 4);
        replica.found_enterprise(claim("HQ", "A.HQ", 0)).unwrap();
        let promoted = Membership::default().promote(&mut replica, &mut FakePort::new("B.HQ"));
        assert_eq!(promoted, Ok(Err(Refusal::NotBackup)));
    }
}
