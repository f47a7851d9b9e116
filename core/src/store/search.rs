//! Finding the next live message of a lane.
//!
//! Numbers are dense, so a search asks for one exactly, starting where the last search ended, and
//! nearly always gets it at once. Only across a hole does it ask every file, and it then remembers
//! how far one file has the lane to itself.

use core::ops::Range;

use super::lane::SearchHint;
use super::location::Location;
use super::segments::Segments;
use super::walk::{Walk, locate};
use crate::Error;
use crate::format::index::{IndexEntry, ROW_NUMBERS};
use crate::format::store::Disposition;
use crate::ids::{FileId, LaneId, MessageKey, Pool};

/// A message as one file lists it.
#[derive(Clone, Copy)]
struct Hit {
    entry: IndexEntry,
    file: FileId,
    position: u32,
    next_position: u32,
}

impl Hit {
    fn new(entry: IndexEntry, walk: &Walk) -> Self {
        Self { entry, file: walk.file, position: walk.previous, next_position: walk.position }
    }

    fn number(&self) -> u64 {
        self.entry.key().number
    }
}

/// What the last search across a hole learned: in `layout`, only `file` has messages of `lane`
/// with these `numbers`.
#[derive(Default)]
pub(super) struct Search {
    lane: LaneId,
    numbers: Range<u64>,
    file: FileId,
    layout: u32,
}

impl Search {
    /// The first live message of a lane from `from` on. Staged messages count only `with_staged`.
    pub fn first(
        &mut self,
        segments: &mut Segments,
        from: MessageKey,
        with_staged: bool,
    ) -> Result<Option<Location>, Error> {
        let Some(lane) = segments.manifest.lanes.find(from.lane) else { return Ok(None) };
        let end = if with_staged { lane.tail() } else { segments.manifest.committed_tail(lane) };
        let is_at_front = from.number <= lane.floor;
        let start = MessageKey { number: from.number.max(lane.floor), ..from };
        let is_reader_nearer =
            (lane.front_hint.number..=start.number).contains(&lane.reader_hint.number);
        let mut hint = if is_reader_nearer { lane.reader_hint } else { lane.front_hint };
        if start.number > hint.number {
            hint.position = hint.next_position;
        }
        let found = self.first_live(segments, start, end, &hint)?;

        let layout = segments.manifest.files.layout();
        let lane = segments.manifest.lanes.open(from.lane)?;
        let number = found.as_ref().map_or(end, |(location, _)| location.key().number);
        if is_at_front {
            lane.floor = lane.floor.max(number);
        }
        let Some((location, Hit { file, position, next_position, .. })) = found else {
            if lane.floor == lane.tail() && lane.messages() > 0 {
                segments.disk.damage.add_lost(from.lane, lane.count_all_out(Disposition::Lost));
            }
            return Ok(None);
        };
        let hint = if is_at_front { &mut lane.front_hint } else { &mut lane.reader_hint };
        *hint = SearchHint { number, file, position, next_position, layout };
        if lane.messages() == 0 {
            lane.count_repeat();
        }
        Ok(Some(location))
    }

    fn first_live(
        &mut self,
        segments: &mut Segments,
        mut want: MessageKey,
        end: u64,
        hint: &SearchHint,
    ) -> Result<Option<(Location, Hit)>, Error> {
        loop {
            let overlay = &segments.manifest.overlay;
            want.number = overlay.skip_tombstones(want.lane, want.number);
            if want.number >= end {
                return Ok(None);
            }
            let (hit, note) = match overlay.next_alias(want.lane, want.number) {
                Some(alias) if alias.first <= want.number => {
                    let stored = alias.stored.unwrap_or_default().after(want.number - alias.first);
                    let hit = search_file(segments, alias.file, stored, hint)?;
                    (hit.filter(|hit| hit.entry.key() == stored), alias.note)
                }
                later_alias => {
                    let hit = self.search_files(segments, want, end, hint)?;
                    let next = hit.map_or(end, |hit| hit.number());
                    if next > want.number {
                        want.number = next.min(later_alias.map_or(end, |alias| alias.first));
                        continue;
                    }
                    (hit, hit.map_or(0, |hit| hit.entry.note()))
                }
            };
            if let Some(hit) = hit {
                prefetch_next(segments, &hit);
                if let Some(location) = locate(segments, hit.file, &hit.entry, want, note)? {
                    return Ok(Some((location, hit)));
                }
            }
            want.number += 1;
        }
    }

