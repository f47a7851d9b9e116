//! Every layout that is written to storage or sent to a peer. `docs/formats.md` describes them.
//!
//! What a release has written must open in every later one, so these types are frozen. Records and
//! frames are [postcard], which numbers variants and fields by position: add a variant at the end
//! of its enum, and never reorder, remove or retype anything.

pub(crate) mod access;
#[cfg(feature = "directory")]
pub(crate) mod directory;
pub(crate) mod envelope;
pub(crate) mod frame;
pub(crate) mod group;
#[cfg(feature = "history")]
pub(crate) mod history;
pub(crate) mod index;
pub(crate) mod link;
pub(crate) mod message;
pub(crate) mod queue;
mod reader;
pub(crate) mod register;
pub(crate) mod restore;
pub(crate) mod segment;
pub(crate) mod stamp;
pub(crate) mod store;
pub(crate) mod tracking;
pub(crate) mod vitals;
mod writer;

use core::fmt;
use core::marker::PhantomData;

use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;

/// The number of a message, or of a change to the directory, has six bytes.
pub(crate) const NUMBER_MAX: u64 = 1 << 48;
/// The limit on the number of a file, a segment or a row. It leaves room for those that come next.
pub(crate) const SERIAL_MAX: u32 = u32::MAX - (1 << 16);
/// The limit on a count. A few hundred such counts can still be added up.
const COUNT_MAX: u64 = 1 << 56;

/// The first byte of each record of the log, which says what kind of record follows.
pub(crate) mod section {
    pub const STORE: u8 = 1;
    pub const QUEUE: u8 = 2;
    pub const LINK: u8 = 3;
    pub const ACCOUNT: u8 = 4;
    pub const POLICY: u8 = 5;
    pub const TRANSACTION: u8 = 6;
    pub const PEER: u8 = 7;
    pub const HISTORY: u8 = 8;
    pub const DIRECTORY: u8 = 9;
    pub const ACCESS: u8 = 10;
    pub const DEDUP: u8 = 11;
    pub const RESTORE: u8 = 12;
    pub const SPAN: u8 = 13;
    pub const KEPT: u8 = 14;
    pub const REGISTER: u8 = 15;
}

/// A kind of record that goes in the log and the checkpoints.
pub(crate) trait LogRecord: Serialize {
    /// The [`section`] byte that goes before each such record.
    const SECTION: u8;

    /// Whether the record's numbers are ones that a store could reach.
    ///
    /// A record that passes its checksum is believed, and its numbers are added to and scanned up
    /// to without further checks. These are limits of size only, since after damage sound records
    /// may disagree with each other.
    fn is_plausible(&self) -> bool {
        true
    }
}

/// A [`LogRecord`] of any kind, so that the code which stores records is compiled only once.
pub(crate) trait AnyRecord {
    /// Writes the section and the record at the start of `out`, and returns their length if they fit.
    fn write(&self, out: &mut [u8]) -> Option<usize>;
}

impl<R: LogRecord> AnyRecord for R {
    fn write(&self, out: &mut [u8]) -> Option<usize> {
        let (section, rest) = out.split_first_mut()?;
        *section = R::SECTION;
        Some(1 + encode(self, rest)?)
    }
}

/// The room that a record takes in the log, with its section.
pub(crate) fn record_bytes(record: &impl LogRecord) -> usize {
    let mut writer = Writer::new(&mut []);
    writer.value(record);
    1 + writer.length()
}

/// Whether these could be counts of anything.
pub(crate) fn are_counts(values: &[u64]) -> bool {
    values.iter().all(|value| *value <= COUNT_MAX)
}

/// Writes `value` at the start of `out` and returns its length, if it fits.
#[inline]
pub(crate) fn encode(value: &impl Serialize, out: &mut [u8]) -> Option<usize> {
    let mut writer = Writer::new(out);
    writer.value(value);
    let length = writer.length();
    if length <= out.len() { Some(length) } else { None }
}

/// Takes a value off the front of `bytes`.
#[inline]
pub(crate) fn decode<'b, T: Deserialize<'b>>(bytes: &mut &'b [u8]) -> Option<T> {
    let mut reader = Reader::new(bytes);
    let value = reader.value().ok()?;
    *bytes = reader.rest();
    Some(value)
}

/// Takes a record off the front of `bytes`, and lends it to `apply`. The bytes have passed their
/// checksum, and are of a version that this build knows, so a record that cannot be used was written
/// wrong.
pub(crate) fn apply_record<'b, T: Deserialize<'b> + LogRecord, R>(
    bytes: &mut &'b [u8],
    apply: impl FnOnce(&T) -> Result<R, Error>,
) -> Result<R, Error> {
    let mut reader = Reader::new(bytes);
    match &reader.large_value::<T>() {
        Ok(record) if record.is_plausible() => {
            *bytes = reader.rest();
            apply(record)
        }
        _ => Err(Error::BadRecord),
    }
}

/// Like [`apply_record`], but it returns the record, which takes more code.
pub(crate) fn take_record<'b, T: Deserialize<'b> + LogRecord>(
    bytes: &mut &'b [u8],
) -> Result<T, Error> {
    decode(bytes).filter(T::is_plausible).ok_or(Error::BadRecord)
}

/// Serializes a field of bytes with one copy. Serde would write them one at a time.
pub(crate) fn as_bytes<S: Serializer>(bytes: &&[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

/// Deserializes an array in a loop. Serde's own code is repeated for each element, in flash too.
pub(crate) fn in_a_loop<'b, D, T, const N: usize>(input: D) -> Result<[T; N], D::Error>
where
    D: Deserializer<'b>,
    T: Deserialize<'b> + Copy + Default,
{
    struct Elements<T, const N: usize>(PhantomData<T>);

    impl<'b, T: Deserialize<'b> + Copy + Default, const N: usize> Visitor<'b> for Elements<T, N> {
        type Value = [T; N];

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            write!(out, "{N} elements")
        }

        fn visit_seq<A: SeqAccess<'b>>(self, mut elements: A) -> Result<[T; N], A::Error> {
            let mut array = [T::default(); N];
            for slot in &mut array {
                *slot = elements.next_element()?.ok_or_else(|| A::Error::custom("too short"))?;
            }
            Ok(array)
        }
    }

    input.deserialize_tuple(N, Elements(PhantomData))
}
