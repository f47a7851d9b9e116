//! What some samples of one point come to. Blocks hold [`Totals`], so its layout is frozen.

use postroad_core::history::Value;
use serde::{Deserialize, Serialize};

use crate::exact_sum::ExactSum;

/// The bits of a quality that OPC UA sets for bad, and for uncertain.
pub(crate) const BAD: u32 = 1 << 31;
pub(crate) const UNCERTAIN: u32 = 1 << 30;

/// A [`Value`] that owns its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Held {
    Float(f64),
    Integer(i64),
    Boolean(bool),
    Text(Box<str>),
}

impl Held {
    #[inline]
    pub fn of(value: Value) -> Self {
        match value {
            Value::Float(float) => Self::Float(float),
            Value::Integer(integer) => Self::Integer(integer),
            Value::Boolean(boolean) => Self::Boolean(boolean),
            Value::Text(text) => Self::Text(text.into()),
            _ => unreachable!("this version has no other kind of value"),
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Float(float) => Value::Float(*float),
            Self::Integer(integer) => Value::Integer(*integer),
            Self::Boolean(boolean) => Value::Boolean(*boolean),
            Self::Text(text) => Value::Text(text),
        }
    }

    /// A number as the nearest float, and what is left over. Such pairs are in the numbers' order.
    fn rank(&self) -> (f64, i64) {
        match *self {
            Self::Float(float) => (float, 0),
            Self::Integer(integer) => {
                (integer as f64, (i128::from(integer) - integer as f64 as i128) as i64)
            }
            Self::Boolean(boolean) => (u8::from(boolean).into(), 0),
            Self::Text(_) => (f64::NAN, 0),
        }
    }
}

/// The totals of samples that were added in order of time. A sample is *left out* if its quality is
/// bad, or its value is NaN or infinite. A boolean counts as 0 or 1, and text as no number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    count: u64,
    numbers: u64,
    has_left_out: bool,
    has_uncertain: bool,
    has_floats: bool,
    sum: ExactSum,
    least: Option<Held>,
    greatest: Option<Held>,
    first: Option<Held>,
    last: Option<Held>,
}

impl Totals {
    #[inline]
    pub(crate) fn add(&mut self, value: Value, quality: u32) {
        if quality & BAD != 0 || matches!(value, Value::Float(float) if !float.is_finite()) {
            self.has_left_out = true;
            return;
        }
        self.has_uncertain |= quality & UNCERTAIN != 0;
        self.count = self.count.saturating_add(1);
        let held = Held::of(value);
        match held {
            Held::Float(float) => {
                self.has_floats = true;
                self.sum.add_float(float);
            }
            Held::Integer(integer) => self.sum.add_integer(integer),
            Held::Boolean(boolean) => self.sum.add_integer(boolean.into()),
            Held::Text(_) => {}
        }
        if !matches!(held, Held::Text(_)) {
            self.numbers = self.numbers.saturating_add(1);
            self.widen(&held);
        }
        self.first.get_or_insert_with(|| held.clone());
        self.last = Some(held);
    }

    #[inline]
    fn widen(&mut self, number: &Held) {
        let rank = number.rank();
        if self.least.as_ref().is_none_or(|least| rank < least.rank()) {
            self.least = Some(number.clone());
        }
        if self.greatest.as_ref().is_none_or(|greatest| rank > greatest.rank()) {
            self.greatest = Some(number.clone());
        }
    }

    pub(crate) fn absorb(&mut self, later: &Self) {
        self.count = self.count.saturating_add(later.count);
        self.numbers = self.numbers.saturating_add(later.numbers);
        self.has_left_out |= later.has_left_out;
        self.has_uncertain |= later.has_uncertain;
        self.has_floats |= later.has_floats;
        self.sum.absorb(&later.sum);
        [&later.least, &later.greatest].into_iter().flatten().for_each(|end| self.widen(end));
        self.first = self.first.take().or_else(|| later.first.clone());
        self.last = later.last.clone().or(self.last.take());
    }

    /// How many samples were not left out.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether no sample was left out, and none is uncertain.
    pub fn is_good(&self) -> bool {
        !self.has_left_out && !self.has_uncertain
    }

    /// The sum of the numbers, which is an integer if they all are and it fits.
    pub fn sum(&self) -> Option<Value<'_>> {
        let integer = self.sum.integer().filter(|_| !self.has_floats);
        let sum = integer.map_or_else(|| Value::Float(self.sum.divided_by(1)), Value::Integer);
        (self.numbers > 0).then_some(sum)
    }

    /// The float that is nearest to the mean of the numbers.
    pub fn mean(&self) -> Option<Value<'_>> {
        (self.numbers > 0).then(|| Value::Float(self.sum.divided_by(self.numbers)))
    }

    /// The least number.
    pub fn least(&self) -> Option<Value<'_>> {
        self.least.as_ref().map(Held::value)
    }

    /// The greatest number.
    pub fn greatest(&self) -> Option<Value<'_>> {
        self.greatest.as_ref().map(Held::value)
    }

    /// The earliest value of any kind.
    pub fn first(&self) -> Option<Value<'_>> {
        self.first.as_ref().map(Held::value)
    }

    /// The latest value of any kind.
    pub fn last(&self) -> Option<Value<'_>> {
        self.last.as_ref().map(Held::value)
    }
}
