//! A database that compacts at any moment answers as one that never does.

use fastrand::Rng;
use postroad_core::history::{Sample, Value};

use super::*;
use crate::{Aggregation, Owned, Stored, copy};

const SECOND: i64 = 1_000_000_000;
const SOURCES: [&str; 2] = ["A.A", "B.B"];
const POINTS: [&str; 3] = ["flow", "level", "state"];
const SECONDS: i64 = 30_000;

fn open(folder: &tempfile::TempDir, name: &str) -> Sqlite {
    let database = Sqlite::open(&folder.path().join(name)).unwrap();
    database.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    database
}

/// Each sample's source, version and contents.
type Listed = Vec<(String, u64, String, i64, u32, u64)>;

fn list(listed: &mut Listed, Stored { source, version, sample, .. }: Stored) {
    let bits = match sample.value {
        Value::Float(float) => float.to_bits(),
        Value::Integer(integer) => integer.cast_unsigned() ^ 1 << 62,
        Value::Text(text) => text.len() as u64 ^ 1 << 61,
        other => (other == Value::Boolean(true)).into(),
    };
    listed.push((
        source.to_owned(),
        version,
        sample.point.to_owned(),
        sample.time,
        sample.quality,
        bits,
    ));
}

/// Reads to the end, and calls `between` after each page.
fn read(
    database: &mut Sqlite,
    filter: &Filter,
    order: Order,
    mut between: impl FnMut(&mut Sqlite),
) -> Listed {
    let mut listed = Vec::new();
    let mut next = Some(order);
    while let Some(order) = next {
        next = database.read(filter, order, &mut |stored| list(&mut listed, stored)).unwrap();
        between(database);
    }
    listed
}

fn everything(database: &mut Sqlite) -> Listed {
    read(database, &Filter::default(), Order::by_point(), |_| ())
}

fn aggregates(database: &mut Sqlite, filter: &Filter, length: i64) -> Vec<String> {
    let interval_of = |time: i64| time - time % length..=time - time % length + length - 1;
    let mut shown = Vec::new();
    let mut next = Some(Aggregation::default());
    while let Some(aggregation) = next {
        let page = aggregation.page(database, filter, &interval_of, &mut |point, start, all| {
            let figures =
                [all.sum(), all.mean(), all.least(), all.greatest(), all.first(), all.last()];
            shown.push(format!("{point:?} {start} {} {} {figures:?}", all.count(), all.is_good()));
        });
        next = page.unwrap();
    }
    shown
}

fn some_range(random: &mut Rng, seconds_max: i64) -> Range {
    let from = random.i64(0..SECONDS);
    from * SECOND..=(from + random.i64(0..seconds_max)) * SECOND
}

fn some_samples(random: &mut Rng) -> Vec<Owned> {
    let point = POINTS[random.usize(..3)];
    let seconds_max = [3, 300, 12_000][random.usize(..3)];
    let (from, to) = some_range(random, seconds_max).into_inner();
    let variant = random.i64(0..2);
    let sample = |second: i64| {
        let value = match (point, second % 1009) {
            ("state", 0) => Value::Text("stopped"),
            ("state", _) => Value::Boolean(second % 7 == variant),
            (_, 1) => Value::Float(f64::NAN),
            ("level", _) => Value::Integer(second * 3 % 17 + variant),
            _ => Value::Float((second * 7 % 1000 + variant) as f64 / 10.0),
        };
        let quality = [0, 0, 0, 1 << 30, 1 << 31][(second / 700 % 5) as usize];
        Owned::new(&Sample { point, time: second * SECOND, value, quality }, None)
    };
    (from / SECOND..=to / SECOND).step_by(random.usize(1..3)).map(sample).collect()
}

