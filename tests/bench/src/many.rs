//! One message to many sites, beside the loop of single sends that it replaces.

use std::time::Instant;

use anyhow::{Result, ensure};
use postroad_client::{Client, CopyState, QueueSettings, ReceiveOptions};

use crate::figures::{ROUNDS, compare, judge, rate};
use crate::node;

/// An unoptimised build only shows that the benchmark runs.
const SITES: usize = if cfg!(debug_assertions) { 20 } else { 1000 };
const PATTERN: &str = "FIELD.*/commands";
const LARGE_BODY_BYTES: usize = 256 << 10;
/// The longest that another client may wait meanwhile, as beside any long job.
const WAIT_MS_MAX: f64 = 250.0;

/// The copies a second of one send to the pattern, and of a send to each site in turn.
async fn round(client: &mut Client) -> Result<[f64; 2]> {
    let body = crate::body();
    let at_once = rate(SITES, async || Ok(client.send(PATTERN, &body).await.map(drop)?)).await?;
    let in_turn = rate(SITES, async || {
        for site in 0..SITES {
            client.send(&format!("FIELD.S{site}/commands"), &body).await?;
        }
        Ok(())
    });
    Ok([at_once, in_turn.await?])
}

/// Sends and receives a message at a time until `is_done`, and returns the longest that one took.
async fn longest_exchange_ms(client: &mut Client, is_done: &std::cell::Cell<bool>) -> Result<f64> {
    let mut longest_ms: f64 = 0.0;
    while !is_done.get() {
        let start = Instant::now();
        client.send("beside", &crate::body()).await?;
        let messages = client.receive("beside", &ReceiveOptions::default()).await?;
        longest_ms = longest_ms.max(start.elapsed().as_secs_f64() * 1000.0);
        client.acknowledge(&messages).await?;
    }
    Ok(longest_ms)
}

pub async fn run() -> Result<bool> {
    let folder = node::scratch()?;
    // Each site is a peer of its own, and all are down, so that only the hub is measured.
    let mut flags = vec!["--name=HQ.HUB".to_owned(), "--set=STORE_SIZE=4GiB".to_owned()];
    flags.extend((0..SITES).map(|site| format!("--route=FIELD.S{site}=FIELD.S{site}")));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let (_hub, address) = node::serve(&node::build()?, folder.path(), &flags)?;
    let mut client = Client::connect(&address).await?;
    let mut other = Client::connect(&address).await?;
    other.create_queue("beside", &QueueSettings::default()).await?;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round(&mut client).await?);
    }
    println!("A send to {SITES} sites, in copies a second.");
    let is_fast = compare("To a pattern, to a loop of single sends", rounds.into_iter(), 5.0);

    let is_done = std::cell::Cell::new(false);
    let start = Instant::now();
    let large = async {
        let sent = client.send(PATTERN, &vec![b'x'; LARGE_BODY_BYTES]).await;
        is_done.set(true);
        anyhow::Ok(sent?)
    };
    let (id, longest_ms) = tokio::try_join!(large, longest_exchange_ms(&mut other, &is_done))?;
    println!("A body of {} KiB took {:.2?}.", LARGE_BODY_BYTES >> 10, start.elapsed());
    let name = format!("{WAIT_MS_MAX} ms, to another client's longest wait of {longest_ms:.0} ms");
    let is_fair = judge(&name, WAIT_MS_MAX / longest_ms, 1.0);

    let start = Instant::now();
    ensure!(client.track(id).await?.count(CopyState::Waiting) == SITES, "a copy is missing");
    println!("Tracking it took {:.2?}.", start.elapsed());
    Ok(is_fast & is_fair)
}
