//! Other nodes: who they are, and which of them a message goes to next.

use core::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::deadlock::Waits;
use super::health::PeerWatch;
use super::trouble::Troubles;
use super::{LinkError, LinkId};
use crate::deadline::Deadline;
use crate::format::frame::Progress;
use crate::format::link::{LinkRecord, PeerPolicy};
use crate::format::restore::{Aftermath, Standing};
use crate::format::store::SeenIdentity;
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Guid, Limit, NodeName, Reset, Upload};

/// How long part of a message is kept for a peer that has stopped sending it.
const PARTIAL_MS_MAX: u64 = 600_000;
/// The most that the record of a peer's commits takes.
const SEEN_BYTES: usize = 32;

/// Names a peer while the node is mounted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct PeerId(pub(crate) u32);

impl From<PeerId> for u64 {
    fn from(id: PeerId) -> u64 {
        id.0.into()
    }
}

/// Sends messages for one node, or for all that have no better way, through another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The final node, or `None` for any that is not itself a peer.
    pub to: Option<NodeName>,
    /// The peer to hand the messages to.
    pub via: NodeName,
}

impl Route {
    /// A route to a node, or with `None` to any that is not itself a peer.
    #[inline]
    pub const fn new(to: Option<NodeName>, via: NodeName) -> Self {
        Self { to, via }
    }
}

/// What the directory has decided about a peer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listing {
    /// The host should dial the peer.
    pub is_wanted: bool,
    /// The peer is wanted for good, and not just while it has mail or stands in for another.
    pub is_permanent: bool,
    /// The peer is this node's PSC, through which any node's messages may come.
    pub is_psc: bool,
    /// The PSC that the peer's messages go through.
    pub via: Option<PeerId>,
    /// The peer was last found to have no address.
    pub is_hidden: bool,
    /// When the directory next asks for the peer's address.
    pub address_at: u64,
    /// When the directory next asks for the peer's key.
    pub key_at: u64,
}

/// The one message of a peer that is part-way in. It outlives a session, but not the peer's epoch.
pub(super) struct Partial {
    pub progress: Progress,
    pub upload: Upload,
    pub uses_reserve: bool,
    /// When the last bytes came.
    pub touched_at: u64,
}

/// Room for one other node that is configured, has connected, or has messages waiting. A node that
/// is none of these any longer, and has no streams, is forgotten when the room is needed.
pub struct Peer {
    id: PeerId,
    pub(crate) name: NodeName,
    pub(crate) policy: PeerPolicy,
    pub(crate) listing: Listing,
    /// The host knows how to reach the peer directly.
    pub(super) is_configured: bool,
    /// The peer's store as it was last seen, once the peer has been met.
    pub(super) seen: Option<SeenIdentity>,
    /// The peer has been seen further on than the log says.
    is_seen_unlogged: bool,
    /// The peer has been mounted again since it last gave its positions.
    pub(super) has_restarted: bool,
    /// A link whose nonce is older than this may carry a hello from before the peer's present epoch.
    pub(super) met_before: u64,
    pub(super) reset: Option<Reset>,
    pub(super) standing: Standing,
    pub(crate) aftermath: Aftermath,
    pub(super) link: Option<LinkId>,
    /// The peer was last reported as up.
    pub(super) is_up: bool,
    pub(super) failed_dials: u8,
    /// When a message last crossed, either way.
    pub(super) progress_at: Option<u64>,
    pub(super) partial: Option<Partial>,
    pub(super) troubles: Troubles,
    pub(super) waits: Waits,
    pub(super) watch: PeerWatch,
    /// The running time, in microseconds, by which the peer's cap has paid for all that it was sent.
    pub(super) paid_at_us: u64,
}

impl Default for Peer {
    fn default() -> Self {
        Self::new(PeerId::default(), NodeName::default())
    }
}

