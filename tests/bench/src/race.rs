//! Durable sends and drains, beside every peer.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use postroad_client::{Client, ClientOptions, QueueSettings, ReceiveOptions, SendOptions};
use tokio::runtime::Runtime;

use crate::figures::{ROUNDS, judge, spread};
use crate::peers::local::{Disk, Sqlite};
use crate::peers::mosquitto;
use crate::peers::nats::JetStream;
use crate::peers::rabbitmq::RabbitMq;
use crate::peers::{Queue, redis::Redis};
use crate::servers::Nats;
use crate::{BODY_BYTES, body, node};

/// How many are in flight. Each system is judged at the one that suits it better.
const WINDOWS: [usize; 2] = [1000, 8000];
const COLUMNS: [&str; 5] =
    ["send, 1,000", "send, 8,000", "drain, 1,000", "drain, 8,000", "one at a time"];
const SINGLES: usize = 3000;
/// Each one's name, whether its acknowledgement means synced, and about a second's worth of messages.
const SYSTEMS: [(&str, bool, usize); 7] = [
    ("Postroad", true, 504_000),
    ("Redis", true, 96_000),
    ("RabbitMQ", true, 32_000),
    ("NATS", false, 96_000),
    ("Mosquitto", false, 40_000),
    ("SQLite", true, 400_000),
    ("the disk", true, 400_000),
];

pub async fn send_to(client: &mut Client, address: &str, count: usize) -> Result<()> {
    let mut pipeline = client.pipeline(address, &SendOptions::default());
    let body = body();
    for _ in 0..count {
        pipeline.send(&body).await?;
    }
    Ok(pipeline.flush().await?)
}

struct Postroad<'r> {
    runtime: &'r Runtime,
    client: Client,
    address: String,
    _process: node::Process,
}

impl<'r> Postroad<'r> {
    fn start(runtime: &'r Runtime, binary: &Path, folder: &Path, in_flight: usize) -> Result<Self> {
        let (_process, address) = node::serve(binary, folder, &[])?;
        let mut options = ClientOptions::default();
        options.in_flight = in_flight;
        let mut client = runtime.block_on(Client::connect_with(&address, options))?;
        runtime.block_on(client.create_queue("bench", &QueueSettings::default()))?;
        Ok(Self { runtime, client, address, _process })
    }
}

impl Queue for Postroad<'_> {
    fn send(&mut self, count: usize, _: usize) -> Result<()> {
        self.runtime.block_on(send_to(&mut self.client, "bench", count))
    }

    fn drain(&mut self, mut count: usize, in_flight: usize) -> Result<()> {
        let mut options = ReceiveOptions::default();
        let body = body();
        let mut messages = Vec::new();
        options.count = in_flight;
        self.runtime.block_on(async {
            while count > 0 {
                messages =
                    self.client.acknowledge_and_receive(&messages, "bench", &options).await?;
                ensure!(messages.iter().all(|message| message.body() == body), "a body was wrong");
                count -= messages.len();
            }
            Ok(self.client.acknowledge(&messages).await?)
        })
    }
}

fn rate(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| count as f64 / start.elapsed().as_secs_f64())
}

/// Waits for the disk to finish with the last heat's files, which would be charged to the next.
fn settle() -> Result<()> {
    ensure!(Command::new("sync").status()?.success(), "sync failed");
    Ok(())
}

struct Race<'r> {
    runtime: &'r Runtime,
    binary: &'r Path,
    /// RabbitMQ takes too long to start for each round.
    rabbit: RabbitMq,
}

