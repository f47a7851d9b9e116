//! Requests: changes on their way to an owner, and look-ups by a node that has no copy of its own.

use heapless::Vec;

use super::message::{Deed, Ids, MESSAGE_BYTES, Message, Page, Update, each};
use super::object::{Filter, OBJECT_BYTES_MAX, Object, PartitionId, merge};
use super::owner::Failure;
use super::partition::Partition;
use super::{Directory, Record};
use crate::deadline::Deadline;
use crate::decode::decode;
use crate::encode::encode;
use crate::link::Below;
use crate::table::Keyed;
use crate::{Encoding, Error, Limit, NodeName, PeerId};

/// From a member through a BSC and its PSC to the PEC is three.
const HOPS_MAX: usize = 4;
/// How long a request waits for a session, as when the node has just started.
const CONNECT_MS: u64 = 2000;
/// How long a controller may take over a page of a look-up before the next is tried.
const LOOK_UP_MS: u64 = 2000;
const CHANGE_MS: u64 = 10_000;
const UNSURE_MAX: usize = 16;

/// Why the directory did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("it cannot be reached, and nothing was changed")]
    Unreachable = 1,
    #[error("no answer came, so the change may or may not have been made")]
    Unanswered,
    #[error("it exists already")]
    Exists,
    #[error("it does not exist")]
    NotFound,
    #[error(
        "it is not valid: a site's name is up to 54 letters, digits, '_', '-' and '.', a user's up to 124 bytes, \
        and other text up to 254, each on one line; and only promotion changes a site's PSC"
    )]
    Invalid,
    #[error("the directory is at its limit of objects or of sites")]
    Full,
    #[error("a node that is running, or another site, depends on it")]
    InUse,
    #[error("it has been moved to LDAP, and is edited there")]
    InLdap,
    #[error("the PEC has no LDAP server configured")]
    NoBridge,
    #[error("the enterprise's objects must be moved first")]
    EnterpriseFirst,
    #[error("only a BSC that has a copy of the directory can be promoted")]
    NotBackup,
    #[error("the directory has changed meanwhile")]
    Stale,
    #[error(
        "the node that it went through is not permitted to ask that; see `postroad peer allow`"
    )]
    Forbidden,
}

impl Refusal {
    fn from_code(code: u8) -> Result<(), Self> {
        use Refusal::*;
        let known = [
            Unreachable,
            Unanswered,
            Exists,
            NotFound,
            Invalid,
            Full,
            InUse,
            InLdap,
            NoBridge,
            EnterpriseFirst,
            NotBackup,
            Stale,
            Forbidden,
        ];
        let refusal = known.into_iter().find(|refusal| *refusal as u8 == code).unwrap_or(Invalid);
        if code == 0 { Ok(()) } else { Err(refusal) }
    }
}

/// Names a request until its [`Outcome`] has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u32);

/// How a request ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether it was done.
    pub result: Result<(), Refusal>,
    /// The node that answered or could not be reached. It is empty if that is not known.
    pub node: NodeName,
}

/// Whom a request is for. The node's own changes are repeated until they are answered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Host,
    Cache,
    Enrol,
    Register,
}

/// Room for one request that is under way, or whose outcome has not been taken.
#[derive(Clone, Default)]
pub struct Request {
    ticket: u32,
    purpose: Purpose,
    message: Vec<u8, MESSAGE_BYTES>,
    /// Whom it was last sent to, while an answer is awaited.
    asked: Option<PeerId>,
    until: Deadline,
    /// How many controllers have failed to answer.
    failures: usize,
    /// What the cache had before the look-up began has a number up to this.
    started: u64,
    outcome: Option<Outcome>,
}

impl Keyed for Request {
    const LIMIT: Limit = Limit::Requests;

    fn key(&self) -> u64 {
        self.ticket.into()
    }
}

impl Request {
    fn set(&mut self, message: &Message) -> Result<(), Error> {
        let mut buffer = [0; MESSAGE_BYTES];
        let length =
            encode(message, &mut buffer[..MESSAGE_BYTES - 4 * HOPS_MAX]).ok_or(Error::TooLarge)?;
        self.message = Vec::from_slice(&buffer[..length]).unwrap_or_default();
        Ok(())
    }
}

/// Where a change goes next.
enum Hop {
    Here,
    Peer(PeerId),
    Nowhere(NodeName),
}

