//! A node that history is forwarded to, and the order in which its parts take their turns.
//!
//! # Invariants
//!
//! - Every sample that the cursor has passed is queued, has been sent, or is in a gap or the
//!   unsent extent.
//! - Only a destination that is not in the settings is stopped.
//! - In each mount, any reset that the destination needs is queued ahead of the first samples.

use super::backlog::{self, Backlog, Source};
use super::cursor::Cursor;
use super::intake::Intake;
use super::packer::Packer;
use super::port::{ARRIVED, Checkpoint, Port, Priority, WRITTEN};
use super::relay::relay;
use super::saved::{self, Loaded, SavedFile};
use super::schedule::Schedule;
use super::stopped::Stoppage;
use super::{
    Cause, Extent, Forward, ForwardStatus, Position, StoppedDestination, reset, unless_blocked,
};
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::history::{HistoryRecord, Phase, Progress, kind};
use crate::table::Keyed;
use crate::{Error, Limit, NodeName};

/// How soon to try again when the store, a table or a quota had no room.
const BLOCKED_MS: u64 = 250;

/// Who reads the inbox on this node.
#[derive(Clone, Copy)]
pub(super) struct Readers {
    pub has_database: bool,
    /// Some destination is not stopped.
    pub is_forwarding: bool,
}

impl Readers {
    pub fn any(self) -> bool {
        self.has_database || self.is_forwarding
    }
}

/// Room for one destination. A destination that is taken out of the settings is given what was
/// pending, and then [stopped](super::StoppedDestination). Its queue drains as any does.
pub struct Destination {
    id: u32,
    settings: Forward,
    /// The destination is in the node's settings.
    is_configured: bool,
    cursor: Cursor,
    schedule: Schedule,
    backlog: Backlog,
    stoppage: Stoppage,
    /// This mount has queued any reset that the destination needs.
    is_reset_sent: bool,
    /// What the last attempt to queue lacked.
    blocked: Option<Error>,
    /// When to make the next attempt. After [`Error::Busy`], any turn may try sooner.
    blocked_until: Deadline,
}

impl Keyed for Destination {
    type Key = u32;
    const LIMIT: Limit = Limit::Destinations;

    fn key(&self) -> u32 {
        self.id
    }
}

impl Default for Destination {
    fn default() -> Self {
        Self::new(0, NodeName::default(), Progress::default())
    }
}

impl Destination {
    /// A destination that sends what is pending at once, until it is configured.
    // One copy of this code serves both an empty table and a new row.
    #[inline(never)]
    pub(super) fn new(id: u32, to: NodeName, start: Progress) -> Self {
        Self {
            id,
            settings: Forward { to, interval_ms: Some(0), ..Forward::default() },
            cursor: Cursor::new(id, start),
            backlog: Backlog::new(id),
            stoppage: Stoppage::new(id, Phase::Forwarding, Extent::default()),
            is_configured: false,
            schedule: Schedule::default(),
            is_reset_sent: false,
            blocked: None,
            blocked_until: Deadline::NEVER,
        }
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn name(&self) -> &NodeName {
        &self.settings.to
    }

    pub(super) fn settings(&self) -> &Forward {
        &self.settings
    }

    pub(super) fn position(&self) -> Position {
        self.cursor.position()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stoppage.is_stopped()
    }

    pub(super) fn replay(&mut self, record: &HistoryRecord) {
        match *record {
            HistoryRecord::Advanced { id, progress } => self.cursor = Cursor::new(id, progress),
            HistoryRecord::Covered { which, from, to, samples, .. } => {
                self.backlog.gaps.restore(which, [from, to, samples]);
            }
            HistoryRecord::Saved { token, .. } => {
                if let Some(volatile) = &mut self.backlog.volatile {
                    volatile.restore_saved_token(token);
                }
            }
            HistoryRecord::Stopped { id, phase, unsent } => {
                self.stoppage = Stoppage::new(id, phase, Extent::from_numbers(unsent));
            }
            _ => debug_assert!(false, "the record is one of a destination's"),
        }
    }

    pub(super) fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        checkpoint.put(&HistoryRecord::Added { id: self.id, name: self.name().as_str() })?;
        checkpoint.put(&self.cursor.record())?;
        self.backlog.gaps.save(checkpoint)?;
        if self.is_stopped() || self.stoppage.unsent().samples > 0 {
            checkpoint.put(&self.stoppage.record())?;
        }
        self.backlog.volatile.as_ref().map_or(Ok(()), |volatile| checkpoint.put(&volatile.record()))
    }

    /// Completes the destination after recovery.
    pub(super) fn resume(&mut self, end: Position, samples_written: u64) {
        self.cursor.resume(end, samples_written);
        self.backlog.resume();
    }

