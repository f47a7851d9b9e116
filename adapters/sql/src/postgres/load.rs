//! Loading samples in bulk.
//!
//! Samples gather in memory, and each load is a transaction of its own. A load locks its sources in
//! order, so that hubs can write side by side and never deadlock. Nearly all samples cannot collide
//! with a stored one, and those go straight in with `COPY`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use postroad_core::history::{Sample, Value};
use tokio_postgres::Error;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::ToSql;

use super::row::{self, COLUMNS};
use super::{ARRIVALS_LOCK, Postgres, Result};
use crate::deletion::Deleted;
use crate::{DatabaseError, Filter, Hole, Order, Owned, Rejection, Stored, Written};

/// A load ends at this many bytes of samples, or this many messages, which is the step of `arrivals`.
const LOAD_BYTES_MAX: usize = 8 << 20;
const LOAD_MESSAGES_MAX: usize = 1 << 16;
/// The rows in one statement. Even if all are rejected, the statement takes only a second or two.
const PUT_ROWS: i32 = 4096;
/// The memory for points' ids, which holds about a million with short names.
const CACHE_BYTES_MAX: usize = 64 << 20;
const CACHE_BYTES_PER_POINT: usize = 48;

/// A source, with its id in `sources`.
#[derive(Clone)]
pub(super) struct Source {
    pub id: i32,
    name: Arc<str>,
}

/// The ids of a source's points, by name.
type PointIds = HashMap<Box<str>, i32>;

/// The ids of some sources and their points.
#[derive(Default)]
pub(super) struct Names {
    sources: HashMap<Arc<str>, (i32, PointIds)>,
    bytes: usize,
}

/// Samples that arrive together.
struct Message {
    source: Source,
    version: i64,
}

/// A sample that waits to be loaded.
struct Pending {
    point: i32,
    time: i64,
    message: u32,
    version: i64,
    sample: Owned,
}

/// The samples for one transaction.
#[derive(Default)]
pub(super) struct Load {
    messages: Vec<Message>,
    samples: Vec<Pending>,
    bytes: usize,
}

impl Load {
    fn push(&mut self, point: i32, version: i64, sample: &Sample) {
        let owned = Owned::new(sample, self.samples.last().map(|last| &last.sample));
        let text_bytes = if let Value::Text(text) = sample.value { text.len() } else { 0 };
        self.bytes += size_of::<Pending>() + text_bytes;
        let time = sample.time;
        let message = self.messages.len() as u32 - 1;
        self.samples.push(Pending { point, time, message, version, sample: owned });
    }

    /// Sorts the samples by point and time, and keeps only the latest write of each.
    fn settle(&mut self) {
        let samples = &mut self.samples;
        samples.sort_by_key(|pending| (pending.point, pending.time, pending.version));
        samples.dedup_by(|later, kept| {
            let is_same = (later.point, later.time) == (kept.point, kept.time);
            if is_same {
                std::mem::swap(later, kept);
            }
            is_same
        });
    }
}

/// Whether a row may be to blame for an error, so that fewer rows are worth trying. A statement that
/// was cancelled, or a session that was ended, is not.
pub(super) fn may_be_caused_by_a_row(error: &Error) -> bool {
    let is_survived = |said: &DbError| said.parsed_severity() == Some(Severity::Error);
    error
        .as_db_error()
        .is_some_and(|said| is_survived(said) && *said.code() != SqlState::QUERY_CANCELED)
}

impl Postgres {
    /// A source, which is added if it is new.
    pub(super) fn source(&mut self, name: &str) -> Result<Source> {
        let (source, _) = self.ids(name, &[])?;
        Ok(source)
    }