impl Peer {
    // One copy of this code serves both an empty table and a new row.
    #[inline(never)]
    pub(super) fn new(id: PeerId, name: NodeName) -> Self {
        Self {
            id,
            name,
            policy: PeerPolicy::default(),
            listing: Listing::default(),
            is_configured: false,
            seen: None,
            is_seen_unlogged: false,
            has_restarted: false,
            met_before: 0,
            reset: None,
            standing: Standing::default(),
            aftermath: Aftermath::default(),
            link: None,
            is_up: false,
            failed_dials: 0,
            progress_at: None,
            partial: None,
            troubles: Troubles::default(),
            waits: Waits::default(),
            watch: PeerWatch::default(),
            paid_at_us: 0,
        }
    }

    pub(crate) fn id(&self) -> PeerId {
        self.id
    }

    pub(crate) fn has_been_met(&self) -> bool {
        self.seen.is_some()
    }

    /// Whether the peer is configured or has connected.
    pub(crate) fn is_direct(&self) -> bool {
        self.is_configured || self.has_been_met()
    }

    pub(super) fn meet(&mut self, seen: SeenIdentity) {
        self.seen = Some(seen);
        self.policy.is_removed = false;
    }

    /// The PSC that the directory sends the peer's messages through. The configuration comes first.
    pub(super) fn via(&self) -> Option<PeerId> {
        if self.is_configured { None } else { self.listing.via }
    }

    /// Whether the row is for show: the peer is not removed, and not just reached through a PSC.
    pub(crate) fn is_shown(&self) -> bool {
        !self.policy.is_removed && (self.via().is_none() || self.link.is_some())
    }

    /// Whether this node means always to have a link to the peer.
    pub(crate) fn is_permanent(&self) -> bool {
        self.is_configured || self.listing.is_permanent
    }

    /// How many messages have crossed in this mount, either way.
    pub(crate) fn messages_crossed(&self) -> u64 {
        self.watch.sent + self.watch.received
    }

    /// Counts a call that has to be made again, and returns how many had failed before it.
    pub(crate) fn count_failed_dial(&mut self) -> u8 {
        self.failed_dials = self.failed_dials.saturating_add(1);
        self.failed_dials - 1
    }

    /// Forgets what has gone wrong with the peer's sessions.
    pub(crate) fn forget_failures(&mut self) {
        self.troubles.clear();
        self.failed_dials = 0;
    }

    /// Gives up the message that is part-way in, and returns how far it had got.
    pub(super) fn drop_partial(&mut self, store: &mut Store) -> Option<Progress> {
        let partial = self.partial.as_mut()?;
        store.release_draft(&mut partial.upload.draft);
        let progress = partial.progress;
        self.partial = None;
        Some(progress)
    }
}

impl Keyed for Peer {
    type Key = PeerId;
    const LIMIT: Limit = Limit::Peers;

    fn key(&self) -> PeerId {
        self.id
    }
}

pub(crate) struct Peers<'a> {
    table: Table<'a, Peer>,
    pub routes: &'a [Route],
    /// Some peer has been seen further on than the log says.
    has_unlogged_commits: bool,
    /// Why a node that is not a peer was last refused, so that a repeat goes unreported.
    stranger_error: Option<LinkError>,
    /// When to look for partial messages that have been given up.
    partials_until: Deadline,
}

impl<'a> Peers<'a> {
    pub fn new(rows: &'a mut [Peer]) -> Self {
        Self {
            table: Table::new(rows),
            routes: &[],
            has_unlogged_commits: false,
            stranger_error: None,
            partials_until: Deadline::NEVER,
        }
    }

    /// The peer with this id, unless it has been removed.
    pub fn present(&self, id: PeerId) -> Result<&Peer, Error> {
        self.find(id).filter(|peer| !peer.policy.is_removed).ok_or(Error::UnknownNode)
    }

    /// The row of a peer that has a session.
    pub(super) fn in_session(&mut self, id: PeerId) -> &mut Peer {
        self.table.find_mut(id).expect("a peer with a session is never forgotten")
    }

