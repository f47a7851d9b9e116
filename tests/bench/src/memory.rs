//! Memory with a large backlog, and the time to come back from `kill -9`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use postroad_client::{Client, QueueSettings};

use crate::figures::{ROUNDS, judge, spread};
use crate::peers::nats::JetStream;
use crate::peers::{Queue, redis::Redis};
use crate::race::send_to;
use crate::servers::Nats;
use crate::{IN_FLIGHT, node, verdict};

const MILLION: usize = 1_000_000;
const RESIDENT_MIB_MAX: f64 = 20.0;

/// Resident MiB once the backlog is in; and after each restart and one send, that and the milliseconds.
struct Row {
    filled: f64,
    restarts: Vec<[f64; 2]>,
}

impl Row {
    /// Returns the medians.
    fn print(&self, name: &str) -> [f64; 3] {
        let [resident, ms] =
            [0, 1].map(|at| spread(self.restarts.iter().map(|restart| restart[at])));
        println!("{name:24}{:>14.1}{:>14.1}{:>22}", self.filled, resident.0, ms.1);
        [self.filled, resident.0, ms.0]
    }
}

fn ms(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

async fn postroad(binary: &Path, backlog: usize) -> Result<Row> {
    let folder = node::scratch()?;
    let (mut process, address) = node::serve(binary, folder.path(), &[])?;
    let mut client = Client::connect(&address).await?;
    client.create_queue("bench", &QueueSettings::default()).await?;
    send_to(&mut client, "bench", backlog).await?;
    let mut row = Row { filled: node::resident_mib(&process.0)?, restarts: Vec::new() };
    for round in 1..=ROUNDS {
        drop(process);
        let start = Instant::now();
        let (restarted, address) = node::serve(binary, folder.path(), &[])?;
        process = restarted;
        client = Client::connect(&address).await?;
        send_to(&mut client, "bench", 1).await?;
        let time = ms(start);
        ensure!(client.queue("bench").await?.messages == (backlog + round) as u64, "some are lost");
        row.restarts.push([node::resident_mib(&process.0)?, time]);
    }
    Ok(row)
}

fn nats() -> Result<Row> {
    let mut server = Nats::new(node::scratch()?, "bench", "");
    let resident =
        |server: &Nats| node::resident_mib(server.process.as_ref().expect("it is running"));
    JetStream::with_stream(&server)?.send(MILLION, IN_FLIGHT)?;
    let mut row = Row { filled: resident(&server)?, restarts: Vec::new() };
    for _ in 0..ROUNDS {
        server.kill();
        let start = Instant::now();
        server.start();
        let mut client = JetStream::connect(&server)?;
        ensure!(client.messages()? >= MILLION, "some are lost");
        client.send(1, 1)?;
        row.restarts.push([resident(&server)?, ms(start)]);
    }
    Ok(row)
}

fn redis() -> Result<Row> {
    let folder = node::scratch()?;
    let mut redis = Redis::start(folder.path())?;
    redis.send(MILLION, IN_FLIGHT)?;
    let mut row = Row { filled: node::resident_mib(&redis.process.0)?, restarts: Vec::new() };
    for _ in 0..ROUNDS {
        drop(redis);
        let start = Instant::now();
        redis = Redis::start(folder.path())?;
        redis.send(1, 1)?;
        row.restarts.push([node::resident_mib(&redis.process.0)?, ms(start)]);
    }
    Ok(row)
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    println!("{:24}{:>14}{:>14}{:>22}", "Backlog", "MiB, filled", "restarted", "first send, ms");
    let one = postroad(&binary, MILLION).await?.print("Postroad, 1 million");
    let ten = postroad(&binary, 10 * MILLION).await?.print("Postroad, 10 million");
    let nats = nats()?.print("NATS, 1 million");
    redis()?.print("Redis, 1 million");
    let growth = (ten[0] / one[0]).max(ten[1] / one[1]);
    let is_small = one[1] <= RESIDENT_MIB_MAX;
    println!("Memory after a restart, target {RESIDENT_MIB_MAX} {}", verdict(is_small));
    println!(
        "Memory for 10 million to that for 1: {growth:.2}, target 1.1 {}",
        verdict(growth <= 1.1)
    );
    Ok(judge("NATS's restart with 1 million to ours with 10", nats[2] / ten[2], 1.0)
        && is_small
        && growth <= 1.1)
}
