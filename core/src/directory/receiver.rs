//! Handing each message from a peer to its part.
//!
//! After [`Error::Busy`] the same message comes again, so all that is done before one must bear that.

use super::port::Port;
use super::replica::Replica;
use super::replicator::{self, Received};
use super::requests::{self, Hop};
use super::{Directory, PartitionId, Refusal, hellos, trust};
use crate::deadline::Deadline;
use crate::format::directory::{Answer, Ask, DirectoryMessage, Found, Hello, Welcome};
use crate::{Error, NodeName, PeerId, Trouble};

/// The directory, for the length of one message from `peer`.
pub(super) struct Receiver<'r, 'a> {
    pub directory: &'r mut Directory<'a>,
    pub port: &'r mut dyn Port,
    pub peer: PeerId,
}

impl Receiver<'_, '_> {
    /// Acts on a message. `values` are the bytes that follow its fields.
    pub fn take(&mut self, message: &DirectoryMessage, values: &[u8]) -> Result<(), Error> {
        if self.port.peers().is_other_account(self.peer) {
            self.port.report(self.peer, Trouble::OtherAccount);
            return Ok(());
        }
        // The sender is judged by what is known now.
        self.directory.topology().update(self.port)?;
        if self.directory.membership.doubts_psc && self.is_from_best_upstream() {
            self.directory.set_psc_doubted(false);
        }
        let result = self.dispatch(message, values);
        self.directory.capacity.tolerate(result)
    }

    /// Whether the sender is the controller that this node would ask first.
    fn is_from_best_upstream(&self) -> bool {
        let Directory { replica, contacts, .. } = &*self.directory;
        contacts.upstream(replica, self.port.peers()).next() == Some(self.peer)
    }

    fn is_from_contact(&self) -> bool {
        self.directory.contacts.find(self.peer).is_some()
    }

    fn dispatch(&mut self, message: &DirectoryMessage, values: &[u8]) -> Result<(), Error> {
        let peer = self.peer;
        let Directory { replica, hellos, contacts, membership, outbox, .. } = self.directory;
        match message {
            DirectoryMessage::Answer(answer) => self.take_answer(answer),
            DirectoryMessage::Found(found) => self.take_found(found, values)?,
            DirectoryMessage::Welcome(welcome) => self.take_welcome(welcome)?,
            DirectoryMessage::Rejoin => membership.rejoin(replica, contacts, self.port),
            // The remaining messages are for controllers.
            _ if !replica.is_controller() => {}
            DirectoryMessage::Hello(hello) => self.take_hello(hello, values)?,
            DirectoryMessage::Hail => hellos::take_hail(peer, replica, contacts, outbox, self.port),
            DirectoryMessage::Seen { round } => hellos.take_seen(peer, *round, contacts),
            DirectoryMessage::Claim(claim) => {
                let site = PartitionId::of_site(claim.site);
                if trust::controls(peer, site, replica, self.port.peers()) {
                    replica.consider(*claim, self.port)?;
                }
            }
            DirectoryMessage::Changes { offer, .. } | DirectoryMessage::Reload(offer)
                if !offer.is_plausible() => {}
            DirectoryMessage::Changes { offer, to } => {
                self.take_from_source(offer.partition, |replica, port| {
                    replicator::take_changes(offer, *to, values, replica, port)
                })?;
            }
            DirectoryMessage::Reload(offer) => {
                self.take_from_source(offer.partition, |replica, port| {
                    replicator::take_reload(offer, replica, port)
                })?;
            }
            DirectoryMessage::NotNow { partition } => {
                self.take_from_source(*partition, |_, _| Ok(Received::default()))?;
            }
            DirectoryMessage::Ask(ask) => self.take_ask(ask)?,
            DirectoryMessage::Want(_)
            | DirectoryMessage::Join { .. }
            | DirectoryMessage::Query(_) => outbox.answer_later(peer, message, self.port),
        }
        Ok(())
    }

    /// Applies a message about a partition, if the sender is that partition's source.
    fn take_from_source(
        &mut self,
        id: PartitionId,
        apply: impl FnOnce(&mut Replica, &mut dyn Port) -> Result<Received, Error>,
    ) -> Result<(), Error> {
        let Directory { settings, replica, replicator, contacts, capacity, .. } = self.directory;
        if !replicator::is_source(self.peer, id, replica, self.port.peers()) {
            return Ok(());
        }
        let received = apply(replica, self.port)?;
        if received.has_stored {
            capacity.note_room();
        }
        if let Some(partition) = replica.partitions.find_mut(id) {
            partition.is_behind = received.is_behind;
        }
        if let Some(source) = contacts.find_mut(self.peer) {
            source.asked_until = Deadline::NEVER;
            source.may_want = true;
        }
        replicator.gather(false, settings, self.port.now());
        Ok(())
    }

