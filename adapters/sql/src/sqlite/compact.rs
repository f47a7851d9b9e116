//! Moving rows into blocks.
//!
//! The rows go a *window* at a time. A *survey* reads the oldest of the index of arrivals, and finds
//! the points and times that those rows have. Then each point's rows move in turn. Rows that arrived
//! together lie together in the index, so a window is small enough that its pages are changed few
//! times. It is also large enough that each point's last block is rewritten for many rows at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::row::{COLUMNS, Row};
use super::{Result, Sqlite, block};
use crate::{Compacted, Range};

/// A window has about this many rows for each of its points.
const WINDOW_ROWS_PER_POINT: usize = 1024;
/// How many entries of the index one step of a survey reads.
const SURVEY_ROWS: usize = 1 << 18;

/// The window that is being surveyed or moved.
#[derive(Default)]
pub(super) struct Window {
    /// The times of each point's rows that have yet to move.
    points: BTreeMap<i64, Range>,
    rows: usize,
    /// The last key that the survey has read, while that goes on.
    surveyed: Option<[i64; 3]>,
}

impl Sqlite {
    pub(super) fn note_arrivals(&self, now: i64, spacing: Duration) -> Result<()> {
        let sql = "SELECT arrival, time FROM arrival_times ORDER BY arrival DESC LIMIT 1";
        let last = self.all(sql, [], |row| <(i64, i64)>::try_from(row))?.pop();
        let is_due = last.map_or(self.arrival > 0, |(arrival, time)| {
            arrival < self.arrival && Duration::from_nanos(now.abs_diff(time)) >= spacing
        });
        if is_due {
            self.change("INSERT INTO arrival_times VALUES (?, ?)", [self.arrival, now])?;
        }
        Ok(())
    }

    pub(super) fn compact_some(&mut self, time: i64, rows_max: usize) -> Result<Compacted> {
        let sql = "SELECT arrival FROM arrival_times WHERE time <= ? ORDER BY arrival DESC";
        let Some(through) = self.number(sql, [time])? else { return Ok(Compacted::default()) };
        if through > self.compacted {
            self.change("REPLACE INTO compacted VALUES (0, ?)", [through])?;
            self.change("DELETE FROM arrival_times WHERE arrival < ?", [through])?;
            self.compacted = through;
        }
        if self.window.points.is_empty() || self.window.surveyed.is_some() {
            self.survey(through)?;
            return Ok(Compacted { samples: 0, has_more: !self.window.points.is_empty() });
        }
        self.begin()?;
        let mut compacted = Compacted { samples: 0, has_more: true };
        let mut cost = 0;
        while cost < rows_max
            && let Some((point, times)) = self.window.points.pop_first()
        {
            let moved = self.move_rows(point, &times, through, rows_max)?;
            compacted.samples += moved.rows as u64;
            // Packing a sample again costs far less than deleting a row.
            cost += 1 + moved.rows + moved.repacked / 16;
            if moved.rows > 0 && moved.last < *times.end() {
                self.window.points.insert(point, moved.last + 1..=*times.end());
            }
        }
        Ok(compacted)
    }

    fn survey(&mut self, through: i64) -> Result<()> {
        let window = &mut self.window;
        if window.surveyed.is_none() {
            window.rows = 0;
        }
        let [arrival, point, time] = window.surveyed.take().unwrap_or([i64::MIN; 3]);
        let mut statement = self.connection.prepare_cached(
            "SELECT arrival, point, time FROM samples INDEXED BY samples_by_arrival
             WHERE (arrival, point, time) > (?, ?, ?) AND arrival <= ? ORDER BY arrival, point, time",
        )?;
        let mut rows = statement.query([arrival, point, time, through])?;
        let mut key = [arrival, point, time];
        for _ in 0..SURVEY_ROWS {
            let Some(row) = rows.next()? else { return Ok(()) };
            key = [row.get(0)?, row.get(1)?, row.get(2)?];
            let [_, point, time] = key;
            let times = window.points.entry(point).or_insert(time..=time);
            *times = time.min(*times.start())..=time.max(*times.end());
        }
        window.rows += SURVEY_ROWS;
        if window.rows < WINDOW_ROWS_PER_POINT * window.points.len() {
            window.surveyed = Some(key);
        }
        Ok(())
    }

    /// Moves the first of a point's rows among `times`, with any blocks that they join.
    fn move_rows(&self, point: i64, times: &Range, through: i64, rows_max: usize) -> Result<Moved> {
        let blocks = self.blocks();
        let mut rows = self.first_rows(point, times, through, rows_max.min(block::SAMPLES_MAX))?;
        let Some(first) = rows.first().map(|row| row.time) else { return Ok(Moved::default()) };
        let (joined, next) = match blocks.reaching(point, first)? {
            Some(around) if around.first <= first => (Some(around), blocks.after(&around)?),
            next => (blocks.before(point, first)?.filter(|before| before.has_room()), next),
        };
        rows.retain(|row| next.is_none_or(|next| row.time < next.first));
        let last = rows.last().map_or(first, |row| row.time);
        let sql = "DELETE FROM samples WHERE point = ? AND time BETWEEN ? AND ? AND +arrival <= ?";
        let count = self.change(sql, [point, first, last, through])?;
        // Late samples would otherwise leave a small block each.
        for head in joined.into_iter().chain(next.filter(|next| next.has_room())) {
            rows.append(&mut blocks.rows_to_change(&head)?);
            blocks.remove(&head)?;
        }
        rows.sort_by_key(|row| row.time);
        blocks.add(point, &rows)?;
        Ok(Moved { rows: count, repacked: rows.len() - count, last })
    }

    /// Up to `count` rows, and fewer if they have much text.
    fn first_rows(
        &self,
        point: i64,
        times: &Range,
        through: i64,
        count: usize,
    ) -> Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM samples
             WHERE point = ? AND time BETWEEN ? AND ? AND +arrival <= ? ORDER BY time"
        ))?;
        let mut rows = Vec::new();
        let mut text_bytes = 0;
        for row in statement
            .query_map([point, *times.start(), *times.end(), through], Row::read)?
            .take(count)
        {
            text_bytes += rows.push_mut(row?).text_bytes();
            if text_bytes > 1 << 20 {
                break;
            }
        }
        Ok(rows)
    }
}

#[derive(Default)]
struct Moved {
    rows: usize,
    /// How many samples that were in blocks have been packed again.
    repacked: usize,
    /// The time of the last row.
    last: i64,
}
