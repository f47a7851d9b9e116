//! The time of day that nodes tell each other. An *anchor* is a time of day less the running time.

#[derive(Default)]
pub(crate) struct Clocks {
    /// The anchor of this node's clock, if the host trusts that clock.
    pub own_anchor: Option<u64>,
    /// The anchor of the last peer that told the time.
    pub peer_anchor: Option<u64>,
    /// This node's clock may be wrong, so peers are not told its time.
    pub is_in_doubt: bool,
}

impl Clocks {
    /// The anchor of this node's clock, if samples may be dated by that clock.
    pub fn vouched_anchor(&self) -> Option<u64> {
        if self.is_in_doubt { None } else { self.own_anchor }
    }

    /// The time of day to tell peers.
    pub(crate) fn vouched_time(&self, now: u64) -> Option<u64> {
        self.vouched_anchor().map(|anchor| anchor + now)
    }

    /// Notes a peer's time of day, which is zero if the peer does not vouch for its clock.
    pub fn hear(&mut self, time_ms: u64, now: u64) {
        if time_ms != 0 {
            self.peer_anchor = Some(time_ms.wrapping_sub(now));
        }
    }
}
