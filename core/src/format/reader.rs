//! Reading records and frames with postcard, in little code.
//!
//! Serde's derived code tests for an error after each field, and those tests are most of it. A
//! [`Reader`] takes a bad field for zero or empty, and refuses the whole value at the end, so the
//! compiler drops the tests. The reader walks through structs and enums, and postcard reads each field.

use postcard::de_flavors::Slice;
use postcard::{Error, Result};
use serde::de::{DeserializeSeed, EnumAccess, IntoDeserializer, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Reads values from the front of a slice.
pub(crate) struct Reader<'b> {
    input: postcard::Deserializer<'b, Slice<'b>>,
    has_bad_field: bool,
}

impl<'b> Reader<'b> {
    #[inline]
    pub fn new(bytes: &'b [u8]) -> Self {
        Self { input: postcard::Deserializer::from_bytes(bytes), has_bad_field: false }
    }

    /// Reads a large enum, for a caller that borrows it where it lies. To move such a value takes
    /// code for each field of each variant.
    // Out of line, each field is written straight to its place in the result.
    #[inline(never)]
    pub fn large_value<T: Deserialize<'b>>(&mut self) -> Result<T> {
        self.value()
    }

    #[inline]
    pub fn value<T: Deserialize<'b>>(&mut self) -> Result<T> {
        let mut result = T::deserialize(&mut *self);
        if self.has_bad_field {
            result = Err(Error::DeserializeBadEncoding);
        }
        result
    }

    /// The bytes that have not been read.
    #[inline]
    pub fn rest(self) -> &'b [u8] {
        self.input.finalize().unwrap_or_default()
    }

    /// The next field, or its default if the field is malformed or missing.
    #[inline]
    fn field<T: Deserialize<'b> + Default>(&mut self) -> T {
        let field = T::deserialize(&mut self.input);
        self.has_bad_field |= field.is_err();
        field.unwrap_or_default()
    }
}

/// Defines the methods of a [`Deserializer`] that read one [field](Reader::field).
macro_rules! fields {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'b>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.field())
        }
    )*};
}

/// Defines the methods of a [`Deserializer`] that are postcard's own.
macro_rules! left_to_postcard {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'b>>(self, visitor: V) -> Result<V::Value> {
            self.input.$method(visitor)
        }
    )*};
}

impl<'b> Deserializer<'b> for &mut Reader<'b> {
    type Error = Error;

    fields! {
        deserialize_bool => visit_bool,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_i64 => visit_i64,
        deserialize_str => visit_borrowed_str,
        deserialize_bytes => visit_borrowed_bytes,
    }

    left_to_postcard! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i128 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_char deserialize_string
        deserialize_byte_buf deserialize_unit deserialize_seq deserialize_map
        deserialize_identifier deserialize_any deserialize_ignored_any
    }

    #[inline]
    fn deserialize_option<V: Visitor<'b>>(self, visitor: V) -> Result<V::Value> {
        let is_some: bool = self.field();
        if is_some { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'b>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'b>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'b>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'b>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'b>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'b>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The fields of a struct or a tuple, whose visitor knows how many to ask for.
impl<'b> SeqAccess<'b> for &mut Reader<'b> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'b>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        seed.deserialize(&mut **self).map(Some)
    }
}

impl<'b> EnumAccess<'b> for &mut Reader<'b> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'b>>(self, seed: S) -> Result<(S::Value, Self)> {
        let index: u32 = self.field();
        Ok((seed.deserialize(index.into_deserializer())?, self))
    }
}

impl<'b> VariantAccess<'b> for &mut Reader<'b> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'b>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'b>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    #[inline]
    fn struct_variant<V: Visitor<'b>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Id(u32);

    #[derive(Debug, PartialEq, Deserialize)]
    enum Record<'b> {
        Empty,
        One(Option<Id>),
        Pair(u8, [u16; 2]),
        Named { is_set: bool, name: &'b str, time: i64, count: u64 },
    }

    #[test]
    fn a_reader_leaves_what_follows_its_value() {
        let mut reader = Reader::new(&[0xAC, 2, 7]);
        assert_eq!(reader.value(), Ok(300_u32));
        assert_eq!(reader.rest(), [7]);
    }

    #[test]
    fn a_reader_takes_and_refuses_just_what_postcard_does() {
        const BYTES: [u8; 6] = [0, 1, 2, 3, 0x7F, 0x80];
        let mut taken = 0;
        for length in 0..=6 {
            for choice in 0..BYTES.len().pow(length) {
                let mut buffer = [0; 6];
                for (byte, place) in buffer.iter_mut().zip(0..) {
                    *byte = BYTES[choice / BYTES.len().pow(place) % BYTES.len()];
                }
                let bytes = &buffer[..length as usize];
                let mut reader = Reader::new(bytes);
                let read = reader.value::<Record>().ok().map(|record| (record, reader.rest()));
                assert_eq!(read, postcard::take_from_bytes(bytes).ok(), "{bytes:?}");
                taken += usize::from(matches!(read, Some((Record::Named { .. }, _))));
            }
        }
        assert!(taken > 0, "no input was long enough for the longest variant");
    }
}
