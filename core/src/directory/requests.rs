//! Requests: changes on their way to an owner, and look-ups by a node that has no copy of its own.
//!
//! # Invariants
//!
//! - A host's change is sent at most once, and its request ends within seconds.
//! - The node's own changes are repeated until they are answered, and always find a free row.
//! - An answer counts only from the peer that was asked.

use heapless::Vec;

use super::contacts::Contacts;
use super::object::{Fields, Filter, Kind, OBJECT_BYTES_MAX, PartitionId, Property};
use super::outbox::Outbox;
use super::port::{Peers, Port};
use super::replica::Replica;
use super::{Outcome, Refusal, Ticket, look_up};
use crate::deadline::Deadline;
use crate::format::decode;
use crate::format::directory::{
    Answer, Ask, DirectoryMessage, Found, Ids, MESSAGE_BYTES, Operation, Query,
};
use crate::format::encode;
use crate::table::{Keyed, Table};
use crate::{Encoding, Error, Limit, NodeName, PeerId};

/// From a member through a BSC and its PSC to the PEC is three hops.
const HOPS_MAX: usize = 4;
/// How long a request waits for a session, as when the node has just started.
const CONNECT_MS: u64 = 2000;
/// How long a controller may take over a page of a look-up before the next is tried.
const LOOK_UP_MS: u64 = 2000;
/// How long the answer to a host's change is awaited.
const CHANGE_MS: u64 = 10_000;
/// The rows that are kept for the node's own enrolment and registration.
const OWN_ROWS: usize = 2;