impl Race<'_> {
    /// The rates of sending and of draining, on a new store, so that no file is used again.
    fn heat(&self, system: &str, count: usize, in_flight: usize) -> Result<[f64; 2]> {
        let scratch = node::scratch()?;
        let folder = scratch.path();
        let nats = if system == "NATS" { Some(node::scratch()?) } else { None };
        let nats = nats.map(|folder| Nats::new(folder, "bench", ""));
        let mut queue: Box<dyn Queue> = match (system, &nats) {
            ("Postroad", _) => {
                Box::new(Postroad::start(self.runtime, self.binary, folder, in_flight)?)
            }
            ("Redis", _) => Box::new(Redis::start(folder)?),
            ("RabbitMQ", _) => Box::new(self.rabbit.channel()?),
            (_, Some(server)) => Box::new(JetStream::with_stream(server)?),
            ("Mosquitto", _) => Box::new(mosquitto::start(folder)?.with_absent_subscriber()?),
            ("SQLite", _) => Box::new(Sqlite::open(folder)?),
            _ => Box::new(Disk::open(folder, count)?),
        };
        settle()?;
        let sent = rate(count, || queue.send(count, in_flight))?;
        Ok([sent, rate(count, || queue.drain(count, in_flight.max(WINDOWS[0])))?])
    }

    fn round(&self, (system, _, count): (&str, bool, usize)) -> Result<[f64; 5]> {
        let few = self.heat(system, count, WINDOWS[0])?;
        let many = self.heat(system, count, WINDOWS[1])?;
        Ok([few[0], many[0], few[1], many[1], self.heat(system, SINGLES, 1)?[0]])
    }

    /// The command, from a file.
    fn lines(&self, file: &Path, count: usize) -> Result<f64> {
        let folder = node::scratch()?;
        let mut node = Postroad::start(self.runtime, self.binary, folder.path(), 1)?;
        let mut command = Command::new(self.binary);
        command.args(["send", "bench", "--node", &node.address, "--lines"]).arg(file);
        settle()?;
        let rate = rate(count, || Ok(command.stderr(Stdio::null()).status().map(drop)?))?;
        let queued = self.runtime.block_on(node.client.queue("bench"))?.messages;
        ensure!(queued == count as u64, "send --lines fell short");
        Ok(rate)
    }
}

pub fn run(runtime: &Runtime) -> Result<bool> {
    let binary = node::build()?;
    let folder = node::scratch()?;
    let count = SYSTEMS[0].2;
    let race = Race { runtime, binary: &binary, rabbit: RabbitMq::start(folder.path())? };
    let path = folder.path().join("lines");
    let mut file = std::fs::File::create(&path)?;
    file.write_all(&[&body()[..], b"\n"].concat().repeat(count)).and(file.sync_all())?;
    drop(race.rabbit.channel()?);
    let mut rounds = Vec::new();
    let mut lines = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(SYSTEMS.iter().map(|system| race.round(*system)).collect::<Result<Vec<_>>>()?);
        lines.push(race.lines(&path, count)?);
    }

    println!(
        "Messages a second, of {BODY_BYTES} bytes. Median (least-most) of {ROUNDS} rounds in turn."
    );
    println!("{:10}{:7}{}", "", "synced", COLUMNS.map(|column| format!("{column:>28}")).concat());
    let mut medians = Vec::new();
    for (at, (name, is_synced, _)) in SYSTEMS.into_iter().enumerate() {
        let row: [_; 5] =
            std::array::from_fn(|column| spread(rounds.iter().map(|round| round[at][column])));
        println!(
            "{name:10}{is_synced:<7}{}",
            row.each_ref().map(|cell| format!("{:>28}", cell.1)).concat()
        );
        medians.push(row.map(|cell| cell.0));
    }
    let [ours, redis, rabbit, .., disk] = medians[..] else { unreachable!("there are seven") };
    let best = |row: [f64; 5], first: usize| row[first].max(row[first + 1]);
    let lead = |first| best(ours, first) / best(redis, first).max(best(rabbit, first));
    let lines = spread(lines.into_iter());
    Ok(judge("Sending, to the fastest peer that syncs over a network", lead(0), 6.0)
        & judge("Draining, likewise", lead(2), 6.0)
        & judge(&format!("send --lines, {}, to Redis", lines.1), lines.0 / best(redis, 0), 4.0)
        & judge("One at a time, to Redis", ours[4] / redis[4], 1.25)
        & judge("One at a time, to the disk", ours[4] / disk[4], 0.7))
}