    /// The least key from `want` on in its lane, among the keys that files have.
    fn search_files(
        &mut self,
        segments: &mut Segments,
        want: MessageKey,
        end: u64,
        hint: &SearchHint,
    ) -> Result<Option<Hit>, Error> {
        if self.lane == want.lane
            && self.layout == segments.manifest.files.layout()
            && self.numbers.contains(&want.number)
            && let Some(hit) = search_file(segments, self.file, want, hint)?
            && hit.number() < self.numbers.end
        {
            return Ok(Some(hit));
        }
        let count = segments.manifest.files.len();
        let start = segments.manifest.files.position(hint.file);
        let mut best = None::<Hit>;
        let mut runner_up = end;
        for step in 0..count {
            let file = &segments.manifest.files[(start + step) % count];
            let is_same_kind = want.lane.is_express() == (file.id().pool() == Pool::Express);
            if !is_same_kind || !file.summary.may_hold(want.lane) {
                continue;
            }
            let Some(hit) = search_file(segments, file.id(), want, hint)? else { continue };
            if hit.number() == want.number {
                return Ok(Some(hit));
            }
            let loser = match best {
                Some(best) if best.number() < hit.number() => Some(hit),
                _ => best.replace(hit),
            };
            runner_up = runner_up.min(loser.map_or(end, |loser| loser.number()));
        }
        if let Some(Hit { file, .. }) = best {
            let layout = segments.manifest.files.layout();
            *self = Self { lane: want.lane, numbers: want.number..runner_up, file, layout };
        }
        Ok(best)
    }
}

/// Tells the storage which message follows a hit, if the index has that at hand. Where many queues
/// share a file, waiting for each message to come from memory is the largest cost of reading it.
#[inline]
fn prefetch_next(segments: &mut Segments, hit: &Hit) {
    if let Some(indexes) = &segments.indexes
        && let layout = segments.manifest.files.layout()
        && let Some(entry) = indexes.entry_at_hand(hit.file, layout, hit.next_position)
    {
        segments.disk.unguarded().expect_read(hit.file.segment(), entry.offset());
    }
}

/// The least key from `want` on in its lane that one file has.
#[inline]
fn search_file(
    segments: &mut Segments,
    file: FileId,
    want: MessageKey,
    hint: &SearchHint,
) -> Result<Option<Hit>, Error> {
    loop {
        let mut walk = Walk::new(file);
        let rows = walk.index_rows(segments)?;
        let layout = segments.manifest.files.layout();
        walk.layout = layout;
        if hint.file == file && hint.layout == layout {
            walk.position = hint.position;
        }
        let hit = match rows {
            Some(rows) => search_index(segments, walk, rows, want)?,
            None => search_unsorted(segments, walk, want)?,
        };
        // A new layout means that the index proved to be damaged, and the file must be scanned.
        if layout == segments.manifest.files.layout() {
            return Ok(hit);
        }
    }
}

#[inline]
fn search_index(
    segments: &mut Segments,
    mut walk: Walk,
    rows: u32,
    want: MessageKey,
) -> Result<Option<Hit>, Error> {
    if walk.position != 0 {
        let mut behind = Walk { position: walk.position - 1, ..walk };
        match walk.next_entry(segments)? {
            Some(entry) if entry.key() == want => return Ok(Some(Hit::new(entry, &walk))),
            Some(entry) if entry.key().lane <= want.lane => {}
            // The key would lie between two neighbours, so the lane has no more in this file.
            _ if behind.next_entry(segments)?.is_some_and(|entry| entry.key() < want) => {
                return Ok(None);
            }
            _ => {}
        }
    }
    let mut range = 0..rows;
    while range.len() > 1 {
        let middle = range.start.midpoint(range.end);
        match walk.index_row(segments, middle)? {
            Some(row) if row.first() <= want => range.start = middle,
            Some(_) => range.end = middle,
            None => return Ok(None),
        }
    }
    walk.position = range.start * ROW_NUMBERS;
    while let Some(entry) = walk.next_entry(segments)? {
        if entry.key() >= want {
            return Ok((entry.key().lane == want.lane).then(|| Hit::new(entry, &walk)));
        }
    }
    Ok(None)
}

/// Looks from the walk's position to the end of the file, and then at what came before.
fn search_unsorted(
    segments: &mut Segments,
    mut walk: Walk,
    want: MessageKey,
) -> Result<Option<Hit>, Error> {
    let mut best = None::<Hit>;
    for stop in [u32::MAX, walk.position] {
        while walk.position < stop
            && let Some(entry) = next_in_lane(segments, &mut walk, want.lane)?
        {
            let hit = Hit::new(entry, &walk);
            if hit.number() == want.number {
                return Ok(Some(hit));
            }
            if hit.number() > want.number && best.is_none_or(|best| hit.number() < best.number()) {
                best = Some(hit);
            }
        }
        walk.position = 0;
    }
    Ok(best)
}

fn next_in_lane(
    segments: &mut Segments,
    walk: &mut Walk,
    lane: LaneId,
) -> Result<Option<IndexEntry>, Error> {
    if let Some(entries) = walk.entries_in_memory(segments) {
        // This loop is tight enough to pass over the messages of a thousand other queues.
        let rest = entries.get(walk.position as usize..).unwrap_or_default();
        let step = rest.iter().position(|slot| IndexEntry(*slot).key().lane == lane);
        walk.previous = walk.position + step.unwrap_or(0) as u32;
        walk.position = walk.previous + 1;
        return Ok(step.map(|step| IndexEntry(rest[step])));
    }
    while let Some(entry) = walk.next_entry(segments)? {
        if entry.key().lane == lane {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}