impl Directory<'_> {
    /// `message` is given the ticket.
    fn begin<'m>(
        &mut self,
        message: impl FnOnce(u32) -> Message<'m>,
        purpose: Purpose,
        below: &Below,
    ) -> Result<Ticket, Error> {
        // The last few rows are kept for the node's own changes.
        if matches!(purpose, Purpose::Host | Purpose::Cache)
            && self.requests.len() + 2 >= self.requests.capacity()
        {
            return Err(Error::Limit(Limit::Requests));
        }
        self.tickets = self.tickets.wrapping_add(1);
        let (ticket, until) = (self.tickets, Deadline::after(below.queues.now, Some(CONNECT_MS)));
        let started = self.cache_clock;
        let mut request = Request { ticket, purpose, until, started, ..Request::default() };
        request.set(&message(ticket))?;
        self.requests.put(request)?;
        self.requests_at = Deadline::at(0);
        Ok(Ticket(ticket))
    }

    pub(super) fn ask(
        &mut self,
        partition: PartitionId,
        deed: Deed,
        purpose: Purpose,
        below: &Below,
    ) -> Result<Ticket, Error> {
        let message = |ticket| Message::Ask { ticket, path: Ids::default(), partition, deed };
        self.begin(message, purpose, below)
    }

    pub fn look_up(
        &mut self,
        filter: &Filter,
        purpose: Purpose,
        below: &Below,
    ) -> Result<Ticket, Error> {
        self.begin(|ticket| Message::Query { ticket, cursor: 0, filter: *filter }, purpose, below)
    }

    pub(super) fn is_pending(&self, purpose: Purpose) -> bool {
        self.requests.iter().any(|request| request.purpose == purpose)
    }

    pub fn next_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        let at = self.requests.iter().position(|request| request.outcome.is_some())?;
        let (ticket, outcome) =
            (Ticket(self.requests[at].ticket), self.requests[at].outcome.take());
        self.requests.remove_at(at);
        outcome.map(|outcome| (ticket, outcome))
    }

    fn finish(&mut self, ticket: u32, result: Result<(), Refusal>, node: &str, now: u64) {
        let Some(request) = self.requests.find_mut(ticket).filter(|it| it.outcome.is_none()) else {
            return;
        };
        let again = Deadline::after(now, Some(self.settings.retry_ms()));
        match (request.purpose, result) {
            (Purpose::Host, _) => {
                return request.outcome =
                    Some(Outcome { result, node: node.parse().unwrap_or_default() });
            }
            // It is sent again when the time is up, as if there had been no answer.
            (Purpose::Enrol | Purpose::Register, Err(Refusal::Unreachable)) => {
                request.until = again;
                return self.requests_at.tighten(again);
            }
            (Purpose::Register, _) => self.registered(result),
            (Purpose::Enrol, _) => self.member.refusal = result.err(),
            (Purpose::Cache, _) if result.is_err() => self.member.forget_controllers(),
            (Purpose::Cache, _) => {}
        }
        self.requests.remove(ticket);
    }

    fn next_hop(&self, partition: PartitionId, below: &Below) -> Hop {
        let partition = self.partitions.find(partition).filter(|_| self.is_controller());
        let (peer, name) = match (partition, self.site()) {
            (Some(partition), _) if partition.is_owned => return Hop::Here,
            (Some(partition), site) if self.is_psc || site.is_none() => {
                (partition.source, self.owner_of(partition))
            }
            (None, _) if self.is_controller() => (None, None),
            (_, site) => {
                let psc = site.map(|site| &site.psc);
                let peer = match self.is_controller() {
                    true => psc.and_then(|psc| below.links.peer_named(psc.as_str())),
                    false => self.upstream(below).next(),
                };
                (peer, psc.or(Some(&self.controller)))
            }
        };
        let peer = peer.filter(|peer| below.links.is_ready(*peer));
        peer.map_or_else(|| Hop::Nowhere(name.cloned().unwrap_or_default()), Hop::Peer)
    }

    /// Sends, repeats or gives up each request as is due.
    pub(super) fn advance_requests(&mut self, below: &mut Below) -> Result<(), Error> {
        for at in (0..self.requests.len()).rev() {
            if self.requests[at].outcome.is_none() {
                self.advance_request(at, below)?;
            }
        }
        let waiting = self.requests.iter().filter(|request| request.outcome.is_none());
        self.requests_at = waiting.map(|request| request.until).min().unwrap_or_default();
        Ok(())
    }

    fn advance_request(&mut self, at: usize, below: &mut Below) -> Result<(), Error> {
        let (request, now) = (self.requests[at].clone(), below.queues.now);
        let (is_late, ticket) = (request.until.is_due(now), request.ticket);
        let is_own_change = matches!(request.purpose, Purpose::Enrol | Purpose::Register);
        if request.asked.is_some_and(|peer| !is_late && below.links.is_ready(peer)) {
            return Ok(());
        }
        let message: Message =
            decode(&mut &request.message[..]).ok_or(Error::Malformed(Encoding::Directory))?;
        let failures = request.failures + usize::from(request.asked.is_some() && is_late);
        let (hop, wait_ms) = match message {
            Message::Ask { .. } if request.asked.is_some() && !is_own_change => {
                self.finish(ticket, Err(Refusal::Unanswered), "", now);
                return Ok(());
            }
            Message::Ask { partition, .. } if is_own_change => {
                (self.next_hop(partition, below), self.settings.retry_ms())
            }
            Message::Ask { partition, .. } => (self.next_hop(partition, below), CHANGE_MS),
            _ if self.is_controller() => {
                self.finish(ticket, Ok(()), "", now);
                return Ok(());
            }
            _ => {
                let psc = self.site().map_or(&self.controller, |site| &site.psc);
                (
                    self.upstream(below)
                        .nth(failures)
                        .map_or_else(|| Hop::Nowhere(psc.clone()), Hop::Peer),
                    LOOK_UP_MS,
                )
            }
        };
        let (asked, wait_ms) = match (hop, message) {
            (Hop::Here, Message::Ask { partition, deed, .. }) => {
                let (result, name) = (
                    Failure::sort(self.perform(partition, &deed, below))?,
                    below.queues.tables.name.clone(),
                );
                self.finish(ticket, result, name.as_str(), now);
                return Ok(());
            }
            (Hop::Peer(peer), mut message) => {
                // A cursor means something only to the controller that gave it.
                if let Message::Query { cursor, .. } = &mut message {
                    *cursor = 0;
                }
                self.requests[at].set(&message)?;
                self.parcels.send(peer, &message, below);
                (Some(peer), Some(wait_ms))
            }
            // Its link is up and it does not answer, so a BSC has yet to be dialled.
            (Hop::Nowhere(_), Message::Query { .. })
                if request.asked.is_some() && failures == 1 =>
            {
                (self.member.doubts_psc, self.chores.steer) = (true, true);
                (None, Some(CONNECT_MS))
            }
            (Hop::Nowhere(node), _) if is_late && !is_own_change => {
                self.finish(ticket, Err(Refusal::Unreachable), node.as_str(), now);
                return Ok(());
            }
            _ if is_own_change => (None, None),
            _ => (None, request.until.remaining(now)),
        };
        let request = &mut self.requests[at];
        (request.asked, request.until, request.failures) =
            (asked, Deadline::after(now, wait_ms), failures);
        Ok(())
    }

    pub(super) fn take_ask(
        &mut self,
        peer: PeerId,
        message: &Message,
        below: &mut Below,
    ) -> Result<(), Error> {
        let Message::Ask { ticket, path, partition, deed } = *message else { return Ok(()) };
        let (result, node) = match self.next_hop(partition, below) {
            _ if !self.may_ask(peer, partition, &deed, !path.0.is_empty(), below) => {
                below.links.note_trouble(peer, crate::Trouble::MayNotWrite, 0, below.queues.now);
                (Err(Refusal::Forbidden), below.queues.tables.name.clone())
            }
            Hop::Here => (
                Failure::sort(self.perform(partition, &deed, below))?,
                below.queues.tables.name.clone(),
            ),
            Hop::Peer(next) if path.iter().count() < HOPS_MAX => {
                let mut buffer = [0; 4 * HOPS_MAX];
                let path = Ids::new([peer.number()].into_iter().chain(path.iter()), &mut buffer);
                self.parcels.send(next, &Message::Ask { ticket, path, partition, deed }, below);
                return Ok(());
            }
            Hop::Peer(_) => (Err(Refusal::Unreachable), NodeName::default()),
            Hop::Nowhere(node) => (Err(Refusal::Unreachable), node),
        };
        let code = result.err().map_or(0, |refusal| refusal as u8);
        self.parcels.send(
            peer,
            &Message::Answer { ticket, path, code, node: node.as_str() },
            below,
        );
        Ok(())
    }

    /// Whether the peer is the one that has that request.
    pub(super) fn was_asked(&self, peer: PeerId, ticket: u32) -> bool {
        self.requests.find(ticket).is_some_and(|request| request.asked == Some(peer))
    }

    pub(super) fn take_answer(&mut self, message: &Message, below: &mut Below) {
        let Message::Answer { ticket, path, code, node } = *message else { return };
        let Some(back) = path.iter().next().map(PeerId::numbered) else {
            return self.finish(ticket, Refusal::from_code(code), node, below.queues.now);
        };
        if below.links.is_ready(back) {
            self.parcels.send(
                back,
                &Message::Answer { ticket, path: Ids(&path.0[4..]), code, node },
                below,
            );
        }
    }

    pub(super) fn write_found(&self, query: &Message, out: &mut [u8]) -> usize {
        let Message::Query { ticket, cursor, filter } = *query else { return 0 };
        let (mut page, mut buffer) = (Page::new(out), [0; OBJECT_BYTES_MAX]);
        let mut add = |at: &u32| {
            let object = self.objects.get(*at);
            !filter.matches(&object)
                || page.push(&(object.partition, Update::of(&object, 0, &mut buffer)))
        };
        let next = match filter.id {
            Some(id) => self.objects.with_id(id).find(|at| !add(at)).and(None),
            None => self.objects.from(cursor).find(|at| !add(at)),
        };
        let is_unsure = |it: &&Partition| {
            !it.is_owned && it.position.term == 0 && it.source.is_some()
                || it.position.base == 0 && it.position.head > 0
        };
        let (unsure, mut ids) = (self.partitions.iter().filter(is_unsure), [0; 4 * UNSURE_MAX]);
        let too_many = (unsure.clone().count() > UNSURE_MAX).then_some(PartitionId::ENTERPRISE);
        let unsure =
            Ids::new(too_many.into_iter().chain(unsure.map(|it| it.id)).map(|id| id.0), &mut ids);
        page.finish(&Message::Found { ticket, cursor, next, unsure })
    }

    /// Puts what was found in the cache, and after the last page takes out what was not.
    pub(super) fn take_found(
        &mut self,
        message: &Message,
        found: &[u8],
        below: &mut Below,
    ) -> Result<(), Error> {
        let Message::Found { ticket, cursor, next, unsure } = *message else { return Ok(()) };
        let Some(request) = self.requests.find(ticket).filter(|it| it.outcome.is_none()).cloned()
        else {
            return Ok(());
        };
        let (Some(Message::Query { cursor: wanted, filter, .. }), Some(peer)) =
            (decode(&mut &request.message[..]), request.asked)
        else {
            return Ok(());
        };
        if cursor != wanted {
            return Ok(());
        }
        for (partition, update) in
            each::<(PartitionId, Update)>(found).filter(|it| it.1.is_whole() && !it.1.is_delete())
        {
            let stored = merge(None, update.fields.iter(), 0)?;
            let number = self.cache_clock + 1;
            self.remember(
                &Object {
                    id: update.id(),
                    partition,
                    kind: update.form,
                    number,
                    created: 0,
                    stored: &stored,
                },
                below,
            )?;
        }
        if let Some(cursor) = next {
            let (query, until) =
                (Message::Query { ticket, cursor, filter }, below.queues.now + LOOK_UP_MS);
            self.parcels.send(peer, &query, below);
            let request =
                self.requests.find_mut(ticket).ok_or(Error::Malformed(Encoding::Directory))?;
            request.until = Deadline::at(until);
            return request.set(&query);
        }
        let is_sure = |object: &Object| unsure.iter().all(|id| id != 0 && id != object.partition.0);
        let is_gone =
            |it: &Object| it.number <= request.started && filter.matches(it) && is_sure(it);
        while let Some((partition, id)) =
            { self.objects.objects_of(&self.cache).find(is_gone).map(|it| (it.partition, it.id)) }
        {
            self.stage(&Record::Forgotten { partition, id }, below)?;
        }
        let name = below.links.peer(peer)?.name.clone();
        self.finish(ticket, Ok(()), name.as_str(), below.queues.now);
        Ok(())
    }

    /// Stages an object into the cache, in place of those learned longest ago if there is no room.
    fn remember(&mut self, object: &Object, below: &mut Below) -> Result<(), Error> {
        let old = self.objects.position(object.partition, object.id);
        if let Some(at) = old.filter(|at| self.objects.get(*at).stored == object.stored) {
            self.cache_clock = object.number;
            self.objects.touch(&mut self.cache, at, object.number);
            return Ok(());
        }
        while !self.objects.has_room(true, object.stored.len())
            && let Some((partition, id)) =
                { self.objects.objects_of(&self.cache).next().map(|it| (it.partition, it.id)) }
        {
            self.stage(&Record::Forgotten { partition, id }, below)?;
        }
        self.put(object, below)
    }
}
