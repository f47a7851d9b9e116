//! The replicated directory of sites, nodes, public queues and users.
//!
//! A host lends a node [`DirectoryMemory`], gives it [`Settings`], and dials whom
//! [`Node::address_to_dial`](crate::Node::address_to_dial) says. The rest happens over the node's
//! links, by itself. Changes and look-ups are requests, whose [`Outcome`]s come later.

// # The parts
//
// The `Replica` holds all that is durable. The `Owner` numbers changes to it, and the `Replicator`
// carries them to followers, whom `Hellos` keep from missing any. `Contacts` are the controllers
// that this node deals with. `Membership` keeps this node's own entry true, `Requests` carries
// changes to owners and look-ups to controllers, and the `Router` says how peers are reached.
// Messages wait in the `Outbox`. Every part reaches the layers below through `Port` alone.
//
// Four types borrow those parts for one call: `Housekeeping` for the timers, a `Receiver` for a
// peer's message, a `Sender` for the next message to a peer, and `Topology` after the sites change.
//
// Any message may be lost, and a hello or a timer makes up for it. Each part's file lists its own
// invariants.

mod capacity;
mod contacts;
#[cfg(test)]
mod fake;
mod hellos;
mod housekeeping;
mod layers;
mod ldap;
mod look_up;
mod membership;
pub(crate) mod object;
mod objects;
mod operations;
mod outbox;
mod outcome;
mod owner;
mod page;
mod partition;
mod port;
mod receiver;
mod registration;
mod repair;
mod replica;
mod replicator;
mod requests;
mod router;
mod sender;
mod settings;
mod sites;
mod status;
mod topology;
mod trust;

pub use crate::format::directory::Role;
pub use contacts::Contact;
pub use object::{Filter, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property};
pub use objects::ObjectSlot;
pub use outbox::OutgoingMessage;
pub use outcome::{Outcome, Refusal, Ticket};
pub use partition::{Partition, SITE_BYTES_MAX, is_site_name};
pub use requests::{Change, Request};
pub use settings::{DirectoryMemory, Settings};
pub use status::{PartitionStatus, Status};

pub(crate) use layers::{Layers, PeerLayers};

use crate::access::{Digest, Grants, PublicKey};
use crate::deadline::Deadline;
use crate::format::decode;
use crate::format::directory::{Ask, Claim, Operation};
use crate::{Argument, Error, Guid, LinkError, NodeName, PeerId};
use capacity::Capacity;
use contacts::Contacts;
use hellos::Hellos;
use housekeeping::Housekeeping;
use ldap::Bridge;
use membership::Membership;
use outbox::Outbox;
use owner::{Owner, Writer};
use port::{Checkpoint, Peers, Port};
use receiver::Receiver;
use replica::Replica;
use replicator::Replicator;
use requests::{Purpose, Requests};
use router::Router;
use sender::Sender;
use topology::Topology;

/// Owns the parts of the directory, and lends them out for each message and each step.
pub(crate) struct Directory<'a> {
    settings: Settings<'a>,
    replica: Replica<'a>,
    owner: Owner,
    replicator: Replicator,
    hellos: Hellos,
    contacts: Contacts<'a>,
    membership: Membership<'a>,
    requests: Requests<'a>,
    router: Router,
    outbox: Outbox<'a>,
    capacity: Capacity,
    /// What [`Port::peer_changes`] was at the last step.
    peer_changes: u32,
}

