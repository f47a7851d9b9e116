//! Letting a source's latest write win after its store has been wiped or restored.
//!
//! Such a store takes its versions from the time of day again. If a wrong clock had carried the old
//! ones ahead, they would win until that date. A *reset* goes ahead of the source's new samples,
//! and tells each database that what it holds above some version is older than all that follows.
//!
//! A node notes a reset for a peer whose hello shows one. A source cannot tell that it has been
//! restored, so it sends a reset in each mount to a destination that never sees its hello.
//!
//! A reset is a note of a clock whose boot has `RESET_BOOT` set. A node that knows no resets
//! passes the note on, and finds no samples for it to date.

use super::port::{ARRIVED, Addition, Port, Priority};
use crate::format::history::{Head, RESET_BOOT, kind};
use crate::{Error, NodeName};

/// `epoch` is that of the source's mount, so a database that is told twice knows the repeat.
fn head(source: &str, epoch: u64, version: u64) -> Head<'_> {
    Head { kind: kind::CLOCK, version, boot: epoch | RESET_BOOT, source, ..Head::default() }
}

/// Stages a reset for one peer that has shown one, and says whether there was such a peer.
/// `has_readers` is whether this node has a database or a destination.
pub(super) fn note_for_peer(has_readers: bool, port: &mut impl Port) -> Result<bool, Error> {
    let Some(reset) = port.next_reset() else { return Ok(false) };
    // A node that has never held history has no samples for new ones to lose to.
    if has_readers && port.inbox_lane(ARRIVED).is_some() {
        let head = head(reset.name.as_str(), reset.epoch, reset.time_ms.saturating_mul(1000));
        port.add(&Addition::to_inbox(ARRIVED, &head, &[]))?;
    }
    port.end_reset(reset.peer);
    Ok(true)
}

/// Stages this node's own reset for a destination, if that is beyond a relay. Says whether it is.
pub(super) fn send_own(to: &NodeName, version: u64, port: &mut impl Port) -> Result<bool, Error> {
    if !port.is_relayed(to) {
        return Ok(false);
    }
    port.add(&Addition::to_node(to, Priority::NOTES, &head("", port.epoch(), version), &[]))?;
    Ok(true)
}