    pub(super) fn configure(&mut self, settings: &Forward) {
        self.settings = settings.clone();
        self.is_configured = true;
        self.backlog.check_expiry_soon();
        self.stoppage.restart();
    }

    /// The destination's settings, if it is in the node's.
    pub(super) fn configured_settings(&self) -> Option<&Forward> {
        if self.is_configured { Some(&self.settings) } else { None }
    }

    /// Leaves the destination as a mount finds it, which is not in the settings.
    pub(super) fn drop_settings(&mut self) {
        let to = self.name().clone();
        self.settings = Forward { to, interval_ms: Some(0), ..Forward::default() };
        self.is_configured = false;
        self.schedule = Schedule::default();
        self.blocked = None;
        self.blocked_until = Deadline::NEVER;
    }

    pub(super) fn note_write(&mut self, bytes: usize) {
        self.schedule.note_write(bytes);
    }

    /// Stages that the destination has lost samples in a restore. Room has been reserved.
    pub(super) fn note_lost(&mut self, extent: &Extent, port: &mut impl Port) {
        self.stoppage.add_lost(extent, port);
    }

    /// Has pending samples leave the inbox without waiting, since the store is full.
    pub(super) fn hurry(&mut self) {
        self.schedule.hurry();
        self.stoppage.hurry();
    }

    pub(super) fn deadline(&self) -> Deadline {
        let next_attempt = if self.blocked_until.is_set() {
            self.blocked_until
        } else if self.is_stopped() {
            self.stoppage.deadline()
        } else {
            self.schedule.deadline()
        };
        next_attempt.min(self.backlog.deadline())
    }

    /// Takes one bounded step of housekeeping. Says whether there was any.
    pub(super) fn work(
        &mut self,
        readers: Readers,
        intake: &mut Intake,
        packer: &mut Packer,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        self.blocked_until.fire(port.now());
        // Dropping comes first and is never put off, since it may be what makes the room.
        if unless_blocked(self.backlog.work(&self.settings, port))? {
            return Ok(true);
        }
        if self.blocked.is_some() && self.blocked_until.is_set() {
            return Ok(false);
        }
        let result = self.advance(readers, intake, packer, port);
        self.blocked = result.err().filter(|error| *error != Error::Busy);
        self.blocked_until = match result {
            Ok(_) => Deadline::NEVER,
            Err(_) => Deadline::after(port.now(), Some(BLOCKED_MS)),
        };
        unless_blocked(result)
    }

    fn advance(
        &mut self,
        readers: Readers,
        intake: &mut Intake,
        packer: &mut Packer,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let to = &self.settings.to;
        if self.is_stopped() {
            if readers.any() {
                return self.stoppage.pass_over(
                    to,
                    &mut self.cursor,
                    intake.samples_written(),
                    port,
                );
            }
            // The samples are nowhere else, so they wait.
            self.stoppage.rest();
            return Ok(false);
        }
        if self.stoppage.report_unsent(to, readers.has_database, intake, port)? {
            return Ok(true);
        }
        let has_reported = self.should_report_gap(port) && self.report_gap(intake, port)?;
        let has_relayed =
            relay(&self.settings, &mut self.cursor, &mut self.backlog, packer.buffer, port)?;
        Ok(has_reported || has_relayed || self.pack(false, intake, packer, port)?)
    }

    /// Whether there is a gap, and the destination can take its note at once or is leaving.
    fn should_report_gap(&self, port: &mut impl Port) -> bool {
        if self.backlog.gaps.first().is_none() {
            return false;
        }
        // A queue that has never been made, or has been retired, has no link to go by.
        let is_clear = self.position().0[ARRIVED] >= port.inbox_end().0[ARRIVED]
            && port.outgoing_queue(self.name()).is_none_or(|queue| {
                queue.is_connected && port.lane_state(queue.lane(Priority::NOTES)).messages == 0
            });
        is_clear || !self.is_configured
    }

    /// Makes a note of one gap, and says whether there was a gap.
    pub(super) fn report_gap(
        &mut self,
        intake: &mut Intake,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let Some((cause, extent)) = self.backlog.gaps.first() else { return Ok(false) };
        intake.note(kind::GAP + cause as u8, &extent, self.name().as_str(), port)?;
        self.backlog.gaps.clear(cause, port);
        Ok(true)
    }

