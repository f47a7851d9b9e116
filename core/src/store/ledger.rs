//! What the store holds, in memory: its lanes, its files and the overlay.
//!
//! Only records change what is durable here, and the same code applies them live and in recovery.
//! They carry absolute positions, so one that is lost to damage does not spoil those after it.

use serde::{Deserialize, Serialize};

use super::account::{Account, Fate, Tally};
use super::marks::Marks;
use super::pool::{self, JOURNAL_LANE, Pool, STAGING_LANE};
use super::record::{Arrival, Label, Record, Removal};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// Where a search of a lane last succeeded. Only a hint.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub number: u64,
    pub file: u32,
    /// The message's position in the file, and the one after it.
    pub positions: [u32; 2],
    /// A position means something only while the store's layout is this one.
    pub layout: u32,
}

/// Room for one priority of one queue, from its first message until the queue is deleted.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Lane {
    pub(crate) id: u32,
    /// No message below this number is live.
    pub(super) head: u64,
    /// The next number to give out.
    pub(crate) tail: u64,
    pub(crate) messages: u64,
    pub(crate) body_bytes: u64,
    /// Messages below this number that have a deadline are past it, whatever it says.
    pub(crate) stale_below: u64,
    /// Like `head`, but also raised by searches, so not the same in recovery.
    #[serde(skip)]
    pub(crate) floor: u64,
    /// How many of the last messages wait for the commit numbered `staged_for`.
    #[serde(skip)]
    pub(super) staged: u32,
    #[serde(skip)]
    pub(super) staged_for: u64,
    /// One for the front of the lane, and one for a reader further on.
    #[serde(skip)]
    pub(super) cursors: [Cursor; 2],
    /// For the lane's reader: every live message below this number is out with somebody.
    #[serde(skip)]
    pub(crate) offered: u64,
    /// For the lane's reader: no message from this number on has been handed out.
    #[serde(skip)]
    pub(crate) untouched: u64,
    /// For the lane's reader: a mount would flag the messages below this number as possible repeats.
    #[serde(skip)]
    pub(crate) reach: u64,
    #[serde(skip)]
    pub(crate) tally: Full<Tally>,
}

impl Lane {
    /// Counts by the distance moved, to take in messages whose own record was lost.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn extend_to(&mut self, tail: u64) {
        if tail > self.tail {
            (self.messages, self.tail) = (self.messages + (tail - self.tail), tail);
        }
    }
}

impl Keyed for Lane {
    const LIMIT: Limit = Limit::Lanes;

    fn key(&self) -> u64 {
        self.id.into()
    }
}

/// What is known of a file's `l` file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Indexing {
    #[default]
    Unread,
    /// How many rows it has, and their checksum seed.
    Rows(u32, u32),
    /// It is missing or damaged, and should be built.
    Wanted,
    /// It cannot be built, so the file is scanned.
    Impossible,
}

/// Room for the summary of one message file.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct File {
    pub(super) number: u32,
    pub(super) salt: u32,
    /// What lies beyond this was never committed.
    pub(super) length: u32,
    /// The bytes of live messages. It chooses what to reclaim; nothing is deleted on its word.
    pub(super) live_bytes: u32,
    /// A Bloom filter of the lanes that have messages here.
    pub(super) lanes: u32,
    /// No message here expires sooner.
    pub(super) deadline: Deadline,
    pub(super) index_generation: u32,
    /// A lane was cleared, so `live_bytes` may be too high.
    pub(super) recount: bool,
    #[serde(skip)]
    pub(super) indexing: Indexing,
    /// It must be synced before the next commit or checkpoint.
    #[serde(skip)]
    pub(super) unsynced: bool,
    /// Damage has been reported and a copy set aside.
    #[serde(skip)]
    pub(super) damaged: bool,
    /// A message with a deadline has come since the last sweep began.
    #[serde(skip)]
    pub(super) arrived_deadline: bool,
    /// How many unfinished messages have space here.
    #[serde(skip)]
    pub(super) drafts: u16,
}

impl File {
    pub(super) fn may_hold(&self, lane: u32) -> bool {
        self.lanes & lane_bit(lane) != 0
    }

    pub(super) fn admit(&mut self, lane: u32, stored_bytes: u32, deadline: Deadline) {
        self.lanes |= lane_bit(lane);
        self.live_bytes = self.live_bytes.saturating_add(stored_bytes);
        self.deadline.tighten(deadline);
        self.arrived_deadline |= deadline.is_set();
    }
}

impl Keyed for File {
    const LIMIT: Limit = Limit::Files;

    fn key(&self) -> u64 {
        self.number.into()
    }
}

fn lane_bit(lane: u32) -> u32 {
    1 << (lane.wrapping_mul(0x9E37_79B1) >> 27)
}

pub(super) struct Ledger<'a> {
    pub lanes: Table<'a, Lane>,
    pub files: Table<'a, File>,
    pub marks: Marks<'a>,
    pub next_file: u32,
    /// The salt of the files that this epoch makes.
    pub salt: u32,
    /// Changes whenever positions within files stop meaning what they did.
    pub layout: u32,
    /// There may be space to reclaim or an index to build.
    pub chores: bool,
    /// No file has an earlier deadline.
    pub deadline: Deadline,
    /// The running time as last recorded.
    pub time: u64,
    pub anchor: Option<u64>,
    /// The sum of the accounts of deleted queues.
    pub closed: Full<Account>,
    /// Recovery is under way, and has found commits to be lost.
    pub log_damaged: bool,
    /// The bytes of messages removed since that last counted as a reason for chores.
    pub freed_bytes: u32,
}

