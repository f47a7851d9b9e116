//! Forwarding a backlog between two real nodes, with and without encryption and replay, beside a NATS
//! leaf node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use postroad_client::{Client, QueueSettings};
use serde_json::json;

use crate::figures::{ROUNDS, compare, rate};
use crate::peers::Queue;
use crate::peers::nats::JetStream;
use crate::race::send_to;
use crate::servers::{Nats, free_port};
use crate::{BODY_BYTES, IN_FLIGHT, node};

const MESSAGES: usize = 500_000;
const PAUSE: Duration = Duration::from_millis(10);

async fn round(binary: &Path, is_encrypted: bool, replay_window: &str) -> Result<f64> {
    let folders = (node::scratch()?, node::scratch()?);
    let (_hub, address) = node::serve(binary, folders.0.path(), &["--name", "HQ.HUB"])?;
    let peer = format!("HQ.HUB={address}");
    let replay = format!("REPLAY_WINDOW={replay_window}");
    let flags = ["--name", "FIELD.WELL7", "--peer", &peer, "--set", &replay];
    let (_well, well) = node::serve(binary, folders.1.path(), &flags)?;
    let mut hub = Client::connect(&address).await?;
    let mut well = Client::connect(&well).await?;
    hub.create_queue("bench", &QueueSettings::default()).await?;
    if is_encrypted {
        well.join(&hub.invite("FIELD.WELL7", &address, None).await?, Duration::from_secs(10))
            .await?;
    }
    well.pause_peer("HQ.HUB", true).await?;
    send_to(&mut well, "HQ.HUB/bench", MESSAGES).await?;
    let rate = rate(MESSAGES, async || {
        well.pause_peer("HQ.HUB", false).await?;
        while well.queue("HQ.HUB/bench").await?.messages > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    });
    let rate = rate.await?;
    ensure!(hub.queue("bench").await?.messages == MESSAGES as u64, "some did not arrive");
    ensure!(
        hub.status().await?.peers[0].key.is_some() == is_encrypted,
        "the link is not as it should be"
    );
    Ok(rate)
}

/// A hub's stream mirrors one at a leaf, which is how NATS stores and forwards. Neither syncs.
async fn leaf_round() -> Result<f64> {
    let port = free_port();
    let count = MESSAGES / 2;
    let start = |name: &str, leaves: String| {
        let settings =
            format!("jetstream {{ store_dir: data, domain: {name} }}\nleafnodes {{ {leaves} }}");
        anyhow::Ok(Nats::new(node::scratch()?, name, &settings))
    };
    let hub = start("hub", format!("listen: 127.0.0.1:{port}"))?;
    let leaf = start("leaf", format!("remotes: [{{ url: 'nats://127.0.0.1:{port}' }}]"))?;
    JetStream::with_stream(&leaf)?.send(count, IN_FLIGHT)?;
    let mut hub = JetStream::connect(&hub)?;
    let source = json!({ "name": "bench", "external": { "api": "$JS.leaf.API" } });
    hub.call("STREAM.CREATE.bench", json!({ "name": "bench", "mirror": source }))?;
    // The clock starts with its first message, so that it is not charged for setting up.
    let mut wait_for = async |least: usize| loop {
        match hub.messages()? {
            mirrored if mirrored >= least => return anyhow::Ok(mirrored),
            _ => tokio::time::sleep(PAUSE).await,
        }
    };
    rate(count - wait_for(1).await?, async || wait_for(count).await.map(drop)).await
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([
            round(&binary, true, "3d").await?,
            round(&binary, false, "3d").await?,
            leaf_round().await?,
            round(&binary, false, "off").await?,
        ]);
    }
    println!(
        "Messages a second: a backlog of {BODY_BYTES} bytes each, which Postroad syncs at both ends."
    );
    Ok(compare("Encrypted to in the clear", rounds.iter().map(|round| [round[0], round[1]]), 0.7)
        & compare(
            "In the clear to a NATS leaf",
            rounds.iter().map(|round| [round[1], round[2]]),
            2.0,
        )
        & compare(
            "Keeping for replay to keeping nothing",
            rounds.iter().map(|round| [round[1], round[3]]),
            0.9,
        ))
}
