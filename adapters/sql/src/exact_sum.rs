//! A sum of floats and integers that is never rounded until it is read.
//!
//! The sum is a fixed-point number, wide enough for every float. So it does not depend on the order of
//! its terms, nor on whether some of them were first summed in a block.

use serde::{Deserialize, Serialize};

/// Each limb stands for 64 bits, and keeps its own carries until the sum is read.
const LIMBS: usize = 36;
/// The position of the bit that is worth one. The lowest limb is below the least float, for a mean.
const ONE: usize = 1074 + 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Trimmed", into = "Trimmed")]
pub(crate) struct ExactSum([i128; LIMBS]);

/// The index of the first limb that is not zero, and the limbs from there to the last such.
#[derive(Serialize, Deserialize)]
struct Trimmed(u8, Vec<i128>);

impl From<ExactSum> for Trimmed {
    fn from(ExactSum(limbs): ExactSum) -> Self {
        let start = limbs.iter().position(|limb| *limb != 0).unwrap_or(0);
        let end = limbs.iter().rposition(|limb| *limb != 0).map_or(0, |last| last + 1);
        Self(start as u8, limbs[start..end].to_vec())
    }
}

impl From<Trimmed> for ExactSum {
    fn from(Trimmed(start, limbs): Trimmed) -> Self {
        let mut sum = Self::default();
        sum.0.iter_mut().skip(start.into()).zip(limbs).for_each(|(slot, limb)| *slot = limb);
        sum
    }
}

impl Default for ExactSum {
    fn default() -> Self {
        Self([0; LIMBS])
    }
}

impl ExactSum {
    fn add_at(&mut self, mantissa: i64, position: usize) {
        let shifted = i128::from(mantissa) << (position % 64);
        let limbs = &mut self.0[position / 64..];
        limbs[0] = limbs[0].wrapping_add((shifted as u64).into());
        limbs[1] = limbs[1].wrapping_add(shifted >> 64);
    }

    pub fn add_integer(&mut self, integer: i64) {
        self.add_at(integer, ONE);
    }

    /// The float must be finite.
    pub fn add_float(&mut self, float: f64) {
        let exponent = (float.to_bits() >> 52 & 0x7FF) as usize;
        let mantissa = (float.to_bits() % (1 << 52)).cast_signed() | i64::from(exponent > 0) << 52;
        self.add_at(if float < 0.0 { -mantissa } else { mantissa }, exponent.max(1) + 63);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(limb, more)| *limb = limb.wrapping_add(more));
    }

    /// The digits of the sum times `sign`, the lowest first, and whether that product is negative.
    fn digits(&self, sign: i128) -> ([u64; LIMBS], bool) {
        let mut carry = 0_i128;
        let digits = self.0.map(|limb| {
            let total = carry.wrapping_add(limb.wrapping_mul(sign));
            carry = total >> 64;
            total as u64
        });
        (digits, carry < 0)
    }

    fn magnitude_and_sign(&self) -> ([u64; LIMBS], i8) {
        match self.digits(1) {
            (digits, false) => (digits, 1),
            (_, true) => (self.digits(-1).0, -1),
        }
    }

    /// The sum of integers alone, if it fits.
    pub fn integer(&self) -> Option<i64> {
        let (digits, sign) = self.magnitude_and_sign();
        let [low, high, above @ ..] = &digits[ONE / 64..] else { return None };
        let whole = (u128::from(*high) << 64 | u128::from(*low)) >> (ONE % 64);
        let fits = above.iter().all(|digit| *digit == 0);
        i64::try_from(whole.cast_signed() * i128::from(sign)).ok().filter(|_| fits)
    }

    /// The float that is nearest to the sum divided by `divisor`, which is not zero.
    pub fn divided_by(&self, divisor: u64) -> f64 {
        let (mut digits, sign) = self.magnitude_and_sign();
        let mut remainder = 0;
        for digit in digits.iter_mut().rev().filter(|_| divisor > 1) {
            let dividend = remainder << 64 | u128::from(*digit);
            *digit = (dividend / u128::from(divisor)) as u64;
            remainder = dividend % u128::from(divisor);
        }
        let top = digits.iter().rposition(|digit| *digit != 0).unwrap_or(0).max(1);
        // The lowest bit stands for all that is below it, which is enough to round by.
        let has_more = remainder != 0 || digits[..top - 1].iter().any(|digit| *digit != 0);
        let leading =
            u128::from(digits[top]) << 64 | u128::from(digits[top - 1]) | u128::from(has_more);
        // The power is applied in halves, since the whole may be beyond any float.
        let power = 64 * (top as i64 - 1) - ONE as i64;
        let two_to = |power: i64| f64::from_bits(((power + 1023) << 52).cast_unsigned());
        f64::from(sign) * leading as f64 * two_to(power / 2) * two_to(power - power / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(floats: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        floats.iter().for_each(|float| sum.add_float(*float));
        Trimmed::from(sum).into()
    }

    #[test]
    fn nothing_is_lost_to_cancellation_or_overflow() {
        assert_eq!(sum(&[1e100, 1.0, -1e100]).divided_by(1), 1.0);
        assert_eq!(sum(&[0.1; 10]).divided_by(1), 1.0);
        assert_eq!(sum(&[-0.1; 3]).divided_by(3), -0.1);
        assert_eq!(sum(&[f64::MAX; 5]).divided_by(5), f64::MAX);
        assert_eq!(sum(&[f64::MAX; 5]).divided_by(1), f64::INFINITY);
        assert_eq!(sum(&[5e-324; 4]).divided_by(2), 1e-323);
        assert_eq!(sum(&[]).divided_by(1), 0.0);
    }

    #[test]
    fn one_addition_and_one_division_round_as_the_processor_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [one, other] =
                [0; 2].map(|_| (random.f64() - 0.5) * 2_f64.powi(random.i32(-70..70)));
            let divisor = random.u64(1..1 << 40);
            assert_eq!(sum(&[one, other]).divided_by(1), one + other);
            assert_eq!(sum(&[one]).divided_by(divisor), one / divisor as f64);
        }
    }

    #[test]
    fn integers_stay_integers_for_as_long_as_they_fit() {
        let mut sum = ExactSum::default();
        let steps = [(i64::MIN, Some(i64::MIN)), (-1, None), (i64::MAX, Some(-2)), (5, Some(3))];
        for (term, expected) in steps {
            sum.add_integer(term);
            assert_eq!(sum.integer(), expected);
        }
    }
}
