//! Guessing a series' next integer from those before it.
//!
//! Every predictor is the same filter, of a level and a slope, with other gains. All arithmetic
//! wraps or is clamped, so a guess can be bad and never wrong.

use super::number::bit_length;

/// How many predictors there are. The first repeats the last value.
pub(super) const PREDICTORS: usize = 8;
/// The level and the slope are kept in sixteenths.
const FRACTION_BITS: u32 = 4;
const ERROR_MAX: i64 = 1 << 54;
/// How many of a series' integers the choice of predictor goes by.
pub(super) const TRIAL_LENGTH: usize = 96;

#[derive(Clone, Copy, Default)]
struct Gains {
    /// The level takes up one part in 2^this of an error.
    level: u8,
    /// The slope, if there is one, takes up one part in 2^this of an error.
    slope: Option<u8>,
    /// A single large error is a step, such as a gap between times, and leaves the slope alone.
    steps: bool,
}

const GAINS: [Gains; PREDICTORS] = [
    Gains { level: 0, slope: None, steps: false },
    // Noise about a level.
    Gains { level: 1, slope: None, steps: false },
    Gains { level: 3, slope: None, steps: false },
    // A straight line, one that was rounded, and a counter.
    Gains { level: 0, slope: Some(0), steps: false },
    Gains { level: 0, slope: Some(1), steps: false },
    Gains { level: 0, slope: Some(3), steps: true },
    // Noise about a line, such as times with jitter.
    Gains { level: 1, slope: Some(3), steps: true },
    Gains { level: 3, slope: Some(7), steps: true },
];

#[derive(Clone, Copy, Default)]
pub(super) struct Predictor {
    gains: Gains,
    last: i64,
    /// The level less `last`.
    offset: i64,
    slope: i64,
    /// The mean size of the errors, and whether the last was a step.
    noise: i64,
    stepped: bool,
    seen: u8,
}

impl Predictor {
    pub fn new(which: u32, first: i64) -> Self {
        Self { gains: GAINS[which as usize % PREDICTORS], last: first, ..Self::default() }
    }

    pub fn has_slope(&self) -> bool {
        self.gains.slope.is_some()
    }

    #[inline]
    pub fn guess(&self) -> i64 {
        let rounded = self.offset.wrapping_add(self.slope).wrapping_add(1 << (FRACTION_BITS - 1));
        self.last.wrapping_add(rounded >> FRACTION_BITS)
    }

    #[inline]
    pub fn learn(&mut self, value: i64) {
        let moved = value.wrapping_sub(self.last).clamp(-ERROR_MAX, ERROR_MAX) << FRACTION_BITS;
        let error = moved.wrapping_sub(self.offset).wrapping_sub(self.slope);
        let Gains { level, slope, steps } = self.gains;
        let size = error.wrapping_abs();
        self.last = value;
        if steps && self.seen > 2 && size >> 3 > self.noise.wrapping_add(4) {
            self.offset = 0;
            // Two in a row are a new slope, which is learned from the start.
            if core::mem::replace(&mut self.stepped, true) {
                self.slope = moved;
                self.seen = 1;
            }
            return;
        }
        // The gains start at one and fall as those of a line fitted to all that has been seen.
        let age = bit_length(self.seen.into()) as u8;
        let level = level.min(if slope.is_some() { age.saturating_sub(2) } else { age.max(1) });
        self.offset = (error >> level).wrapping_sub(error);
        if let Some(slope) = slope {
            self.slope = self.slope.wrapping_add(error >> slope.min(age + level));
        }
        let size = if self.seen == 0 { 0 } else { size };
        self.noise =
            self.noise.wrapping_add(size.wrapping_sub(self.noise) >> (age.clamp(1, 4) - 1));
        self.stepped = false;
        self.seen = self.seen.saturating_add(1);
    }
}

/// About what an error costs, in quarters of a bit.
pub(super) fn cost(error: i64) -> u32 {
    let size = error.unsigned_abs();
    match bit_length(size) {
        0 => 0,
        1 => 8,
        length => 4 * length + 2 * (size >> (length - 2)) as u32,
    }
}

/// The predictor that does best on `values`, and what it costs.
pub(super) fn choose(values: &[i64]) -> (u32, u32) {
    let Some((&first, rest)) = values.split_first() else { return (0, 0) };
    let mut best = (0, u32::MAX);
    for which in 0..if rest.len() < 2 { 1 } else { PREDICTORS as u32 } {
        // Any but the first must earn the bits that it takes to name it.
        let mut predictor = Predictor::new(which, first);
        let mut total = 12 * which.min(1);
        for &value in rest {
            if predictor.has_slope() || value != predictor.last {
                total += cost(value.wrapping_sub(predictor.guess()));
                predictor.learn(value);
            }
            if total >= best.1 {
                break;
            }
        }
        if total < best.1 {
            best = (which, total);
        }
    }
    best
}