// Mounting.
impl<'a> Directory<'a> {
    pub fn new(memory: DirectoryMemory<'a>) -> Self {
        Self {
            settings: Settings::default(),
            replica: Replica::new(memory.objects, memory.properties, memory.partitions),
            owner: Owner::default(),
            replicator: Replicator::default(),
            hellos: Hellos::default(),
            contacts: Contacts::new(memory.contacts),
            membership: Membership::default(),
            requests: Requests::new(memory.requests),
            router: Router::default(),
            outbox: Outbox::new(memory.outbox),
            capacity: Capacity::default(),
            peer_changes: 0,
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        self.replica.apply(&crate::format::take_record(bytes)?)
    }

    pub fn save(&self, checkpoint: &mut dyn Checkpoint) -> Result<(), Error> {
        self.replica.save(checkpoint)
    }

    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn after_recovery(
        &mut self,
        settings: &Settings<'a>,
        log_was_whole: bool,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        let replica = &mut self.replica;
        let role = match settings.role {
            Some(role) => role,
            None if !replica.is_on() && settings.controller.is_some() => Role::Member,
            None => replica.identity.role,
        };
        if let Some(controller) = settings.controller {
            replica.controller = controller.clone();
        }
        if !settings.is_valid() {
            return Err(Error::Invalid(Argument::DirectorySettings));
        }
        let needs_controller =
            !matches!(role, Role::Off | Role::Pec) && replica.identity.site.is_none();
        if needs_controller && replica.controller.as_str().is_empty() {
            return Err(Error::Invalid(Argument::NoController));
        }
        // The records do not fit in a commit on flash, so the directory would wait for room for ever.
        if role != Role::Off && !port.is_on_files() {
            return Err(Error::Unsupported);
        }
        replica.start_as(role);
        self.settings = *settings;
        if role == Role::Off {
            return Ok(());
        }
        if !self.requests.has_enough_rows() || replica.partitions.capacity() < 2 {
            return Err(objects::NO_ROOM);
        }
        if role == Role::Pec && replica.identity.site.is_none() {
            // With the earliest reign, a PEC that has lost its store cannot depose its successor.
            let psc = port.own_name().as_str();
            replica.found_enterprise(Claim {
                site: settings.site_for(psc),
                psc,
                reign: 0,
                address: settings.address,
            })?;
        }
        if !log_was_whole {
            replica.distrust_positions();
        }
        replica.dirty.topology = true;
        self.replicator.start(replica);
        self.hellos.start();
        self.membership.start(settings, port.own_key());
        self.requests.start(port.random(), settings.retry_ms());
        self.router.start(settings);
        Ok(())
    }
}

// The node's turn.
impl Directory<'_> {
    /// The least room that a link's frames must have.
    pub const FRAME_BYTES_MIN: usize = crate::format::directory::MESSAGE_BYTES;

    pub fn deadline(&self) -> Deadline {
        self.hellos
            .deadline()
            .min(self.replicator.deadline())
            .min(self.contacts.deadline())
            .min(self.membership.deadline())
            .min(self.requests.deadline())
            .min(self.router.deadline())
    }

    /// Takes one step of housekeeping. Says whether there was any.
    pub fn work(&mut self, port: &mut dyn Port) -> Result<bool, Error> {
        if !self.is_on() {
            return Ok(false);
        }
        let result = Housekeeping { directory: self, port }.step();
        if result == Err(Error::Busy) { Ok(port.has_staged()) } else { result }
    }

    /// Acts on a peer's message. After [`Error::Busy`] the same message comes again.
    pub fn take(
        &mut self,
        peer: PeerId,
        mut bytes: &[u8],
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if !self.is_on() {
            return Ok(());
        }
        // A message of a later version is skipped.
        let Some(message) = decode(&mut bytes) else { return Ok(()) };
        Receiver { directory: self, port, peer }.take(&message, bytes)
    }

    /// Writes the next message for a peer, and returns its length, or zero if there is none.
    /// `is_first` is true once in each session.
    pub fn give(
        &mut self,
        peer: PeerId,
        is_first: bool,
        out: &mut [u8],
        port: &mut dyn Port,
    ) -> usize {
        if !self.is_on() {
            return 0;
        }
        if is_first {
            self.contacts.greet(peer, &self.replica, port);
        }
        let Self { settings, replica, hellos, contacts, membership, outbox, .. } = self;
        Sender { settings, replica, hellos, contacts, membership, outbox, port, peer }
            .write_next(out)
    }
}

// What both a timer and a message can bring about.
impl<'a> Directory<'a> {
    fn topology(&mut self) -> Topology<'_, 'a> {
        let Self { replica, owner, contacts, membership, router, capacity, .. } = self;
        Topology { replica, owner, contacts, membership, router, capacity }
    }

    fn set_psc_doubted(&mut self, is_doubted: bool) {
        self.membership.doubts_psc = is_doubted;
        self.router.invalidate();
    }

    /// Gives a request its result, which concerns the node of this name.
    fn finish_request(
        &mut self,
        ticket: u32,
        result: Result<(), Refusal>,
        node: NodeName,
        now: u64,
    ) {
        if let Some(purpose) = self.requests.finish(ticket, result, node, now) {
            self.membership.take_result(purpose, result);
        }
    }

    /// Carries out an operation on a partition that this node owns.
    fn perform(&mut self, ask: &Ask, port: &mut dyn Port) -> Result<Result<(), Refusal>, Error> {
        let Self { owner, replica, .. } = self;
        let mut writer = Writer { partition: ask.partition, owner, replica, port };
        let result = operations::split(operations::perform(
            &mut writer,
            &ask.operation,
            self.settings.has_bridge,
        ))?;
        if result.is_ok() && matches!(ask.operation, Operation::MoveToLdap { .. }) {
            // The partition changes hands before the asker is told.
            self.topology().update(port)?;
        }
        Ok(result)
    }
}

