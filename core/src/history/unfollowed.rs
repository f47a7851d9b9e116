//! What a node holds that its database has not been given, because it has none or had another.
//!
//! With no database, a node on files keeps the latest notes of its own gaps, and the requests that
//! it cannot answer. So its host can show them, and a database that it is given later takes them.
//! For a database that is only stalled, it keeps other nodes' notes too.

use super::backlog::lane;
use super::inbox::{ARRIVED, WRITTEN};
use super::message::{HEAD_BYTES_MAX, Head, kind};
use super::{Below, Entry, Extent, History, Position};
use crate::Error;
use crate::queue::{Envelope, Outcome};
use crate::store::Place;

const NOTES_KEPT_MAX: u32 = 256;
/// The limit while a database is stalled, when the notes of thousands of sites may wait for it.
const NOTES_WAITING_MAX: u32 = 1 << 18;
/// A head and a node's name.
const NOTE_BYTES_MAX: usize = HEAD_BYTES_MAX + 64;

/// The notes that trimming has left at the front of the inbox since the mount.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    /// The number after the last.
    pub end: u64,
    count: u32,
}

impl Below<'_, '_> {
    /// Whether a message in the inbox is a request or the note of a gap of this node's.
    fn is_own_note(&mut self, place: &Place) -> Result<bool, Error> {
        if !self.queues.store.load(place)? {
            return Ok(false);
        }
        let is_own = Envelope::decode(self.queues.store.envelope(place))?.origin.is_empty();
        let mut start = [0; HEAD_BYTES_MAX];
        let is_wanted = |it: Head| it.kind == kind::REQUEST || is_own && it.kind >= kind::GAP;
        Ok(self.read(place, &mut start)?.0.is_some_and(is_wanted))
    }

    /// Whether a message in the inbox is a note of any kind, from any node.
    fn is_note(&mut self, place: &Place) -> Result<bool, Error> {
        let mut start = [0; HEAD_BYTES_MAX];
        Ok(self.queues.store.load(place)?
            && self.read(place, &mut start)?.0.is_some_and(|it| !it.has_samples()))
    }

    /// The times of the samples in a lane's messages below a number.
    fn extent_below(&mut self, lane: Option<u32>, end: u64) -> Result<Extent, Error> {
        let (mut extent, mut from) = (Extent::default(), 0);
        while let Some(place) = self.next(lane, from)?.filter(|it| it.label().number < end) {
            extent.cover(&self.extent_of(&place)?);
            from = place.label().number + 1;
        }
        Ok(extent)
    }
}

impl History<'_> {
    /// Whether a message that all destinations have passed stays, for a database that is absent or
    /// stalled. If so, the oldest such message may go in its place.
    pub(super) fn keeps(&mut self, place: &Place, below: &mut Below) -> Result<bool, Error> {
        let label = place.label();
        if !below.queues.store.disk.on_files()
            || label.number < self.followed.0[ARRIVED]
            || !if self.has_database { below.is_note(place) } else { below.is_own_note(place) }?
        {
            return Ok(false);
        }
        if self.kept.count < if self.has_database { NOTES_WAITING_MAX } else { NOTES_KEPT_MAX } {
            self.kept.count += 1;
        } else if let Some(oldest) = below.queues.store.find(label.lane, 0)? {
            below.queues.depart(&oldest, Outcome::Received)?;
        }
        self.kept.end = label.number + 1;
        Ok(true)
    }

    pub fn visit_notes(
        &mut self,
        position: &mut Position,
        visit: &mut dyn FnMut(Entry),
        below: &mut Below,
    ) -> Result<(), Error> {
        let arrived = below.inbox(ARRIVED);
        while let Some(place) = below.next(arrived, position.0[ARRIVED])? {
            position.0[ARRIVED] = place.label().number + 1;
            if !below.is_own_note(&place)? {
                continue;
            }
            let mut body = [0; NOTE_BYTES_MAX];
            let body = &mut body[..NOTE_BYTES_MAX.min(place.footprint.body_bytes as usize)];
            below.queues.store.read_body(&place, 0, body)?;
            let sender = match Envelope::decode(below.queues.store.envelope(&place))?.origin {
                "" => below.queues.tables.name.as_str(),
                origin => origin,
            };
            Entry::read(body, sender, &mut self.batch).into_iter().for_each(&mut *visit);
        }
        Ok(())
    }

    /// Whether any message has left the inbox that no database had taken.
    fn has_skipped(&self, below: &mut Below) -> Result<bool, Error> {
        for lane in [WRITTEN, ARRIVED] {
            let (id, end) = (below.inbox(lane), below.end().0[lane]);
            let mut number = self.followed.0[lane].max(1);
            // Messages leave from the front, but for the notes that are kept.
            while number < end {
                match below.next(id, number)?.filter(|it| it.label().number == number) {
                    Some(place) if below.is_note(&place)? => number += 1,
                    Some(_) => break,
                    None => return Ok(true),
                }
            }
        }
        Ok(false)
    }

    pub fn visit_missed(
        &mut self,
        reached: Position,
        visit: &mut dyn FnMut(Extent),
        below: &mut Below,
    ) -> Result<bool, Error> {
        if below.queues.store.has_staged() {
            return Err(Error::Busy);
        }
        if reached.has_reached(&self.followed) && !self.has_skipped(below)? {
            return Ok(false);
        }
        let visit = &mut |extent: Extent| {
            if extent.samples > 0 {
                visit(extent);
            }
        };
        for lane in [WRITTEN, ARRIVED] {
            let id = below.inbox(lane);
            visit(below.extent_below(id, self.followed.0[lane])?);
        }
        visit(self.missed());
        for row in self.destinations.iter() {
            visit(row.stoppage.unsent);
            row.extents.into_iter().for_each(&mut *visit);
            let Some(backlog) = below.backlog(&row.settings.to) else { continue };
            for lane in backlog.lanes().chain([backlog.first_lane + lane::REFILL]) {
                visit(below.extent_below(Some(lane), u64::MAX)?);
            }
        }
        let gaps = &mut |entry: Entry| {
            if let Entry::Gap { extent, .. } = entry {
                visit(extent);
            }
        };
        let mut position = self.followed;
        self.visit_notes(&mut position, gaps, below).map(|()| true)
    }
}