    /// A source and its points' ids, which are added if they are new. A name with a NUL has no id.
    fn ids(&mut self, source: &str, points: &[&str]) -> Result<(Source, Vec<Option<i32>>)> {
        let Self { session, names, .. } = self;
        if names.bytes > CACHE_BYTES_MAX {
            *names = Names::default();
        }
        let source: Arc<str> = source.into();
        if !names.sources.contains_key(&source) {
            let sql = "INSERT INTO sources (name) SELECT $1::text
                WHERE NOT EXISTS (SELECT FROM sources WHERE name = $1) ON CONFLICT DO NOTHING";
            session.change(sql, &[&&*source])?;
            let id = session.first("SELECT id FROM sources WHERE name = $1", &[&&*source])?;
            let id = id.ok_or_else(|| DatabaseError::new("a row of `sources` has vanished"))?;
            names.sources.insert(source.clone(), (id, HashMap::new()));
        }
        let (id, known) = names.sources.get_mut(&source).expect("it has just been added");
        let is_new = |name: &&str| !known.contains_key(*name) && !name.contains('\0');
        let new: Vec<_> = points.iter().copied().filter(is_new).collect();
        if !new.is_empty() {
            let sql =
                "INSERT INTO points (source, name) SELECT $1, given FROM unnest($2::text[]) given
                WHERE (SELECT id FROM points WHERE source = $1 AND name = given) IS NULL
                ORDER BY given ON CONFLICT DO NOTHING";
            session.change(sql, &[id, &new])?;
            let sql = "SELECT name, id FROM points WHERE source = $1 AND name = ANY ($2)";
            for row in session.all(sql, &[id, &new])? {
                let name: &str = row.try_get(0)?;
                names.bytes += CACHE_BYTES_PER_POINT + name.len();
                known.insert(name.into(), row.try_get(1)?);
            }
        }
        let ids = points.iter().map(|name| known.get(*name).copied()).collect();
        Ok((Source { id: *id, name: source }, ids))
    }

    fn boot_time(&self, source: i32, boot: i64) -> Result<Option<i64>> {
        let sql = "SELECT time FROM boots WHERE source = $1 AND boot = $2";
        self.session.first(sql, &[&source, &boot])
    }

    pub(super) fn put_samples(
        &mut self,
        source: &str,
        version: i64,
        boot: Option<u64>,
        samples: &[Written],
    ) -> Result<()> {
        let runs = samples.chunk_by(|one, other| one.sample.point == other.sample.point);
        let names: Vec<_> = runs.clone().map(|run| run[0].sample.point).collect();
        let (source, ids) = self.ids(source, &names)?;
        let mut offset = Some(0);
        if let Some(boot) = boot
            && let Some(times) = Written::times(samples)
        {
            self.widen_hole(Hole::UPTIMES, *times.start(), *times.end())?;
            offset = self.boot_time(source.id, boot.cast_signed())?;
        }
        let mut undated = Load::default();
        let load = if offset.is_some() { &mut self.load } else { &mut undated };
        load.messages.push(Message { source: source.clone(), version });
        for (id, run) in ids.into_iter().zip(runs) {
            for &Written { version, sample } in run {
                let time = sample.time.saturating_add(offset.unwrap_or(0));
                let sample = Sample { time, ..sample };
                match id {
                    Some(id) => load.push(id, version.cast_signed(), &sample),
                    None => {
                        let cause = "PostgreSQL cannot keep a point whose name holds a NUL";
                        Rejection::add(&mut self.rejections, &source.name, cause, &sample)
                    }
                }
            }
        }
        match boot {
            Some(boot) if offset.is_none() => self.put_undated(undated, &source, boot),
            _ => self.flush_if_full(),
        }
    }

    fn put_undated(&mut self, mut load: Load, source: &Source, boot: u64) -> Result<()> {
        let sql = "INSERT INTO undated AS was (boot, uptime, value, bits, quality, version, point, kind, text, raw)
            SELECT $1, extract(epoch FROM time) * 1000000000 + nanos, value, bits, quality, version,
                point, kind, text, raw FROM incoming
            ON CONFLICT (point, boot, uptime) DO UPDATE SET (value, bits, quality, version, kind, text, raw) =
                (excluded.value, excluded.bits, excluded.quality, excluded.version, excluded.kind,
                excluded.text, excluded.raw) WHERE excluded.version >= was.version";
        load.settle();
        self.session.transaction(|| {
            self.lock_sources(&load)?;
            self.copy("incoming", &load.samples.iter().collect::<Vec<_>>(), 0)??;
            self.session.change(sql, &[&boot.cast_signed()])
        })?;
        // Another hub may have dated that boot meanwhile.
        match self.boot_time(source.id, boot.cast_signed())? {
            Some(time) => self.date(&source.name, boot, time),
            None => Ok(()),
        }
    }

