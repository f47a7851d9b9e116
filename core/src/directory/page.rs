//! Messages that have a run of values after them.

use serde::{Deserialize, Serialize};

use crate::format::decode;
use crate::format::directory::DirectoryMessage;
use crate::format::encode;

/// Writes a message that has no values after it, and returns its length.
pub(super) fn write_alone(message: &DirectoryMessage, out: &mut [u8]) -> usize {
    let length = encode(message, out);
    debug_assert!(length.is_some(), "a frame has room for any message");
    length.unwrap_or(0)
}

/// Each value in turn, until the bytes run out or one is malformed.
pub(super) fn each<'b, T: Deserialize<'b>>(mut bytes: &'b [u8]) -> impl Iterator<Item = T> + Clone {
    core::iter::from_fn(move || decode(&mut bytes))
}

/// Values one after another, behind room for a message that is written last.
pub(super) struct Page<'o> {
    out: &'o mut [u8],
    start: usize,
    end: usize,
}

impl<'o> Page<'o> {
    /// More than any message that has values after it.
    const HEAD_BYTES_MAX: usize = 128;

    pub fn new(out: &'o mut [u8]) -> Self {
        Self { out, start: Self::HEAD_BYTES_MAX, end: Self::HEAD_BYTES_MAX }
    }

    /// Adds a value, and says whether it fitted.
    pub fn push(&mut self, value: &impl Serialize) -> bool {
        let Some(length) = encode(value, &mut self.out[self.end..]) else { return false };
        self.end += length;
        true
    }

    /// Writes the message ahead of the values, and returns the whole length.
    pub fn finish(self, message: &DirectoryMessage) -> usize {
        let length =
            encode(message, &mut self.out[..self.start]).expect("there is room for a head");
        self.out.copy_within(self.start..self.end, length);
        length + self.end - self.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_holds_the_values_that_fitted_behind_its_message() {
        let mut out = [0; Page::HEAD_BYTES_MAX + 3];
        let mut page = Page::new(&mut out);
        assert!(page.push(&300_u32) && !page.push(&301_u32));
        let length = page.finish(&DirectoryMessage::Hail);
        let mut bytes = &out[..length];
        assert!(matches!(decode(&mut bytes), Some(DirectoryMessage::Hail)));
        assert!(each::<u32>(bytes).eq([300]));
    }
}
