//! The header at the start of every segment.

use crate::checksum::{extend, put_word, word};
use crate::{Error, Geometry, Guid, Medium, SegmentId};

const MAGIC: [u8; 4] = *b"PSTR";
/// The version that is written. Each version only adds kinds of record, so one reader serves all.
const FORMAT_VERSION: u8 = 2;
pub(crate) const HEADER_BYTES: usize = 40;
/// The size of a header that is padded to the largest write unit.
pub(crate) const HEADER_BYTES_MAX: usize = 64;
/// The offset of the format version in a header.
pub(crate) const VERSION_OFFSET: usize = MAGIC.len();

/// What a segment's header says beyond the store's geometry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub store_id: u64,
    /// A message file's id, a log segment's sequence number, or a checkpoint's generation.
    pub generation: u32,
    /// Differs between two segments that use one generation on either side of a crash.
    pub salt: u32,
    /// An index's count of rows, where the previous log segment ended, or in an `MQTrans` file
    /// where the end of its checkpoint goes.
    pub detail: u32,
}

impl Header {
    pub fn encode(&self, id: SegmentId, geometry: &Geometry) -> [u8; HEADER_BYTES_MAX] {
        let flash_bit = if geometry.medium == Medium::Files { 0 } else { 0x80 };
        let write_unit = geometry.write_bytes as u8 | flash_bit;
        let mut bytes = [0; HEADER_BYTES_MAX];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..8].copy_from_slice(&[FORMAT_VERSION, kind(id), write_unit, geometry.log_segments]);
        put_word(&mut bytes, 8, geometry.message_file_bytes);
        put_word(&mut bytes, 12, geometry.log_segment_bytes);
        bytes[16..24].copy_from_slice(&self.store_id.to_le_bytes());
        put_word(&mut bytes, 24, self.generation);
        put_word(&mut bytes, 28, self.salt);
        put_word(&mut bytes, 32, self.detail);
        let check = extend(0, &bytes[..36]);
        put_word(&mut bytes, 36, check);
        bytes
    }

    /// Gives `None` for a header that is damaged or of another kind of segment, and an error for a
    /// sound header that this build or this storage cannot use.
    pub fn decode(
        bytes: &[u8; HEADER_BYTES],
        id: SegmentId,
        geometry: &Geometry,
    ) -> Result<Option<Self>, Error> {
        if !is_sound(bytes) {
            return Ok(None);
        }
        if bytes[VERSION_OFFSET] > FORMAT_VERSION {
            return Err(Error::NewerVersion);
        }
        let header = Self {
            store_id: u64::from(word(bytes, 16)) | u64::from(word(bytes, 20)) << 32,
            generation: word(bytes, 24),
            salt: word(bytes, 28),
            detail: word(bytes, 32),
        };
        if bytes[6..16] != header.encode(id, geometry)[6..16] {
            return Err(Error::OtherGeometry);
        }
        Ok((bytes[5] == kind(id)).then_some(header))
    }

    /// Whether this is the header of the `MQTrans` file that goes with `checkpoint`.
    pub fn accompanies(self, checkpoint: Self) -> bool {
        Self { detail: checkpoint.detail, ..self } == checkpoint
    }
}

/// Every version keeps the magic, its own number and this checksum where they are.
pub(crate) fn is_sound(header: &[u8; HEADER_BYTES]) -> bool {
    header[..4] == MAGIC && word(header, 36) == extend(0, &header[..36])
}

/// The letter that a header has for this kind of segment. An `Lqs` file has no header.
pub(crate) fn kind(id: SegmentId) -> u8 {
    match id {
        SegmentId::Checkpoint(_) => b'c',
        SegmentId::Log(_) => b'q',
        SegmentId::Messages(_) => b'p',
        SegmentId::Index { .. } => b'l',
        SegmentId::Transactions(_) => b't',
        SegmentId::Journal(_) => b'j',
        SegmentId::Express(_) => b'r',
        _ => 0,
    }
}

/// Whether the segment that starts with these bytes was written by a newer version.
pub fn is_newer_segment(start: &[u8]) -> bool {
    let is_newer = |header| is_sound(header) && header[VERSION_OFFSET] > FORMAT_VERSION;
    start.first_chunk().is_some_and(is_newer)
}

/// Whether a segment belongs to the store that has this identity, unless its header is damaged.
pub fn is_segment_of(header: &[u8; HEADER_BYTES], store: Guid) -> Option<bool> {
    is_sound(header).then(|| header[16..24] == store.0[0].to_le_bytes())
}

/// What a segment on flash says of itself, for a storage that has lost its own record of it.
#[derive(Clone, Copy)]
pub struct SegmentHeader {
    /// Which segment it is.
    pub id: SegmentId,
    /// Of two segments with one id, the later does not have the lower generation.
    pub generation: u32,
    /// A random number that all segments made by one mount share.
    pub salt: u32,
}

impl SegmentHeader {
    /// The size of a header.
    pub const BYTES: usize = HEADER_BYTES;

    /// Reads the start of a segment, if that is a sound header.
    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        if !is_sound(bytes) {
            return None;
        }
        let generation = word(bytes, 24);
        let candidates = [
            SegmentId::Checkpoint((generation % 2) as u8),
            SegmentId::Log(generation.checked_rem(bytes[7].into())? as u8),
            SegmentId::Messages(generation),
        ];
        let id = candidates.into_iter().find(|id| kind(*id) == bytes[5])?;
        Some(Self { id, generation, salt: word(bytes, 28) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FLASH;

    #[test]
    fn a_header_is_read_only_whole_and_in_its_own_place() {
        let header = Header { store_id: 1 << 40, generation: 7, salt: 8, detail: 9 };
        let bytes = *header.encode(SegmentId::Log(1), &FLASH).first_chunk().unwrap();
        assert_eq!(Header::decode(&bytes, SegmentId::Log(1), &FLASH), Ok(Some(header)));
        assert_eq!(Header::decode(&bytes, SegmentId::Messages(1), &FLASH), Ok(None));

        let other = Geometry { log_segments: 3, ..FLASH };
        assert_eq!(Header::decode(&bytes, SegmentId::Log(1), &other), Err(Error::OtherGeometry));
        for at in 0..HEADER_BYTES {
            let mut damaged = bytes;
            damaged[at] ^= 1;
            assert_eq!(Header::decode(&damaged, SegmentId::Log(1), &FLASH), Ok(None));
        }
    }
}
