//! The longest that a one-at-a-time sender waits beside each of the heaviest jobs of other clients.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use postroad_client::{Client, QueueSettings, ReceiveOptions, SendOptions};

use crate::race::send_to;
use crate::{body, node, verdict};

const WAIT_MAX: Duration = Duration::from_millis(250);
const QUEUE: &str = "bench";
const STREAMED: usize = 3_000_000;
const TRANSACTION: usize = 40_000_000;
const RECEIVERS: usize = 200;
const SEARCHED: usize = 50_000;
const STRANDED: usize = 2_000_000;

#[derive(Clone, Copy)]
enum Load {
    Nothing,
    Subscriber,
    Transaction,
    Receivers,
    Removal,
}

impl Load {
    const ALL: [Self; 5] =
        [Self::Nothing, Self::Subscriber, Self::Transaction, Self::Receivers, Self::Removal];

    fn describe(self) -> String {
        match self {
            Self::Nothing => "nothing".to_owned(),
            Self::Subscriber => format!("{STREAMED} messages through an ack:auto subscriber"),
            Self::Transaction => format!("a transaction of {TRANSACTION}"),
            Self::Receivers => {
                format!("{RECEIVERS} receivers by correlation id, behind {SEARCHED}")
            }
            Self::Removal => format!("removing a peer with {STRANDED} waiting"),
        }
    }

    async fn prepare(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Receivers => {
                send_to(client, QUEUE, SEARCHED).await?;
                for number in 0..RECEIVERS {
                    let mut options = SendOptions::default();
                    options.correlation_id = number.to_string();
                    client.send_with(QUEUE, &body(), &options).await?;
                }
                Ok(())
            }
            Self::Removal => send_to(client, "SHIP.SUNK/bench", STRANDED).await,
            _ => Ok(()),
        }
    }

    async fn run(self, client: &mut Client, address: &str) -> Result<()> {
        match self {
            Self::Nothing => tokio::time::sleep(Duration::from_secs(5)).await,
            Self::Subscriber => {
                let subscriber = subscribe(client.status().await?.stomp.context("no STOMP")?);
                send_to(client, QUEUE, STREAMED).await?;
                join(subscriber)?;
            }
            Self::Transaction => {
                let mut transaction = client.transaction().await?;
                for _ in 0..TRANSACTION {
                    transaction.send(QUEUE, b"8 bytes.").await?;
                }
                transaction.commit().await?;
                while client.queue(QUEUE).await?.messages < TRANSACTION as u64 {}
            }
            Self::Receivers => {
                try_join_all((0..RECEIVERS).map(|number| receive_reply(address, number))).await?;
            }
            Self::Removal => {
                ensure!(client.remove_peer("SHIP.SUNK").await? == STRANDED as u64, "some stayed");
            }
        }
        Ok(())
    }
}

async fn receive_reply(address: &str, number: usize) -> Result<()> {
    let mut client = Client::connect(address).await?;
    let mut options = ReceiveOptions::default();
    options.correlation_id = Some(number.to_string());
    let reply = client.receive(QUEUE, &options).await?;
    Ok(client.acknowledge(&reply).await?)
}

/// Reads [`STREAMED`] messages as fast as they come.
fn subscribe(address: String) -> JoinHandle<Result<()>> {
    std::thread::spawn(move || {
        let mut stream = BufReader::with_capacity(1 << 20, node::connect(address.parse()?)?);
        let frames = format!(
            "CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:/queue/{QUEUE}\n\n\0"
        );
        stream.get_mut().write_all(frames.as_bytes())?;
        for _ in 0..=STREAMED {
            ensure!(stream.skip_until(0)? > 0, "the subscriber was cut off");
        }
        Ok(())
    })
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

/// Sends to the load's own queue until `is_over`, and returns how long each send took.
fn send_meanwhile(address: String, is_over: Arc<AtomicBool>) -> JoinHandle<Result<Vec<Duration>>> {
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut client = Client::connect(&address).await?;
            let mut waits = Vec::new();
            while waits.is_empty() || !is_over.load(Ordering::Relaxed) {
                let start = Instant::now();
                client.send(QUEUE, &body()).await?;
                waits.push(start.elapsed());
            }
            Ok(waits)
        })
    })
}

async fn measure(binary: &Path, load: Load) -> Result<bool> {
    let folder = node::scratch()?;
    let (_process, address) = node::serve(binary, folder.path(), &["--stomp", "127.0.0.1:0"])?;
    let mut client = Client::connect(&address).await?;
    client.create_queue(QUEUE, &QueueSettings::default()).await?;
    load.prepare(&mut client).await?;
    let is_over = Arc::new(AtomicBool::new(false));
    let start = Instant::now();
    let sender = send_meanwhile(address.clone(), is_over.clone());
    load.run(&mut client, &address).await?;
    let took = start.elapsed();
    is_over.store(true, Ordering::Relaxed);
    let mut waits = join(sender)?;
    waits.sort();
    let median = waits[waits.len() / 2];
    let longest = waits[waits.len() - 1];
    println!(
        "Beside {} ({took:.1?}): {} sends, median {median:.1?}, longest {longest:.1?}, {}",
        load.describe(),
        waits.len(),
        verdict(longest <= WAIT_MAX)
    );
    Ok(longest <= WAIT_MAX)
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let mut met = true;
    println!(
        "A sender's waits, one durable message at a time; the target is {WAIT_MAX:?} at most."
    );
    for load in Load::ALL {
        met &= measure(&binary, load).await?;
    }
    Ok(met)
}