    fn take_hello(&mut self, hello: &Hello, heads: &[u8]) -> Result<(), Error> {
        let peer = self.peer;
        let Directory { replica, outbox, .. } = self.directory;
        if !hellos::check_sender(peer, hello, replica, outbox, self.port)? {
            return Ok(());
        }
        self.directory.topology().update(self.port)?;
        let Directory { settings, replica, contacts, outbox, .. } = self.directory;
        hellos::take_cut_off(peer, hello.cut_off, replica, contacts, outbox, self.port);
        if hellos::take_heads(peer, heads, replica) && hello.round != 0 {
            outbox.send(peer, &DirectoryMessage::Seen { round: hello.round }, self.port);
        }
        if let Some(contact) = contacts.find_mut(peer) {
            contact.may_want = true;
        }
        let wait_ms = settings.hello_ms + settings.retry_ms();
        contacts.await_hello(peer, Deadline::after(self.port.now(), Some(wait_ms)));
        Ok(())
    }

    fn take_welcome(&mut self, welcome: &Welcome) -> Result<(), Error> {
        if !self.is_from_contact() {
            return Ok(());
        }
        let Directory { replica, membership, .. } = self.directory;
        if !membership.take_welcome(self.peer, welcome, replica, self.port)? {
            return Ok(());
        }
        self.directory.topology().update(self.port)?;
        // A BSC's copy lags, so its word counts only while there is no better.
        if self.is_from_best_upstream() {
            let Directory { replica, membership, requests, .. } = self.directory;
            membership.compare_digests(welcome, replica, requests, self.port);
        }
        Ok(())
    }

    /// Carries out a change, or passes it on toward its owner, or refuses it.
    fn take_ask(&mut self, ask: &Ask) -> Result<(), Error> {
        let own_name = self.port.own_name().clone();
        let Directory { replica, contacts, outbox, .. } = self.directory;
        if !trust::may_ask(self.peer, ask, replica, self.port.peers()) {
            self.port.report(self.peer, Trouble::MayNotWrite);
            self.answer(ask, Err(Refusal::Forbidden), &own_name);
            return Ok(());
        }
        match requests::next_hop(ask.partition, replica, contacts, self.port.peers()) {
            Hop::Here => {
                let result = self.directory.perform(ask, self.port)?;
                self.answer(ask, result, &own_name);
            }
            Hop::Peer(next) => {
                if !requests::pass_on(ask, self.peer, next, outbox, self.port) {
                    self.answer(ask, Err(Refusal::Unreachable), &NodeName::default());
                }
            }
            Hop::Nowhere(node) => self.answer(ask, Err(Refusal::Unreachable), &node),
        }
        Ok(())
    }

    /// Tells the sender the result of its change, and the node that the result concerns.
    fn answer(&mut self, ask: &Ask, result: Result<(), Refusal>, node: &NodeName) {
        let code = Refusal::to_code(result);
        let answer = Answer { ticket: ask.ticket, path: ask.path, code, node: node.as_str() };
        self.directory.outbox.send(self.peer, &DirectoryMessage::Answer(answer), self.port);
    }

    fn take_answer(&mut self, answer: &Answer) {
        if !self.is_from_contact() {
            return;
        }
        if !answer.path.0.is_empty() {
            requests::pass_back(answer, &mut self.directory.outbox, self.port);
        } else if self.directory.requests.was_asked(self.peer, answer.ticket) {
            let result = Refusal::from_code(answer.code);
            let node = answer.node.parse().unwrap_or_default();
            self.directory.finish_request(answer.ticket, result, node, self.port.now());
        }
    }

    fn take_found(&mut self, found: &Found, objects: &[u8]) -> Result<(), Error> {
        let Directory { replica, requests, outbox, .. } = self.directory;
        if requests.was_asked(self.peer, found.ticket)
            && requests.take_found(found, objects, replica, outbox, self.port)?
        {
            let node = self.port.peers().name(self.peer)?.clone();
            self.directory.finish_request(found.ticket, Ok(()), node, self.port.now());
        }
        Ok(())
    }
}
