//! `postroad receive` and `postroad browse`.

mod pipe;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use postroad_client::{Client, Cursor, Message, ReceiveOptions, TransactionStamp};
use postroad_core::NameError;
use postroad_core::units::parse_duration;
use postroad_desktop::json as in_json;
use postroad_protocol::topics::SESSION_PREFIX;
use postroad_std::OutputPipe;

use crate::message::FilterFlags;
use crate::{Common, Exit, address, show};

/// How many messages are asked for at a time.
const BATCH: u64 = 2000;
const UNSURE: &str = "the last messages printed may be delivered again";
/// How much of a body `browse` shows.
const PREVIEW_BYTES: usize = 60;

#[derive(Args)]
pub struct Arguments {
    /// A queue of the node, its journal (NAME;journal), or system$;deadletter
    #[arg(value_parser = address)]
    queue: String,
    /// Wait for this many
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "id")]
    count: u64,
    /// Take what is there now
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Give up after this long without a message [default: never, or at once with --id]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Leave the messages in the queue
    #[arg(long)]
    peek: bool,
    /// Make dead letters of the messages instead of removing them, and say why
    #[arg(long, value_name = "EXPLANATION", conflicts_with = "peek")]
    reject: Option<String>,
    /// How long the messages stay leased if this command hangs; a pipe's slow reader extends it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    lease: Duration,
    /// Print bodies with no newline after them
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    common: Common,
}

fn queue_or_session(text: &str) -> Result<String, NameError> {
    if text.starts_with(SESSION_PREFIX) { Ok(text.to_owned()) } else { address(text) }
}

/// What to take from a queue, and how to print it.
pub struct Taking {
    pub queue: String,
    pub options: ReceiveOptions,
    /// How many messages to take. `u64::MAX` goes on for ever.
    pub wanted: u64,
    /// To find none is no failure.
    pub all: bool,
    pub peek: bool,
    pub reject: Option<String>,
    pub format: Format,
}

#[derive(Args)]
pub struct Browse {
    /// Any queue of the node, NODE/QUEUE for the messages that wait here for that one, or session$;NAME
    #[arg(value_parser = queue_or_session)]
    queue: String,
    /// No more than this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    common: Common,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { queue, count, all, timeout, peek, reject, lease, raw, filter, common } =
        arguments;
    let mut client = common.connect().await?;
    let mut options = ReceiveOptions::default();
    options.filter = filter.0;
    options.lease = lease;
    options.wait = if all {
        Some(Duration::ZERO)
    } else {
        timeout.or(options.filter.id.map(|_| Duration::ZERO))
    };
    // At least one is asked for, so that a queue which cannot be read gives its error.
    let wanted = if all { client.queue(&queue).await?.messages.max(1) } else { count };
    let format = Format { raw, json: common.json, has_topic: false };
    take(client, Taking { queue, options, wanted, all, peek, reject, format }).await
}

pub async fn take(mut client: Client, taking: Taking) -> Result<()> {
    let Taking { ref queue, mut options, mut wanted, all, peek, ref reject, format } = taking;
    let mut out = BufWriter::with_capacity(256 * 1024, io::stdout());
    let mut received = 0;
    let mut messages = Vec::new();
    let mut cursor = Cursor::default();
    // The first `acknowledged` of `messages` have been removed already.
    let pipe = if peek || reject.is_some() { None } else { OutputPipe::open().map(Arc::new) };
    let mut acknowledged = 0;
    while received < wanted {
        options.count = BATCH.min(wanted - received) as usize;
        messages = if peek {
            client.peek(queue, &mut cursor, &options).await?
        } else if messages.is_empty() {
            client.receive(queue, &options).await?
        } else {
            let done = &messages[acknowledged..];
            client.acknowledge_and_receive(done, queue, &options).await.context(UNSURE)?
        };
        acknowledged = 0;
        if messages.is_empty() && all {
            break;
        } else if messages.is_empty() {
            return Err(Exit::TimedOut(match options.filter.id {
                Some(id) => format!(
                    "{queue} has no message {id} that is free; `postroad browse` shows what it has"
                ),
                None if wanted == u64::MAX => {
                    format!("timed out after {}", show::messages(received))
                }
                None => format!("timed out after {received} of {}", show::messages(wanted)),
            })
            .into());
        }
        let (taken, error) = match &pipe {
            Some(pipe) => {
                let leases = pipe::Leases::new(&mut client, &messages, options.lease);
                let progress = pipe::write(pipe, leases, format, received).await?;
                acknowledged = progress.acknowledged;
                (progress.taken, progress.error)
            }
            None => {
                let written =
                    messages.iter().try_for_each(|message| format.write(&mut out, message));
                (0, written.and_then(|()| out.flush()).err())
            }
        };
        match error {
            None => {}
            Some(error) if peek => return Ok(show::unless_reader_left(error)?),
            Some(error) => {
                client.acknowledge(&messages[acknowledged..taken]).await.context(UNSURE)?;
                if pipe.is_some() {
                    // If this fails they are put back all the same, as failed deliveries.
                    let _ = client.return_unread(&messages[taken..]).await;
                }
                let removed = show::messages(received + taken as u64);
                return Err(error).context(format!(
                    "{removed} written out and removed; the rest stay in the queue"
                ));
            }
        }
        if let Some(explanation) = reject {
            client.reject(&messages, explanation).await.context(UNSURE)?;
            acknowledged = messages.len();
        }
        received += messages.len() as u64;
        if all && received == wanted && messages.last().is_some_and(Message::may_be_repeat) {
            // Damage can bring back messages that the queue's count does not include.
            wanted += BATCH;
        }
    }
    if peek { Ok(()) } else { client.acknowledge(&messages[acknowledged..]).await.context(UNSURE) }
}

