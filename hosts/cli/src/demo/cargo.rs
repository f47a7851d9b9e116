//! What the demo carries: a file's lines as messages, or its samples as history.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{Cursor, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use postroad_client::{Client, HistoryQuery, ReceiveOptions, SendOptions};
use postroad_formats::{Options, Plan, ReadError, format_time};
use postroad_sql::Owned;

use super::{QUEUE, RECEIVER};
use crate::lines::{self, Lines};
use crate::show;

const GENERATED_ROWS: i64 = 20_000;
/// The demo keeps its input in memory, to compare it.
const INPUT_BYTES_MAX: usize = 64 << 20;
const SAMPLES_MAX: u64 = 4 << 20;

/// A CSV file of two smooth curves, a row each second.
pub fn generate() -> Vec<u8> {
    let mut text = "time,pressure,temperature\n".to_owned();
    for second in 0..GENERATED_ROWS {
        let time = format_time((1_700_000_000 + second) * 1_000_000_000);
        let pressure = 38.0 + (second as f64 / 90.0).sin();
        let temperature = 68.0 + (second as f64 / 700.0).cos();
        let _ = writeln!(text, "{time},{pressure:.4},{temperature:.3}");
    }
    text.into_bytes()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = lines::open(path)?.take(INPUT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes);
    ensure!(
        read.with_context(|| format!("cannot read {}", path.display()))? <= INPUT_BYTES_MAX,
        "the demo takes at most 64 MiB; `postroad send --lines` and `history import` have no limit"
    );
    Ok(bytes)
}

pub enum Cargo {
    Lines(Vec<Vec<u8>>),
    Samples(Vec<Owned>),
}

impl Cargo {
    pub fn lines(file: &[u8]) -> Result<Self> {
        let mut source = Lines::new(Box::new(Cursor::new(file.to_vec())), 4 << 20);
        let mut lines = Vec::new();
        while let Some(block) = source.next_block()? {
            lines.extend(block.lines().map(<[u8]>::to_vec));
        }
        ensure!(!lines.is_empty(), "the file has no lines to send");
        Ok(Self::Lines(lines))
    }

    /// The first few million samples, if it is a file of measurements.
    pub fn samples(file: &[u8]) -> Result<Self, ReadError> {
        let mut options = Options::default();
        // Any rows will do for a demonstration, whose nodes are thrown away.
        options.keep_last = true;
        let mut reader = Plan::survey(&mut Cursor::new(file), &options)?.reader(file);
        let mut samples = Vec::new();
        while (samples.len() as u64) < SAMPLES_MAX
            && let Some(sample) = reader.next_sample()?
        {
            samples.push(Owned::new(&sample, samples.last()));
        }
        Ok(Self::Samples(samples))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Lines(lines) => lines.len(),
            Self::Samples(samples) => samples.len(),
        }
    }

    pub fn describe(&self) -> String {
        let noun = if matches!(self, Self::Lines(_)) { "message" } else { "sample" };
        show::counted(self.count() as u64, noun)
    }

    /// Roughly what it will take on the link.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Lines(lines) => lines.iter().map(|line| line.len() + 50).sum(),
            Self::Samples(samples) => samples.len(),
        }
    }

    pub async fn send(&self, client: &mut Client, part: std::ops::Range<usize>) -> Result<()> {
        match self {
            Self::Lines(lines) => {
                let address = format!("{RECEIVER}/{QUEUE}");
                let mut pipeline = client.pipeline(&address, &SendOptions::default());
                for line in &lines[part] {
                    pipeline.send(line).await?;
                }
                Ok(pipeline.flush().await?)
            }
            Self::Samples(samples) => {
                client.record(&samples[part].iter().map(Owned::sample).collect::<Vec<_>>()).await?;
                Ok(client.flush_history().await.map(drop)?)
            }
        }
    }

    /// How much of it the receiver has.
    pub async fn arrived(&self, client: &mut Client) -> Result<u64> {
        Ok(match self {
            Self::Lines(_) => client.queue(QUEUE).await?.messages,
            Self::Samples(_) => {
                client.history_points().await?.iter().map(|point| point.samples).sum()
            }
        })
    }

    /// Takes all that the receiver has, and fails at the first difference from what was sent.
    pub async fn compare(&self, client: &mut Client) -> Result<String> {
        Ok(match self {
            Self::Lines(lines) => {
                compare_lines(client, lines).await?;
                format!("all {} arrived exactly once and in order", self.describe())
            }
            Self::Samples(samples) => {
                let replaced = match samples.len() - compare_samples(client, samples).await? {
                    0 => String::new(),
                    count => format!(" ({count} replaced earlier ones of the same point and time)"),
                };
                format!("all {} arrived, to the bit{replaced}", self.describe())
            }
        })
    }
}

async fn compare_lines(client: &mut Client, lines: &[Vec<u8>]) -> Result<()> {
    let mut options = ReceiveOptions::default();
    let mut expected = lines.iter().enumerate();
    options.count = 1000;
    options.wait = Some(Duration::ZERO);
    loop {
        let messages = client.receive(QUEUE, &options).await?;
        if messages.is_empty() {
            let missing = expected.len();
            ensure!(missing == 0, "DIFFERENT: the last {missing} lines did not arrive");
            return Ok(());
        }
        for message in &messages {
            let (at, line) =
                expected.next().context("DIFFERENT: more messages arrived than were sent")?;
            ensure!(
                message.body() == line,
                "DIFFERENT: message {} is not line {0} of what was sent",
                at + 1
            );
        }
        client.acknowledge(&messages).await?;
    }
}

/// Returns how many there are, once later ones have replaced earlier.
async fn compare_samples(client: &mut Client, samples: &[Owned]) -> Result<usize> {
    let latest: BTreeMap<_, _> = samples
        .iter()
        .map(Owned::sample)
        .map(|sample| ((sample.point, sample.time), sample))
        .collect();
    let mut export = client.export_history(&HistoryQuery::default());
    let mut expected = latest.values();
    while let Some(page) = export.next_page().await? {
        for found in page.samples().map(|sourced| sourced.sample) {
            let sent = expected.next();
            ensure!(sent == Some(&found), "DIFFERENT: {found:?} arrived, and {sent:?} was sent");
        }
    }
    ensure!(expected.len() == 0, "DIFFERENT: the last {} samples did not arrive", expected.len());
    Ok(latest.len())
}
