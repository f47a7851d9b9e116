//! A sample as the file keeps it, in a row or in a block.

use postroad_core::history::{Sample, Value};
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use crate::Stored;
use crate::database::odd_bits;
use crate::totals::Held;

/// The columns of `samples` that [`Row::read`] takes.
pub(super) const COLUMNS: &str = "time, value, kind, bits, quality, version, arrival";

/// A block's summary holds this type, so its layout is frozen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Row {
    pub time: i64,
    pub value: Held,
    pub quality: u32,
    pub version: i64,
    /// The arrival, or for an undated sample its boot.
    pub arrival: i64,
}

impl Row {
    pub fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let value = match (row.get::<_, i64>(2)?, row.get::<_, Option<i64>>(3)?) {
            (0, Some(bits)) => Held::Float(f64::from_bits(bits.cast_unsigned())),
            (0, None) => Held::Float(row.get(1)?),
            (1, _) => Held::Integer(row.get(1)?),
            (2, _) => Held::Boolean(row.get(1)?),
            _ => Held::Text(row.get(1)?),
        };
        Ok(Self {
            time: row.get(0)?,
            value,
            quality: row.get(4)?,
            version: row.get(5)?,
            arrival: row.get(6)?,
        })
    }

    /// The values of [`COLUMNS`].
    #[inline]
    pub fn cells(&self) -> [ValueRef<'_>; 7] {
        let (value, kind, bits) = match &self.value {
            Held::Float(float) => (ValueRef::Real(*float), 0, odd_bits(*float)),
            Held::Integer(integer) => (ValueRef::Integer(*integer), 1, None),
            Held::Boolean(boolean) => (ValueRef::Integer((*boolean).into()), 2, None),
            Held::Text(text) => (ValueRef::Text(text.as_bytes()), 3, None),
        };
        let bits = bits.map_or(ValueRef::Null, ValueRef::Integer);
        let [time, kind, quality, version, arrival] =
            [self.time, kind, self.quality.into(), self.version, self.arrival]
                .map(ValueRef::Integer);
        [time, value, kind, bits, quality, version, arrival]
    }

    #[inline]
    pub fn sample<'s>(&'s self, point: &'s str) -> Sample<'s> {
        Sample { point, time: self.time, value: self.value.value(), quality: self.quality }
    }

    #[inline]
    pub fn stored<'s>(&'s self, (source, point): (&'s str, &'s str)) -> Stored<'s> {
        Stored {
            source,
            version: self.version.cast_unsigned(),
            boot: None,
            sample: self.sample(point),
        }
    }

    /// What the row takes of a batch's room for text.
    pub fn text_bytes(&self) -> usize {
        if let Value::Text(text) = self.value.value() { text.len() + 1 } else { 0 }
    }
}

/// The resets of one source that found it with higher versions: each one's version and arrival.
pub(super) struct Resets(pub Vec<(i64, i64)>);

impl Resets {
    /// Whether a row is older than a write or a deletion of this version, or as old.
    pub fn gives_way(&self, row: &Row, version: i64) -> bool {
        row.version <= version
            || self.0.iter().any(|reset| row.version > reset.0 && row.arrival <= reset.1)
    }

    /// Whether a row came before some reset.
    pub fn follow(&self, row: &Row) -> bool {
        self.0.iter().any(|(_, arrival)| row.arrival <= *arrival)
    }
}
