//! Integers, as a length in bits whose probabilities are learned, and then the bits.

use super::range::{BitModel, Coder};

pub(super) fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Puts small numbers of either sign first.
pub(crate) fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

pub(crate) fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

/// The greatest common divisor.
pub(super) fn divisor(mut one: u64, mut other: u64) -> u64 {
    while one != 1 && other != 0 {
        let remainder = one % other;
        one = other;
        other = remainder;
    }
    one
}

/// Numbers of which nothing is known but what earlier ones were like.
#[derive(Clone, Copy)]
pub(super) struct Numbers {
    /// The length by eights, and then within its eight. The last length stands for any.
    eights: [BitModel; 8],
    within: [[BitModel; 8]; 3],
    negative: BitModel,
}

impl Numbers {
    pub const NEW: Self = {
        let mut eights = [BitModel::leaning(35, 0); 8];
        eights[1] = BitModel::leaning(10, 0);
        Self { eights, within: [[BitModel::EVEN; 8]; 3], negative: BitModel::EVEN }
    };

    pub fn unsigned(&mut self, coder: &mut impl Coder, value: u64) -> u64 {
        let length = bit_length(value).min(63);
        let eight = coder.symbol(&mut self.eights, length / 8);
        match 8 * eight + coder.symbol(&mut self.within[eight.min(2) as usize], length % 8) {
            0 => 0,
            63 => coder.plain(64, value),
            length => 1 << (length - 1) | coder.plain(length - 1, value),
        }
    }

    pub fn signed(&mut self, coder: &mut impl Coder, value: i64) -> i64 {
        let size = self.unsigned(coder, value.unsigned_abs()).cast_signed();
        let negative = size != 0 && coder.bit(&mut self.negative, value < 0);
        if negative { size.wrapping_neg() } else { size }
    }
}

/// How the errors of one series' predictions have been going.
#[derive(Clone, Copy, Default)]
pub(super) struct Errors {
    /// Sixteen times the mean size of those that were not zero, or zero before the first.
    pub mean: u64,
    counted: u8,
    /// The last two, each as none yet, zero, positive or negative.
    signs: u8,
}

impl Errors {
    #[inline]
    pub fn note(&mut self, error: i64) {
        self.signs = self.signs % 4 * 4 + [3, 1, 2][(error.signum() + 1) as usize];
        if error != 0 {
            let size = error.unsigned_abs().min(1 << 58) << 4;
            let shift = self.counted.div_ceil(2);
            // A single spike must not make all that follow it dear.
            let size = if self.counted > 1 { size.min(self.mean.saturating_mul(32)) } else { size };
            self.mean = self.mean - (self.mean >> shift) + (size >> shift);
            self.counted = (self.counted + 1).min(4);
        }
    }
}

/// How many lengths to either side of the expected one have bit models of their own.
const STEPS: usize = 7;

/// Errors of prediction. The models are shared between series, so that a short one need not learn
/// them, and the length is coded from the one that its own series has led us to expect.
#[derive(Clone, Copy)]
pub(super) struct Residuals {
    zero: [[BitModel; 16]; 2],
    negative: [BitModel; 16],
    first: Numbers,
    /// By the expected size: under 2, under 4, and then the lower and upper half of any octave.
    longer: [BitModel; 4],
    further: [[[BitModel; STEPS]; 2]; 4],
    second_bit: [BitModel; 3],
}

impl Residuals {
    pub fn new() -> Self {
        Self {
            zero: [[BitModel::leaning(40, 0); 16], [BitModel::leaning(4, 2); 16]],
            negative: [BitModel::leaning(50, 4); 16],
            first: Numbers::NEW,
            longer: [BitModel::leaning(50, 3); 4],
            further: [[[BitModel::leaning(52, 4); STEPS], [BitModel::leaning(35, 4); STEPS]]; 4],
            second_bit: [
                BitModel::leaning(47, 30),
                BitModel::leaning(40, 12),
                BitModel::leaning(28, 8),
            ],
        }
    }

    /// Codes an error, in units of which the mean in `errors` has `mean` sixteenths.
    #[inline]
    pub fn code(&mut self, coder: &mut impl Coder, errors: &Errors, mean: u64, error: i64) -> i64 {
        let signs = usize::from(errors.signs % 16);
        if coder.bit(&mut self.zero[usize::from(mean >= 128)][signs], error == 0) {
            return 0;
        }
        let size = match errors.mean {
            0 => self.first.unsigned(coder, error.unsigned_abs().wrapping_sub(1)).wrapping_add(1),
            _ => self.size(coder, mean.max(16), error.unsigned_abs()),
        };
        let negative = coder.bit(&mut self.negative[signs], error < 0);
        if negative { size.cast_signed().wrapping_neg() } else { size.cast_signed() }
    }

    #[inline]
    fn size(&mut self, coder: &mut impl Coder, mean: u64, size: u64) -> u64 {
        let expected = bit_length(mean) - 4;
        let wanted = bit_length(size);
        let class = if expected < 3 { expected - 1 } else { (mean >> (expected + 2)) as u32 };
        let class = class as usize % 4;
        let up = expected == 1 || coder.bit(&mut self.longer[class], wanted >= expected);
        let mut length = expected - u32::from(!up);
        let further = &mut self.further[class];
        let mut steps = further[usize::from(up)].iter_mut();
        while up || length > 1 {
            let Some(model) = steps.next().filter(|_| length < 64) else {
                length = coder.few(6, wanted.wrapping_sub(1) % 64) + 1;
                break;
            };
            if !coder.bit(model, wanted != length) {
                break;
            }
            length = if up { length + 1 } else { length - 1 };
        }
        let Some(rest) = length.checked_sub(2) else { return 1 };
        let model = &mut self.second_bit[(length + 1).saturating_sub(expected).min(2) as usize];
        (2 | u64::from(coder.bit(model, size >> rest & 1 != 0))) << rest | coder.plain(rest, size)
    }
}