    pub fn named(&self, name: &str) -> Option<PeerId> {
        self.iter().find(|peer| peer.name.as_str() == name).map(Peer::id)
    }

    /// The name of the peer that was last seen with this store.
    pub fn name_of_store(&self, store: Guid) -> Option<&NodeName> {
        let peer = self.iter().find(|peer| peer.seen.is_some_and(|seen| seen.guid == store.0))?;
        Some(&peer.name)
    }

    /// The peers after this one, or all of them, in the order of their ids.
    pub fn after(&self, peer: Option<PeerId>) -> &[Peer] {
        &self[self.partition_point(|row| Some(row.id) <= peer)..]
    }

    /// The link on which a peer has its session.
    pub fn link_of(&self, peer: PeerId) -> Option<LinkId> {
        self.find(peer)?.link
    }

    /// Adds a peer, with an id above all others and above `highest_used`.
    pub(super) fn add(
        &mut self,
        name: &NodeName,
        highest_used: Option<PeerId>,
    ) -> Result<PeerId, Error> {
        let highest = self.last().map(Peer::id).max(highest_used);
        let id = PeerId(highest.map_or(1, |id| id.0 + 1));
        self.restore(id, name.as_str())?;
        Ok(id)
    }

    /// The row with this id, which is added under `name` if there is none.
    pub(super) fn restore(&mut self, id: PeerId, name: &str) -> Result<&mut Peer, Error> {
        self.table.find_or_put(id, || Peer::new(id, NodeName::or_empty(name)))
    }

    /// The peer to hand messages for `node` to, if any way is known. That is the first of: the
    /// node's own route; the PSC that the directory says; the node itself, if it is configured or
    /// has connected; and the route for all others.
    pub fn next_hop<'n>(&'n self, node: &'n NodeName) -> Option<&'n NodeName> {
        if let Some(via) = self.route_to(Some(node)) {
            return Some(via);
        }
        let peer = self.iter().find(|peer| peer.name == *node);
        if let Some(psc) = peer.and_then(Peer::via).and_then(|psc| self.find(psc)) {
            return Some(&psc.name);
        }
        if self.is_direct(node) { Some(node) } else { self.route_to(None) }
    }

    /// The peer that the configured route to a node, or to all others, goes through.
    pub(super) fn route_to(&self, to: Option<&NodeName>) -> Option<&NodeName> {
        self.routes.iter().find(|route| route.to.as_ref() == to).map(|route| &route.via)
    }

    /// Whether a node is configured or has connected.
    pub fn is_direct(&self, node: &NodeName) -> bool {
        self.iter().any(|peer| peer.name == *node && peer.is_direct())
    }

    /// The peer that messages for `node` would wait for, if it is a peer yet.
    pub fn toward(&self, node: &NodeName) -> Option<PeerId> {
        self.named(self.next_hop(node).unwrap_or(node).as_str())
    }

    /// Notes why a node that is not a peer was refused, and says whether that is news.
    pub fn note_refused_stranger(&mut self, error: LinkError) -> bool {
        self.stranger_error.replace(error) != Some(error)
    }

    /// Notes that the peer has made `commits` in its present epoch.
    pub(super) fn note_commits(&mut self, peer: PeerId, commits: u64) {
        if let Some(Peer { seen: Some(seen), is_seen_unlogged, .. }) = self.table.find_mut(peer)
            && seen.epoch.commits < commits
        {
            seen.epoch.commits = commits;
            *is_seen_unlogged = true;
            self.has_unlogged_commits = true;
        }
    }

    pub(super) fn restore_commits(&mut self, peer: PeerId, commits: u64) {
        if let Some(Peer { seen: Some(seen), .. }) = self.table.find_mut(peer) {
            seen.epoch.commits = commits;
        }
    }

