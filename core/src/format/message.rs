//! A message as it lies in a file.
//!
//! A stored message is a header, the envelope, the body, a trailer, and padding to a write unit.
//! The header's check depends on the file and the offset, so stale messages and those inside a body
//! never parse. The trailer is the CRC of envelope and body, XOR the header's check. That ties the
//! two together, and lets a message be copied to a new place without hiding damage.

use crate::Geometry;
use crate::checksum::{extend, mix, put_word, word};
use crate::ids::{LaneId, MessageKey};

pub(crate) const HEADER_BYTES: usize = 20;
pub(crate) const TRAILER_BYTES: u32 = 4;
/// Room for two node names, a queue name and the numbers.
pub(crate) const ENVELOPE_BYTES_MAX: usize = 320;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MessageHeader {
    pub key: MessageKey,
    /// A [`Note`](super::envelope::Note), which the store keeps and does not read.
    pub note: u8,
    pub envelope_bytes: u16,
    pub body_bytes: u32,
}

impl MessageHeader {
    /// The header, padded to the largest write unit, and its check.
    #[inline]
    pub fn encode(&self, seed: u32, offset: u32) -> ([u8; 32], u32) {
        let mut bytes = [0; 32];
        put_word(&mut bytes, 0, self.body_bytes | u32::from(self.note) << 24);
        put_word(&mut bytes, 4, self.key.lane.0);
        let packed = self.key.number << 16 | u64::from(self.envelope_bytes);
        bytes[8..16].copy_from_slice(&packed.to_le_bytes());
        let check = header_check(&bytes, seed, offset);
        put_word(&mut bytes, 16, check);
        (bytes, check)
    }

    /// The header and its check, if these bytes were written as one at this place.
    #[inline]
    pub fn decode(bytes: &[u8; HEADER_BYTES], seed: u32, offset: u32) -> Option<(Self, u32)> {
        let packed = u64::from(word(bytes, 8)) | u64::from(word(bytes, 12)) << 32;
        let header = Self {
            key: MessageKey { lane: LaneId(word(bytes, 4)), number: packed >> 16 },
            note: bytes[3],
            envelope_bytes: packed as u16,
            body_bytes: word(bytes, 0) & 0x00FF_FFFF,
        };
        // This rules out all zeros and all ones, whatever the check comes to.
        let is_plausible = (1..=ENVELOPE_BYTES_MAX).contains(&header.envelope_bytes.into());
        let check = word(bytes, 16);
        (is_plausible && check == header_check(bytes, seed, offset)).then_some((header, check))
    }

    /// The size of the envelope and the body.
    pub fn payload_bytes(&self) -> u32 {
        u32::from(self.envelope_bytes) + self.body_bytes
    }

    /// The room that the whole message takes in its file.
    pub fn stored_bytes(&self, geometry: &Geometry) -> u32 {
        payload_start(geometry) + geometry.align(self.payload_bytes() + TRAILER_BYTES)
    }
}

fn header_check(bytes: &[u8], seed: u32, offset: u32) -> u32 {
    extend(mix(seed, offset), &bytes[..16])
}

/// The offset of the envelope in a stored message. The header has write units to itself, so that it
/// can be written before the rest is known.
pub(crate) fn payload_start(geometry: &Geometry) -> u32 {
    geometry.align(HEADER_BYTES as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_parses_only_in_the_file_and_at_the_offset_that_it_was_written_for() {
        let key = MessageKey { lane: LaneId(35), number: 1 << 40 };
        let header = MessageHeader { key, note: 9, envelope_bytes: 30, body_bytes: 70_000 };
        let (bytes, check) = header.encode(5, 64);
        let bytes = bytes.first_chunk().unwrap();
        assert_eq!(MessageHeader::decode(bytes, 5, 64), Some((header, check)));
        assert_eq!(MessageHeader::decode(bytes, 6, 64), None);
        assert_eq!(MessageHeader::decode(bytes, 5, 68), None);
    }
}
