//! CRC-32C by the processor.

/// Below this, the `crc32c` crate spends more on aligning and dividing its input than it saves.
#[cfg(target_arch = "x86_64")]
const SHORT_BYTES_MAX: usize = 768;

#[inline]
#[allow(unsafe_code)]
pub fn extend(previous: u32, bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= SHORT_BYTES_MAX && is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has the instructions.
        return unsafe { extend_short(previous, bytes) };
    }
    crc32c::crc32c_append(previous, bytes)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn extend_short(previous: u32, bytes: &[u8]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u64};
    let (words, rest) = bytes.as_chunks();
    let add = |crc, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
    let crc = words.iter().fold(u64::from(!previous), add) as u32;
    !rest.iter().fold(crc, |crc, byte| _mm_crc32_u8(crc, *byte))
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_the_crate_at_every_length_and_alignment() {
        let bytes: Vec<u8> =
            (0..1100_u32).map(|at| (at.wrapping_mul(0x9E37_79B1) >> 24) as u8).collect();
        for (start, end) in
            (0..9).flat_map(|start| (start..bytes.len()).map(move |end| (start, end)))
        {
            let seed = end as u32 * 77_777;
            let piece = &bytes[start..end];
            assert_eq!(super::extend(seed, piece), crc32c::crc32c_append(seed, piece));
        }
    }
}
