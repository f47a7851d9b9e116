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
// Any message may be lost, and a hello or a timer makes up for it. Each part's file lists its own
// invariants.

mod contacts;
#[cfg(test)]
mod fake;
mod hellos;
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
mod registration;
mod repair;
mod replica;
mod replicator;
mod requests;
mod router;
mod settings;
mod sites;
mod status;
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
use crate::format::directory::{
    Answer, Ask, Claim, DirectoryMessage, Found, Hello, Operation, Welcome,
};
use crate::{Argument, Error, Guid, LinkError, NodeName, PeerId, Trouble};
use contacts::Contacts;
use hellos::Hellos;
use ldap::Bridge;
use membership::Membership;
use outbox::Outbox;
use owner::{Owner, Writer};
use page::write_alone;
use port::{Checkpoint, Peers, Port};
use replica::Replica;
use replicator::{Received, Replicator};
use requests::{Hop, Purpose, Requests, Step};
use router::Router;

/// The most that other messages on a link wait behind.
const PAGE_BYTES_MAX: usize = 8192;

/// Owns the parts of the directory, and hands each message and timer to its part.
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
    /// Some table had no room for something that this node was sent.
    is_full: bool,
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
            is_full: false,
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

// Timers and housekeeping.
impl Directory<'_> {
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
        self.notice_changes(port);
        match self.step(port) {
            Err(Error::Busy) => Ok(port.has_staged()),
            result => result,
        }
    }

    /// Tells the parts what has changed in the replica and among the peers.
    fn notice_changes(&mut self, port: &dyn Port) {
        let dirty = &mut self.replica.dirty;
        self.membership.needs_rejoin |= core::mem::take(&mut dirty.own_site);
        if core::mem::take(&mut dirty.routes) {
            self.router.invalidate();
        }
        if core::mem::take(&mut dirty.owned_partition) {
            self.replicator.gather(true, &self.settings, port.now());
        }
        if self.peer_changes != port.peer_changes() {
            self.peer_changes = port.peer_changes();
            self.outbox.drop_undeliverable(port.peers());
            self.hellos.note_sessions_changed(&self.settings, port.now());
            self.router.invalidate();
            self.requests.wake();
        }
    }

    /// Does the most pressing thing that is due. After [`Error::Busy`] that thing is still due.
    fn step(&mut self, port: &mut dyn Port) -> Result<bool, Error> {
        if self.replica.dirty.topology {
            self.update_topology(port)?;
            self.requests.wake();
            return Ok(true);
        }
        let Self {
            settings, replica, owner, hellos, contacts, membership, requests, outbox, ..
        } = self;
        if hellos.begin_round_if_due(settings, replica, contacts, port) {
            owner.needs_repair = true;
            membership.rejoin(replica, contacts, port);
            return Ok(true);
        }
        if membership.rejoin_if_due(replica, contacts, outbox, port)
            || hellos.report_cut_off_if_due(contacts, port)
            || contacts.ask_again_if_due(port)
        {
            return Ok(true);
        }
        if requests.deadline().is_due(port.now()) {
            self.advance_requests(port)?;
        } else if self.router.is_due(port.now()) {
            let result =
                self.router.update(membership.doubts_psc, replica, contacts, requests, port);
            self.tolerate(result)?;
        } else if self.replicator.push_if_due(replica, contacts, port) {
            return Ok(true);
        } else if membership.needs_enrolment_check {
            let result = membership.enrol_if_needed(replica, requests, port);
            self.tolerate(result)?;
            self.membership.needs_enrolment_check = false;
        } else if owner.needs_repair {
            let result = repair::repair_all(owner, replica, port);
            self.tolerate(result)?;
            self.owner.needs_repair = false;
        } else if hellos.needs_purge {
            let result = hellos.purge(settings, replica, contacts, port);
            self.tolerate(result)?;
            self.hellos.needs_purge = false;
        } else {
            let result = membership.register_more(replica, requests, port);
            self.tolerate(result.map(drop))?;
            return Ok(result == Ok(true));
        }
        Ok(true)
    }

    /// Lets through only the errors that must stop the caller. A bad message is as good as lost,
    /// and a full table shows in the status.
    fn tolerate(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        match result {
            Err(Error::Busy | Error::Storage) => return result,
            Err(Error::Limit(_)) => self.is_full = true,
            Ok(()) | Err(_) => {}
        }
        Ok(())
    }

    /// Brings partitions, roles and contacts up to date with the objects, if those have changed.
    fn update_topology(&mut self, port: &mut dyn Port) -> Result<(), Error> {
        if !self.replica.dirty.topology {
            return Ok(());
        }
        let old_role = self.replica.role();
        if self.replica.is_controller() {
            let result = sites::update_partitions(&mut self.replica, port)
                .and_then(|()| self.membership.find_own_site(&mut self.replica, port));
            self.tolerate(result)?;
        }
        self.replica.update_role(port.own_name());
        if self.replica.role() != old_role {
            self.owner.needs_repair = true;
            self.membership.needs_rejoin = true;
        }
        let result =
            self.contacts.update(&self.replica, port).and_then(|()| self.update_sources(port));
        self.tolerate(result)?;
        self.contacts.remove_outdated();
        self.replica.dirty.topology = false;
        self.membership.needs_enrolment_check = true;
        self.router.invalidate();
        Ok(())
    }

    /// Decides for each partition whether this controller owns it, or which contact it comes from.
    fn update_sources(&mut self, port: &mut dyn Port) -> Result<(), Error> {
        let Self { replica, contacts, .. } = self;
        if !replica.is_controller() {
            return Ok(());
        }
        for at in 0..replica.partitions.len() {
            let owner = replica.owner_of(&replica.partitions[at]);
            let is_owned = replica.is_psc() && owner == Some(port.own_name());
            let source = match replica.site() {
                _ if is_owned => None,
                Some(site) if !replica.is_psc() => Some(&site.psc),
                _ => owner,
            };
            let source = source.and_then(|name| port.peers().named(name.as_str()));
            let source = source.filter(|peer| contacts.is_current(*peer));
            if is_owned && !replica.partitions[at].is_owned {
                self.owner.take_over(at, replica, port)?;
                self.membership.needs_rejoin = true;
                contacts.say_hello(port);
            }
            replica.partitions[at].is_owned = is_owned;
            replicator::set_source(&mut replica.partitions[at], source, contacts, port);
        }
        Ok(())
    }

    fn advance_requests(&mut self, port: &mut dyn Port) -> Result<(), Error> {
        // Finishing a request may remove its row.
        for at in (0..self.requests.rows().len()).rev() {
            let (ticket, step) =
                self.requests.advance(at, &self.replica, &self.contacts, &mut self.outbox, port)?;
            match step {
                Step::Wait => {}
                Step::DoubtPsc => self.set_psc_doubted(true),
                Step::Finish(result, node) => self.finish(ticket, result, node, port.now()),
                Step::Perform => {
                    let request = self.requests.rows()[at].clone();
                    if let DirectoryMessage::Ask(ask) = request.message()? {
                        let result = self.perform(&ask, port)?;
                        self.finish(ticket, result, port.own_name().clone(), port.now());
                    }
                }
            }
        }
        self.requests.reset_timer();
        Ok(())
    }

    fn set_psc_doubted(&mut self, is_doubted: bool) {
        self.membership.doubts_psc = is_doubted;
        self.router.invalidate();
    }

    fn finish(&mut self, ticket: u32, result: Result<(), Refusal>, node: NodeName, now: u64) {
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
            self.update_topology(port)?;
        }
        Ok(result)
    }
}

