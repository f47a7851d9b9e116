//! The store's own records. A checkpoint is the same kind of thing as the log: records that,
//! applied in order to nothing, rebuild the tables.
//!
//! Variants are numbered by position. New ones go at the end.

use serde::{Deserialize, Serialize};

use super::ledger::{File, Lane};
use super::marks::Mark;
use super::pool::{Pool, is_express};
use crate::deadline::Deadline;

/// Messages with consecutive numbers in one lane and one file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Run {
    pub lane: u32,
    pub first: u64,
    pub count: u32,
    pub file: u32,
    pub body_bytes: u32,
    /// What the messages take in the file beyond their bodies.
    pub overhead_bytes: u32,
}

impl Run {
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    pub fn stored_bytes(&self) -> u32 {
        self.body_bytes.saturating_add(self.overhead_bytes)
    }

    /// Takes in `next` if it follows on directly.
    pub fn absorb(&mut self, next: &Run) -> bool {
        let follows = (self.lane, self.file, self.end()) == (next.lane, next.file, next.first);
        if follows {
            self.count += next.count;
            self.body_bytes += next.body_bytes;
            self.overhead_bytes += next.overhead_bytes;
        }
        follows
    }
}

/// Where a message stands: its lane and its number there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Label {
    pub lane: u32,
    pub number: u64,
}

/// Messages that joined the tail of a lane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub run: Run,
    /// How much of the file is now in use.
    pub file_length: u32,
    /// When the first of them expires.
    pub deadline: Deadline,
}

/// Messages that left a lane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub run: Run,
    /// Nothing before them is live.
    pub at_head: bool,
    /// A [`Fate`](super::Fate).
    pub fate: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    Appended(Arrival),
    Removed(Removal),
    /// Messages already in a file, where they bear the label `stored`, joined a lane.
    Adopted {
        arrival: Arrival,
        stored: Label,
        note: u8,
    },
    /// A lane was emptied, or with `delete` is no more.
    Cleared {
        lane: u32,
        delete: bool,
    },
    /// Bytes of a message file that have not been synced there.
    Redo {
        file: u32,
        offset: u32,
        #[serde(serialize_with = "crate::encode::in_one_piece")]
        bytes: &'b [u8],
    },
    /// A file's marks are in this generation of its index.
    Folded {
        file: u32,
        generation: u32,
    },
    /// A file holds nothing that is needed.
    Retired {
        file: u32,
    },
    /// The running time, in milliseconds.
    Time(u64),
    /// The trusted time of day less the running time.
    Anchor(Option<u64>),
    File(File),
    Lane(Lane),
    Mark(Mark),
    /// Opens a checkpoint, and says where in the log it was taken.
    Begin {
        log_sequence: u32,
        log_offset: u32,
        next_file: u32,
        lineage: &'b [u8],
    },
    /// Closes a checkpoint, which is void without it.
    End,
}

impl Record<'_> {
    /// Whether it concerns only express messages, and so is never written down.
    #[inline(always)]
    pub fn is_volatile(&self) -> bool {
        match *self {
            Self::Appended(Arrival { run, .. })
            | Self::Adopted { arrival: Arrival { run, .. }, .. }
            | Self::Removed(Removal { run, .. }) => is_express(run.lane),
            Self::Cleared { lane, delete: false } | Self::Mark(Mark { lane, .. }) => {
                is_express(lane)
            }
            Self::Retired { file } | Self::File(File { number: file, .. }) => {
                Pool::of(file) == Pool::Express
            }
            _ => false,
        }
    }
}
