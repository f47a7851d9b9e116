//! The rows of an `l` file.
//!
//! An index is a segment header and rows of one size, sorted by key. A row covers 16 consecutive
//! numbers of one lane: a bitmap of those that are live, their offsets, and a checksum.

use crate::checksum::{extend, put_word, word};
use crate::ids::{LaneId, MessageKey};

/// How many consecutive numbers a row covers.
pub(crate) const ROW_NUMBERS: u32 = 16;
pub(crate) const ROW_BYTES: usize = CHECK_OFFSET + 4;
const CHECK_OFFSET: usize = 16 + 4 * ROW_NUMBERS as usize;

/// Room for one message of a file that is being written or indexed. It is plain words, so that a
/// host can lend pages of zeros that cost nothing until they are used.
pub type IndexSlot = [u32; 4];

/// Where one message is in its file. The words are the lane, the two halves of the number with the
/// note in its lowest byte, and the offset. So slots sort by key.
#[derive(Clone, Copy)]
pub(crate) struct IndexEntry(pub IndexSlot);

impl IndexEntry {
    pub fn new(key: MessageKey, note: u8, offset: u32) -> Self {
        let packed = key.number << 8 | u64::from(note);
        Self([key.lane.0, (packed >> 32) as u32, packed as u32, offset])
    }

    pub fn key(&self) -> MessageKey {
        let [lane, high, low, _] = self.0;
        MessageKey { lane: LaneId(lane), number: (u64::from(high) << 32 | u64::from(low)) >> 8 }
    }

    pub fn note(&self) -> u8 {
        self.0[2] as u8
    }

    pub fn offset(&self) -> u32 {
        self.0[3]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct IndexRow(pub [u8; ROW_BYTES]);

impl IndexRow {
    /// The row for the first of `entries`, which are sorted, and how many of them the row takes.
    pub fn gather(entries: &[IndexSlot], seed: u32) -> (Self, usize) {
        let first = IndexEntry(entries[0]);
        let mut bytes = [0; ROW_BYTES];
        let mut bitmap: u32 = 0;
        let mut taken = 0;
        for entry in entries.iter().copied().map(IndexEntry) {
            let slot = entry.key().number.wrapping_sub(first.key().number);
            if entry.key().lane != first.key().lane
                || entry.note() != first.note()
                || slot >= ROW_NUMBERS.into()
            {
                break;
            }
            put_word(&mut bytes, 16 + 4 * slot as usize, entry.offset());
            bitmap |= 1 << slot;
            taken += 1;
        }
        put_word(&mut bytes, 0, first.key().lane.0);
        bytes[4..12].copy_from_slice(&first.key().number.to_le_bytes());
        put_word(&mut bytes, 12, bitmap | u32::from(first.note()) << 16);
        let check = extend(seed, &bytes[..CHECK_OFFSET]);
        put_word(&mut bytes, CHECK_OFFSET, check);
        (Self(bytes), taken)
    }

    /// The bytes that the row's checksum covers, and that checksum.
    pub fn checked(&self) -> (&[u8], u32) {
        (&self.0[..CHECK_OFFSET], word(&self.0, CHECK_OFFSET))
    }

    /// The key of slot 0.
    pub fn first(&self) -> MessageKey {
        let number = u64::from(word(&self.0, 4)) | u64::from(word(&self.0, 8)) << 32;
        MessageKey { lane: LaneId(word(&self.0, 0)), number }
    }

    /// The message in a slot, if one is live there.
    pub fn entry(&self, slot: u32) -> Option<IndexEntry> {
        let is_live = word(&self.0, 12) >> slot & 1 == 1;
        let offset = word(&self.0, 16 + 4 * slot as usize);
        is_live.then(|| IndexEntry::new(self.first().after(slot.into()), self.0[14], offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_takes_sixteen_numbers_of_one_lane_and_skips_the_holes() {
        let entry = |number: u64| {
            IndexEntry::new(MessageKey { lane: LaneId(32), number }, 0, 100 * number as u32).0
        };
        let (row, taken) = IndexRow::gather(&[entry(5), entry(7), entry(20), entry(21)], 1);
        assert_eq!(taken, 3);
        let offsets = (0..ROW_NUMBERS).filter_map(|slot| row.entry(slot)).map(|at| at.offset());
        assert!(offsets.eq([500, 700, 2000]));
    }
}
