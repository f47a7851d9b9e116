//! The checksums of `docs/formats.md`, so that what is altered is still read.
//!
//! The checksums are written a second time here, so that the core needs no way round its own. A test
//! checks that sealing what a node wrote changes nothing.

use crc32c::{crc32c, crc32c_append};

pub const FRAME_START: u8 = 0xB7;
pub const HEADER_BYTES: usize = 40;

pub fn mix(seed: u32, value: u32) -> u32 {
    let mut mixed = seed.rotate_left(13) ^ value.wrapping_mul(0x9E37_79B1);
    mixed = (mixed ^ (mixed >> 16)).wrapping_mul(0x85EB_CA6B);
    mixed = (mixed ^ (mixed >> 13)).wrapping_mul(0xC2B2_AE35);
    mixed ^ (mixed >> 16)
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a word is there"))
}

fn half(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes([bytes[at], bytes[at + 1]]).into()
}

/// How a frame or an encrypted record begins.
pub fn prefix(start: u8, length: usize) -> [u8; 4] {
    [start, length as u8, (length >> 8) as u8, mix(FRAME_START.into(), length as u32) as u8]
}

pub fn frame(payload: &[u8], seed: u32) -> Vec<u8> {
    let crc = crc32c_append(seed, payload).to_le_bytes();
    [&prefix(FRAME_START, payload.len()), payload, &crc].concat()
}

/// Each frame that a node has transmitted, and its payload.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        bytes.first()?;
        let frame = bytes.split_off(..half(bytes, 1) + 8).expect("frames are transmitted whole");
        Some((frame, &frame[4..frame.len() - 4]))
    })
}

/// The records of each group in a sound segment of the log, or in a checkpoint.
pub fn groups(segment: &[u8]) -> Vec<Vec<u8>> {
    let mut groups = Vec::new();
    let mut at = HEADER_BYTES;
    while at + 8 < segment.len()
        && let Some(records) = segment.get(at + 4..at + 4 + half(segment, at))
        && segment[at..].starts_with(&group(segment, at, records))
    {
        at += records.len() + 8;
        groups.push(records.to_vec());
    }
    groups
}

/// A segment that has the header of this one, and these groups.
pub fn with_groups(segment: &[u8], groups: &[Vec<u8>]) -> Vec<u8> {
    let mut sealed = segment[..HEADER_BYTES].to_vec();
    groups.iter().for_each(|records| sealed.extend(group(segment, sealed.len(), records)));
    sealed
}

fn group(header: &[u8], at: usize, records: &[u8]) -> Vec<u8> {
    let store = word(header, 16) ^ u32::from(header[5]);
    let seed = mix(mix(store, word(header, 24)), word(header, 28) ^ word(header, 20));
    let seed = mix(seed, at as u32);
    let length = records.len() as u32;
    let mut group = [&(length | mix(seed, length) << 16).to_le_bytes(), records].concat();
    group.extend(crc32c_append(seed, &group).to_le_bytes());
    group
}

/// Repairs the checks of a segment that was `sound` until some of its bytes were overwritten: that of
/// its header, and those of its messages or rows. A CRC is linear, so that needs no seed.
pub fn repair(sound: &[u8], altered: &mut [u8]) {
    let mut repair = |start: usize, end: usize, carried: u32| {
        let change = crc32c(&sound[start..end]) ^ crc32c(&altered[start..end]) ^ carried;
        altered[end..end + 4].copy_from_slice(&(word(sound, end) ^ change).to_le_bytes());
        change
    };
    repair(0, HEADER_BYTES - 4, 0);
    let mut at = HEADER_BYTES;
    while sound[5] == b'l' && at + 84 <= sound.len() {
        repair(at, at + 80, 0);
        at += 84;
    }
    while b"pj".contains(&sound[5])
        && at + 20 <= sound.len()
        && let end = at + 20 + half(sound, at + 8) + (word(sound, at) & 0x00FF_FFFF) as usize
        && end + 4 <= sound.len()
    {
        let change = repair(at, at + 16, 0);
        repair(at + 20, end, change);
        at = end + 4;
    }
}