// What the node asks.
impl<'a> Directory<'a> {
    pub fn is_on(&self) -> bool {
        self.replica.is_on()
    }

    /// `has_changed_queues` is whether any public queue has changed since the last step.
    pub fn status(&self, peers: &dyn Peers, has_changed_queues: bool) -> Status<'_> {
        let Self { replica, membership, .. } = self;
        let psc = replica.psc_or_controller();
        Status {
            role: replica.role(),
            is_fenced: replica.role() == Role::Bsc && replica.identity.role != Role::Bsc,
            site: replica.site().map(|site| site.site.as_str()),
            psc,
            pec: replica.enterprise_site().map(|site| &site.psc),
            is_pec_wiped: replicator::wiped_pec(replica, peers).is_some(),
            has_psc: replica.is_psc()
                || peers.ready_named(psc.as_str()).is_some() && !membership.doubts_psc,
            has_address: !self.settings.address.is_empty(),
            is_registered: membership.registrar().is_registered() && !has_changed_queues,
            refusal: membership.registrar().refusal,
            objects: replica.objects.count,
            is_full: self.capacity.is_exceeded(),
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionStatus<'_>> {
        let copies = if self.replica.is_controller() { &self.replica.partitions[..] } else { &[] };
        copies.iter().map(|partition| status::of_partition(partition, &self.replica))
    }

    pub fn visit_cut_off(
        &self,
        own: &NodeName,
        peers: &dyn Peers,
        visit: &mut dyn FnMut(&NodeName, &NodeName),
    ) {
        status::visit_cut_off(own, &self.replica, &self.contacts, peers, visit);
    }

    /// All objects, with the records of deletes, in no order.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.replica.objects.from(0).map(|at| self.replica.objects.get(at))
    }

    pub fn object(&self, id: Guid) -> Option<Object<'_>> {
        self.replica.object(id)
    }

    pub fn address_to_dial(&self, peer: PeerId, peers: &dyn Peers) -> Option<&str> {
        if !peers.is_wanted(peer) {
            return None;
        }
        self.replica.address_of(peers.name(peer).ok()?.as_str())
    }

    /// Changes whenever the nodes to dial, or their addresses, may have.
    pub fn route_changes(&self) -> u32 {
        self.router.updates()
    }

    /// Changes whenever a user may have.
    pub fn user_changes(&self) -> u32 {
        self.replica.user_changes()
    }

    pub fn look_up(&mut self, filter: &Filter, port: &dyn Port) -> Result<Ticket, Error> {
        self.requests.look_up(*filter, Purpose::Host, &self.replica, port.now())
    }

    pub fn request(&mut self, change: &Change, port: &dyn Port) -> Result<Ticket, Error> {
        self.requests.change(change, &self.replica, port.now())
    }

    pub fn next_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.requests.next_outcome()
    }

    pub fn promote(&mut self, port: &mut dyn Port) -> Result<Result<(), Refusal>, Error> {
        self.topology().update(port)?;
        self.membership.promote(&mut self.replica, port)
    }

    /// A partition as the host's bridge to LDAP may change it.
    pub fn bridge<'w>(
        &'w mut self,
        partition: PartitionId,
        port: &'w mut dyn Port,
    ) -> Result<Bridge<'w, 'a>, Error> {
        self.topology().update(port)?;
        let writer = Writer { partition, owner: &mut self.owner, replica: &mut self.replica, port };
        Ok(Bridge { writer, keep_tokens_ms: self.settings.purge_ms })
    }

    pub fn listed_key(&self, node: &str) -> Option<Result<PublicKey, LinkError>> {
        trust::listed_key(node, &self.replica)
    }

    /// The key to admit a calling node by. A member also asks its controller for that key again.
    pub fn key_for_admission(
        &mut self,
        node: &NodeName,
        now: u64,
    ) -> Option<Result<PublicKey, LinkError>> {
        self.router.look_up_caller(node, &self.replica, &mut self.requests, now);
        self.listed_key(node.as_str())
    }

    pub fn authenticate(&self, name: &str, token: Digest) -> Option<Grants<'_>> {
        trust::authenticate(name, token, &self.replica)
    }

    /// Notes that a peer has been allowed or revoked on this node.
    pub fn note_decision(&mut self) {
        self.owner.needs_repair = true;
        self.router.invalidate();
    }

    /// Has the routes worked out again, since the configuration comes before them.
    pub fn review_routes(&mut self) {
        self.router.invalidate();
    }

    pub fn set_has_bridge(&mut self, has_bridge: bool) {
        self.settings.has_bridge = has_bridge;
    }

    pub fn note_new_key(&mut self, key: PublicKey) {
        self.membership.set_key(key);
        self.membership.needs_rejoin = true;
    }
}
