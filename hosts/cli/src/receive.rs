//! `postroad receive`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use postroad_client::{Message, ReceiveOptions};
use postroad_desktop::units::parse_duration;
use serde_json::json;

use crate::{Common, Exit, address, show};

/// How many messages are leased at a time.
const BATCH: u64 = 2000;
const UNSURE: &str = "the last messages printed may be delivered again";

#[derive(Args)]
pub struct Arguments {
    /// A queue of the node
    #[arg(value_parser = address)]
    queue: String,
    /// Wait for this many
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u64,
    /// Take what is there now
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Give up after this long without a message [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print bodies with no newline after them
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { queue, all, raw, .. } = &arguments;
    let mut client = arguments.common.connect().await?;
    let mut options = ReceiveOptions::default();
    options.wait = if *all { Some(Duration::ZERO) } else { arguments.timeout };
    // At least one is asked for, so that a queue which cannot be read gives its error.
    let wanted = if *all { client.queue(queue).await?.messages.max(1) } else { arguments.count };
    let (mut out, mut received) = (BufWriter::with_capacity(256 * 1024, io::stdout()), 0);
    let mut messages = Vec::new();
    while received < wanted {
        options.count = BATCH.min(wanted - received) as usize;
        let next = client.acknowledge_and_receive(&messages, queue, &options).await;
        messages = if messages.is_empty() { next? } else { next.context(UNSURE)? };
        if messages.is_empty() && *all {
            break;
        } else if messages.is_empty() {
            return Err(Exit::TimedOut(format!(
                "timed out after {received} of {}",
                show::messages(wanted)
            ))
            .into());
        }
        let written = messages
            .iter()
            .try_for_each(|message| write(&mut out, message, *raw, arguments.common.json));
        written.and_then(|()| out.flush()).with_context(|| {
            format!(
                "{} written out and removed; the rest stay in the queue",
                show::messages(received)
            )
        })?;
        received += messages.len() as u64;
    }
    client.acknowledge(&messages).await.context(UNSURE)
}

fn write(out: &mut impl Write, message: &Message, raw: bool, json: bool) -> io::Result<()> {
    if json {
        let sent = message.sent().and_then(|sent| jiff::Timestamp::try_from(sent).ok());
        let mut value = json!({
            "id": message.id().to_string(),
            "priority": message.priority().level(),
            "sender": message.sender(),
            "destination": message.destination(),
            "sent": sent.map(|sent| sent.to_string()),
            "reason": message.reason(),
        });
        match str::from_utf8(message.body()) {
            Ok(text) => value["body"] = text.into(),
            Err(_) => {
                value["body_hex"] = message
                    .body()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>()
                    .into()
            }
        }
        return writeln!(out, "{value}");
    }
    if let Some(reason) = message.reason() {
        eprintln!("dead letter {} for {}: {reason}", message.id(), message.destination());
    }
    out.write_all(message.body())?;
    if raw { Ok(()) } else { out.write_all(b"\n") }
}