/// A change that a person asks for. Nodes and queues register themselves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Change<'b> {
    /// Makes the site or the user that has this name. A site's is in upper case.
    Create(Kind, &'b str, &'b [(Property, &'b str)]),
    /// Changes some of a site's or a user's properties. Empty text takes one away.
    Set(Kind, &'b str, &'b [(Property, &'b str)]),
    /// Deletes a user, or a site or a node that is not running, with all that is in it.
    Delete(Kind, &'b str),
    /// Makes LDAP the place where a partition is edited, and the PEC its owner.
    MoveToLdap(PartitionId),
}

/// Whom a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Purpose {
    #[default]
    Host,
    Cache,
    Enrol,
    Register,
}

impl Purpose {
    fn is_own_change(self) -> bool {
        matches!(self, Self::Enrol | Self::Register)
    }
}

/// Room for one request that is under way, or whose outcome has not been taken.
#[derive(Clone, Default)]
pub struct Request {
    ticket: u32,
    purpose: Purpose,
    message: Vec<u8, MESSAGE_BYTES>,
    /// The peer that the request was last sent to, while an answer is awaited.
    asked: Option<PeerId>,
    until: Deadline,
    /// How many controllers have failed to answer.
    failures: usize,
    /// What the cache had before the look-up began has a number up to this.
    cache_clock: u64,
    outcome: Option<Outcome>,
}

impl Keyed for Request {
    type Key = u32;
    const LIMIT: Limit = Limit::Requests;

    fn key(&self) -> u32 {
        self.ticket
    }
}

impl Request {
    pub(super) fn message(&self) -> Result<DirectoryMessage<'_>, Error> {
        decode(&mut &self.message[..]).ok_or(Error::Malformed(Encoding::Directory))
    }

    fn set_message(&mut self, message: &DirectoryMessage) -> Result<(), Error> {
        // Each hop adds four bytes to the path.
        let mut buffer = [0; MESSAGE_BYTES - 4 * HOPS_MAX];
        let length = encode(message, &mut buffer).ok_or(Error::TooLarge)?;
        self.message = Vec::from_slice(&buffer[..length]).unwrap_or_default();
        Ok(())
    }
}

/// Where a request goes next.
#[derive(Debug, PartialEq)]
pub(super) enum Hop {
    Here,
    Peer(PeerId),
    /// The node that the request should go to has no session, or is unknown and has no name.
    Nowhere(NodeName),
}

/// Where a change to a partition goes next on its way to the owner.
pub(super) fn next_hop(
    id: PartitionId,
    replica: &Replica,
    contacts: &Contacts,
    peers: &dyn Peers,
) -> Hop {
    let (peer, name) = if replica.is_controller() {
        match (replica.partitions.find(id), replica.site()) {
            (None, _) => (None, None),
            (Some(partition), _) if partition.is_owned => return Hop::Here,
            (Some(_), Some(site)) if !replica.is_psc() => {
                (peers.named(site.psc.as_str()), Some(&site.psc))
            }
            (Some(partition), _) => (partition.source, replica.owner_of(partition)),
        }
    } else {
        (contacts.upstream(replica, peers).next(), Some(replica.psc_or_controller()))
    };
    match peer {
        Some(peer) if peers.is_ready(peer) => Hop::Peer(peer),
        _ => Hop::Nowhere(name.cloned().unwrap_or_default()),
    }
}

/// Passes a peer's change on to the next node, and says whether its path had room for another hop.
pub(super) fn pass_on(
    ask: &Ask,
    from: PeerId,
    to: PeerId,
    outbox: &mut Outbox,
    port: &mut dyn Port,
) -> bool {
    if ask.path.iter().count() >= HOPS_MAX {
        return false;
    }
    let mut buffer = [0; 4 * HOPS_MAX];
    let path = Ids::new([from.0].into_iter().chain(ask.path.iter()), &mut buffer);
    outbox.send(to, &DirectoryMessage::Ask(Ask { path, ..*ask }), port);
    true
}

/// Passes an answer back to the peer that its request came from.
pub(super) fn pass_back(answer: &Answer, outbox: &mut Outbox, port: &mut dyn Port) {
    let Some((first, rest)) = answer.path.0.split_first_chunk() else { return };
    let peer = PeerId(u32::from_le_bytes(*first));
    if port.peers().is_ready(peer) {
        outbox.send(peer, &DirectoryMessage::Answer(Answer { path: Ids(rest), ..*answer }), port);
    }
}

/// What a request needs from the other parts, after it has been advanced.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    /// This node is the owner, and should carry the change out.
    Perform,
    /// The PSC has a session and does not answer, so a BSC has yet to be dialled.
    DoubtPsc,
    /// The request should be finished with this result, which concerns this node.
    Finish(Result<(), Refusal>, NodeName),
}

/// The requests that this node has made.
pub(super) struct Requests<'a> {
    table: Table<'a, Request>,
    last_ticket: u32,
    /// How long one of the node's own changes waits before it is repeated.
    retry_ms: u64,
    due_at: Deadline,
}

impl<'a> Requests<'a> {
    pub fn new(slots: &'a mut [Request]) -> Self {
        Self { table: Table::new(slots), last_ticket: 0, retry_ms: 0, due_at: Deadline::NEVER }
    }

    /// Whether there are rows for the node's own changes and for others too.
    pub fn has_enough_rows(&self) -> bool {
        self.table.capacity() >= OWN_ROWS + 2
    }

    /// A random first ticket keeps answers to an earlier mount from being taken for this one's.
    pub fn start(&mut self, random: u32, retry_ms: u64) {
        self.last_ticket = random;
        self.retry_ms = retry_ms;
    }

    pub fn last_ticket(&self) -> u32 {
        self.last_ticket
    }

    pub fn deadline(&self) -> Deadline {
        self.due_at
    }

    /// Has every request looked at again, since the way to some owner may have changed.
    pub fn wake(&mut self) {
        self.due_at = Deadline::at(0);
    }

    /// Sets the timer, after every request has been advanced.
    pub fn reset_timer(&mut self) {
        let waiting = self.table.iter().filter(|request| request.outcome.is_none());
        self.due_at = waiting.map(|request| request.until).min().unwrap_or(Deadline::NEVER);
    }

    pub fn rows(&self) -> &[Request] {
        &self.table
    }

    pub fn is_pending(&self, purpose: Purpose) -> bool {
        self.table.iter().any(|request| request.purpose == purpose)
    }

    /// Whether a peer is the one that has a request.
    pub fn was_asked(&self, peer: PeerId, ticket: u32) -> bool {
        self.table.find(ticket).is_some_and(|request| request.asked == Some(peer))
    }

    /// Adds a request. `message` is given the ticket.
    fn begin<'m>(
        &mut self,
        message: impl FnOnce(u32) -> DirectoryMessage<'m>,
        purpose: Purpose,
        cache_clock: u64,
        now: u64,
    ) -> Result<Ticket, Error> {
        if !purpose.is_own_change() && self.table.len() + OWN_ROWS >= self.table.capacity() {
            return Err(Error::Limit(Limit::Requests));
        }
        self.last_ticket = self.last_ticket.wrapping_add(1);
        let ticket = self.last_ticket;
        let until = Deadline::after(now, Some(CONNECT_MS));
        let mut request = Request { ticket, purpose, until, cache_clock, ..Request::default() };
        request.set_message(&message(ticket))?;
        self.table.put(request)?;
        self.wake();
        Ok(Ticket(ticket))
    }

    /// Starts passing an operation to a partition's owner.
    pub fn ask(
        &mut self,
        partition: PartitionId,
        operation: Operation,
        purpose: Purpose,
        now: u64,
    ) -> Result<Ticket, Error> {
        let path = Ids::default();
        self.begin(
            |ticket| DirectoryMessage::Ask(Ask { ticket, path, partition, operation }),
            purpose,
            0,
            now,
        )
    }

    /// Starts passing a host's change to its owner.
    pub fn change(
        &mut self,
        change: &Change,
        replica: &Replica,
        now: u64,
    ) -> Result<Ticket, Error> {
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let mut partition = PartitionId::ENTERPRISE;
        let operation = match *change {
            Change::Create(kind, name, properties) | Change::Set(kind, name, properties) => {
                let properties =
                    [(Property::NAME, name)].into_iter().chain(properties.iter().copied());
                let fields = Fields::new(properties, &mut buffer)?;
                if matches!(change, Change::Set(..)) {
                    Operation::Set { kind, fields }
                } else {
                    Operation::Create { kind, fields }
                }
            }
            Change::Delete(kind, name) => {
                if kind == Kind::Node {
                    partition =
                        replica.object(kind.id_of(name)).ok_or(Error::UnknownNode)?.partition;
                }
                Operation::Delete { kind, name }
            }
            Change::MoveToLdap(moved) => Operation::MoveToLdap { partition: moved },
        };
        self.ask(partition, operation, Purpose::Host, now)
    }

    /// Starts bringing the cache up to date on the objects that match.
    pub fn look_up(
        &mut self,
        filter: Filter,
        purpose: Purpose,
        replica: &Replica,
        now: u64,
    ) -> Result<Ticket, Error> {
        let query = |ticket| DirectoryMessage::Query(Query { ticket, cursor: 0, filter });
        self.begin(query, purpose, replica.cache_clock(), now)
    }

    /// Starts a look-up for the node's own use, and says whether there was room for it.
    pub fn refresh(&mut self, filter: Filter, replica: &Replica, now: u64) -> bool {
        self.look_up(filter, Purpose::Cache, replica, now).is_ok()
    }

    pub fn next_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        let at = self.table.iter().position(|request| request.outcome.is_some())?;
        let ticket = Ticket(self.table[at].ticket);
        let outcome = self.table[at].outcome.take()?;
        self.table.remove_at(at);
        Some((ticket, outcome))
    }

    /// Gives a request its result. If that ends one of the node's own, returns what it was for.
    pub fn finish(
        &mut self,
        ticket: u32,
        result: Result<(), Refusal>,
        node: NodeName,
        now: u64,
    ) -> Option<Purpose> {
        let request = self.table.find_mut(ticket).filter(|request| request.outcome.is_none())?;
        let purpose = request.purpose;
        if purpose == Purpose::Host {
            request.outcome = Some(Outcome { result, node });
            return None;
        }
        if purpose.is_own_change() && result == Err(Refusal::Unreachable) {
            // The change is sent again when the time is up, as if there had been no answer.
            request.until = Deadline::after(now, Some(self.retry_ms));
            self.due_at.tighten(request.until);
            return None;
        }
        self.table.remove(ticket);
        Some(purpose)
    }

    /// Sends, repeats or gives up the request in a row, as is due. Returns its ticket, and what else
    /// it needs.
    pub fn advance(
        &mut self,
        at: usize,
        replica: &Replica,
        contacts: &Contacts,
        outbox: &mut Outbox,
        port: &mut dyn Port,
    ) -> Result<(u32, Step), Error> {
        let now = port.now();
        let request = &mut self.table[at];
        let ticket = request.ticket;
        let is_late = request.until.is_due(now);
        let is_awaited = !is_late && request.asked.is_some_and(|peer| port.peers().is_ready(peer));
        if request.outcome.is_some() || is_awaited {
            return Ok((ticket, Step::Wait));
        }
        let is_own_change = request.purpose.is_own_change();
        let was_sent = request.asked.is_some();
        let failures = request.failures + usize::from(was_sent && is_late);
        let original = request.clone();
        let mut message = original.message()?;
        let (hop, wait_ms) = match &mut message {
            DirectoryMessage::Ask(_) if was_sent && !is_own_change => {
                return Ok((ticket, Step::Finish(Err(Refusal::Unanswered), NodeName::default())));
            }
            DirectoryMessage::Ask(ask) => {
                let wait_ms = if is_own_change { self.retry_ms } else { CHANGE_MS };
                (next_hop(ask.partition, replica, contacts, port.peers()), wait_ms)
            }
            DirectoryMessage::Query(query) if !replica.is_controller() => {
                // A cursor means something only to the controller that gave it.
                query.cursor = 0;
                match contacts.upstream(replica, port.peers()).nth(failures) {
                    Some(peer) => (Hop::Peer(peer), LOOK_UP_MS),
                    None => (Hop::Nowhere(replica.psc_or_controller().clone()), LOOK_UP_MS),
                }
            }
            // A controller has all that a look-up could find.
            _ => return Ok((ticket, Step::Finish(Ok(()), NodeName::default()))),
        };
        let mut step = Step::Wait;
        let mut asked = None;
        match hop {
            Hop::Here => return Ok((ticket, Step::Perform)),
            Hop::Peer(peer) => {
                request.set_message(&message)?;
                outbox.send(peer, &message, port);
                asked = Some(peer);
                request.until = Deadline::after(now, Some(wait_ms));
            }
            Hop::Nowhere(_) if is_own_change => request.until = Deadline::NEVER,
            // Only a look-up is sent again for a host or for the cache.
            Hop::Nowhere(_) if was_sent && failures == 1 => {
                step = Step::DoubtPsc;
                request.until = Deadline::after(now, Some(CONNECT_MS));
            }
            Hop::Nowhere(node) if is_late => {
                return Ok((ticket, Step::Finish(Err(Refusal::Unreachable), node)));
            }
            Hop::Nowhere(_) => {}
        }
        request.asked = asked;
        request.failures = failures;
        Ok((ticket, step))
    }

    /// Caches a page of a look-up and asks for the next. Says whether the page was the last.
    pub fn take_found(
        &mut self,
        found: &Found,
        objects: &[u8],
        replica: &mut Replica,
        outbox: &mut Outbox,
        port: &mut dyn Port,
    ) -> Result<bool, Error> {
        let Some(request) = self.table.find_mut(found.ticket) else { return Ok(false) };
        let original = request.clone();
        let DirectoryMessage::Query(query) = original.message()? else { return Ok(false) };
        let Some(peer) = request.asked else { return Ok(false) };
        if request.outcome.is_some() || found.cursor != query.cursor {
            return Ok(false);
        }
        look_up::cache_page(objects, replica, port)?;
        let Some(cursor) = found.next else {
            look_up::forget_unfound(
                &query.filter,
                request.cache_clock,
                found.unsure,
                replica,
                port,
            )?;
            return Ok(true);
        };
        let next = DirectoryMessage::Query(Query { cursor, ..query });
        outbox.send(peer, &next, port);
        request.until = Deadline::at(port.now() + LOOK_UP_MS);
        request.set_message(&next)?;
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, contacts, member, outbox, requests, sent};
    use super::*;

    const DELETE: Operation = Operation::Delete { kind: Kind::User, name: "ann" };

    #[test]
    fn an_unanswered_change_is_repeated_only_if_it_is_the_nodes_own() {
        for purpose in [Purpose::Host, Purpose::Register] {
            let port = &mut FakePort::new("M.HQ");
            let replica = member(port);
            let contacts = contacts(&replica, port);
            let mut outbox = outbox();
            let mut requests = requests();
            requests.ask(PartitionId::ENTERPRISE, DELETE, purpose, 0).unwrap();
            requests.advance(0, &replica, &contacts, &mut outbox, port).unwrap();
            assert!(sent(&mut outbox, port.peer("A.HQ")).is_some());
            port.now = CHANGE_MS;
            let (_, step) = requests.advance(0, &replica, &contacts, &mut outbox, port).unwrap();
            assert_eq!(
                matches!(step, Step::Finish(Err(Refusal::Unanswered), _)),
                purpose == Purpose::Host
            );
            assert_eq!(
                sent(&mut outbox, port.peer("A.HQ")).is_some(),
                purpose == Purpose::Register
            );
        }
    }

    #[test]
    fn a_silent_psc_is_doubted_before_a_look_up_is_given_up() {
        let port = &mut FakePort::new("M.HQ");
        let replica = member(port);
        let contacts = contacts(&replica, port);
        let mut requests = requests();
        assert!(requests.refresh(Filter::default(), &replica, 0));
        let given_up = Step::Finish(Err(Refusal::Unreachable), replica.controller.clone());
        for (now, expected) in [(0, Step::Wait), (2000, Step::DoubtPsc), (4000, given_up)] {
            port.now = now;
            assert_eq!(
                requests.advance(0, &replica, &contacts, &mut outbox(), port).unwrap().1,
                expected
            );
        }
    }

    #[test]
    fn a_host_cannot_take_the_rows_for_the_nodes_own_changes() {
        let mut requests = requests();
        while requests.ask(PartitionId::ENTERPRISE, DELETE, Purpose::Host, 0).is_ok() {}
        assert!(requests.ask(PartitionId::ENTERPRISE, DELETE, Purpose::Enrol, 0).is_ok());
        assert!(requests.ask(PartitionId::ENTERPRISE, DELETE, Purpose::Register, 0).is_ok());
    }
}