/// Where a dead letter was going, and why it was not delivered.
fn fate(message: &Message) -> Option<String> {
    let fate = format!("for {}: {}", message.destination(), message.reason()?);
    match message.explanation() {
        Some(explanation) => Some(format!("{fate}: {explanation}")),
        None => Some(fate),
    }
}

/// How `receive` prints a message.
#[derive(Clone, Copy)]
pub struct Format {
    pub raw: bool,
    pub json: bool,
    /// A publication's topic comes before its body.
    pub has_topic: bool,
}

impl Format {
    fn write(self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        if self.json {
            return writeln!(out, "{}", in_json::message(message));
        }
        if let Some(fate) = fate(message) {
            eprintln!("dead letter {} {}", message.id(), show::plain(&fate));
        }
        if self.has_topic
            && let Some(topic) = message.topic()
        {
            write!(out, "{topic} ")?;
        }
        out.write_all(message.body())?;
        if self.raw { Ok(()) } else { out.write_all(b"\n") }
    }
}

pub async fn browse(Browse { queue, count, filter, common }: Browse) -> Result<()> {
    let mut client = common.connect().await?;
    let mut options = ReceiveOptions::default();
    options.filter = filter.0;
    let mut cursor = Cursor::default();
    let mut left = count.unwrap_or(u64::MAX);
    let mut out = BufWriter::new(io::stdout());
    let titles = ["ID", "PRI", "SIZE", "ARRIVED", "STATE", "CONTENTS"];
    let mut heading = if common.json { None } else { Some(columns(titles.map(String::from))) };
    while left > 0 {
        options.count = BATCH.min(left) as usize;
        let messages = client.browse(&queue, &mut cursor, &options).await?;
        let mut lines = heading
            .take()
            .into_iter()
            .chain(messages.iter().map(|message| line(message, common.json)));
        if let Err(error) =
            lines.try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush())
        {
            return Ok(show::unless_reader_left(error)?);
        }
        left = if messages.is_empty() { 0 } else { left - messages.len() as u64 };
    }
    Ok(())
}

fn columns([id, priority, size, arrived, state, contents]: [String; 6]) -> String {
    format!("{id:24}  {priority:3}  {size:9}  {arrived:24}  {state:5}  {contents}")
}

fn place_in_transaction(stamp: TransactionStamp) -> String {
    let place = match (stamp.is_first, stamp.is_last) {
        (true, true) => "first and last in",
        (true, false) => "first in",
        (false, true) => "last in",
        (false, false) => "in",
    };
    format!("{place} transaction {}, of {}", stamp.id, show::messages(stamp.messages))
}

fn line(message: &Message, json: bool) -> String {
    if json {
        return in_json::browsed(message).to_string();
    }
    let body = message.body();
    let label = message.attributes().label;
    let start = String::from_utf8_lossy(&body[..body.len().min(PREVIEW_BYTES)]);
    let mut contents = format!("{start}{}", if body.len() > PREVIEW_BYTES { "..." } else { "" });
    if !label.is_empty() {
        contents = format!("[{label}] {contents}");
    }
    if let Some(topic) = message.topic() {
        contents = format!("{topic}: {contents}");
    }
    if let Some(stamp) = message.transaction() {
        contents = format!("{contents} ({})", place_in_transaction(stamp));
    }
    if let Some(fate) = fate(message) {
        contents = format!("{contents} ({fate})");
    }
    columns([
        message.id().to_string(),
        message.priority().level().to_string(),
        show::size(body.len() as u64),
        in_json::time(message.arrived()).unwrap_or("-".to_owned()),
        if message.is_available() { "free" } else { "out" }.to_owned(),
        show::plain(&contents),
    ])
}
