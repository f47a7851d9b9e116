//! Going through one point's samples in order of time, whether they are in rows or in blocks.

use super::blocks::{Blocks, Head};
use super::row::{COLUMNS, Row};
use super::{Result, Sqlite};

/// What a walk gives its samples to.
pub(super) trait Walker {
    /// Whether the walk is to stop.
    fn is_full(&self) -> bool;

    fn take(&mut self, row: &Row);

    /// May deal with a block unopened, and says whether it has. The block `is_alone` if all of it is
    /// wanted, and no row lies among its samples.
    fn take_whole(&mut self, _blocks: &Blocks, _head: &Head, _is_alone: bool) -> Result<bool> {
        Ok(false)
    }
}

impl Sqlite {
    /// Walks through the samples between two times. Returns the time to go on from, if it stops short.
    pub(super) fn walk(
        &self,
        point: i64,
        from: i64,
        to: i64,
        walker: &mut impl Walker,
    ) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM samples WHERE point = ? AND time BETWEEN ? AND ? ORDER BY time"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query_map([point, from, to], Row::read)?;
        let mut row = rows.next().transpose()?;
        let blocks = self.blocks();
        let mut head = if self.compacted > 0 { blocks.reaching(point, from)? } else { None };
        let mut unpacked = Vec::<Row>::new().into_iter();
        loop {
            let row_time = row.as_ref().map(|row| row.time);
            let is_ahead_of_row = |time: i64| row_time.is_none_or(|row_time| time < row_time);
            if unpacked.as_slice().is_empty()
                && let Some(next) =
                    head.filter(|next| next.first <= to && is_ahead_of_row(next.first))
            {
                if walker.is_full() {
                    return Ok(Some(next.first.max(from)));
                }
                let is_alone = from <= next.first && next.last <= to && is_ahead_of_row(next.last);
                if !walker.take_whole(&blocks, &next, is_alone)? {
                    let mut within = blocks.rows(&next)?;
                    within.retain(|row| (from..=to).contains(&row.time));
                    unpacked = within.into_iter();
                }
                head = blocks.after(&next)?;
                continue;
            }
            let sample = match unpacked.as_slice().first() {
                Some(packed) if is_ahead_of_row(packed.time) => unpacked.next(),
                _ if row.is_some() => std::mem::replace(&mut row, rows.next().transpose()?),
                _ => None,
            };
            match sample {
                Some(sample) if walker.is_full() => return Ok(Some(sample.time)),
                Some(sample) => walker.take(&sample),
                None => return Ok(None),
            }
        }
    }
}