    /// Stages how far peers have been seen to get, if there is a commit to share.
    pub(super) fn log_commits_seen(&mut self, store: &mut Store) {
        if !self.has_unlogged_commits || !store.has_staged() {
            return;
        }
        for peer in self.table.iter_mut().filter(|peer| peer.is_seen_unlogged) {
            if store.reserve(SEEN_BYTES).is_err() {
                return;
            }
            let commits = peer.seen.map_or(0, |seen| seen.epoch.commits);
            store.log(&LinkRecord::Seen { peer: peer.id, commits });
            peer.is_seen_unlogged = false;
        }
        self.has_unlogged_commits = false;
    }

    /// Keeps the start of a message until its peer sends the rest.
    pub(super) fn keep_partial(&mut self, peer: PeerId, partial: Partial) {
        self.partials_until.tighten(Deadline::at(partial.touched_at + PARTIAL_MS_MAX));
        let slot = &mut self.in_session(peer).partial;
        debug_assert!(slot.is_none(), "a partial message is released before it is replaced");
        *slot = Some(partial);
    }

    /// Gives up the partial messages that have waited too long, since each keeps its file from
    /// being reclaimed. Says whether it was time to look.
    pub(super) fn drop_stale_partials(&mut self, store: &mut Store, now: u64) -> bool {
        if !self.partials_until.fire(now) {
            return false;
        }
        for peer in self.table.iter_mut() {
            let Some(partial) = &peer.partial else { continue };
            let until = Deadline::at(partial.touched_at + PARTIAL_MS_MAX);
            if until.is_due(now) {
                peer.drop_partial(store);
            } else {
                self.partials_until.tighten(until);
            }
        }
        true
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.partials_until
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for peer in self.iter() {
            if let Some(seen) = peer.seen {
                snapshot.put(&LinkRecord::Met { peer: peer.id, name: peer.name.as_str(), seen })?;
            }
            if peer.standing != Standing::default() {
                snapshot.put(&LinkRecord::Standing { peer: peer.id, standing: peer.standing })?;
            }
        }
        Ok(())
    }
}

impl<'a> Deref for Peers<'a> {
    type Target = Table<'a, Peer>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl DerefMut for Peers<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.table
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{name, rows};

    #[test]
    fn a_route_comes_before_the_directory_and_both_before_a_direct_link() {
        let site = name("FIELD.WELL7");
        let routes = [
            Route::new(Some(site.clone()), name("OWN.ROUTE")),
            Route::new(None, name("ANY.ROUTE")),
        ];
        let mut peers = Peers::new(rows(2));
        let id = peers.add(&site, None).unwrap();
        let psc = peers.add(&name("FIELD.PSC"), None).unwrap();
        assert_eq!(peers.next_hop(&site), None);

        peers.routes = &routes[1..];
        assert_eq!(peers.next_hop(&site), Some(&name("ANY.ROUTE")));
        peers.in_session(id).meet(SeenIdentity::default());
        assert_eq!(peers.next_hop(&site), Some(&site));
        peers.in_session(id).listing.via = Some(psc);
        assert_eq!(peers.toward(&site), Some(psc));
        peers.routes = &routes;
        assert_eq!(peers.next_hop(&site), Some(&name("OWN.ROUTE")));
    }

    #[test]
    fn a_new_peer_never_takes_an_id_that_a_stream_still_names() {
        let mut peers = Peers::new(rows(3));
        assert_eq!(peers.add(&name("A.A"), None), Ok(PeerId(1)));
        assert_eq!(peers.add(&name("B.B"), Some(PeerId(7))), Ok(PeerId(8)));
        assert_eq!(peers.add(&name("C.C"), Some(PeerId(7))), Ok(PeerId(9)));
        assert_eq!(peers.add(&name("D.D"), None), Err(Error::Limit(Limit::Peers)));
        assert_eq!(peers.after(Some(PeerId(1))).len(), 2);
    }
}
