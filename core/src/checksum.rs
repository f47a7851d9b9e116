//! CRC-32C, seeded so that bytes are valid only in the place they were written for.

use crc::{CRC_32_ISCSI, Crc};

/// The `files` feature adds a look-up table of 16 KiB, which changes the speed and no result. A
/// microcontroller outruns its flash and its line without one.
#[cfg(not(feature = "files"))]
type Table = crc::NoTable;
#[cfg(feature = "files")]
type Table = crc::Table<16>;

static CRC: Crc<u32, Table> = Crc::<u32, Table>::new(&CRC_32_ISCSI);

/// Continues `previous` over `bytes`: `extend(extend(s, a), b)` covers `a` and then `b`.
pub(crate) fn extend(previous: u32, bytes: &[u8]) -> u32 {
    let mut digest = CRC.digest_with_initial((!previous).reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

/// A way to compute [`extend`] that may use a processor's instruction for it.
pub(crate) trait Crc32c {
    fn crc32c(&self, previous: u32, bytes: &[u8]) -> u32;
}

/// Mixes `value` into `seed`. Unlike a CRC the mixing is not linear, so two inputs cannot cancel.
pub(crate) fn mix(seed: u32, value: u32) -> u32 {
    let mut mixed = seed.rotate_left(13) ^ value.wrapping_mul(0x9E37_79B1);
    mixed = (mixed ^ (mixed >> 16)).wrapping_mul(0x85EB_CA6B);
    mixed = (mixed ^ (mixed >> 13)).wrapping_mul(0xC2B2_AE35);
    mixed ^ (mixed >> 16)
}

/// The little-endian `u32` at `at`.
pub(crate) fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Writes a little-endian `u32` at `at`.
pub(crate) fn put_word(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::extend;

    #[test]
    fn gives_the_standard_check_value_whole_or_in_pieces() {
        assert_eq!(extend(0, b"123456789"), 0xE306_9283);
        assert_eq!(extend(extend(0, b"1234"), b"56789"), 0xE306_9283);
    }
}