fn change(database: &mut Sqlite, random: &mut Rng, step: u64) {
    let source = SOURCES[usize::from(random.u8(..5) == 0)];
    // Some writes come long after later ones.
    let version = 100 + step - random.u64(..2) * random.u64(..20);
    match random.u8(..20) {
        0 => database.add_reset(source, step, version).unwrap(),
        1 => {
            while database
                .expire(random.i64(0..SECONDS / 8) * SECOND, i64::MAX, 1 << 20)
                .unwrap()
                .has_more
            {}
        }
        2 | 3 => {
            let pattern = ["f*", "*e*", "a.a/level"][random.usize(..3)].to_owned();
            let deletion = Deletion {
                source: source.into(),
                pattern,
                range: some_range(random, 5000),
                version,
            };
            deletion.carry_out(database, 1000).unwrap();
        }
        _ => {
            let samples = some_samples(random);
            let written: Vec<_> =
                samples.iter().map(|owned| Written { version, sample: owned.sample() }).collect();
            database.put(source, version, None, &written).unwrap();
        }
    }
    database.commit().unwrap();
}

fn compare(rows: &mut Sqlite, mixed: &mut Sqlite, random: &mut Rng, now: i64) {
    assert!(everything(rows) == everything(mixed));
    assert_eq!(rows.points(("", "")).unwrap(), mixed.points(("", "")).unwrap());
    let range = some_range(random, SECONDS);
    let filter = Filter { range: Some(range.clone()), ..Filter::default() };
    let length = [7, 900, 3600, 86_400][random.usize(..4)] * SECOND;
    assert!(aggregates(rows, &filter, length) == aggregates(mixed, &filter, length));
    let cursor = random.i64(0..=rows.arrival);
    let [expected, found] = [(rows, i64::MIN), (mixed, now)].map(|(database, time)| {
        let compact = |database: &mut Sqlite| _ = database.compact(time, 9000).unwrap();
        let mut listed = read(database, &Filter::default(), Order::after(cursor), compact);
        listed.sort();
        database.latest(&filter, ("", ""), &mut |stored| list(&mut listed, stored)).unwrap();
        database
            .scan(("A.A", "flow"), range.clone(), 9000, &mut |stored| list(&mut listed, stored))
            .unwrap();
        database.commit().unwrap();
        (listed, database.count(("A.A", "level"), range.clone()).unwrap())
    });
    assert!(expected == found);
}

#[test]
fn blocks_change_no_answer_through_late_writes_resets_deletions_expiry_and_crashes() {
    for seed in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let mut rows = open(&folder, "rows.db");
        let mut mixed = open(&folder, "mixed.db");
        let mut random = Rng::with_seed(seed);
        for step in 0..90 {
            change(&mut rows, &mut random.clone(), step);
            change(&mut mixed, &mut random, step);
            let now = step as i64 * SECOND;
            mixed.mark_arrivals(now, Duration::ZERO).unwrap();
            for _ in 0..random.usize(..5) {
                mixed.compact(now - random.i64(0..3) * SECOND, random.usize(1..20_000)).unwrap();
            }
            if random.u8(..8) == 0 {
                drop(mixed);
                mixed = open(&folder, "mixed.db");
            }
            mixed.commit().unwrap();
            if step % 10 == 9 {
                compare(&mut rows, &mut mixed, &mut random, now);
            }
        }
        mixed.mark_arrivals(1000 * SECOND, Duration::ZERO).unwrap();
        while mixed.compact(1000 * SECOND, 20_000).unwrap().has_more {}
        compare(&mut rows, &mut mixed, &mut random, 0);
        assert_eq!(mixed.number("SELECT count(*) FROM history", []).unwrap(), Some(0));
        mixed.blocks().check().unwrap();

        let mut target = open(&folder, "target.db");
        let mut source = Sqlite::open_to_read(&folder.path().join("mixed.db")).unwrap();
        let copied = copy(&mut source, "", &mut target, &mut |_| ()).unwrap();
        assert_eq!(copied.samples, everything(&mut rows).len() as u64);
        assert_eq!(copy(&mut source, "", &mut target, &mut |_| ()).unwrap().samples, 0);
    }
}

