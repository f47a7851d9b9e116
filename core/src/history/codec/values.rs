//! A series' numbers: each is the last again, one of the latest, or a guess and its error.

use super::number::{Errors, Numbers, Residuals, bit_length};
use super::plan::Plan;
use super::predict::{PREDICTORS, Predictor};
use super::range::{BitModel, Coder};
use super::scale::{Form, PLACES_BEFORE, Scale};

const RECENT: usize = 64;

/// The latest values of all series. The newest has rank 0.
struct Recent {
    /// A ring, so that a new value moves no other.
    values: [u64; RECENT],
    newest: usize,
    /// Whether a value is among them, by how its series' last two were coded.
    found: [BitModel; 16],
    ranks: Numbers,
}

impl Recent {
    #[inline]
    fn at(&mut self, rank: usize) -> &mut u64 {
        &mut self.values[(self.newest + rank) % RECENT]
    }

    /// Adds a value as the newest, and forgets the oldest.
    #[inline]
    fn push(&mut self, bits: u64) {
        self.newest = (self.newest + RECENT - 1) % RECENT;
        *self.at(0) = bits;
    }

    /// Makes the value at `rank` the newest, and returns that value.
    #[inline]
    fn promote(&mut self, rank: usize) -> u64 {
        let bits = *self.at(rank);
        for older in (1..rank + 1).rev() {
            *self.at(older) = *self.at(older - 1);
        }
        *self.at(0) = bits;
        bits
    }
}

/// How a value was coded.
mod way {
    pub const REPEATED: usize = 1;
    pub const RECENT: usize = 2;
    pub const GUESSED: usize = 3;
}

pub(super) struct Values {
    pub scale: Scale,
    same_scale: BitModel,
    forms: [BitModel; 4],
    places: [BitModel; 32],
    rounded: BitModel,
    digits: [BitModel; 16],
    stepped: BitModel,
    steps: Numbers,
    predictors: [BitModel; PREDICTORS],
    corrected: BitModel,
    firsts: Numbers,
    repeated: [BitModel; 16],
    recent: Recent,
    /// For predictors without a slope, and with one.
    residuals: [Residuals; 2],
    other_decade: [BitModel; 2],
    decades: Numbers,
    exact: [BitModel; 2],
    corrections: Numbers,
}

/// What is known of the series being coded.
pub(super) struct Run {
    plan: Plan,
    predictor: Predictor,
    errors: Errors,
    /// The last value, its integer, and how many steps that is from the first.
    bits: u64,
    integer: i64,
    position: i64,
    /// How the last two were coded.
    ways: usize,
    was_corrected: bool,
}

impl Values {
    pub fn new() -> Self {
        Self {
            scale: Scale::of(Form::Decimal),
            same_scale: BitModel::EVEN,
            forms: [
                BitModel::EVEN,
                BitModel::leaning(15, 0),
                BitModel::leaning(95, 2),
                BitModel::EVEN,
            ],
            places: [BitModel::EVEN; 32],
            rounded: BitModel::leaning(20, 0),
            digits: [BitModel::EVEN; 16],
            stepped: BitModel::leaning(15, 0),
            steps: Numbers::NEW,
            predictors: [BitModel::EVEN; PREDICTORS],
            corrected: BitModel::leaning(15, 0),
            firsts: Numbers::NEW,
            repeated: [BitModel::leaning(30, 0); 16],
            recent: Recent {
                values: [0; RECENT],
                newest: 0,
                found: [BitModel::leaning(15, 0); 16],
                ranks: Numbers::NEW,
            },
            residuals: [Residuals::new(); 2],
            other_decade: [BitModel::leaning(20, 0); 2],
            decades: Numbers::NEW,
            exact: [BitModel::leaning(70, 0); 2],
            corrections: Numbers::NEW,
        }
    }

    /// Codes the plan for `count` values, which are integers if they are `whole`.
    pub fn begin(&mut self, coder: &mut impl Coder, count: usize, whole: bool, plan: Plan) -> Run {
        let scale = if whole { Scale::of(Form::Whole) } else { self.code_scale(coder, plan.scale) };
        let stepped = count > 2 && scale.digits == 0 && coder.bit(&mut self.stepped, plan.step > 1);
        let plan = Plan {
            scale,
            step: if stepped { self.steps.unsigned(coder, plan.step).clamp(1, 1 << 62) } else { 1 },
            predictor: if count > 2 {
                coder.symbol(&mut self.predictors, plan.predictor)
            } else {
                0
            },
            corrected: scale.is_decimal() && coder.bit(&mut self.corrected, plan.corrected),
        };
        Run {
            plan,
            predictor: Predictor::new(plan.predictor, 0),
            errors: Errors::default(),
            bits: 0,
            integer: 0,
            position: 0,
            ways: 0,
            was_corrected: false,
        }
    }

    fn code_scale(&mut self, coder: &mut impl Coder, scale: Scale) -> Scale {
        if !coder.bit(&mut self.same_scale, scale == self.scale) {
            let form = coder.symbol(&mut self.forms, scale.form as u32) as usize;
            self.scale = Scale::of([Form::Whole, Form::Decimal, Form::Single, Form::Bits][form]);
            if self.scale.is_decimal() {
                let places = coder.symbol(&mut self.places, (scale.places + PLACES_BEFORE) as u32);
                self.scale.places = places as i32 - PLACES_BEFORE;
                if coder.bit(&mut self.rounded, scale.digits != 0) {
                    self.scale.digits = coder.symbol(&mut self.digits, scale.digits);
                }
            }
        }
        self.scale
    }

