//! Where postcard writes its bytes.

use postcard::ser_flavors::Flavor;
use serde::Serialize;

/// Appends to a slice, and counts what does not fit. No write fails, so the room is checked once at
/// the end, and not after each field.
pub(crate) struct Writer<'b> {
    out: &'b mut [u8],
    length: usize,
}

impl<'b> Writer<'b> {
    pub fn new(out: &'b mut [u8]) -> Self {
        Self { out, length: 0 }
    }

    /// How many bytes have been appended. They are all in the slice unless it is shorter than that.
    pub fn length(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        if let Some(room) = self.out.get_mut(self.length..self.length + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.length += bytes.len();
    }

    #[inline]
    pub fn value(&mut self, value: &impl Serialize) {
        let rest = Writer { out: self.out, length: self.length };
        match postcard::serialize_with_flavor(value, rest) {
            Ok(length) => self.length = length,
            Err(_) => unreachable!("no write fails"),
        }
    }
}

impl Flavor for Writer<'_> {
    type Output = usize;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.bytes(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<usize> {
        Ok(self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_counts_what_does_not_fit_and_writes_nothing_after_it() {
        let mut out = [0; 4];
        let mut writer = Writer::new(&mut out);
        writer.value(&300_u32);
        writer.bytes(b"abc");
        writer.value(&7_u8);
        assert_eq!(writer.length(), 6);
        assert_eq!(out, [0xAC, 2, 0, 0]);
    }
}
