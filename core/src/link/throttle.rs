//! Capping the bytes of messages that a peer is sent each second.
//!
//! A frame may go once all before it are paid for, so the cap is exceeded by at most one frame and
//! what was saved up. Answers and pings are not counted, and never wait.

use super::{FRAME_BYTES_MIN, Links, Peer, PeerId};
use crate::deadline::Deadline;
use crate::full::FULL;
use crate::{Argument, Error};

/// The lowest cap, in bytes a second. Below it a backlog would move too seldom to be seen to.
pub const BANDWIDTH_MIN: u32 = 128;
/// How much of its cap a peer can save up, and how much one frame may take.
const BURST_MS: u64 = 100;

pub(crate) fn check_bandwidth(bandwidth: Option<u32>) -> Result<Option<u32>, Error> {
    if bandwidth.is_some_and(|it| it < BANDWIDTH_MIN) {
        Err(Error::Invalid(Argument::Bandwidth))
    } else {
        Ok(bandwidth)
    }
}

impl Links<'_> {
    pub(super) fn bandwidth_of(&self, peer: &Peer) -> Option<u32> {
        if FULL { peer.policy.bandwidth.or(*self.peer_bandwidth) } else { None }
    }

    /// The size to cut the peer's next frame to, or `None` if it must wait, with a timer set.
    #[inline(always)]
    pub(super) fn allowance(&mut self, peer: PeerId, now: u64) -> Option<usize> {
        let capped = |peer| Some((self.bandwidth_of(peer)?, *peer.paid_at_us / 1000));
        match self.peers.find(peer).filter(|_| FULL).and_then(capped) {
            None => Some(usize::MAX),
            Some((_, paid_at)) if paid_at > now => {
                self.resume_at.tighten(Deadline::at(paid_at));
                None
            }
            Some((rate, _)) => {
                Some(FRAME_BYTES_MIN.max((u64::from(rate) * BURST_MS / 1000) as usize))
            }
        }
    }

    pub(super) fn charge(&mut self, peer: PeerId, bytes: usize, now: u64) {
        if let Some(rate) = self.peers.find(peer).and_then(|peer| self.bandwidth_of(peer))
            && let Some(peer) = self.peers.find_mut(peer)
        {
            let since = (*peer.paid_at_us).max(now.saturating_sub(BURST_MS) * 1000);
            *peer.paid_at_us = since + (bytes as u64 * 1_000_000).div_ceil(rate.into());
        }
    }
}
