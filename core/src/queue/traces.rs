//! What a message leaves behind as it arrives or departs: a notice, and a copy in a journal.
//!
//! Both are staged in the same commit as the event, so neither is doubled or lost by a crash.
//! Neither may hold the event up: when there is no room for one, it is counted and left out.

use core::fmt::Write;

use heapless::String;

use super::attributes::TEXTS_BYTES_MAX;
use super::envelope::Extras;
use super::quota::Usage;
use super::{
    Attributes, Envelope, JOURNAL_QUEUE, NOTICE_LANE, Notice, Overflow, Priority, Queues, Target,
};
use crate::deadline::Deadline;
use crate::name::Host;
use crate::store::{ENVELOPE_BYTES_MAX, Heading, LANES_PER_QUEUE, OPERATION_BYTES, Place};
use crate::{Address, Error};

/// The longest that a notice's text is.
const TEXT_BYTES_MAX: usize = 96;
/// A notice's envelope, label, correlation id and text.
const NOTICE_BYTES_MAX: u32 = 768;
/// In a nearly full store, making room for one trace can undo the room that was made for another.
const WAITS_MAX: u8 = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Traces {
    notice: Option<Notice>,
    /// The number of the journal.
    journal: Option<u32>,
    journal_is_full: bool,
}

impl Traces {
    /// The journal is that of the queue with this number.
    pub fn new(notice: Option<Notice>, queue: Option<u32>) -> Self {
        Self { notice, journal: queue.map(|number| number | JOURNAL_QUEUE), journal_is_full: false }
    }
}

/// Passes on a failure of the storage, and says whether there was no other.
fn had_room(result: Result<(), Error>) -> Result<bool, Error> {
    if result == Err(Error::Storage) { Err(Error::Storage) } else { Ok(result.is_ok()) }
}

impl Queues<'_> {
    /// Checks that an operation and its traces can all be staged, one after another.
    pub(super) fn reserve_for_several(&self) -> Result<(), Error> {
        self.store.reserve(2 * OPERATION_BYTES + 16)
    }

    /// Does all that could wait, for the traces of a message of `bytes`.
    pub(super) fn prepare_traces(
        &mut self,
        mut traces: Traces,
        bytes: u32,
    ) -> Result<Traces, Error> {
        if let Some(journal) = traces.journal {
            let (quota, new) = (self.queue(journal)?.full.policy.journal_quota, Usage::one(bytes));
            let before = self.contents(journal);
            while !traces.journal_is_full
                && !quota.allows(self.contents(journal) + new)
                && !self.has_dropped_enough(journal, before, new)
            {
                traces.journal_is_full = quota.overflow != Overflow::DropOldest
                    || !quota.allows(new)
                    || match self.drop_oldest(journal, Priority::of_lane(0), None) {
                        Err(Error::StoreFull) => true,
                        dropped => !dropped?,
                    };
            }
            if !traces.journal_is_full {
                let (lane, bytes) = (journal * LANES_PER_QUEUE, bytes + ENVELOPE_BYTES_MAX as u32);
                self.ask_for_room(lane, bytes, false)?;
            }
        }
        if traces.notice.is_some() && !self.ask_for_room(NOTICE_LANE, NOTICE_BYTES_MAX, true)? {
            self.ask_for_room(NOTICE_LANE, NOTICE_BYTES_MAX, false)?;
        }
        if traces.notice.is_some() || traces.journal.is_some() {
            self.reserve_for_several()?;
        }
        Ok(traces)
    }

    /// Says whether there is room, or is `Busy` if housekeeping may make some.
    fn ask_for_room(&mut self, lane: u32, bytes: u32, outgoing: bool) -> Result<bool, Error> {
        self.store.reserve(0)?;
        if self.full.trace_waits == WAITS_MAX {
            return Ok(false);
        }
        let result = self.store.make_room_in(lane, bytes, outgoing);
        self.full.trace_waits += u8::from(result == Err(Error::Busy));
        if result == Err(Error::Busy) { Err(Error::Busy) } else { had_room(result) }
    }

    /// Stages traces that have been prepared. Only the storage can make it fail.
    #[inline(always)]
    pub(super) fn leave_traces(&mut self, place: &Place, traces: Traces) -> Result<(), Error> {
        self.full.trace_waits = 0;
        if let Some(notice) = traces.notice
            && !had_room(self.notify(place, notice))?
        {
            self.store.shed(NOTICE_LANE);
        }
        if let Some(lane) = traces.journal.map(|journal| journal * LANES_PER_QUEUE)
            && (traces.journal_is_full || !had_room(self.journal(place, lane))?)
        {
            self.store.shed(lane);
        }
        Ok(())
    }

    /// The message's envelope, copied so that the store is free for other things.
    pub(super) fn copy_envelope<'b>(
        &mut self,
        place: &Place,
        buffer: &'b mut [u8; ENVELOPE_BYTES_MAX],
    ) -> Result<&'b [u8], Error> {
        if !self.store.check(place)? {
            return Err(Error::Gone);
        }
        let envelope = self.store.envelope(place);
        buffer[..envelope.len()].copy_from_slice(envelope);
        Ok(&buffer[..envelope.len()])
    }

    fn journal(&mut self, place: &Place, lane: u32) -> Result<(), Error> {
        let (mut buffer, note) = ([0; ENVELOPE_BYTES_MAX], Priority::of(place).note());
        let envelope = self.copy_envelope(place, &mut buffer)?;
        let heading = Heading { lane, note, envelope, deadline: Deadline::NEVER, outgoing: false };
        self.store.copy(&heading, place).map(drop)
    }

    /// Stages a notice in a lane of its own, from which it is sorted like a transaction's sends.
    fn notify(&mut self, place: &Place, notice: Notice) -> Result<(), Error> {
        let (mut buffer, mut texts) = ([0; ENVELOPE_BYTES_MAX], [0; TEXTS_BYTES_MAX]);
        let Envelope { id, extras, .. } =
            Envelope::decode(self.copy_envelope(place, &mut buffer)?)?;
        let length = extras.map_or(0, |it| it.attribute_bytes).min(place.footprint.body_bytes);
        let texts = &mut texts[..TEXTS_BYTES_MAX.min(length as usize)];
        self.store.read_body(place, 0, texts)?;
        let Attributes { label, notify, .. } = Attributes::decode(texts);

        let address: Address = notify.parse().map_err(|_| Error::Attributes)?;
        let Host::Named(node) = &address.host else { return Err(Error::Attributes) };
        let node = if *node == self.tables.name { "" } else { node.as_str() };
        let (mut about, mut body) = (String::<40>::new(), String::<TEXT_BYTES_MAX>::new());
        write!(about, "{id}").and(write!(body, "{notice}")).map_err(|_| Error::Attributes)?;
        let attributes = Attributes {
            label,
            correlation_id: &about,
            notice: Some(notice),
            ..Attributes::default()
        };
        let mut prefix = [0; TEXTS_BYTES_MAX];
        let prefix = attributes.encode(&mut prefix)?;

        let target = Target { node, queue: address.queue.as_str() };
        let envelope = Envelope {
            extras: Some(Extras { attribute_bytes: prefix.len() as u32, ..Extras::default() }),
            ..self.new_envelope(target, None, self.wall_time(self.now))
        };
        let heading = Heading {
            lane: NOTICE_LANE,
            note: Priority::of(place).note(),
            envelope: envelope.encode(&mut buffer)?,
            deadline: Deadline::NEVER,
            outgoing: !target.is_local(),
        };
        self.store.append(&heading, prefix, body.as_bytes()).map(drop)
    }
}
