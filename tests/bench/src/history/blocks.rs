//! Bytes a sample at rest, for a folder of real files made longer, beside InfluxDB.
//!
//! A file is made 100 times longer by laying it end to end. Plain repeats would be learnt by any
//! coder that looks far enough back, so each later copy of a point's numbers is *resampled*: it is made
//! of runs of 16 to 64 of that point's own samples, each from a random place in the file.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postroad_client::{Client, Sample, Value};
use postroad_sql::Owned;

use super::line_protocol;
use super::size::{files_in, read};
use crate::servers::Engine;
use crate::{node, verdict};

const COPIES: i64 = 100;
const BYTES_MAX: f64 = 2.0;
/// InfluxDB compacts a shard fully once it has had no write for this long.
const INFLUXDB_SETTINGS: &str =
    "cache-snapshot-write-cold-duration = '2s'\ncompact-full-write-cold-duration = '4s'\n";

/// The samples of the longer file, a copy at a time. Each point has one sample for a time.
fn lengthened<'s>(samples: &[Sample<'s>]) -> Vec<Vec<Sample<'s>>> {
    let mut points: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for sample in samples {
        points.entry(sample.point).or_default().insert(sample.time, *sample);
    }
    let mut times: Vec<_> = samples.iter().map(|sample| sample.time).collect();
    times.sort_unstable();
    times.dedup();
    let period = times[times.len() - 1] - times[0]
        + times.get(1).map_or(1_000_000_000, |next| next - times[0]);
    let mut random = fastrand::Rng::with_seed(1);
    let copy = |number: i64| {
        let mut copy = Vec::new();
        for own in points.values() {
            let own: Vec<_> = own.values().collect();
            let mut run = 0..if number == 0 { own.len() } else { 0 };
            for sample in &own {
                if run.is_empty() {
                    let start = random.usize(..own.len());
                    run = start..start + random.usize(16..=64);
                }
                let value = own[run.next().unwrap_or(0) % own.len()].value;
                copy.push(Sample { time: sample.time + number * period, value, ..**sample });
            }
        }
        copy.sort_by_key(|sample| sample.time);
        copy
    };
    (0..COPIES).map(copy).collect()
}

/// Waits until a size is above zero and has stayed the same for `quiet`, and returns that.
async fn settled(quiet: Duration, mut size: impl FnMut() -> Result<u64>) -> Result<u64> {
    let mut last = (0, Instant::now());
    while last.0 == 0 || last.1.elapsed() < quiet {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let now = size()?;
        if now != last.0 {
            last = (now, Instant::now());
        }
    }
    Ok(last.0)
}

/// Has a node move all its samples into blocks, and returns the size of its database with its log.
pub async fn compact(client: &mut Client, folder: &Path) -> Result<u64> {
    client.history_gaps().await?;
    let database = rusqlite::Connection::open(folder.join("history.db"))?;
    settled(Duration::from_secs(2), || {
        let has_rows: bool =
            database.query_one("SELECT EXISTS (SELECT * FROM samples)", [], |row| row.get(0))?;
        let files = ["history.db", "history.db-wal"]
            .map(|name| folder.join(name).metadata().map_or(0, |file| file.len()));
        Ok(if has_rows { 0 } else { files.iter().sum() })
    })
    .await
}

async fn in_blocks(binary: &Path, copies: &[Vec<Sample<'_>>]) -> Result<u64> {
    let folder = node::scratch()?;
    let (_process, address) =
        node::serve(binary, folder.path(), &["--set", "HISTORY_COMPACT_AFTER=2s"])?;
    let mut client = Client::connect(&address).await?;
    for copy in copies {
        client.record(copy).await?;
    }
    let bytes = compact(&mut client, folder.path()).await?;
    let kept: u64 = client.history_points().await?.iter().map(|point| point.samples).sum();
    ensure!(
        kept as usize == copies.iter().map(Vec::len).sum::<usize>(),
        "some samples are missing"
    );
    Ok(bytes)
}

fn post(engine: &Engine, path: &str, body: &str) -> Result<()> {
    let mut stream = TcpStream::connect(&engine.address)?;
    write!(stream, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len())?;
    stream.write_all(body.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.0 20"), "InfluxDB answers {answer:.400}");
    Ok(())
}

/// The size of the files in a folder and below it whose names end so.
fn bytes_below(folder: &Path, ending: &str) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_below(&entry.path(), ending),
        Ok(found) if entry.file_name().to_string_lossy().ends_with(ending) => found.len(),
        _ => 0,
    };
    folder.read_dir().into_iter().flatten().flatten().map(size).sum()
}

/// InfluxDB at its best: one shard, fully compacted, and only its files of samples counted.
async fn in_influxdb(copies: &[Vec<Sample<'_>>]) -> Result<u64> {
    let engine = Engine::influxdb(node::scratch()?, INFLUXDB_SETTINGS);
    post(&engine, "/query?q=CREATE+DATABASE+d+WITH+SHARD+DURATION+5200w", "")?;
    // A CSV file has 20 between 19.5 and 20.5, and a field of InfluxDB has one type.
    for copy in copies {
        let typed = copy.iter().map(|sample| match sample.value {
            Value::Integer(whole) if !sample.point.contains(' ') => {
                Sample { value: Value::Float(whole as f64), ..*sample }
            }
            _ => *sample,
        });
        post(&engine, "/write?db=d", &line_protocol(&typed.collect::<Vec<_>>())?)?;
    }
    let folder = engine.folder.path();
    settled(Duration::from_secs(15), || {
        Ok(if bytes_below(folder, ".wal") + bytes_below(folder, ".tmp") > 0 {
            0
        } else {
            bytes_below(folder, ".tsm")
        })
    })
    .await
}

pub async fn run(folder: Option<&Path>) -> Result<bool> {
    let files = files_in(folder)?;
    let binary = node::build()?;
    println!("Bytes a sample at rest, with each file made {COPIES} times longer.");
    println!("{:40}{:>12}{:>12}{:>12}", "", "samples", "blocks", "InfluxDB");
    let mut logarithms = [0.0; 2];
    let mut is_smaller = true;
    for file in &files {
        let owned = read(file)?;
        let copies = lengthened(&owned.iter().map(Owned::sample).collect::<Vec<_>>());
        let count: usize = copies.iter().map(Vec::len).sum();
        let sizes = [in_blocks(&binary, &copies).await?, in_influxdb(&copies).await?];
        let [ours, theirs] = sizes.map(|bytes| bytes as f64 / count as f64);
        println!(
            "{:40}{count:>12}{ours:>12.3}{theirs:>12.3}",
            file.file_name().unwrap_or_default().to_string_lossy()
        );
        logarithms = [logarithms[0] + ours.ln(), logarithms[1] + theirs.ln()];
        is_smaller &= ours < theirs;
    }
    let [ours, theirs] = logarithms.map(|sum| (sum / files.len() as f64).exp());
    println!("{:52}{ours:>12.3}{theirs:>12.3}", "geometric mean");
    println!(
        "target {BYTES_MAX} {}; smaller than InfluxDB for each file {}",
        verdict(ours <= BYTES_MAX),
        verdict(is_smaller)
    );
    Ok(ours <= BYTES_MAX && is_smaller)
}
