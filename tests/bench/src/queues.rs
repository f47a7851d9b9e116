//! Express sends beside Mosquitto, and what it costs queues to share their files.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use postroad_client::{Client, Cursor, QueueSettings, ReceiveOptions, SendOptions};
use tempfile::TempDir;

use crate::figures::{ROUNDS, rate, spread};
use crate::node::{self, Process};
use crate::peers::Queue;
use crate::peers::mosquitto;
use crate::{BODY_BYTES, IN_FLIGHT, body, verdict};

/// This many messages fit in the default allowance of RAM.
const EXPRESS: usize = 200_000;
const INTERLEAVED: usize = 500_000;
const QUEUES: usize = 1000;
const SCATTERED: usize = 100;
/// Enough that each file's filter of lanes is full, and rules nothing out.
const CROWDING_QUEUES: usize = 256;

struct Bench {
    client: Client,
    names: Vec<String>,
    process: Process,
    folder: TempDir,
}

impl Bench {
    async fn start(binary: &Path, queues: usize) -> Result<Self> {
        let folder = node::scratch()?;
        let (process, address) = node::serve(binary, folder.path(), &[])?;
        let mut client = Client::connect(&address).await?;
        let names = (0..queues).map(|index| format!("bench{index}"));
        let names: Vec<_> = names.collect();
        for name in &names {
            client.create_queue(name, &QueueSettings::default()).await?;
        }
        Ok(Self { client, names, process, folder })
    }

    /// Sends `count` messages, each to the queue that `choose` gives for its number.
    async fn send(
        &mut self,
        count: usize,
        options: &SendOptions,
        body: &[u8],
        choose: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let mut pipeline = self.client.pipeline(&self.names[0], options);
        let mut last = 0;
        for queue in (0..count).map(choose) {
            if std::mem::replace(&mut last, queue) != queue {
                pipeline.switch(&self.names[queue], options).await?;
            }
            pipeline.send(body).await?;
        }
        Ok(pipeline.flush().await?)
    }

    /// Takes `batch` messages from each queue in turn, until `count` have been taken.
    async fn drain(&mut self, mut count: usize, batch: usize) -> Result<()> {
        let mut options = ReceiveOptions::default();
        let mut messages = Vec::new();
        let body = body();
        options.count = batch;
        for name in self.names.iter().cycle() {
            messages = self.client.acknowledge_and_receive(&messages, name, &options).await?;
            ensure!(messages.iter().all(|message| message.body() == body), "a body was wrong");
            count -= messages.len();
            if count == 0 {
                break;
            }
        }
        Ok(self.client.acknowledge(&messages).await?)
    }
}

pub async fn express() -> Result<bool> {
    let binary = node::build()?;
    let mut options = SendOptions::default();
    let mut rounds = Vec::new();
    options.express = true;
    for _ in 0..ROUNDS {
        let mut bench = Bench::start(&binary, 1).await?;
        let ours =
            rate(EXPRESS, async || bench.send(EXPRESS, &options, &body(), |_| 0).await).await?;
        ensure!(bench.client.queue("bench0").await?.messages == EXPRESS as u64, "some are missing");
        drop(bench.process);
        let mut broker = mosquitto::start(bench.folder.path())?.with_absent_subscriber()?;
        rounds.push((ours, rate(EXPRESS, async || broker.send(EXPRESS, IN_FLIGHT)).await?));
        broker.check_queued()?;
    }
    let (ours, our_text) = spread(rounds.iter().map(|round| round.0));
    let (theirs, their_text) = spread(rounds.iter().map(|round| round.1));
    let ratio = ours / theirs;
    println!(
        "Messages a second into RAM: {BODY_BYTES} bytes, {IN_FLIGHT} in flight, median (least-most)."
    );
    println!("Postroad, express  {our_text}\nMosquitto, QoS 1   {their_text}");
    println!("ratio {ratio:.1}, target 10 {}", verdict(ratio >= 10.0));
    Ok(ratio >= 10.0)
}

pub async fn interleaved() -> Result<bool> {
    let binary = node::build()?;
    let options = SendOptions::default();
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut round = Vec::new();
        for queues in [1, QUEUES] {
            let mut bench = Bench::start(&binary, queues).await?;
            // A stride that is prime to their number visits the queues in no helpful order.
            let send = rate(INTERLEAVED, async || {
                bench.send(INTERLEAVED, &options, &body(), |index| index * 377 % queues).await
            });
            let send = 1e9 / send.await?;
            let drain = 1e9
                / rate(INTERLEAVED, async || bench.drain(INTERLEAVED, INTERLEAVED / QUEUES).await)
                    .await?;
            round.push([send, drain, send + drain]);
        }
        rounds.push(round);
    }
    println!("Nanoseconds for each message of {BODY_BYTES} bytes, median (least-most).");
    println!("{:8}{:>20}{:>20}{:>7}", "", "1 queue", "1,000 queues", "ratio");
    let mut ratio = 0.0;
    for (row, name) in ["send", "drain", "both"].into_iter().enumerate() {
        let [(one, one_text), (many, many_text)] =
            [0, 1].map(|which| spread(rounds.iter().map(|round| round[which][row])));
        ratio = many / one;
        println!("{name:8}{one_text:>20}{many_text:>20}{ratio:>7.2}");
    }
    println!("A message's whole cost: target 2 {}", verdict(ratio <= 2.0));
    Ok(ratio <= 2.0)
}

/// The number of files, and the microseconds that it takes to read the scattered messages.
async fn read_scattered(
    binary: &Path,
    others: usize,
    body_bytes: usize,
) -> Result<(u64, (f64, String))> {
    let mut bench = Bench::start(binary, 1 + CROWDING_QUEUES).await?;
    let gap = others / SCATTERED + 1;
    // In runs, which makes the filling quicker and the reading no easier.
    let choose =
        |number: usize| if number % gap == gap / 2 { 0 } else { 1 + number / 16 % CROWDING_QUEUES };
    bench
        .send(others + SCATTERED, &SendOptions::default(), &vec![b'x'; body_bytes], choose)
        .await?;
    let files = bench.client.status().await?.store_bytes >> 22;
    let mut process = Some(bench.process);
    let mut options = ReceiveOptions::default();
    let mut times = Vec::new();
    options.count = SCATTERED;
    for _ in 0..ROUNDS {
        drop(process.take());
        let (restarted, address) = node::serve(binary, bench.folder.path(), &[])?;
        process = Some(restarted);
        let mut client = Client::connect(&address).await?;
        // The file that was open is indexed first, in the background.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let start = Instant::now();
        let found = client.browse("bench0", &mut Cursor::default(), &options).await?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
        ensure!(found.len() == SCATTERED, "some are missing");
    }
    Ok((files, spread(times.into_iter())))
}

pub async fn sparse() -> Result<bool> {
    let binary = node::build()?;
    let mut costs = Vec::new();
    println!("Reading a queue of {SCATTERED} messages scattered among others, after a restart.");
    println!("{:>12}{:>8}{:>26}", "others", "files", "microseconds");
    for (others, body_bytes) in [(1_000_000, 32), (1_000_000, 850), (10_000_000, 32)] {
        let (files, (time, text)) = read_scattered(&binary, others, body_bytes).await?;
        println!("{others:>12}{files:>8}{text:>26}");
        costs.push(time);
    }
    let ratio = costs[2] / costs[1];
    println!(
        "Ten times the messages in as many files: ratio {ratio:.2}, target 2 {}",
        verdict(ratio <= 2.0)
    );
    Ok(ratio <= 2.0)
}
