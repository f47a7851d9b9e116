//! Where postcard writes its bytes, and where it reads them from.

use postcard::de_flavors::Slice;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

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

/// Reads a large enum from the front of a slice, for a caller that borrows it where it lies. To
/// move such a value takes code for each field of each variant.
pub(crate) struct Reader<'b>(postcard::Deserializer<'b, Slice<'b>>);

impl<'b> Reader<'b> {
    pub fn new(bytes: &'b [u8]) -> Self {
        Self(postcard::Deserializer::from_bytes(bytes))
    }

    // Out of line, each field is written straight to its place in the result.
    #[inline(never)]
    pub fn value<T: Deserialize<'b>>(&mut self) -> postcard::Result<T> {
        T::deserialize(&mut self.0)
    }

    /// The bytes that have not been read.
    pub fn rest(self) -> &'b [u8] {
        self.0.finalize().unwrap_or_default()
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

    #[test]
    fn a_reader_leaves_what_follows_its_value() {
        let mut reader = Reader::new(&[0xAC, 2, 7]);
        assert_eq!(reader.value(), Ok(300_u32));
        assert_eq!(reader.rest(), [7]);
    }
}