    /// Queues one message if one is full or due, or with `flush` if any sample is pending. Says
    /// whether anything was done.
    pub(super) fn pack(
        &mut self,
        flush: bool,
        intake: &Intake,
        packer: &mut Packer,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let pending = self.cursor.pending(intake.samples_written());
        if pending == 0 || self.is_stopped() {
            return Ok(false);
        }
        let start = self.cursor.progress();
        let interval_ms = self.settings.interval_ms;
        let is_due = self.schedule.is_due(start.position[WRITTEN], interval_ms, port)? || flush;
        let bytes_max = packer.message_bytes_max(&self.settings, port);
        if !is_due && !self.schedule.may_be_full(pending, bytes_max) {
            return Ok(false);
        }
        port.reserve()?;
        if !self.is_reset_sent {
            let was_needed = reset::send_own(self.name(), intake.version(), port)?;
            self.is_reset_sent = true;
            if was_needed {
                return Ok(true);
            }
        }

        let mut expected = self.schedule.expected_samples();
        let message = packer.pack_pending(start, bytes_max as usize, &mut expected, port)?;
        let gathered = &message.gathered;
        if !gathered.is_full && !is_due {
            // Samples that damage has taken still count as pending.
            self.schedule.note_measurement(expected.max((pending as u32).saturating_add(1)));
            return Ok(true);
        }
        self.schedule.note_measurement(expected);
        if message.head.extent.samples > 0 {
            let source = if gathered.is_all { Source::Latest } else { Source::Earlier };
            self.backlog.push(
                &self.settings,
                &message.head,
                packer.payload(&message)?,
                source,
                port,
            )?;
        } else if let Some(unreadable) = &gathered.left_over {
            self.backlog.gaps.add(Cause::Other, unreadable, port);
        }
        let mut progress = gathered.progress;
        if progress.position[WRITTEN] >= port.inbox_end().0[WRITTEN] {
            progress.taken = intake.samples_written();
        }
        self.schedule.restart();
        self.cursor.advance(progress, port);
        Ok(true)
    }

    /// Stops the destination if it is no longer configured and has been given all that it is owed.
    /// Says whether it did.
    pub(super) fn stop_if_done(
        &mut self,
        samples_written: u64,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let is_done = !self.is_configured
            && !self.is_stopped()
            && self.cursor.pending(samples_written) == 0
            && self.stoppage.unsent().samples == 0
            && self.backlog.gaps.first().is_none()
            && self.position().0[ARRIVED] >= port.inbox_end().0[ARRIVED];
        if is_done {
            port.reserve()?;
            self.stoppage.stop(port);
        }
        Ok(is_done)
    }

    /// Drops all samples that are queued or pending.
    pub(super) fn purge(&mut self, port: &mut impl Port) -> Result<(), Error> {
        self.backlog.purge(&self.settings.to, port)?;
        let Some(written) = port.inbox_lane(WRITTEN) else { return Ok(()) };
        let mut progress = self.cursor.progress();
        while let Some(message) = port.next_staged(written, progress.position[WRITTEN])? {
            port.reserve()?;
            port.spend_budget()?;
            let mut extent = port.extent_of(&message)?;
            extent.samples = extent.samples.saturating_sub(progress.skipped.into());
            self.backlog.gaps.add(Cause::Purged, &extent, port);
            progress.position[WRITTEN] = message.number() + 1;
            progress.skipped = 0;
            progress.taken = progress.taken.wrapping_add(extent.samples);
            self.cursor.advance(progress, port);
            self.schedule.restart();
        }
        Ok(())
    }

    /// How many samples have been dropped that the destination has not been told of.
    pub(super) fn dropped_samples(&self) -> u64 {
        self.backlog.gaps.samples()
    }

    pub(super) fn recall_gaps(&mut self, port: &mut impl Port) -> Result<(), Error> {
        self.backlog.recall_gaps(&self.settings.to, port)
    }

    /// Visits the times of all that is in an unreported gap, or may yet fall into one.
    pub(super) fn visit_at_risk(
        &self,
        visit: &mut dyn FnMut(Extent),
        port: &mut impl Port,
    ) -> Result<(), Error> {
        visit(self.stoppage.unsent());
        self.backlog.gaps.extents().iter().for_each(|extent| visit(*extent));
        if let Some(queue) = port.outgoing_queue(self.name()) {
            for lane in backlog::sample_lanes(queue) {
                visit(super::inbox::extent_below(Some(lane), u64::MAX, port)?);
            }
        }
        Ok(())
    }

    pub(super) fn status(
        &self,
        samples_written: u64,
        port: &mut impl Port,
    ) -> Result<ForwardStatus, Error> {
        let totals = port.outgoing_totals(self.name())?;
        Ok(ForwardStatus {
            settings: self.settings.clone(),
            peer: port.next_hop(self.name()),
            pending: self.cursor.pending(samples_written),
            messages: totals.messages,
            bytes: totals.body_bytes,
            oldest_ms: totals.oldest_ms,
            blocked: self.blocked,
            gaps: self.backlog.gaps.by_cause(),
        })
    }

