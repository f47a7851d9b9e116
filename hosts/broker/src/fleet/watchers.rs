//! The peers that have asked for reports: which of them may have those, and which they still lack.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use postroad_core::{Node, NodeName, PeerId};
use postroad_protocol::fleet::{FleetMessage, HOPS_MAX, Sighting, SiteReport};

use super::admission::{allows_status, is_above};
use super::neighbours::Neighbours;
use super::sites::Sites;

/// Reports wait here, where a later one replaces an earlier, while this much waits for the link.
const OUTPUT_BYTES_MAX: usize = 16 * 1024;

/// What a peer may be told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Nothing,
    /// The peer may read this node's status.
    OwnReport,
    /// The peer is above this node, and so above its sites too.
    AllReports,
}

fn access(node: &Node, peer: PeerId) -> Access {
    let Some(name) = node.peer_name(peer) else { return Access::Nothing };
    if is_above(node, peer, name) {
        return if node.is_relay() { Access::AllReports } else { Access::OwnReport };
    }
    let is_allowed = node.peer_access(name).grants.remote(name.as_str()).any(allows_status);
    if is_allowed { Access::OwnReport } else { Access::Nothing }
}

struct Watcher {
    access: Access,
    /// The sites that the peer has yet to be told of.
    untold: BTreeSet<NodeName>,
    /// The peer has yet to be told that it has had all the sites.
    is_listing: bool,
}

#[derive(Default)]
pub(super) struct Watchers {
    /// Every peer that has asked.
    asked: BTreeSet<PeerId>,
    /// The peers that have asked since the last review.
    unreviewed: BTreeSet<PeerId>,
    /// The peers that may be told something.
    allowed: BTreeMap<PeerId, Watcher>,
    awaits_own_report: bool,
    /// The node's count of changes to permissions, and whether it relayed, at the last review.
    rules_seen: (u32, bool),
}

impl Watchers {
    pub fn add(&mut self, peer: PeerId) {
        if self.asked.insert(peer) {
            self.unreviewed.insert(peer);
        }
    }

    pub fn remove(&mut self, peer: PeerId) {
        self.asked.remove(&peer);
        self.unreviewed.remove(&peer);
        self.allowed.remove(&peer);
    }

    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty()
    }

    /// Whether a watcher has not had this node's own report.
    pub fn awaits_own_report(&self) -> bool {
        self.awaits_own_report
    }

    /// Decides what new watchers may be told, and all of them if permissions have changed.
    pub fn review(&mut self, node: &Node, neighbours: &mut Neighbours, sites: &Sites) {
        let rules = (node.users_changed(), node.is_relay());
        if std::mem::replace(&mut self.rules_seen, rules) != rules {
            self.unreviewed.clone_from(&self.asked);
        }
        while let Some(peer) = self.unreviewed.pop_first() {
            let access = access(node, peer);
            let before = self.allowed.get(&peer).map(|watcher| watcher.access);
            if before.unwrap_or(Access::Nothing) == access {
                continue;
            }
            if before.is_some() {
                neighbours.send(peer, &FleetMessage::ForgetAll, &[]);
                self.allowed.remove(&peer);
            }
            if access != Access::Nothing {
                let mut untold = BTreeSet::new();
                if access == Access::AllReports {
                    untold.extend(sites.names().cloned());
                }
                self.allowed.insert(peer, Watcher { access, untold, is_listing: true });
                self.awaits_own_report = true;
            }
        }
    }

    pub fn send_own(&mut self, node: &Node, report: &SiteReport, neighbours: &mut Neighbours) {
        self.awaits_own_report = false;
        let sighting = Sighting { report: report.clone(), ..Sighting::default() };
        let message = FleetMessage::Report { site: node.name().to_string(), sighting };
        for peer in self.allowed.keys() {
            neighbours.send(*peer, &message, &[]);
        }
    }

    /// Tells the watchers of the sites that have `changed`, as fast as their links take that.
    pub fn send_sites(
        &mut self,
        node: &Node,
        changed: &BTreeSet<NodeName>,
        sites: &Sites,
        neighbours: &mut Neighbours,
        now: Instant,
    ) {
        for (&peer, watcher) in &mut self.allowed {
            if watcher.access == Access::AllReports {
                watcher.untold.extend(changed.iter().cloned());
            }
            while neighbours.output_bytes(peer) < OUTPUT_BYTES_MAX
                && let Some(site) = watcher.untold.pop_first()
            {
                if let Some(message) = news_of(node, &site, peer, sites, now) {
                    neighbours.send(peer, &message, &[]);
                }
            }
            if watcher.untold.is_empty() && std::mem::take(&mut watcher.is_listing) {
                neighbours.send(peer, &FleetMessage::Listed, &[]);
            }
        }
    }
}

/// What a watcher is to be told of a site, if anything.
fn news_of(
    node: &Node,
    site: &NodeName,
    watcher: PeerId,
    sites: &Sites,
    now: Instant,
) -> Option<FleetMessage> {
    let forget = FleetMessage::Forget { site: site.to_string() };
    let Some((via, sighting)) = sites.best(site, now) else { return Some(forget) };
    if !sighting.is_from_below || Some(via) == node.peer_name(watcher) {
        return None;
    }
    if sighting.hops >= HOPS_MAX {
        return Some(forget);
    }
    Some(FleetMessage::Report { site: site.to_string(), sighting })
}
