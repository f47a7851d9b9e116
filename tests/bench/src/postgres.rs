//! A hub that loads its backlog into PostgreSQL, beside a plain `COPY` of the same rows.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use postroad_client::{Client, Sample, Value};
use tokio_postgres::NoTls;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::figures::{ROUNDS, compare, rate};
use crate::history::{POINTS, Pad, START_SECONDS};
use crate::node;
use crate::servers::Postgres;

const RATIO_MIN: f64 = 0.7;
const TRANSACTION_ROWS: usize = 100_000;
/// Each is a name, how many pads of 20 points report, and how many scans each gives at a time.
const SHAPES: [(&str, usize, usize); 2] =
    [("20 points, 300 scans at a time", 1, 300), ("200,000 points, 6 scans each", 10_000, 6)];
const SAMPLES: usize = 1_200_000;

/// A point's number, its time in seconds and its value, in the order in which a hub gets them.
type Row = (usize, i64, f64);

fn rows(pads: usize, scans: usize) -> Vec<Row> {
    let mut pad = Pad::new();
    let mut rows = Vec::new();
    for message in 0..SAMPLES / POINTS / scans {
        let start = rows.len();
        for second in message / pads * scans..(message / pads + 1) * scans {
            for (at, sample) in pad.scan(second as i64).iter().enumerate() {
                let Value::Float(value) = sample.value else {
                    unreachable!("a pad has only floats")
                };
                rows.push((message % pads * POINTS + at, START_SECONDS + second as i64, value));
            }
        }
        rows[start..].sort_by_key(|row| row.0);
    }
    rows
}

/// Both loaders load into a database that has their points, and one earlier sample of each.
async fn round(
    binary: &Path,
    server: &Postgres,
    rows: &[Row],
    message_rows: usize,
) -> Result<[f64; 3]> {
    let folder = node::scratch()?;
    let url = server.url("postgres");
    let names: Vec<_> = (0..=rows.iter().map(|row| row.0).max().unwrap_or(0))
        .map(|at| format!("P{at:06}"))
        .collect();
    let record = async |address: &str, rows: &[Row]| {
        let mut client = Client::connect(address).await?;
        let mut recorder = client.recorder();
        for rows in rows.chunks(message_rows) {
            let sample =
                |row: &Row| Sample::new(&names[row.0], row.1 * 1_000_000_000, Value::Float(row.2));
            recorder.record(&rows.iter().map(sample).collect::<Vec<_>>()).await?;
        }
        recorder.flush().await?;
        anyhow::Ok(client)
    };
    let start = |url: &str| {
        node::serve(binary, folder.path(), &["--set", &format!("HISTORY_DATABASE={url}")])
    };
    let (hub, address) = start(&url)?;
    let firsts: Vec<_> = (0..names.len()).map(|point| (point, 0, 0.0)).collect();
    record(&address, &firsts).await?.history_gaps().await?;
    // The hub keeps its connection, and is held up behind this lock while its backlog gathers.
    let (plain, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    plain
        .batch_execute("SET search_path = postroad; CHECKPOINT; BEGIN; LOCK TABLE samples")
        .await?;
    let mut client = record(&address, rows).await?;
    // A query is answered only once the database has caught up.
    let ours = rate(rows.len(), async || {
        plain.batch_execute("COMMIT").await?;
        Ok(client.history_gaps().await.map(drop)?)
    });
    let ours = ours.await?;
    drop(hub);
    let found = plain
        .query_one("SELECT count(*), pg_total_relation_size('samples') FROM samples", &[])
        .await?;
    ensure!(found.get::<_, i64>(0) as usize == rows.len() + names.len(), "some are missing");

    let reset = "CREATE TEMPORARY TABLE kept AS SELECT * FROM samples WHERE time = 'epoch';
        TRUNCATE samples; INSERT INTO samples SELECT * FROM kept";
    plain.batch_execute(reset).await?;
    plain.batch_execute("CHECKPOINT").await?;
    let theirs = rate(rows.len(), async || {
        let sql = "COPY samples (time, value, quality, version, arrival, point, nanos, kind) FROM STDIN (FORMAT binary)";
        #[rustfmt::skip]
        let types = [Type::TIMESTAMPTZ, Type::FLOAT8, Type::INT8, Type::INT8, Type::INT8, Type::INT4, Type::INT2, Type::INT2];
        for (arrival, rows) in (1_i64 << 40..).zip(rows.chunks(TRANSACTION_ROWS)) {
            let mut writer = pin!(BinaryCopyInWriter::new(plain.copy_in(sql).await?, &types));
            for (point, second, value) in rows {
                let time = SystemTime::UNIX_EPOCH + Duration::from_secs(*second as u64);
                let point = *point as i32 + 1;
                writer
                    .as_mut()
                    .write(&[&time, value, &0_i64, &arrival, &arrival, &point, &0_i16, &0_i16])
                    .await?;
            }
            writer.finish().await?;
        }
        Ok(())
    });
    let theirs = theirs.await?;
    plain.batch_execute("DROP SCHEMA postroad CASCADE").await?;
    Ok([ours, theirs, found.get::<_, i64>(1) as f64 / (rows.len() + names.len()) as f64])
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let server = Postgres::new(node::scratch()?);
    let mut is_met = true;
    println!(
        "Samples a second into PostgreSQL, of {SAMPLES}: a hub, a plain binary COPY, and the ratio."
    );
    for (name, pads, scans) in SHAPES {
        let rows = rows(pads, scans);
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(round(&binary, &server, &rows, scans * POINTS).await?);
        }
        is_met &= compare(name, rounds.iter().map(|round| [round[0], round[1]]), RATIO_MIN);
        println!("  {:.0} bytes a sample in the database, with its indexes", rounds[0][2]);
    }
    Ok(is_met)
}
