//! A series' times: those of an earlier series, some of those, or its own.

use super::number::{Errors, Numbers, Residuals, divisor};
use super::predict::{self, PREDICTORS, Predictor, TRIAL_LENGTH};
use super::promote;
use super::range::{BitModel, Coder};
use crate::history::Extent;
use crate::history::batch::{Batch, NONE};
use crate::{Encoding, Error};

/// How many of the latest columns a series can share.
const COLUMNS: usize = 8;

pub(super) struct Times {
    /// Times are coded as a number of units after the earliest.
    earliest: i64,
    unit: u64,
    /// The first rows of the latest columns, the newest first, and of the longest.
    columns: [u16; COLUMNS],
    longest: (u16, u16),
    /// The first time of the last column, in units.
    start: i64,
    shared: [BitModel; COLUMNS],
    is_part: BitModel,
    present: [BitModel; 4],
    counts: Numbers,
    starts: Numbers,
    predictors: [BitModel; PREDICTORS],
    residuals: Residuals,
}

impl Times {
    pub fn new() -> Self {
        Self {
            earliest: 0,
            unit: 1,
            columns: [NONE; COLUMNS],
            longest: (NONE, 0),
            start: 0,
            shared: {
                let mut shared = [BitModel::leaning(25, 0); COLUMNS];
                shared[0] = BitModel::leaning(80, 0);
                shared
            },
            is_part: BitModel::EVEN,
            present: [BitModel::leaning(75, 0); 4],
            counts: Numbers::NEW,
            starts: Numbers::NEW,
            predictors: [BitModel::EVEN; PREDICTORS],
            residuals: Residuals::new(),
        }
    }

    /// Codes the unit, as a power of ten and the rest.
    pub fn begin<C: Coder>(&mut self, coder: &mut C, batch: &Batch, extent: &Extent) {
        self.earliest = extent.from;
        if extent.from == extent.to {
            return;
        }
        let mut unit = 0;
        let mut zeros = 0;
        let mut last = extent.from;
        for row in &batch.rows[..batch.len()] {
            if core::mem::replace(&mut last, row.time) != row.time {
                unit = divisor(unit, row.time.abs_diff(extent.from));
            }
        }
        while C::WRITES && zeros < 15 && unit % 10 == 0 {
            unit /= 10;
            zeros += 1;
        }
        let power = 10_u64.pow(coder.few(4, zeros));
        self.unit = self.counts.unsigned(coder, unit).wrapping_mul(power).max(1);
    }

    /// Codes the times of a series. In reading, that makes its rows.
    pub fn code<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        series: u16,
    ) -> Result<(), Error> {
        let own = batch.series[usize::from(series)].first;
        let mut rank = 0;
        while let Some(&column) = self.columns.get(rank).filter(|column| **column != NONE) {
            let times = |first| batch.chain(first).map(|row| row.time);
            if coder.bit(&mut self.shared[rank], C::WRITES && times(own).eq(times(column))) {
                promote(&mut self.columns[..rank + 1], column);
                return if C::WRITES {
                    Ok(())
                } else {
                    follow::<C>(batch, series, column, |_| true)
                };
            }
            rank += 1;
        }
        let (longest, length) = self.longest;
        // This bounds the work of reading by the number of samples, so the reader insists on it.
        let is_dense = |batch: &Batch| batch.series[usize::from(series)].rows >= length.div_ceil(8);
        let is_part = C::WRITES && is_dense(batch) && {
            let mut theirs = batch.chain(longest);
            batch.chain(own).all(|row| theirs.any(|other| other.time == row.time))
        };
        if length > 1 && coder.bit(&mut self.is_part, is_part) {
            let mut history = 3;
            follow::<C>(batch, series, longest, |is_own| {
                let present = coder.bit(&mut self.present[history % 4], is_own);
                history = history % 4 * 2 + usize::from(present);
                present
            })?;
            if !C::WRITES && !is_dense(batch) {
                return Err(Error::Malformed(Encoding::Samples));
            }
        } else {
            self.code_own(coder, batch, series)?;
        }
        let series = batch.series[usize::from(series)];
        promote(&mut self.columns, series.first);
        if series.rows > length {
            self.longest = (series.first, series.rows);
        }
        if series.rows == 0 { Err(Error::Malformed(Encoding::Samples)) } else { Ok(()) }
    }

    fn code_own<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        series: u16,
    ) -> Result<(), Error> {
        let earliest = self.earliest;
        let unit = self.unit;
        let own = batch.series[usize::from(series)];
        let units = |time: i64| (time.abs_diff(earliest) / unit).cast_signed();
        let count = self.counts.unsigned(coder, own.rows.into());
        let mut trial = [0; TRIAL_LENGTH];
        let mut length = 0;
        for (slot, row) in trial.iter_mut().zip(batch.chain(own.first)) {
            *slot = units(row.time);
            length += 1;
        }
        let which = match count {
            ..3 => 0,
            _ => coder.symbol(&mut self.predictors, predict::choose(&trial[..length]).0),
        };
        let moved = self.starts.signed(coder, trial[0].wrapping_sub(self.start));
        self.start = self.start.wrapping_add(moved);
        let mut predictor = Predictor::new(which, self.start);
        let mut errors = Errors::default();
        let mut at = own.first;
        let mut time = self.start;
        for index in 0..count {
            let row = batch.rows.get(usize::from(at)).copied().unwrap_or_default();
            if index > 0 {
                let guess = predictor.guess();
                let error = if C::WRITES { units(row.time).wrapping_sub(guess) } else { 0 };
                let error = self.residuals.code(coder, &errors, errors.mean, error);
                // The first error of a line is its whole slope, and says nothing of the rest.
                if index > 1 || !predictor.has_slope() {
                    errors.note(error);
                }
                time = guess.wrapping_add(error);
                predictor.learn(time);
            }
            if C::WRITES {
                at = row.next;
            } else {
                batch.add_row(
                    series,
                    earliest.wrapping_add(time.wrapping_mul(unit.cast_signed())),
                )?;
            }
        }
        Ok(())
    }
}

/// Goes down another series' column. `has` is told whether this series has each time, and says so.
fn follow<C: Coder>(
    batch: &mut Batch,
    series: u16,
    mut column: u16,
    mut has: impl FnMut(bool) -> bool,
) -> Result<(), Error> {
    let mut at = batch.series[usize::from(series)].first;
    while let Some(&theirs) = batch.rows.get(usize::from(column)) {
        let own = batch.rows.get(usize::from(at)).filter(|own| own.time == theirs.time);
        match (has(own.is_some()), own) {
            (true, Some(own)) => at = own.next,
            (true, None) if !C::WRITES => _ = batch.add_row(series, theirs.time)?,
            _ => {}
        }
        column = theirs.next;
    }
    Ok(())
}
