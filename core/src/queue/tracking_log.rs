//! The tracking log: what this node has learned of the tracked messages that it has sent.
//!
//! Its *entries* are messages of a lane of their own, so the store orders, commits and checks them,
//! and memory does not grow with them. Each is a [`TrackingReport`].
//!
//! # Invariants
//!
//! - The log never refuses anything. An entry that has no room is left out.
//! - Entries leave oldest first, so a record that still has its opening entry has all the rest.

use core::ops::Range;

use crate::deadline::Deadline;
use crate::format::decode;
use crate::format::envelope::{Envelope, EnvelopePrefix, Note};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::format::tracking::{Milestone, REPORT_BYTES_MAX, TrackingReport};
use crate::ids::LaneId;
use crate::store::{NewMessage, OPERATION_BYTES, Store};
use crate::{Error, MessageId, Receipt};

/// How long an entry is kept, and how long a report may take to get here: 7 days.
pub const TRACKING_MS: u64 = 7 * 24 * 3600 * 1000;
/// The most that the entries take. In a small store they take at most a sixteenth.
const BYTES_MAX: u64 = 64 << 20;
/// What an entry takes in its file beyond its body.
const ENTRY_OVERHEAD_BYTES: u64 = 72;
/// Entries are removed this long after they are due, so that one commit does for many.
const TRIM_DELAY_MS: u64 = 3600 * 1000;
const ENTRIES_PER_STEP: usize = 4096;

/// One thing that is known of a tracked message. What another node has reported is only its word.
#[derive(Clone, Copy, Debug)]
pub struct TrackingEntry<'b> {
    /// The entry's place in the log.
    pub number: u64,
    /// The message that the entry is about.
    pub id: MessageId,
    /// The node that says so, which is empty for this one.
    pub reporter: &'b str,
    /// The destination's node, which is empty for the reporter.
    pub node: &'b str,
    /// The destination's queue.
    pub queue: &'b str,
    /// What happened.
    pub milestone: Milestone<'b>,
    /// The copy, if the entry is this node's own.
    pub copy: Option<Receipt>,
    /// How long ago this node learned of it.
    pub age_ms: u64,
}

#[derive(Default)]
pub(crate) struct TrackingLog {
    trim_at: Deadline,
}

fn bytes_held(store: &Store) -> u64 {
    let lane = store.lane(LaneId::TRACKING);
    lane.map_or(0, |lane| lane.body_bytes() + lane.messages() * ENTRY_OVERHEAD_BYTES)
}

fn bytes_max(store: &Store) -> u64 {
    let (_, store_bytes) = store.space();
    BYTES_MAX.min(store_bytes / 16)
}

impl TrackingLog {
    pub(super) fn after_recovery(&mut self, store: &Store) {
        if bytes_held(store) > 0 {
            self.trim_at = Deadline::at(0);
        }
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.trim_at
    }

    /// Stages an entry whose body is the encoded `report`.
    pub(super) fn append(
        &mut self,
        store: &mut Store,
        id: MessageId,
        reporter: &str,
        report: &[u8],
        now: u64,
    ) -> Result<(), Error> {
        let prefix = EnvelopePrefix { id, arrived: now, lifetime_ms: None, extras: None };
        let envelope =
            Envelope { prefix, sent_ms: None, hops: 0, origin: reporter, node: "", queue: "" };
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let entry = NewMessage {
            lane: LaneId::TRACKING,
            note: Note::NONE,
            envelope: envelope.encode(&mut buffer)?,
            deadline: Deadline::NEVER,
            is_outgoing: false,
        };
        store.append(&entry, &[], report)?;
        let is_over = bytes_held(store) > bytes_max(store);
        let wait_ms = if is_over { 0 } else { TRACKING_MS + TRIM_DELAY_MS };
        self.trim_at.tighten(Deadline::at(now + wait_ms));
        Ok(())
    }

    /// Removes the oldest entries if they are beyond a limit, and says whether it was time to look.
    pub(super) fn trim(&mut self, store: &mut Store, now: u64) -> Result<bool, Error> {
        // Without room in the log, the store's own housekeeping comes first.
        if !self.trim_at.is_due(now) || store.reserve(OPERATION_BYTES).is_err() {
            return Ok(false);
        }
        // Going a little further than the limit makes the next trim seldom.
        let bytes_kept = bytes_max(store) - bytes_max(store) / 16;
        for _ in 0..ENTRIES_PER_STEP {
            let Some(oldest) = store.find(LaneId::TRACKING, 0)? else {
                self.trim_at = Deadline::NEVER;
                break;
            };
            if store.check(&oldest)?
                && let Ok(prefix) = EnvelopePrefix::decode(store.envelope(&oldest))
                && now.saturating_sub(prefix.arrived) < TRACKING_MS
                && bytes_held(store) <= bytes_kept
            {
                self.trim_at = Deadline::at(prefix.arrived.min(now) + TRACKING_MS + TRIM_DELAY_MS);
                break;
            }
            if store.reserve(OPERATION_BYTES).is_err() {
                break;
            }
            store.remove(&oldest.footprint, Disposition::Expired)?;
        }
        Ok(true)
    }
}

/// The numbers that the log's entries have, staged ones included.
pub(crate) fn numbers(store: &Store) -> Range<u64> {
    store.lane(LaneId::TRACKING).map_or(0..0, |lane| lane.floor()..lane.tail())
}

/// Gives `visit` each entry that has one of these `numbers`, unless it is damaged or makes no sense.
pub(crate) fn read(
    store: &mut Store,
    numbers: Range<u64>,
    now: u64,
    visit: &mut dyn FnMut(&TrackingEntry),
) -> Result<(), Error> {
    let mut from = numbers.start;
    let mut buffer = [0; REPORT_BYTES_MAX];
    let mut envelope_buffer = [0; ENVELOPE_BYTES_MAX];
    while let Some(location) = store.find_staged(LaneId::TRACKING, from)?
        && location.key().number < numbers.end
    {
        let number = location.key().number;
        from = number + 1;
        let Some(body) = buffer.get_mut(..location.body_bytes() as usize) else { continue };
        if !store.check(&location)? {
            continue;
        }
        let envelope = Envelope::decode(store.copy_envelope(&location, &mut envelope_buffer)?);
        store.read_body(&location, 0, body)?;
        let mut rest = &*body;
        if let Ok(Envelope { prefix, origin, .. }) = envelope
            && let Some(TrackingReport { milestone, node, queue }) = decode(&mut rest)
        {
            let key = if origin.is_empty() { decode(&mut rest) } else { None };
            visit(&TrackingEntry {
                number,
                id: prefix.id,
                reporter: origin,
                node,
                queue,
                milestone,
                copy: key.map(|key| Receipt::new(key, prefix.id, None)),
                age_ms: now.saturating_sub(prefix.arrived),
            });
        }
    }
    Ok(())
}