    /// Describes the destination, if it is not in the settings.
    pub(super) fn stopped_status(&self, samples_written: u64) -> Option<StoppedDestination> {
        if self.is_configured {
            return None;
        }
        let pending = self.cursor.pending(samples_written);
        Some(StoppedDestination {
            to: self.name().clone(),
            unsent: self.stoppage.unsent(),
            pending,
        })
    }

    /// Stages a new token, if anything is queued in memory, and says whether anything is.
    pub(super) fn begin_saving(&mut self, port: &mut impl Port) -> Result<bool, Error> {
        let queue = port.outgoing_queue(self.name());
        if queue.is_none_or(|queue| backlog::count(queue, backlog::IN_MEMORY, port) == 0) {
            return Ok(false);
        }
        port.reserve()?;
        let token = port.epoch().wrapping_add(port.commits()).max(1);
        require(&mut self.backlog.volatile)?.stage_saved_token(token, port);
        Ok(true)
    }

    pub(super) fn write_saved(
        &self,
        buffer: &mut [u8],
        write: &mut dyn FnMut(&[u8]),
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let token = self.backlog.volatile.as_ref().ok_or(Error::Unsupported)?.saved_token();
        saved::write_file(self.name(), token, buffer, write, port)
    }

    /// The token of the saved file that has yet to be loaded, if there is such a file.
    pub(super) fn awaited_token(&self) -> Option<u64> {
        self.backlog.volatile.as_ref()?.awaited_token()
    }

    /// Checks a file, and stages the spending of its token.
    pub(super) fn begin_loading<'f>(
        &mut self,
        file: &'f [u8],
        port: &mut impl Port,
    ) -> Result<Result<SavedFile<'f>, Loaded>, Error> {
        let opened = SavedFile::open(file, self.awaited_token());
        if opened.is_ok() {
            port.reserve()?;
            require(&mut self.backlog.volatile)?.stage_saved_token(0, port);
        }
        Ok(opened)
    }

    /// Stages a file's next message, unless its payload is larger than `payload_bytes_max`.
    pub(super) fn load_next(
        &mut self,
        file: &mut SavedFile,
        payload_bytes_max: usize,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let (message, rest) = file.split_first()?;
        if message.payload.len() > payload_bytes_max {
            return Err(Error::TooLarge);
        }
        let source = Source::Saved { queued_at: message.queued_at };
        self.backlog.push(&self.settings, &message.head, message.payload, source, port)?;
        *file = rest;
        if rest.is_empty() {
            require(&mut self.backlog.volatile)?.finish_loading();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::RecordOptions;
    use super::super::fake::{FakePort, QUEUE, packer, samples, settings};
    use super::*;
    use crate::format::history::RESET_BOOT;

    fn with_pending(count: i64, port: &mut FakePort) -> (Destination, Intake) {
        let mut intake = Intake::default();
        let mut packer = packer();
        packer.load(&samples(count)).unwrap();
        intake.record(&mut packer, None, &RecordOptions::default(), port).unwrap();
        (Destination::new(1, settings().to, Progress::default()), intake)
    }

    fn work(destination: &mut Destination, intake: &mut Intake, port: &mut FakePort) {
        let readers = Readers { has_database: false, is_forwarding: true };
        while destination.work(readers, intake, &mut packer(), port).unwrap() {}
    }

    #[test]
    fn full_messages_go_at_once_and_the_rest_after_the_interval() {
        let mut port = FakePort::default();
        let (mut destination, mut intake) = with_pending(100, &mut port);
        destination.configure(&Forward { message_bytes: 400, ..settings() });
        let queued = |port: &FakePort| -> u64 {
            port.heads(QUEUE.lane(Priority::BACKLOG)).iter().map(|head| head.extent.samples).sum()
        };
        work(&mut destination, &mut intake, &mut port);
        assert!((1..100).contains(&queued(&port)));
        assert_eq!(destination.deadline(), Deadline::at(5000));
        port.now = 5000;
        work(&mut destination, &mut intake, &mut port);
        assert_eq!((queued(&port), destination.deadline()), (100, Deadline::NEVER));
    }

    #[test]
    fn a_leaving_destination_beyond_a_relay_gets_a_reset_and_its_samples_before_it_stops() {
        let mut port = FakePort::default();
        port.is_relayed = true;
        let (mut destination, mut intake) = with_pending(3, &mut port);
        assert_eq!(destination.stop_if_done(3, &mut port), Ok(false));
        work(&mut destination, &mut intake, &mut port);
        assert_eq!(port.heads(QUEUE.lane(Priority::NOTES))[0].boot, port.epoch() | RESET_BOOT);
        assert_eq!(destination.stop_if_done(3, &mut port), Ok(true));
    }
}
