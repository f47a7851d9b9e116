//! Peers whose stores were found wiped or restored, until history has made a note of each.

use super::{Links, PeerId};
use crate::NodeName;

/// A peer whose store does not follow from what was seen of it.
pub(crate) struct UnnotedReset {
    pub peer: PeerId,
    pub name: NodeName,
    /// The peer's present mount.
    pub epoch: u64,
    /// No right clock at the peer can have read later than this before the reset, as far as this
    /// node has heard. It is zero if neither node has a clock.
    pub time_ms: u64,
}

impl Links<'_> {
    /// `hello_ms` is the time in the hello that showed the reset. Call this before the peer is heard.
    pub(super) fn begin_reset(&mut self, peer: PeerId, hello_ms: u64) {
        let Some(entry) = self.peers.find_mut(peer) else { return };
        let heard = self.own_anchor.zip(entry.watch.memo.heard_at);
        let heard_ms = heard.map(|(anchor, at)| anchor.saturating_add(at));
        let times = heard_ms.into_iter().chain((hello_ms != 0).then_some(hello_ms));
        entry.watch.reset_ms = Some(times.min().unwrap_or(0));
        self.watching.has_resets = true;
    }

    pub fn unnoted_reset(&mut self) -> Option<UnnotedReset> {
        if !self.watching.has_resets {
            return None;
        }
        let found = self.peers.iter().find_map(|peer| {
            let (time_ms, epoch) = (peer.watch.reset_ms?, peer.seen?.epoch.id);
            Some(UnnotedReset { peer: peer.id, name: peer.name.clone(), epoch, time_ms })
        });
        self.watching.has_resets = found.is_some();
        found
    }

    pub fn end_reset(&mut self, peer: PeerId) {
        self.peers.find_mut(peer).into_iter().for_each(|entry| entry.watch.reset_ms = None);
    }
}