// Messages.
impl Directory<'_> {
    /// The least room that a link's frames must have.
    pub const FRAME_BYTES_MIN: usize = crate::format::directory::MESSAGE_BYTES;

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
        let Some(message) = decode(&mut bytes) else { return Ok(()) };
        if port.peers().is_other_account(peer) {
            port.report(peer, Trouble::OtherAccount);
            return Ok(());
        }
        // The sender is judged by what is known now.
        self.update_topology(port)?;
        if self.membership.doubts_psc && self.is_best_upstream(peer, port.peers()) {
            self.set_psc_doubted(false);
        }
        let result = self.dispatch(peer, &message, bytes, port);
        self.tolerate(result)
    }

    fn is_best_upstream(&self, peer: PeerId, peers: &dyn Peers) -> bool {
        self.contacts.upstream(&self.replica, peers).next() == Some(peer)
    }

    /// Hands a message, and the values that follow it, to its part.
    fn dispatch(
        &mut self,
        peer: PeerId,
        message: &DirectoryMessage,
        values: &[u8],
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        let Self { replica, contacts, outbox, .. } = self;
        match message {
            DirectoryMessage::Answer(answer) => self.take_answer(peer, answer, port),
            DirectoryMessage::Found(found) => self.take_found(peer, found, values, port)?,
            DirectoryMessage::Welcome(welcome) => self.take_welcome(peer, welcome, port)?,
            DirectoryMessage::Rejoin => self.membership.rejoin(replica, contacts, port),
            // The remaining messages are for controllers.
            _ if !replica.is_controller() => {}
            DirectoryMessage::Hello(hello) => self.take_hello(peer, hello, values, port)?,
            DirectoryMessage::Hail => hellos::take_hail(peer, replica, contacts, outbox, port),
            DirectoryMessage::Seen { round } => self.hellos.take_seen(peer, *round, contacts),
            DirectoryMessage::Claim(claim) => {
                if trust::controls(peer, PartitionId::of_site(claim.site), replica, port.peers()) {
                    replica.consider(*claim, port)?;
                }
            }
            DirectoryMessage::Changes { offer, .. } | DirectoryMessage::Reload(offer)
                if !offer.is_plausible() => {}
            DirectoryMessage::Changes { offer, to } => {
                self.take_from_source(peer, offer.partition, port, |replica, port| {
                    replicator::take_changes(offer, *to, values, replica, port)
                })?
            }
            DirectoryMessage::Reload(offer) => {
                self.take_from_source(peer, offer.partition, port, |replica, port| {
                    replicator::take_reload(offer, replica, port)
                })?
            }
            DirectoryMessage::NotNow { partition } => {
                self.take_from_source(peer, *partition, port, |_, _| Ok(Received::default()))?;
            }
            DirectoryMessage::Ask(ask) => self.take_ask(peer, ask, port)?,
            DirectoryMessage::Want(_)
            | DirectoryMessage::Join { .. }
            | DirectoryMessage::Query(_) => {
                outbox.answer_later(peer, message, port);
            }
        }
        Ok(())
    }

    /// Applies a message about a partition, if the peer is that partition's source.
    fn take_from_source(
        &mut self,
        peer: PeerId,
        id: PartitionId,
        port: &mut dyn Port,
        apply: impl FnOnce(&mut Replica, &mut dyn Port) -> Result<Received, Error>,
    ) -> Result<(), Error> {
        if !replicator::is_source(peer, id, &self.replica, port.peers()) {
            return Ok(());
        }
        let received = apply(&mut self.replica, port)?;
        self.is_full &= !received.has_stored;
        if let Some(partition) = self.replica.partitions.find_mut(id) {
            partition.is_behind = received.is_behind;
        }
        if let Some(source) = self.contacts.find_mut(peer) {
            source.asked_until = Deadline::NEVER;
            source.may_want = true;
        }
        self.replicator.gather(false, &self.settings, port.now());
        Ok(())
    }

    fn take_hello(
        &mut self,
        peer: PeerId,
        hello: &Hello,
        heads: &[u8],
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if !hellos::check_sender(peer, hello, &mut self.replica, &mut self.outbox, port)? {
            return Ok(());
        }
        self.update_topology(port)?;
        let Self { settings, replica, contacts, outbox, .. } = self;
        hellos::take_cut_off(peer, hello.cut_off, replica, contacts, outbox, port);
        if hellos::take_heads(peer, heads, replica) && hello.round != 0 {
            outbox.send(peer, &DirectoryMessage::Seen { round: hello.round }, port);
        }
        if let Some(contact) = contacts.find_mut(peer) {
            contact.may_want = true;
        }
        contacts.await_hello(
            peer,
            Deadline::after(port.now(), Some(settings.hello_ms + settings.retry_ms())),
        );
        Ok(())
    }

    fn take_welcome(
        &mut self,
        peer: PeerId,
        welcome: &Welcome,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if self.contacts.find(peer).is_none()
            || !self.membership.take_welcome(peer, welcome, &mut self.replica, port)?
        {
            return Ok(());
        }
        self.update_topology(port)?;
        // A BSC's copy lags, so its word counts only while there is no better.
        if self.is_best_upstream(peer, port.peers()) {
            self.membership.compare_digests(welcome, &self.replica, &mut self.requests, port);
        }
        Ok(())
    }

    fn take_ask(&mut self, peer: PeerId, ask: &Ask, port: &mut dyn Port) -> Result<(), Error> {
        let mut node = port.own_name().clone();
        let result = if trust::may_ask(peer, ask, &self.replica, port.peers()) {
            match requests::next_hop(ask.partition, &self.replica, &self.contacts, port.peers()) {
                Hop::Here => self.perform(ask, port)?,
                Hop::Peer(next) => {
                    if requests::pass_on(ask, peer, next, &mut self.outbox, port) {
                        return Ok(());
                    }
                    node = NodeName::default();
                    Err(Refusal::Unreachable)
                }
                Hop::Nowhere(unreachable) => {
                    node = unreachable;
                    Err(Refusal::Unreachable)
                }
            }
        } else {
            port.report(peer, Trouble::MayNotWrite);
            Err(Refusal::Forbidden)
        };
        let code = Refusal::to_code(result);
        let answer = Answer { ticket: ask.ticket, path: ask.path, code, node: node.as_str() };
        self.outbox.send(peer, &DirectoryMessage::Answer(answer), port);
        Ok(())
    }

    fn take_answer(&mut self, peer: PeerId, answer: &Answer, port: &mut dyn Port) {
        if self.contacts.find(peer).is_none() {
            return;
        }
        if !answer.path.0.is_empty() {
            requests::pass_back(answer, &mut self.outbox, port);
        } else if self.requests.was_asked(peer, answer.ticket) {
            let node = answer.node.parse().unwrap_or_default();
            self.finish(answer.ticket, Refusal::from_code(answer.code), node, port.now());
        }
    }

    fn take_found(
        &mut self,
        peer: PeerId,
        found: &Found,
        objects: &[u8],
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        if self.requests.was_asked(peer, found.ticket)
            && self.requests.take_found(
                found,
                objects,
                &mut self.replica,
                &mut self.outbox,
                port,
            )?
        {
            self.finish(found.ticket, Ok(()), port.peers().name(peer)?.clone(), port.now());
        }
        Ok(())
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
        let room = out.len().min(PAGE_BYTES_MAX);
        let out = &mut out[..room];
        let Self { replica, contacts, .. } = self;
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
                    membership::write_welcome(peer, needs_site, replica, port.peers(), out)
                }
                // The only other request that is kept is a hello, which is answered with one.
                _ => self.hellos.write(peer, 0, replica, contacts, port.peers(), out).0,
            };
            if length > 0 {
                return length;
            }
        }
        match self.write_announcement(peer, out, port) {
            0 => self.write_request_to_source(peer, out, port.now()),
            length => length,
        }
    }

    /// Writes a join, a push or a hello that is due to a contact, and returns its length or zero.
    fn write_announcement(&mut self, peer: PeerId, out: &mut [u8], port: &dyn Port) -> usize {
        let Some(contact) = self.contacts.find_mut(peer) else { return 0 };
        if core::mem::take(&mut contact.is_join_due) {
            return self.membership.write_join(&self.replica, port.now(), out);
        }
        let length = replicator::write_push(contact, &self.replica, out);
        if length > 0 {
            return length;
        }
        let Some(from) = contact.hello_from else { return 0 };
        let (length, next) =
            self.hellos.write(peer, from, &self.replica, &self.contacts, port.peers(), out);
        if let Some(contact) = self.contacts.find_mut(peer) {
            contact.hello_from = next;
        }
        length
    }

    /// Writes a request for a late hello or for changes, and returns its length or zero.
    fn write_request_to_source(&mut self, peer: PeerId, out: &mut [u8], now: u64) -> usize {
        let again = Deadline::after(now, Some(self.settings.retry_ms()));
        if let Some(contact) = self.contacts.find_mut(peer)
            && !contact.hello_by.is_set()
            && self.replica.partitions.iter().any(|partition| partition.source == Some(peer))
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
            && let Some(want) = replicator::next_want(peer, &self.replica)
        {
            self.contacts.await_changes(peer, again);
            return write_alone(&DirectoryMessage::Want(want), out);
        }
        0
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
            is_full: self.is_full,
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
        self.update_topology(port)?;
        self.membership.promote(&mut self.replica, port)
    }

    /// A partition as the host's bridge to LDAP may change it.
    pub fn bridge<'w>(
        &'w mut self,
        partition: PartitionId,
        port: &'w mut dyn Port,
    ) -> Result<Bridge<'w, 'a>, Error> {
        self.update_topology(port)?;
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

    pub fn note_new_key(&mut self, key: PublicKey) {
        self.membership.set_key(key);
        self.membership.needs_rejoin = true;
    }
}
