//! The framing of a group of records, the unit in which the log and the checkpoints are written.
//!
//! A group is `length: u16`, `check: u16`, the records, `crc: u32`, and padding to a write unit.
//! Both checks depend on the segment's seed and the group's offset, so a stale group, or one inside
//! a message body, never parses. `check` makes it cheap to look for the next group after damage. A
//! length of all zeros or all ones is not valid.

use crate::checksum::mix;

/// The size of `length` and `check`.
pub(crate) const PREFIX_BYTES: usize = 4;
pub(crate) const CRC_BYTES: usize = 4;
pub(crate) const FRAMING_BYTES: usize = PREFIX_BYTES + CRC_BYTES;

/// The seed of both checks of the group at `offset`.
pub(crate) fn seed(segment_seed: u32, offset: u32) -> u32 {
    mix(segment_seed, offset)
}

/// `length` and `check`, as one little-endian word.
pub(crate) fn prefix(seed: u32, length: usize) -> u32 {
    length as u32 | mix(seed, length as u32) << 16
}
