//! `postroad send`.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use postroad_client::{Pipeline, Priority, SendOptions};
use postroad_desktop::units::parse_duration;
use serde_json::json;
use tokio::sync::mpsc;

use crate::lines::{self, Lines};
use crate::{Common, address, show};

/// How many lines are in flight.
pub const IN_FLIGHT: usize = 4096;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub struct Arguments {
    /// The queue: orders, or HQ.HUB/orders
    #[arg(value_parser = address)]
    address: String,
    /// The message
    #[arg(group = "what", allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Send this file as one message; - is standard input
    #[arg(long, group = "what")]
    file: Option<PathBuf>,
    /// Send each line of this file as a message; - is standard input
    #[arg(long, group = "what", value_name = "FILE")]
    lines: Option<PathBuf>,
    /// Higher priorities are delivered first
    #[arg(long, value_name = "0-7", default_value_t = 3, value_parser = clap::value_parser!(u8).range(0..=7))]
    priority: u8,
    /// Dead-letter a message that has not been received by then
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { address, body, file, lines, priority, ttl, common } = arguments;
    let mut client = common.connect().await?;
    if !client.knows_way_to(&address).await? {
        eprintln!(
            "warning: the node has no peer or route for {address}, or none through a known peer; messages will wait until one connects. Check the names."
        );
    }
    let (limit, mut options) = (client.body_bytes_max(), SendOptions::default());
    (options.priority, options.time_to_live) = (Priority::new(priority).unwrap_or_default(), ttl);
    let mut pipeline = client.pipeline(&address, &options);
    let result = match (&lines, &file) {
        (Some(path), _) => send_lines(&mut pipeline, Lines::new(lines::open(path)?, limit)).await,
        (_, Some(path)) => Ok(pipeline.send(&read_whole(path, limit)?).await?),
        _ => Ok(pipeline.send(body.unwrap_or_default().as_encoded_bytes()).await?),
    };
    // What was read before a bad line still goes, so that the count below is exact.
    let result = pipeline.flush().await.map_err(Into::into).and(result);
    let accepted = pipeline.accepted();
    if common.json {
        show::json(&json!({ "accepted": accepted, "complete": result.is_ok() }))?;
    } else if lines.is_some() && result.is_ok() {
        eprintln!("{} accepted", show::messages(accepted));
    }
    if lines.is_some() {
        result.with_context(|| format!("{} accepted, then", show::messages(accepted)))
    } else {
        result
    }
}

fn read_whole(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    lines::open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut body)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        body.len() <= limit,
        "{} is larger than the node's limit of {limit} bytes; split it",
        path.display()
    );
    Ok(body)
}

async fn send_lines(pipeline: &mut Pipeline<'_>, mut lines: Lines) -> Result<()> {
    let (sender, mut blocks) = mpsc::channel(8);
    std::thread::spawn(move || {
        while let Some(block) = lines.next_block().transpose() {
            let failed = block.is_err();
            if sender.blocking_send(block).is_err() || failed {
                break;
            }
        }
    });
    loop {
        // When the input pauses, what it has given must not wait for more.
        if blocks.is_empty() {
            pipeline.flush().await?;
        }
        let Some(block) = blocks.recv().await else { return Ok(()) };
        for line in block?.lines() {
            pipeline.send(line).await?;
        }
    }
}