impl Ledger<'_> {
    pub fn is_live(&self, label: Label) -> bool {
        self.lanes
            .find(label.lane)
            .is_some_and(|lane| (lane.head..lane.tail).contains(&label.number))
            && self.marks.skip_gone(label.lane, label.number) == label.number
    }

    /// The label and note under which what `file` holds as `stored` is live, if it is.
    pub fn resolve(&self, file: u32, stored: Label, note: u8) -> Option<(Label, u8)> {
        if self.is_live(stored) {
            return Some((stored, note));
        }
        self.marks.aliases_of(file, stored).find(|(label, _)| self.is_live(*label))
    }

    /// The file with this number, which is added if it is new.
    pub fn file(&mut self, number: u32) -> Result<&mut File, Error> {
        if Pool::of(number) != Pool::Express {
            self.next_file = self.next_file.max(pool::serial(number).saturating_add(1));
        }
        self.files.find_or_put(number, || File { number, salt: self.salt, ..File::default() })
    }

    /// The lane with this id, which is added if it is new. Numbers start at one.
    pub fn lane(&mut self, id: u32) -> Result<&mut Lane, Error> {
        self.lanes.find_or_put(id, || Lane { id, head: 1, tail: 1, floor: 1, ..Lane::default() })
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn apply(&mut self, record: &Record) -> Result<(), Error> {
        match *record {
            Record::Appended(arrival) => self.arrive(&arrival)?,
            Record::Removed(removal) => self.remove(&removal)?,
            Record::Adopted { arrival, stored, note } => {
                if self.log_damaged {
                    self.marks.make_room_for_alias();
                }
                self.arrive(&arrival)?;
                self.marks.add_run(&arrival.run, Some(stored), note)?;
            }
            Record::Cleared { lane, delete } => self.clear(lane, delete),
            Record::Folded { file, generation } => {
                let entry = self.file(file)?;
                (entry.index_generation, entry.indexing) = (generation, Indexing::Unread);
                self.forget_marks(file);
            }
            Record::Retired { file } => {
                self.files.remove(file);
                self.forget_marks(file);
            }
            Record::Time(time) => self.time = time,
            Record::Anchor(anchor) => self.anchor = anchor,
            Record::File(file) => {
                let entry = self.file(file.number)?;
                let File { indexing, unsynced, damaged, arrived_deadline, drafts, .. } = *entry;
                *entry = File { indexing, unsynced, damaged, arrived_deadline, drafts, ..file };
                self.deadline.tighten(file.deadline);
            }
            Record::Lane(lane) => *self.lane(lane.id)? = Lane { floor: lane.head, ..lane },
            Record::Mark(mark) => self.marks.add(mark)?,
            Record::Redo { .. } | Record::Begin { .. } | Record::End => {}
        }
        Ok(())
    }

    fn arrive(&mut self, Arrival { run, file_length, deadline }: &Arrival) -> Result<(), Error> {
        let lane = self.lane(run.lane)?;
        lane.extend_to(run.end());
        lane.body_bytes += u64::from(run.body_bytes);
        let file = self.file(run.file)?;
        file.length = file.length.max(*file_length);
        file.admit(run.lane, run.stored_bytes(), *deadline);
        self.deadline.tighten(*deadline);
        Ok(())
    }

    fn remove(&mut self, Removal { run, at_head, fate }: &Removal) -> Result<(), Error> {
        if self.log_damaged {
            // The record that opened it may be lost.
            self.lane(run.lane)?;
        }
        let Some(lane) = self.lanes.find_mut(run.lane) else { return Ok(()) };
        // Their arrival may have been in a record that is lost.
        lane.extend_to(run.end());
        lane.count_out(run.first, run.count.into(), Fate::from_code(*fate));
        lane.body_bytes = lane.body_bytes.saturating_sub(run.body_bytes.into());
        // Staged messages whose own move is lost are nowhere else, so they are not passed over.
        let spares_gap =
            FULL && self.log_damaged && run.lane & STAGING_LANE != 0 && run.first > lane.head;
        if *at_head && !(spares_gap && self.marks.room() > 0) {
            lane.head = self.marks.skip_gone(run.lane, run.end()).max(lane.head);
            lane.floor = lane.floor.max(lane.head);
            self.marks.drop_before(run.lane, lane.head);
        } else {
            self.marks.add_run(run, None, 0)?;
        }
        if let Some(file) = self.files.find_mut(run.file) {
            file.live_bytes = file.live_bytes.saturating_sub(run.stored_bytes());
            self.chores |= file.live_bytes == 0;
            // Looking for waste goes through every file, so it is not done for each message.
            self.freed_bytes = self.freed_bytes.saturating_add(run.stored_bytes());
            if self.freed_bytes >= file.length / 2 {
                self.freed_bytes = 0;
                self.chores = true;
            }
        }
        Ok(())
    }

    pub fn clear(&mut self, id: u32, delete: bool) {
        let Some(lane) = self.lanes.find_mut(id) else { return };
        if lane.messages > 0 {
            for file in self.files.iter_mut() {
                file.recount |= file.may_hold(id);
            }
            self.chores = true;
        }
        lane.count_out(0, lane.messages, Fate::Purged);
        (lane.head, lane.floor, lane.body_bytes) = (lane.tail, lane.tail, 0);
        if FULL && delete && id & JOURNAL_LANE == 0 {
            *self.closed += lane.account();
        }
        self.marks.drop_before(id, lane.tail);
        if delete {
            self.lanes.remove(id);
        }
    }

    fn forget_marks(&mut self, file: u32) {
        self.marks.drop_file(file);
        self.change_layout();
    }

    /// Voids every position within a file that a cursor, a walk or a cache holds.
    pub fn change_layout(&mut self) {
        self.layout = self.layout.wrapping_add(1);
    }
}
