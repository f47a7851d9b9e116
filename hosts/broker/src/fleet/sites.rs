//! The last report of each site below this node.
//!
//! A site may report by more than one way, so a report is kept for each peer that it came through.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use postroad_core::NodeName;
use postroad_protocol::fleet::Sighting;
use postroad_protocol::{SiteInfo, milliseconds};

/// The most sites that are remembered. A report of one more is dropped.
const SITES_MAX: usize = 8192;
/// The most ways to one site that are remembered.
const WAYS_MAX: usize = 4;

struct Way {
    via: NodeName,
    sighting: Sighting,
    /// When the sighting was true.
    at: Instant,
    /// The report came in the present session with `via`.
    is_listed: bool,
}

impl Way {
    fn sighting(&self, now: Instant) -> Sighting {
        self.sighting.clone().aged(milliseconds(now.saturating_duration_since(self.at)))
    }
}

/// A site's name, the peer that it last reported through, and that report.
pub type SavedSite = (String, String, Sighting);

/// The sites that report to this node.
#[derive(Default)]
pub struct Sites {
    ways: BTreeMap<NodeName, Vec<Way>>,
    /// The sites whose watchers have not been told of a change.
    changed: BTreeSet<NodeName>,
    /// Counts the changes. It wraps.
    changes: u32,
}

impl Sites {
    /// The names of the sites.
    pub fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.ways.keys()
    }

    /// The peer by which a site is best known, and its report: the shortest way that is up, or else
    /// the one that was lost last.
    pub(super) fn best(&self, site: &NodeName, now: Instant) -> Option<(&NodeName, Sighting)> {
        let ways = self.ways.get(site)?.iter().map(|way| (&way.via, way.sighting(now)));
        ways.min_by_key(|(_, sighting)| (sighting.down_ms, sighting.hops))
    }

    fn all(&self, now: Instant) -> impl Iterator<Item = (&NodeName, &NodeName, Sighting)> {
        self.names().filter_map(move |site| {
            self.best(site, now).map(|(via, sighting)| (site, via, sighting))
        })
    }

    /// Describes each site, in the order of their names.
    pub fn describe(&self, now: Instant) -> Vec<SiteInfo> {
        self.all(now)
            .map(|(site, via, sighting)| SiteInfo::new(site.as_str(), via.as_str(), sighting))
            .collect()
    }

    /// A count that differs whenever there is something new to [save](Self::save).
    pub fn changes(&self) -> u32 {
        self.changes
    }

    /// What a host keeps, so as to know after a restart how the sites that are down last were.
    pub fn save(&self, now: Instant) -> Vec<SavedSite> {
        self.all(now)
            .map(|(site, via, sighting)| (site.to_string(), via.to_string(), sighting))
            .collect()
    }

    /// Takes back what was saved `saved_ms` ago.
    pub fn load(&mut self, saved: Vec<SavedSite>, saved_ms: u64, now: Instant) {
        for (site, via, mut sighting) in saved {
            let (Ok(site), Ok(via)) = (site.parse(), via.parse()) else { continue };
            sighting.lose();
            self.hear(&site, &via, sighting.aged(saved_ms), now);
        }
        self.ways.values_mut().flatten().for_each(|way| way.is_listed = false);
    }

    pub(super) fn hear(
        &mut self,
        site: &NodeName,
        via: &NodeName,
        sighting: Sighting,
        now: Instant,
    ) {
        if self.ways.len() >= SITES_MAX && !self.ways.contains_key(site) {
            return;
        }
        let ways = self.ways.entry(site.clone()).or_default();
        ways.retain(|way| way.via != *via);
        ways.sort_by_key(|way| way.sighting(now).down_ms);
        ways.truncate(WAYS_MAX - 1);
        ways.push(Way { via: via.clone(), sighting, at: now, is_listed: true });
        self.note_changes([site.clone()]);
    }

    /// Notes that the session with a peer has ended.
    pub(super) fn lose(&mut self, via: &NodeName, now: Instant) {
        let mut lost = Vec::new();
        for (site, ways) in &mut self.ways {
            if let Some(way) = ways.iter_mut().find(|way| way.via == *via && way.is_listed) {
                way.sighting = way.sighting(now);
                way.sighting.lose();
                way.at = now;
                way.is_listed = false;
                lost.push(site.clone());
            }
        }
        self.note_changes(lost);
    }

    /// Forgets the reports that are chosen by their site and their peer.
    pub fn forget(&mut self, is_chosen: impl Fn(&NodeName, &NodeName) -> bool) {
        self.forget_ways(|site, way| is_chosen(site, &way.via));
    }

    /// Forgets the sites that a peer has not named in its present session.
    pub(super) fn forget_unlisted(&mut self, via: &NodeName) {
        self.forget_ways(|_, way| way.via == *via && !way.is_listed);
    }

    fn forget_ways(&mut self, is_chosen: impl Fn(&NodeName, &Way) -> bool) {
        let mut forgotten = Vec::new();
        self.ways.retain(|site, ways| {
            forgotten.extend(ways.extract_if(.., |way| is_chosen(site, way)).map(|_| site.clone()));
            !ways.is_empty()
        });
        self.note_changes(forgotten);
    }

    fn note_changes(&mut self, sites: impl IntoIterator<Item = NodeName>) {
        for site in sites {
            self.changed.insert(site);
            self.changes = self.changes.wrapping_add(1);
        }
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<NodeName> {
        std::mem::take(&mut self.changed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use postroad_protocol::fleet::SiteReport;

    use super::*;

    fn name(text: &str) -> NodeName {
        text.parse().unwrap()
    }

    fn sampling(hops: u8) -> Sighting {
        let report =
            SiteReport { sample_age_ms: Some(500), is_sampling: true, ..SiteReport::default() };
        Sighting { report, hops, ..Sighting::default() }
    }

    #[test]
    fn a_site_is_known_by_its_shortest_way_that_is_up_and_its_samples_age_once_none_is() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut sites = Sites::default();
        sites.hear(&name("A.WELL"), &name("A.GATE"), sampling(2), start);
        sites.hear(&name("A.WELL"), &name("A.WELL"), sampling(1), start);
        let state = |sites: &Sites, now| {
            let site = sites.describe(now).remove(0);
            (site.via, site.down_ms, site.sample_age_ms)
        };
        assert_eq!(state(&sites, at(9)), (None, None, Some(500)));
        sites.lose(&name("A.WELL"), at(10));
        assert_eq!(state(&sites, at(11)), (Some("A.GATE".to_owned()), None, Some(500)));
        sites.lose(&name("A.GATE"), at(20));
        assert_eq!(state(&sites, at(23)), (Some("A.GATE".to_owned()), Some(3000), Some(3500)));

        let mut restarted = Sites::default();
        restarted.load(sites.save(at(23)), 7000, start);
        assert_eq!(state(&restarted, start), state(&sites, at(30)));
        restarted.forget_unlisted(&name("A.GATE"));
        assert_eq!(restarted.names().count(), 0);
    }
}