    /// Codes the series' next value.
    #[inline]
    pub fn next<C: Coder>(&mut self, coder: &mut C, run: &mut Run, bits: u64) -> u64 {
        let ways = run.ways % 16;
        let scale = run.plan.scale;
        let is_first = run.ways == 0;
        let may_repeat = !is_first && !run.predictor.has_slope();
        if may_repeat && coder.bit(&mut self.repeated[ways], bits == run.bits) {
            run.ways = ways * 4 + way::REPEATED;
            return run.bits;
        }
        let guess = run.predictor.guess();
        let mut integer = if C::WRITES { scale.integer(bits).unwrap_or(run.integer) } else { 0 };
        // Small errors are cheaper than any rank, so they are not worth the search or the bit.
        let may_recur = run.errors.mean == 0 || run.errors.mean >= 96 || run.plan.corrected;
        let mut rank = None;
        if C::WRITES && may_recur {
            let error =
                if is_first { integer } else { run.position_of(integer).wrapping_sub(guess) };
            let size = bit_length(error.unsigned_abs() | run.errors.mean >> 5);
            let miss = if run.plan.corrected { bit_length(scale.miss(bits)) } else { 0 };
            let reach =
                1 << (size + miss + u32::from(is_first)).saturating_sub(1).min(RECENT.ilog2());
            rank = (0..reach).find(|rank| *self.recent.at(*rank) == bits);
        }
        let way = if may_recur && coder.bit(&mut self.recent.found[ways], rank.is_some()) {
            let rank =
                self.recent.ranks.unsigned(coder, rank.unwrap_or(0) as u64) as usize % RECENT;
            run.bits = self.recent.promote(rank);
            integer = scale.integer(run.bits).unwrap_or(run.integer);
            way::RECENT
        } else {
            integer = match scale.digits {
                _ if is_first => self.firsts.signed(coder, integer),
                0 => self.code_steps(coder, run, integer, guess),
                _ => self.code_rounded(coder, run, integer, guess),
            };
            run.bits = self.correct(coder, run, scale.bits(integer), bits);
            if may_recur {
                self.recent.push(run.bits);
            }
            way::GUESSED
        };
        if is_first {
            run.position = if run.plan.step == 1 { integer } else { 0 };
            run.predictor = Predictor::new(run.plan.predictor, run.position);
        } else {
            run.position = run.position_of(integer);
            if way == way::GUESSED {
                run.errors.note(run.position.wrapping_sub(guess));
            }
            run.predictor.learn(run.position);
        }
        run.integer = integer;
        run.ways = ways * 4 + way;
        run.bits
    }

    #[inline]
    fn code_steps<C: Coder>(&mut self, coder: &mut C, run: &Run, integer: i64, guess: i64) -> i64 {
        let error = if C::WRITES { run.position_of(integer).wrapping_sub(guess) } else { 0 };
        let residuals = &mut self.residuals[usize::from(run.predictor.has_slope())];
        let error = residuals.code(coder, &run.errors, run.errors.mean, error);
        let steps = guess.wrapping_add(error).wrapping_sub(run.position);
        run.integer.wrapping_add(steps.wrapping_mul(run.plan.step.cast_signed()))
    }

    /// Codes how many zeros the integer ends in, as far as rounding explains them, and the rest.
    fn code_rounded(&mut self, coder: &mut impl Coder, run: &Run, integer: i64, guess: i64) -> i64 {
        let scale = run.plan.scale;
        let expected = scale.spare_digits(guess);
        let mut zeros = scale.spare_digits(integer);
        while !integer.unsigned_abs().is_multiple_of(10_u64.pow(zeros)) {
            zeros -= 1;
        }
        let is_near = run.errors.mean >> 3 < guess.unsigned_abs();
        let moved = i64::from(zeros) - i64::from(expected);
        let other = coder.bit(&mut self.other_decade[usize::from(is_near)], moved != 0);
        let moved = if other { self.decades.signed(coder, moved) } else { 0 };
        let unit =
            10_u64.pow(moved.wrapping_add(expected.into()).clamp(0, 18) as u32).cast_signed();
        let guess = guess.wrapping_add(unit / 2).div_euclid(unit);
        let mean = run.errors.mean;
        // A value of fewer digits than were expected is near zero, wherever the guess was.
        let (guess, mean) = match moved {
            ..0 if !is_near => (0, 10_u64.pow(scale.digits) * 6),
            _ => (guess, mean / unit.cast_unsigned()),
        };
        let residuals = &mut self.residuals[usize::from(run.predictor.has_slope())];
        let error = residuals.code(coder, &run.errors, mean, (integer / unit).wrapping_sub(guess));
        guess.wrapping_add(error).wrapping_mul(unit)
    }

    #[inline]
    fn correct(&mut self, coder: &mut impl Coder, run: &mut Run, near: u64, bits: u64) -> u64 {
        if run.plan.corrected {
            let model = &mut self.exact[usize::from(run.was_corrected)];
            run.was_corrected = !coder.bit(model, bits == near);
        }
        if !run.was_corrected {
            return near;
        }
        near.wrapping_add_signed(self.corrections.signed(coder, bits.wrapping_sub(near) as i64))
    }
}

impl Run {
    #[inline]
    fn position_of(&self, integer: i64) -> i64 {
        match self.plan.step.cast_signed() {
            1 => integer,
            step => self.position.wrapping_add(integer.wrapping_sub(self.integer) / step),
        }
    }
}
