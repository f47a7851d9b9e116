//! Postcard from a slice, with one check at the end in place of one after every field.
//!
//! Postcard's own deserializer can fail at each field, and the handling of that is 3 KiB of a
//! device's image. This one has postcard read the numbers, gives zero for what is malformed, and
//! remembers that it did. It knows the kinds of field that records and frames have.

use core::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

/// Takes a value off the front of `bytes`.
#[cfg_attr(target_os = "none", inline)]
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn decode<'b, T: Deserialize<'b>>(bytes: &mut &'b [u8]) -> Option<T> {
    let mut reader = Reader { bytes, malformed: false };
    let value = T::deserialize(&mut reader).ok()?;
    *bytes = reader.bytes;
    (!reader.malformed).then_some(value)
}

#[derive(Debug, thiserror::Error)]
#[error("malformed")]
struct Malformed;

impl de::Error for Malformed {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

struct Reader<'b> {
    bytes: &'b [u8],
    malformed: bool,
}

impl<'b> Reader<'b> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn take<T: Deserialize<'b> + Default>(&mut self) -> T {
        let taken = postcard::take_from_bytes(self.bytes);
        self.malformed |= taken.is_err();
        let (value, rest) = taken.unwrap_or_default();
        self.bytes = rest;
        value
    }
}

macro_rules! plain {
    ($($deserialize:ident => $visit:ident,)*) => {$(
        #[inline(always)]
        fn $deserialize<V: Visitor<'b>>(self, visitor: V) -> Result<V::Value, Malformed> {
            visitor.$visit(self.take())
        }
    )*};
}

/// A struct, a tuple or a variant is its fields, one after another.
macro_rules! fields {
    ($($method:ident($($unused:ty),*),)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'b>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Malformed> {
            visitor.visit_seq(self)
        }
    )*};
}

type Names = &'static [&'static str];

impl<'b> Deserializer<'b> for &mut Reader<'b> {
    type Error = Malformed;

    plain! {
        deserialize_bool => visit_bool,
        deserialize_u8 => visit_u8,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_str => visit_borrowed_str,
        deserialize_bytes => visit_borrowed_bytes,
    }

    fields! {
        deserialize_tuple(usize),
        deserialize_struct(&'static str, Names),
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'b>>(self, visitor: V) -> Result<V::Value, Malformed> {
        if self.take() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'b>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Malformed> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_enum<V: Visitor<'b>>(
        self,
        _: &'static str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, Malformed> {
        visitor.visit_enum(self)
    }

    fn deserialize_any<V: Visitor<'b>>(self, _: V) -> Result<V::Value, Malformed> {
        Err(Malformed)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'b>>
        i8 i16 i32 i64 u16 f32 f64 char string byte_buf unit unit_struct seq tuple_struct map
        identifier ignored_any
    }
}

impl<'b> de::SeqAccess<'b> for &mut Reader<'b> {
    type Error = Malformed;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'b>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Malformed> {
        seed.deserialize(&mut **self).map(Some)
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'b>>(&mut self) -> Result<Option<T>, Malformed> {
        T::deserialize(&mut **self).map(Some)
    }
}

impl<'b> de::EnumAccess<'b> for &mut Reader<'b> {
    type Error = Malformed;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<T: DeserializeSeed<'b>>(self, seed: T) -> Result<(T::Value, Self), Malformed> {
        Ok((seed.deserialize(self.take::<u32>().into_deserializer())?, self))
    }
}

impl<'b> de::VariantAccess<'b> for &mut Reader<'b> {
    type Error = Malformed;

    fields! {
        tuple_variant(usize),
        struct_variant(Names),
    }

    fn unit_variant(self) -> Result<(), Malformed> {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<T: DeserializeSeed<'b>>(self, seed: T) -> Result<T::Value, Malformed> {
        seed.deserialize(self)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::decode;
    use crate::encode::encode;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Sample<'b> {
        Unit,
        Pair(u8, [u64; 2]),
        Fields { flag: bool, maybe: Option<u32>, text: &'b str, bytes: &'b [u8] },
    }

    #[test]
    fn both_directions_agree_with_postcard_on_whole_cut_and_altered_values() {
        let fields =
            Sample::Fields { flag: true, maybe: Some(70_000), text: "süd", bytes: &[0, 255] };
        for sample in [Sample::Unit, Sample::Pair(200, [0, u64::MAX]), fields] {
            let (mut ours, mut theirs) = ([0; 32], [0; 32]);
            let length = encode(&sample, &mut ours).unwrap();
            assert_eq!(&ours[..length], postcard::to_slice(&sample, &mut theirs).unwrap());
            assert_eq!(encode(&sample, &mut theirs[..length - 1]), None);
            for (at, byte) in (0..length).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut altered = ours;
                altered[at] = byte;
                for bytes in [&altered[..length], &altered[..at]] {
                    assert_eq!(decode::<Sample>(&mut { bytes }), postcard::from_bytes(bytes).ok());
                }
            }
        }
    }
}
