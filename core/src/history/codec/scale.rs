//! Turning a series' floats into small integers.
//!
//! Most measurements were decimals once. A float becomes the nearest integer at its series' scale,
//! and a *correction*: its bits less those that the integer gives back. That is usually zero, and
//! otherwise a few units in the last place. Any float has one, so there are no exceptions, and only
//! operations that IEEE 754 rounds exactly are used, so every machine gets the same.

use super::number::bit_length;

/// The powers of ten that a float holds exactly.
const POWERS: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut at = 1;
    while at < 23 {
        powers[at] = powers[at - 1] * 10.0;
        at += 1;
    }
    powers
};
/// Places run from this many before the point to 22 after it, which is 32 choices.
pub(super) const PLACES_BEFORE: i32 = 9;
/// Below this every integer is a float.
const INTEGER_MAX: u64 = 1 << 53;
/// A float that is this close to a decimal is taken for one, in finding the scale.
const NEAR: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// An integer, which is itself.
    Whole,
    Decimal,
    /// A decimal that has been through a 32-bit float.
    Single,
    /// Neither: the integer is the float's bits, in the order of their values.
    Bits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scale {
    pub form: Form,
    /// How many decimal places the integer counts.
    pub places: i32,
    /// Unless it is zero, values were rounded to this many significant digits.
    pub digits: u32,
}

impl Scale {
    pub const fn of(form: Form) -> Self {
        Self { form, places: 0, digits: 0 }
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self.form, Form::Decimal | Form::Single)
    }

    fn power(&self) -> f64 {
        POWERS[self.places.unsigned_abs() as usize]
    }

    /// The integer nearest to a value, unless the value is out of this scale's reach.
    #[inline]
    pub fn integer(&self, bits: u64) -> Option<i64> {
        if !self.is_decimal() {
            return Some(self.bits(bits.cast_signed()).cast_signed());
        }
        let value = f64::from_bits(bits);
        let scaled = if self.places < 0 { value / self.power() } else { value * self.power() };
        // The bits of positive floats are in order, and NaNs come last.
        let in_reach = scaled.abs().to_bits() < (INTEGER_MAX as f64).to_bits();
        in_reach.then(|| nearest(scaled))
    }

    /// The value that an integer stands for.
    #[inline]
    pub fn bits(&self, integer: i64) -> u64 {
        let decimal = || match integer as f64 {
            value if self.places < 0 => value * self.power(),
            value => value / self.power(),
        };
        match self.form {
            Form::Bits if integer < 0 => (integer.wrapping_neg() | i64::MIN).cast_unsigned(),
            Form::Whole | Form::Bits => integer.cast_unsigned(),
            Form::Decimal => decimal().to_bits(),
            Form::Single => f64::from(decimal() as f32).to_bits(),
        }
    }

    /// How many of an integer's last digits are beyond the significant ones.
    pub fn spare_digits(&self, integer: i64) -> u32 {
        decimal_digits(integer).saturating_sub(self.digits)
    }

    /// The size of a value's correction, or the most there is.
    pub fn miss(&self, bits: u64) -> u64 {
        let miss = |integer| bits.wrapping_sub(self.bits(integer)).cast_signed().unsigned_abs();
        self.integer(bits).map_or(u64::MAX, miss)
    }

    /// The scale of this form with the fewest places that holds a value. `guess` is tried first.
    pub fn fitting(form: Form, bits: u64, guess: i32) -> Option<Self> {
        let fits = |scale: &Self| {
            // The more digits, the less it shows that a value is near one of them.
            let chance =
                scale.integer(bits).map_or(0, |integer| bit_length(integer.unsigned_abs()));
            scale.miss(bits) <= NEAR >> chance.saturating_sub(34)
        };
        let at = |places| Self { form, places, digits: 0 };
        let reach = (-PLACES_BEFORE..POWERS.len() as i32).map(at);
        let reach = reach.take_while(|scale| scale.integer(bits).is_some());
        let mut scale = [at(guess)].into_iter().chain(reach).find(fits)?;
        while scale.places > -PLACES_BEFORE && fits(&at(scale.places - 1)) {
            scale.places -= 1;
        }
        Some(scale)
    }
}

/// Rounds a float below 2^53, halves away from zero. A device has no adder for 64-bit floats.
#[inline]
fn nearest(value: f64) -> i64 {
    let bits = value.to_bits();
    let fraction_bits = f64::MANTISSA_DIGITS - 1;
    let halves = (bits % (1 << fraction_bits) + (1 << fraction_bits)) << 1;
    let shift = 1023 + fraction_bits - (bits << 1 >> (fraction_bits + 1)) as u32;
    let size = halves.unbounded_shr(shift).div_ceil(2).cast_signed();
    if value.is_sign_negative() { -size } else { size }
}

pub(super) fn decimal_digits(integer: i64) -> u32 {
    integer.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
}
