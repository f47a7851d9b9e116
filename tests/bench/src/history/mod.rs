//! History: bytes a sample, bytes a month, and the rate from a file to another node's database.

pub mod asking;
pub mod blocks;
pub mod metered;
pub mod size;

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flate2::write::GzEncoder;
use postroad_client::{Client, Sample, Value};
use postroad_sql::Sqlite;

use crate::figures::{ROUNDS, rate, spread};
use crate::{node, verdict};

const SCANS: usize = 100_000;
const SAMPLES: usize = SCANS * POINTS;
pub const POINTS: usize = 20;
const TRANSACTION_ROWS: usize = 50_000;
const RATIO_MIN: f64 = 0.5;
pub const START_SECONDS: i64 = 1_750_000_000;

/// A well pad's points, each of which wanders by a few hundredths from scan to scan.
pub struct Pad {
    names: Vec<String>,
    hundredths: Vec<i64>,
    random: fastrand::Rng,
}

impl Pad {
    pub fn new() -> Self {
        let kinds = ["PRESSURE", "TEMPERATURE", "FLOW", "RPM", "CURRENT"];
        let names = (0..POINTS).map(|at| format!("PUMP{}.{}", at / 5 + 1, kinds[at % 5])).collect();
        let mut random = fastrand::Rng::with_seed(1);
        Self { names, hundredths: (0..POINTS).map(|_| random.i64(100..20_000)).collect(), random }
    }

    pub fn scan(&mut self, seconds: i64) -> Vec<Sample<'_>> {
        self.hundredths.iter_mut().for_each(|value| *value += self.random.i64(-8..=8));
        let time = (START_SECONDS + seconds) * 1_000_000_000;
        let values = self.hundredths.iter().map(|value| Value::Float(*value as f64 / 100.0));
        self.names.iter().zip(values).map(|(name, value)| Sample::new(name, time, value)).collect()
    }
}

/// The samples as line protocol, with the fields of one key and time on a line.
fn line_protocol(samples: &[Sample]) -> Result<String> {
    fn parts<'s>(sample: &Sample<'s>) -> (&'s str, &'s str) {
        sample.point.rsplit_once(' ').unwrap_or(("m", sample.point))
    }
    let mut text = String::new();
    for line in
        samples.chunk_by(|one, other| (parts(one).0, one.time) == (parts(other).0, other.time))
    {
        text += parts(&line[0]).0;
        for (at, sample) in line.iter().enumerate() {
            write!(text, "{}{}=", if at == 0 { ' ' } else { ',' }, parts(sample).1)?;
            match sample.value {
                Value::Float(value) => write!(text, "{value}"),
                Value::Integer(value) => write!(text, "{value}i"),
                Value::Boolean(value) => write!(text, "{value}"),
                Value::Text(value) => write!(text, "{value:?}"),
                _ => unreachable!("this version has no other kind of value"),
            }?;
        }
        writeln!(text, " {}", line[0].time)?;
    }
    Ok(text)
}

fn gzipped(samples: &[Sample]) -> Result<usize> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(line_protocol(samples)?.as_bytes())?;
    Ok(encoder.finish()?.len())
}

/// Imports a file at a new source, which dials the hub at `via`, and waits until the hub's database
/// has all of it. Returns how long that took, and how many samples it has.
async fn forward(binary: &Path, file: &Path, hub: &str, via: &str) -> Result<(Duration, u64)> {
    let folder = node::scratch()?;
    let peer = format!("HQ.HUB={via}");
    let flags = ["--name", "FIELD.WELL7", "--peer", &peer, "--forward", "HQ.HUB"];
    let (_process, address) = node::serve(binary, folder.path(), &flags)?;
    let mut source = Client::connect(&address).await?;
    let mut hub = Client::connect(hub).await?;
    let mut import = Command::new(binary);
    let start = Instant::now();
    import.args(["history", "import", "--keep-last", "--node", &address]).arg(file);
    let imported = import.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    ensure!(imported.success(), "cannot import {}", file.display());
    source.flush_history().await?;
    while source.status().await?.forwarding.iter().any(|forward| forward.messages > 0) {
        ensure!(start.elapsed() < Duration::from_secs(600), "the backlog does not drain");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    // A query is answered only once the database has caught up.
    ensure!(hub.history_gaps().await?.is_empty() && source.history_gaps().await?.is_empty());
    let elapsed = start.elapsed();
    let count = async |client: &mut Client| {
        anyhow::Ok(client.history_points().await?.iter().map(|point| point.samples).sum::<u64>())
    };
    let arrived = count(&mut hub).await?;
    ensure!(arrived == count(&mut source).await?, "the hub lacks some of {}", file.display());
    Ok((elapsed, arrived))
}

/// Rows that are already in memory, through one prepared statement, with the node's own settings.
async fn plain_inserts(values: &[f64]) -> Result<f64> {
    let folder = node::scratch()?;
    let path = folder.path().join("history.db");
    drop(Sqlite::open(&path)?);
    let database = rusqlite::Connection::open(path)?;
    database.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -16384")?;
    let mut insert = database.prepare("INSERT INTO samples VALUES (?, ?, ?, 0, NULL, 0, ?, ?)")?;
    rate(values.len(), async || {
        for (arrival, rows) in (0_i64..).zip(values.chunks(TRANSACTION_ROWS)) {
            database.execute_batch("BEGIN")?;
            for (at, value) in (arrival * TRANSACTION_ROWS as i64..).zip(rows) {
                let time = (START_SECONDS + at / POINTS as i64) * 1_000_000_000;
                insert.execute((at % POINTS as i64, time, value, time / 1000, arrival))?;
            }
            database.execute_batch("COMMIT")?;
        }
        Ok(())
    })
    .await
}

pub async fn import() -> Result<bool> {
    let binary = node::build()?;
    let folder = node::scratch()?;
    let mut pad = Pad::new();
    let mut text = format!("time,{}", pad.names.join(","));
    let mut values = Vec::new();
    for second in 0..SCANS as i64 {
        let scan = pad.scan(second);
        write!(text, "\n{}", postroad_formats::format_time(scan[0].time))?;
        for sample in scan {
            let Value::Float(value) = sample.value else { unreachable!("a pad has only floats") };
            write!(text, ",{:.2}", values.push_mut(value))?;
        }
    }
    let file = folder.path().join("pad.csv");
    std::fs::write(&file, text + "\n")?;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let folder = node::scratch()?;
        let (hub, address) = node::serve(&binary, folder.path(), &["--name", "HQ.HUB"])?;
        let (elapsed, arrived) = forward(&binary, &file, &address, &address).await?;
        ensure!(arrived == SAMPLES as u64, "only {arrived} samples arrived");
        drop((hub, folder));
        rounds.push((SAMPLES as f64 / elapsed.as_secs_f64(), plain_inserts(&values).await?));
    }
    let ours = spread(rounds.iter().map(|round| round.0));
    let theirs = spread(rounds.iter().map(|round| round.1));
    let ratio = ours.0 / theirs.0;
    println!("Samples a second, of {SAMPLES}. Median (least-most) of {ROUNDS} alternating rounds.");
    println!("{:44}{:>28}", "from a CSV file to both nodes' databases", ours.1);
    println!("{:44}{:>28}", "plain inserts into one", theirs.1);
    println!("ratio {ratio:.2}, target {RATIO_MIN} {}", verdict(ratio >= RATIO_MIN));
    Ok(ratio >= RATIO_MIN)
}