#[test]
fn only_what_arrived_long_enough_ago_is_compacted_and_a_changed_block_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let mut database = open(&folder, "history.db");
    let text = "x".repeat(60_000);
    for (now, value) in [(10, Value::Text(&text)), (20, Value::Integer(1))] {
        let sample =
            |time| Written { version: 1, sample: Sample::new("p", now * 100 + time, value) };
        database.put("A.A", 1, None, &(0..20).map(sample).collect::<Vec<_>>()).unwrap();
        database.mark_arrivals(now, Duration::ZERO).unwrap();
    }
    while database.compact(19, 1000).unwrap().has_more {}
    assert_eq!(database.number("SELECT min(time) FROM history", []).unwrap(), Some(2000));
    assert_eq!(everything(&mut database).len(), 40);
    database
        .change(
            "UPDATE blocks SET body = unhex('00' || substr(hex(body), 3)) WHERE first = 1000",
            [],
        )
        .unwrap();
    database.commit().unwrap();
    drop(database);
    let found = Sqlite::check(&folder.path().join("history.db")).unwrap_err();
    assert!(found.to_string().starts_with("a block of 3 samples of A.A/p is damaged, from 1970"));

    let mut database = open(&folder, "history.db");
    let again = Written { version: 2, sample: Sample::new("p", 1000, Value::Integer(1)) };
    database.put("A.A", 2, None, &[again]).unwrap();
    assert_eq!((everything(&mut database).len(), database.rejected().unwrap()), (38, 1));
}

#[test]
fn a_deleted_sample_stays_deleted_until_it_is_written_again_or_its_source_is_reset() {
    let folder = tempfile::tempdir().unwrap();
    let mut database = open(&folder, "history.db");
    let is_taken = |database: &mut Sqlite, version| {
        let sample = Sample::new("p", 5, Value::Integer(1));
        database.put("A.A", version, None, &[Written { version, sample }]).unwrap();
        !everything(database).is_empty()
    };
    let deletion =
        |version| Deletion { source: "A.A".into(), pattern: "?".into(), range: 5..=5, version };
    assert!(is_taken(&mut database, 10));
    assert_eq!(deletion(20).carry_out(&mut database, 9).unwrap(), 1);
    assert!(!is_taken(&mut database, 10) && is_taken(&mut database, 21));
    assert_eq!(deletion(20).carry_out(&mut database, 9).unwrap(), 0);
    assert_eq!(deletion(9000).carry_out(&mut database, 9).unwrap(), 1);
    database.add_reset("A.A", 1, 30).unwrap();
    assert!(!is_taken(&mut database, 21) && is_taken(&mut database, 31));
}

#[test]
fn after_a_reset_no_version_from_before_it_outweighs_a_later_write_in_a_copy_either() {
    let folder = tempfile::tempdir().unwrap();
    let [mut database, mut target] = ["history.db", "target.db"].map(|name| open(&folder, name));
    let write = |database: &mut Sqlite, version, time| {
        let sample = Sample::new("p", time, Value::Integer(version as i64));
        database.put("A.A", version, None, &[Written { version, sample }]).unwrap();
    };
    write(&mut database, 9000, 1);
    copy(&mut database, "", &mut target, &mut |_| ()).unwrap();
    write(&mut database, 9001, 2);
    database.add_reset("A.A", 1, 30).unwrap();
    write(&mut database, 31, 1);
    assert_eq!(database.versions().unwrap(), [("A.A".to_owned(), 31)]);
    copy(&mut database, "", &mut target, &mut |_| ()).unwrap();
    [&mut database, &mut target].into_iter().for_each(|each| write(each, 32, 2));
    assert_eq!(everything(&mut target), everything(&mut database));
}

#[test]
fn a_sample_that_is_dated_years_ahead_has_a_block_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let mut database = open(&folder, "history.db");
    let sample = |second| Written {
        version: 1,
        sample: Sample::new("p", second * SECOND, Value::Integer(1)),
    };
    database
        .put("A.A", 1, None, &(0..100).chain([2_000_000_000]).map(sample).collect::<Vec<_>>())
        .unwrap();
    database.mark_arrivals(0, Duration::ZERO).unwrap();
    while database.compact(0, 1000).unwrap().has_more {}
    assert_eq!(database.number("SELECT max(samples) FROM blocks", []).unwrap(), Some(100));
}