    /// Notes when a boot began, and moves its samples to where they belong.
    pub(super) fn date(&mut self, name: &str, boot: u64, time: i64) -> Result<()> {
        let source = self.source(name)?;
        let number = boot.cast_signed();
        let sql = "INSERT INTO boots VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.session.change(sql, &[&source.id, &number, &time])?;
        let filter = Filter { source: Some(name.to_owned()), undated: true, ..Filter::default() };
        let mut next = Some(Order::by_point());
        while let Some(order) = next {
            let mut page: Vec<(i64, Owned)> = Vec::new();
            next = self.read_page(&filter, order, &mut |stored: Stored| {
                if stored.boot == Some(boot) {
                    let sample = Owned::new(&stored.sample, page.last().map(|last| &last.1));
                    page.push((stored.version.cast_signed(), sample));
                }
            })?;
            let (versions, samples): (Vec<_>, Vec<_>) =
                page.iter().map(|(version, owned)| (*version, owned.sample())).unzip();
            let ids =
                self.ids(name, &samples.iter().map(|sample| sample.point).collect::<Vec<_>>())?.1;
            for ((&version, sample), id) in versions.iter().zip(&samples).zip(&ids) {
                self.load.messages.push(Message { source: source.clone(), version });
                let dated = Sample { time: sample.time.saturating_add(time), ..*sample };
                if let Some(id) = id {
                    self.load.push(*id, version, &dated);
                }
                self.flush_if_full()?;
            }
            if !page.is_empty() {
                self.flush()?;
                let uptimes: Vec<_> = samples.iter().map(|sample| sample.time).collect();
                let sql = "DELETE FROM undated WHERE boot = $1 AND (point, uptime, version) IN
                    (SELECT * FROM unnest($2::integer[], $3::bigint[], $4::bigint[]))";
                self.session.change(sql, &[&number, &ids, &uptimes, &versions])?;
            }
        }
        Ok(())
    }

    fn flush_if_full(&mut self) -> Result<()> {
        let Load { messages, bytes, .. } = &self.load;
        let is_full = *bytes >= LOAD_BYTES_MAX || messages.len() == LOAD_MESSAGES_MAX;
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Commits the samples that have gathered, and the position if there is a new one.
    pub(super) fn flush(&mut self) -> Result<()> {
        let mut load = std::mem::take(&mut self.load);
        let position = self.position.take();
        let [written, arrived] = position.map_or([None; 2], |position| {
            position.to_numbers().map(|number| Some(number.cast_signed()))
        });
        let advance = |arrival: i64| {
            let sql =
                "UPDATE hubs SET written = coalesce($2, written), arrived = coalesce($3, arrived),
                arrival = greatest($4, arrival) WHERE store = $1";
            self.session.change(sql, &[&self.store, &written, &arrived, &arrival])
        };
        if load.messages.is_empty() {
            return if position.is_some() { advance(0) } else { Ok(()) };
        }
        load.settle();
        let rejected = self.session.transaction(|| {
            self.session.run(&format!("SELECT pg_advisory_xact_lock_shared({ARRIVALS_LOCK})"))?;
            self.lock_sources(&load)?;
            let arrival = self.session.first("SELECT nextval('arrivals')", &[])?.unwrap_or(0);
            let rejected = self.insert(&load, arrival)?;
            advance(arrival + load.messages.len() as i64 - 1).map(|()| rejected)
        })?;
        for (pending, cause) in rejected {
            let source = &load.messages[pending.message as usize].source.name;
            Rejection::add(&mut self.rejections, source, &cause, &pending.sample.sample());
        }
        Ok(())
    }

    fn lock_sources(&self, load: &Load) -> Result<()> {
        let mut highest = BTreeMap::new();
        for Message { source, version } in &load.messages {
            let known = highest.entry(source.id).or_insert(*version);
            *known = (*known).max(*version);
        }
        let (ids, versions): (Vec<_>, Vec<_>) = highest.into_iter().unzip();
        let sql = "SELECT FROM sources WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE";
        self.session.change(sql, &[&ids])?;
        let sql = "UPDATE sources SET version = given.version
            FROM unnest($1::integer[], $2::bigint[]) given (id, version)
            WHERE sources.id = given.id AND sources.id = ANY ($1) AND sources.version < given.version";
        self.session.change(sql, &[&ids, &versions])
    }

    /// Inserts a load. Returns the samples that are rejected for good, each with its cause.
    fn insert<'l>(&self, load: &'l Load, arrival: i64) -> Result<Vec<(&'l Pending, String)>> {
        let crowded = self.crowded_points(load)?;
        let earliest = load.samples.iter().map(|pending| pending.time).min().unwrap_or(0);
        let deleted = Deleted::new(self.deletions_from(earliest)?);
        let is_wanted = |pending: &&Pending| {
            let source = &load.messages[pending.message as usize].source.name;
            !deleted.covers(source, pending.version.cast_unsigned(), &pending.sample.sample())
        };
        let (mut doubtful, mut plain): (Vec<_>, Vec<_>) = load
            .samples
            .iter()
            .filter(is_wanted)
            .partition(|pending| crowded.contains(&pending.point));
        self.session.run("SAVEPOINT plain")?;
        match self.copy("samples", &plain, arrival)? {
            Err(error) if may_be_caused_by_a_row(&error) => {
                self.session.run("ROLLBACK TO plain")?;
                doubtful.append(&mut plain);
            }
            copied => copied?,
        }
        if doubtful.is_empty() {
            return Ok(Vec::new());
        }
        self.copy("incoming", &doubtful, arrival)??;
        let mut rejected = Vec::new();
        for low in (0..doubtful.len() as i32).step_by(PUT_ROWS as usize) {
            let high = (low + PUT_ROWS).min(doubtful.len() as i32) - 1;
            for row in self.session.all("SELECT * FROM pg_temp.put($1, $2)", &[&low, &high])? {
                rejected.push((doubtful[row.try_get::<_, i32>(0)? as usize], row.try_get(1)?));
            }
        }
        Ok(rejected)
    }

