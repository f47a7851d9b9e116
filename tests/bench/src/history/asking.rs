//! How long questions about history take, and what many points cost a load.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use postroad_client::{Client, Sample, Value};

use super::START_SECONDS;
use super::blocks::compact;
use crate::figures::{ROUNDS, compare, spread};
use crate::{node, verdict};

const YEAR_SECONDS: usize = 365 * 86_400;
const MANY_POINTS: usize = 100_000;
const LOADED_SAMPLES: usize = 2_000_000;
const WRITE_SAMPLES: usize = 10_000;

/// Records so many samples, a scan of all the points each second, and waits until the database has them.
async fn load(client: &mut Client, points: usize, samples: usize) -> Result<()> {
    let names: Vec<_> =
        (0..points).map(|at| format!("PAD{:04}.TAG{:02}", at / 20, at % 20)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut hundredths = vec![5000; points];
    let mut recorder = client.recorder();
    for start in (0..samples).step_by(WRITE_SAMPLES) {
        let sample = |at: usize| {
            hundredths[at % points] += random.i64(-8..=8);
            let time = (START_SECONDS + (at / points) as i64) * 1_000_000_000;
            Sample::new(
                &names[at % points],
                time,
                Value::Float(hundredths[at % points] as f64 / 100.0),
            )
        };
        recorder
            .record(&(start..samples.min(start + WRITE_SAMPLES)).map(sample).collect::<Vec<_>>())
            .await?;
    }
    recorder.flush().await?;
    drop(recorder);
    // A query is answered only once the database has caught up.
    Ok(client.history_gaps().await.map(drop)?)
}

/// Prints how long a command takes, and says whether that is under a second.
fn time(binary: &Path, address: &str, arguments: &str, lines: usize) -> Result<bool> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let output =
            Command::new(binary).args(arguments.split(' ')).args(["--node", address]).output()?;
        rounds.push(start.elapsed().as_secs_f64() * 1000.0);
        let found = output.stdout.iter().filter(|byte| **byte == b'\n').count();
        ensure!(found.abs_diff(lines) <= 2, "{arguments} has printed {found} lines");
    }
    let (median, text) = spread(rounds.into_iter());
    println!("{arguments}: {text} ms, target 1000 {}", verdict(median < 1000.0));
    Ok(median < 1000.0)
}

pub async fn questions() -> Result<bool> {
    let binary = node::build()?;
    let hourly = "history export --every 1h --aggregate mean";
    let in_india = format!("{hourly} --timezone Asia/Kolkata");
    let mut is_met = true;
    for (points, samples, commands, lines) in [
        (1, YEAR_SECONDS, &[hourly, &in_india][..], 365 * 24),
        (MANY_POINTS, 10 * MANY_POINTS, &["history latest"], MANY_POINTS),
    ] {
        let folder = node::scratch()?;
        let (process, address) =
            node::serve(&binary, folder.path(), &["--set", "HISTORY_COMPACT_AFTER=2s"])?;
        let mut client = Client::connect(&address).await?;
        load(&mut client, points, samples).await?;
        compact(&mut client, folder.path()).await?;
        drop(process);
        let (process, address) = node::serve(&binary, folder.path(), &[])?;
        println!("From blocks of {samples} samples, of {points} points:");
        let before = node::resident_mib(&process.0)?;
        for command in commands {
            is_met &= time(&binary, &address, command, lines)?;
        }
        println!(
            "the node's memory went from {before:.0} to {:.0} MiB",
            node::resident_mib(&process.0)?
        );
    }
    Ok(is_met)
}

pub async fn points() -> Result<bool> {
    let binary = node::build()?;
    let rate = async |points| {
        let folder = node::scratch()?;
        let (_process, address) = node::serve(&binary, folder.path(), &[])?;
        let mut client = Client::connect(&address).await?;
        crate::figures::rate(LOADED_SAMPLES, async || {
            load(&mut client, points, LOADED_SAMPLES).await
        })
        .await
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([rate(MANY_POINTS).await?, rate(20).await?]);
    }
    println!("Samples a second from a client into a new database, of {LOADED_SAMPLES}.");
    Ok(compare("100,000 points against 20", rounds.into_iter(), 0.5))
}
