//! Postcard into a slice, with one check at the end in place of one after every field.

use postcard::ser_flavors::Flavor;
use serde::{Serialize, Serializer};

/// Counts what does not fit, so that no field has an error to handle. Across all records and
/// frames that is a kilobyte of a device's image.
struct Counting<'b> {
    out: &'b mut [u8],
    length: usize,
}

impl Flavor for Counting<'_> {
    type Output = Option<usize>;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if let Some(slot) = self.out.get_mut(self.length) {
            *slot = byte;
        }
        self.length += 1;
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if let Some(slots) = self.out.get_mut(self.length..self.length + bytes.len()) {
            slots.copy_from_slice(bytes);
        }
        self.length += bytes.len();
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Option<usize>> {
        Ok((self.length <= self.out.len()).then_some(self.length))
    }
}

/// For a field of bytes, which serde would write one at a time. A device has the code for that anyway.
#[inline(always)]
pub(crate) fn in_one_piece<S: Serializer>(bytes: &&[u8], out: S) -> Result<S::Ok, S::Error> {
    if crate::SMALL_CODE { bytes.serialize(out) } else { out.serialize_bytes(bytes) }
}

/// Writes `value` at the start of `out` and returns its length, if it fits.
pub(crate) fn encode(value: &impl Serialize, out: &mut [u8]) -> Option<usize> {
    postcard::serialize_with_flavor(value, Counting { out, length: 0 }).ok().flatten()
}