    /// The points that have samples already, between the first and the last of their new ones.
    fn crowded_points(&self, load: &Load) -> Result<HashSet<i32>> {
        let runs = load.samples.chunk_by(|one, other| one.point == other.point);
        let ends = |run: &[Pending]| {
            (run[0].point, (row::split(run[0].time).0, row::split(run[run.len() - 1].time).0))
        };
        let (points, (firsts, lasts)): (Vec<_>, (Vec<_>, Vec<_>)) = runs.map(ends).unzip();
        let sql = "SELECT id FROM unnest($1::integer[], $2::timestamptz[], $3::timestamptz[]) given (id, low, high),
            LATERAL (SELECT FROM samples WHERE point = id AND time BETWEEN low AND high LIMIT 1) found";
        let rows = self.session.all(sql, &[&points, &firsts, &lasts])?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Copies samples into a table. The inner error is the server's.
    fn copy(
        &self,
        table: &str,
        samples: &[&Pending],
        arrival: i64,
    ) -> Result<std::result::Result<(), Error>> {
        let count = COLUMNS.len() - usize::from(table == "samples");
        let (names, types): (Vec<_>, Vec<_>) = COLUMNS.into_iter().take(count).unzip();
        let sql = format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", names.join(", "));
        self.session.wait(async {
            let sink = self.session.client.copy_in(&sql).await?;
            let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
            for (place, pending) in (0_i32..).zip(samples) {
                let sample = pending.sample.sample();
                let (time, nanos) = row::split(pending.time);
                let (value, kind, bits, text) = row::cells(sample.value);
                // A text column cannot hold a NUL, so such text is also kept as bytes.
                let with_nul = text.filter(|text| text.contains('\0'));
                let shown = with_nul.map(|text| text.replace('\0', "\u{fffd}"));
                let text = shown.as_deref().or(text);
                let raw = with_nul.map(str::as_bytes);
                let quality = i64::from(sample.quality);
                let arrival = arrival + i64::from(pending.message);
                let version = pending.version;
                #[rustfmt::skip]
                let row: [&(dyn ToSql + Sync); COLUMNS.len()] = [
                    &time, &nanos, &value, &kind, &bits, &text, &raw,
                    &quality, &version, &arrival, &pending.point, &place,
                ];
                writer.as_mut().write(&row[..count]).await?;
            }
            writer.finish().await.map(drop)
        })
    }
}
