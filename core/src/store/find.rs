//! Finding the next live message of a lane.
//!
//! Numbers are dense, so the search asks for one exactly, starting where the last search ended,
//! and nearly always gets it at once. Only across a hole does it ask every file, and it then
//! remembers how far one file has the lane to itself.

use super::index::{IndexEntry, ROW_NUMBERS};
use super::ledger::{Cursor, Lane};
use super::message::Place;
use super::pool::{Pool, is_express};
use super::record::Label;
use super::{Fate, Store, Walk};
use crate::Error;

/// In this layout, only `file` has messages of `lane` with these numbers.
#[derive(Default)]
pub(super) struct Exclusive {
    lane: u32,
    numbers: core::ops::Range<u64>,
    file: u32,
    layout: u32,
}

#[derive(Clone, Copy)]
struct Hit {
    entry: IndexEntry,
    file: u32,
    positions: [u32; 2],
}

impl Hit {
    fn new(entry: IndexEntry, walk: &Walk) -> Self {
        Self { entry, file: walk.file, positions: [walk.previous, walk.position] }
    }

    fn number(&self) -> u64 {
        self.entry.label().number
    }
}

impl Store<'_> {
    /// The number after the lane's last committed message.
    pub fn committed_tail(&self, lane: &Lane) -> u64 {
        let staging = lane.staged_for == self.lineage.epoch().commits;
        lane.tail - if staging { u64::from(lane.staged) } else { 0 }
    }

    /// The first committed, live message of a lane whose number is at least `from`.
    pub fn find(&mut self, id: u32, from: u64) -> Result<Option<Place>, Error> {
        self.search(id, from, false)
    }

    /// Like [`Store::find`], but it sees staged messages too, so it is not for a reader.
    pub fn find_staged(&mut self, id: u32, from: u64) -> Result<Option<Place>, Error> {
        self.search(id, from, true)
    }

    fn search(&mut self, id: u32, from: u64, staged: bool) -> Result<Option<Place>, Error> {
        self.ready_to_read()?;
        let Some(lane) = self.lane(id) else { return Ok(None) };
        let end = if staged { lane.tail } else { self.committed_tail(lane) };
        let at_front = from <= lane.floor;
        let from = from.max(lane.floor);
        let [front, ahead] = lane.cursors;
        let mut hint = if (front.number..=from).contains(&ahead.number) { ahead } else { front };
        if from > hint.number {
            hint.positions[0] = hint.positions[1];
        }
        let found = self.first_live(Label { lane: id, number: from }, end, hint)?;

        let layout = self.ledger.layout;
        let lane = self.ledger.lane(id)?;
        let number = found.map_or(end, |(place, _)| place.label().number);
        if at_front {
            lane.floor = lane.floor.max(number);
        }
        if let Some((_, Hit { file, positions, .. })) = found {
            lane.cursors[usize::from(!at_front)] = Cursor { number, file, positions, layout };
            if lane.messages == 0 {
                lane.count_repeat();
            }
        } else if lane.floor == lane.tail && lane.messages > 0 {
            let messages = lane.messages;
            lane.count_out(0, messages, Fate::Lost);
            lane.body_bytes = 0;
            self.report_lost(id, messages);
        }
        Ok(found.map(|(place, _)| place))
    }

    /// The message that has exactly this label, if it is live.
    pub fn find_exact(&mut self, label: Label) -> Result<Option<Place>, Error> {
        if !self.is_live(label) {
            return Ok(None);
        }
        Ok(self.find(label.lane, label.number)?.filter(|place| place.label() == label))
    }

    fn first_live(
        &mut self,
        mut want: Label,
        end: u64,
        hint: Cursor,
    ) -> Result<Option<(Place, Hit)>, Error> {
        loop {
            want.number = self.ledger.marks.skip_gone(want.lane, want.number);
            if want.number >= end {
                return Ok(None);
            }
            let alias = self.ledger.marks.next_alias(want.lane, want.number);
            let (hit, note) = if let Some(alias) = alias.filter(|alias| alias.first <= want.number)
            {
                let mut stored = alias.stored.unwrap_or_default();
                stored.number += want.number - alias.first;
                let hit = self.search_file(alias.file, stored, hint)?;
                (hit.filter(|hit| hit.entry.label() == stored), alias.note)
            } else {
                let hit = self.search_files(want, end, hint)?;
                let next = hit.map_or(end, |hit| hit.number());
                if next > want.number {
                    want.number = next.min(alias.map_or(end, |alias| alias.first));
                    continue;
                }
                (hit, hit.map_or(0, |hit| hit.entry.note()))
            };
            #[cfg(feature = "files")]
            hit.inspect(|hit| self.expect_slot(hit.file, hit.positions[1]));
            if let Some(hit) = hit
                && let Some(place) = self.place(hit.file, hit.entry, want, note)?
            {
                return Ok(Some((place, hit)));
            }
            want.number += 1;
        }
    }

    /// The least label from `want` on in its lane, among the labels that files bear.
    fn search_files(&mut self, want: Label, end: u64, hint: Cursor) -> Result<Option<Hit>, Error> {
        let Exclusive { lane, ref numbers, file, layout } = self.exclusive;
        if self.disk.on_files()
            && (lane, layout) == (want.lane, self.ledger.layout)
            && numbers.contains(&want.number)
        {
            let until = numbers.end;
            if let Some(hit) =
                self.search_file(file, want, hint)?.filter(|hit| hit.number() < until)
            {
                return Ok(Some(hit));
            }
        }
        let (count, start) =
            (self.ledger.files.len(), self.ledger.files.position(hint.file.into()));
        let (mut best, mut runner_up) = (None::<Hit>, end);
        for at in (start..count).chain(0..start) {
            let file = &self.ledger.files[at];
            if !file.may_hold(want.lane)
                || is_express(want.lane) != (Pool::of(file.number) == Pool::Express)
            {
                continue;
            }
            let Some(hit) = self.search_file(file.number, want, hint)? else { continue };
            if hit.number() == want.number {
                return Ok(Some(hit));
            }
            let loser = match best {
                Some(best) if best.number() < hit.number() => Some(hit),
                _ => best.replace(hit),
            };
            runner_up = runner_up.min(loser.map_or(end, |loser| loser.number()));
        }
        if let Some(Hit { file, .. }) = best.filter(|_| self.disk.on_files()) {
            let (numbers, layout) = (want.number..runner_up, self.ledger.layout);
            self.exclusive = Exclusive { lane: want.lane, numbers, file, layout };
        }
        Ok(best)
    }

    /// The least label from `want` on in its lane that one file bears.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn search_file(&mut self, file: u32, want: Label, hint: Cursor) -> Result<Option<Hit>, Error> {
        loop {
            let rows = self.index_rows(file)?;
            let layout = self.ledger.layout;
            let mut walk = Walk { layout, ..Walk::new(file) };
            if (hint.file, hint.layout) == (file, layout) {
                walk.position = hint.positions[0];
            }
            let hit = match rows {
                Some(rows) => self.search_sorted(walk, rows, want)?,
                None => self.search_unsorted(walk, want)?,
            };
            // Otherwise the index proved to be damaged, and the file must be scanned.
            if layout == self.ledger.layout {
                return Ok(hit);
            }
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn search_sorted(
        &mut self,
        mut walk: Walk,
        rows: u32,
        want: Label,
    ) -> Result<Option<Hit>, Error> {
        if walk.position != 0 {
            let mut behind = Walk { position: walk.position - 1, ..walk };
            match self.next_entry(&mut walk)? {
                Some(entry) if entry.label() == want => return Ok(Some(Hit::new(entry, &walk))),
                Some(entry) if entry.label().lane <= want.lane => {}
                // It would lie between two that are neighbours, so the lane has no more here.
                _ if self.next_entry(&mut behind)?.is_some_and(|it| it.label() < want) => {
                    return Ok(None);
                }
                _ => {}
            }
        }
        let (mut low, mut high) = (0, rows);
        while high - low > 1 {
            let middle = low.midpoint(high);
            match self.index_row(walk.file, middle)? {
                Some(row) if row.first() <= want => low = middle,
                Some(_) => high = middle,
                None => return Ok(None),
            }
        }
        walk.position = low * ROW_NUMBERS;
        while let Some(entry) = self.next_entry(&mut walk)? {
            if entry.label() >= want {
                let hit = Hit::new(entry, &walk);
                return Ok(Some(hit).filter(|_| entry.label().lane == want.lane));
            }
        }
        Ok(None)
    }

    /// Looks from the walk's position to the end, and then at what came before.
    fn search_unsorted(&mut self, mut walk: Walk, want: Label) -> Result<Option<Hit>, Error> {
        let (start, mut best) = (walk.position, None::<Hit>);
        for stop in [u32::MAX, start] {
            while walk.position < stop
                && let Some(entry) = self.next_in_lane(&mut walk, want.lane)?
            {
                let hit = Hit::new(entry, &walk);
                if hit.number() == want.number {
                    return Ok(Some(hit));
                }
                if hit.number() > want.number
                    && best.is_none_or(|best| hit.number() < best.number())
                {
                    best = Some(hit);
                }
            }
            walk.position = 0;
        }
        Ok(best)
    }

    fn next_in_lane(&mut self, walk: &mut Walk, lane: u32) -> Result<Option<IndexEntry>, Error> {
        if let Some(open) = self.open_entries(walk.file) {
            // The same as below, in a loop tight enough to pass over a thousand other queues.
            let rest = open.get(walk.position as usize..).unwrap_or_default();
            let step = rest.iter().position(|slot| IndexEntry(*slot).label().lane == lane);
            walk.previous = walk.position + step.unwrap_or(0) as u32;
            walk.position = walk.previous + 1;
            return Ok(step.map(|step| IndexEntry(rest[step])));
        }
        while let Some(entry) = self.next_entry(walk)? {
            if entry.label().lane == lane {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}
