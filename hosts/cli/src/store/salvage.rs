//! `postroad salvage`.
//!
//! The tables say which messages are live, and in what order. Without them, or when asked, the
//! files are also read from end to end, which finds messages that may have been delivered long ago.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use postroad_client::{Client, ErrorKind, QueueSettings, SendOptions, wire};
use postroad_core::history::Entry;
use postroad_core::{Address, Attributes, Audit, Cursor, Delivery, MessageId, SegmentId, StoredAs};
use postroad_desktop::json as in_json;
use postroad_desktop::{Config, Server};
use postroad_std::BatchMemory;
use serde_json::json;

use super::{Target, queues};
use crate::{backup, show};

/// A new store takes this much in one commit.
const BATCH_BYTES: usize = 8 << 20;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Make a new node's folder that holds the messages, instead of printing them
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Also take messages that the store says are gone, or never accepted
    #[arg(long)]
    all: bool,
}

struct Found {
    /// Where it was.
    queue: String,
    /// The tables say that it is live.
    certain: bool,
    delivery: Delivery,
    sender: String,
    /// The node, unless it is this one, and the queue.
    destination: (Option<String>, String),
    sent_ms: Option<u64>,
    attributes: Vec<u8>,
    body: Vec<u8>,
}

impl Found {
    fn read(audit: &mut Audit, delivery: Delivery) -> Result<Self> {
        let node = audit.node();
        let mut attributes = vec![0; delivery.attribute_bytes() as usize];
        let mut body = vec![0; delivery.body_bytes() as usize];
        node.attributes(&delivery, &mut attributes)?;
        node.read_body(&delivery, 0, &mut body)?;
        let own = node.name().clone();
        let properties = node.properties(&delivery)?;
        let remote = Some(properties.node).filter(|name| *name != own.as_str()).map(str::to_owned);
        let sender = properties.origin.to_owned();
        let destination = (remote, properties.queue.to_owned());
        Ok(Self {
            queue: String::new(),
            certain: true,
            delivery,
            sender,
            destination,
            sent_ms: properties.sent_ms,
            attributes,
            body,
        })
    }

    fn address(&self) -> String {
        match &self.destination {
            (Some(node), queue) => format!("{node}/{queue}"),
            (None, queue) => queue.clone(),
        }
    }

    /// Where it goes in a new store, which takes no sends to its journals or its dead letters.
    fn new_address(&self) -> String {
        let name = |text: String| text.replace("system$", "system").replace(';', "-");
        let address = if self.queue.contains(';') && !self.queue.contains(['(', '/']) {
            name(self.queue.clone())
        } else {
            self.address()
        };
        if address.parse::<Address>().is_ok() && !address.contains(';') {
            address
        } else {
            "salvaged".to_owned()
        }
    }

    fn options(&self) -> SendOptions {
        let attributes = Attributes::decode(&self.attributes);
        let mut options = SendOptions::default();
        options.label = attributes.label.to_owned();
        options.correlation_id = attributes.correlation_id.to_owned();
        options.reply_to = attributes.reply_to.to_owned();
        options.headers =
            attributes.headers.iter().map(|(name, value)| (name.into(), value.into())).collect();
        options.priority = self.delivery.priority();
        options
    }

    fn to_json(&self) -> serde_json::Value {
        let sent = self
            .sent_ms
            .and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
        let value = json!({
            "queue": self.queue,
            "certain": self.certain,
            "id": self.delivery.id().to_string(),
            "priority": self.delivery.priority().level(),
            "sender": self.sender,
            "destination": self.address(),
            "sent": in_json::time(sent),
            "reason": self.delivery.reason().map(|reason| reason.to_string()),
        });
        in_json::with_contents(value, &Attributes::decode(&self.attributes), &self.body)
    }
}

enum Output {
    Printed(BufWriter<Stdout>),
    Stored(Box<NewStore>),
}

struct NewStore {
    server: Server,
    client: Client,
    queues: HashSet<String>,
    batch: Vec<Found>,
    batch_bytes: usize,
    samples: BatchMemory,
}

impl NewStore {
    async fn start(dir: &Path, name: &str) -> Result<Self> {
        backup::ensure_unused(dir)?;
        postroad_std::keep_new_files_private();
        let mut config = Config::default();
        config.dir = dir.to_owned();
        // Samples stay in the store, for the database that the node is later given.
        let settings =
            [("listen", "127.0.0.1:0"), ("STORE_SIZE", "1TiB"), ("HISTORY_DATABASE", "off")];
        for (key, value) in settings.into_iter().chain([("name", name)]) {
            Some(value)
                .filter(|text| !text.is_empty())
                .map(|text| config.set(key, text))
                .transpose()?;
        }
        let server = Server::start(config).await?;
        let client = Client::connect(&server.address().to_string()).await?;
        let (queues, samples) = Default::default();
        Ok(Self { server, client, queues, batch: Vec::new(), batch_bytes: 0, samples })
    }

    async fn add(&mut self, found: Found) -> Result<()> {
        if found.certain && found.queue == wire::HISTORY && found.sender == self.server.name() {
            let mut batch = self.samples.lend();
            if let Ok(Entry::Samples { boot: None, .. }) = Entry::read(&found.body, "", &mut batch)
            {
                return Ok(self.client.record(&batch.samples().collect::<Vec<_>>()).await?);
            }
        }
        let address = found.new_address();
        if !address.contains('/') && self.queues.insert(address.clone()) {
            match self.client.create_queue(&address, &QueueSettings::default()).await {
                Err(error) if error.kind() == ErrorKind::Exists => {}
                created => created?,
            }
        }
        self.batch_bytes += size_of::<Found>() + found.body.len() + found.attributes.len();
        self.batch.push(found);
        if self.batch_bytes >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let mut pipeline = self.client.pipeline("", &SendOptions::default());
        for found in self.batch.drain(..) {
            pipeline.switch(&found.new_address(), &found.options()).await?;
            pipeline.send(&found.body).await?;
        }
        self.batch_bytes = 0;
        Ok(pipeline.flush().await?)
    }
}

impl Output {
    async fn add(&mut self, found: Found) -> Result<()> {
        match self {
            Self::Printed(out) => {
                writeln!(out, "{}", found.to_json()).context("cannot write the messages out")
            }
            Self::Stored(store) => store.add(found).await,
        }
    }

    async fn finish(self) -> Result<()> {
        match self {
            Self::Printed(mut out) => out.flush().context("cannot write the messages out"),
            Self::Stored(mut store) => {
                store.flush().await?;
                Ok(store.server.stop().await?)
            }
        }
    }
}

pub async fn run(Arguments { target, into, all }: &Arguments) -> Result<()> {
    let mut opened = target.open_stopped()?;
    if let Some(dir) = into {
        let existing =
            std::path::absolute(dir)?.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        ensure!(
            !existing.unwrap_or_default().starts_with(target.dir.canonicalize()?),
            "--into must be outside {}",
            target.dir.display()
        );
    }
    let (mut audit, segments) = opened.audit()?;
    let mut output = match into {
        Some(dir) => {
            Output::Stored(NewStore::start(dir, audit.node().name().as_str()).await?.into())
        }
        None => Output::Printed(BufWriter::new(io::stdout())),
    };
    let scan = *all || audit.recovery().is_err();
    let mut seen = HashSet::new();
    let mut certain = 0;
    let mut lost = 0;
    let mut uncertain = 0;
    for (queue, expected) in queues(&audit) {
        let name = audit.queue_name(queue).to_string();
        let mut cursor = Cursor::default();
        let before = certain + uncertain;
        let mut reports = 0;
        while let Some(delivery) = audit.next_message(queue, &mut cursor)? {
            if is_report(&mut audit, &delivery)? {
                reports += 1;
                continue;
            }
            if scan {
                seen.insert(identity(&mut audit, &delivery, name.ends_with(";journal"))?);
            }
            // In a damaged store, a transaction's own record may be what is missing.
            let is_sure = !name.starts_with("(transaction") && name != "(possibly unread)";
            output
                .add(Found {
                    queue: name.clone(),
                    certain: is_sure,
                    ..Found::read(&mut audit, delivery)?
                })
                .await?;
            *(if is_sure { &mut certain } else { &mut uncertain }) += 1;
        }
        lost += expected.saturating_sub(certain + uncertain + reports - before);
    }
    for (_, _, file, mut offset) in
        if scan { others(&mut audit, &segments, seen, *all)? } else { Vec::new() }
    {
        let delivery =
            audit.next_stored(file, &mut offset)?.context("a file changed while it was read")?;
        let found = Found::read(&mut audit, delivery)?;
        let queue =
            found.address() + if matches!(file, SegmentId::Journal(_)) { ";journal" } else { "" };
        output.add(Found { queue, certain: false, ..found }).await?;
        uncertain += 1;
    }
    output.finish().await?;

    let mut summary = format!("salvaged {}", show::messages(certain + uncertain));
    if uncertain > 0 {
        summary += &format!(", of which {uncertain} may have been delivered already");
    }
    if lost > 0 {
        summary += &format!("; {lost} more cannot be read");
    }
    if into.is_none() {
        eprintln!("{summary}");
        return Ok(());
    }
    eprintln!("note: the new folder has a new key, and no pairings, revocations or users");
    show::report(
        target.json,
        &json!({ "certain": certain, "uncertain": uncertain, "lost": lost }),
        &summary,
    )
}

/// A message's id, whether it is a journal's copy, and its destination if others may have that id.
type Identity = (MessageId, bool, Option<String>);

fn identity(audit: &mut Audit, message: &Delivery, is_in_journal: bool) -> Result<Identity> {
    let mut destination = None;
    if message.is_tracked() {
        let properties = audit.node().properties(message)?;
        destination = Some(format!("{}/{}", properties.node, properties.queue));
    }
    Ok((message.id(), is_in_journal, destination))
}

/// Whether this is a tracking report, which is of no use outside its store.
fn is_report(audit: &mut Audit, message: &Delivery) -> Result<bool> {
    Ok(audit.node().properties(message)?.queue == postroad_core::TRACKING)
}

/// When a message was sent, its id, its file, and an offset from which it is the next.
type Position = (Option<u64>, MessageId, SegmentId, u32);

/// The runs of messages that peers have acknowledged, and that are kept for replay: the last of
/// each run, by its first.
fn forwarded(audit: &mut Audit, segments: &[SegmentId]) -> Result<BTreeMap<StoredAs, StoredAs>> {
    let mut runs = BTreeMap::new();
    for &file in segments.iter().filter(|id| matches!(id, SegmentId::Journal(_))) {
        let mut offset = 0;
        while let Some(run) = audit.next_forwarded(file, &mut offset)? {
            runs.insert(*run.start(), *run.end());
        }
    }
    Ok(runs)
}

/// The whole messages that have not been `seen`, in the order that they were sent. Those that a peer
/// is known to have had are left out, unless `all` are wanted.
fn others(
    audit: &mut Audit,
    segments: &[SegmentId],
    mut seen: HashSet<Identity>,
    all: bool,
) -> Result<Vec<Position>> {
    let forwarded = if all { BTreeMap::new() } else { forwarded(audit, segments)? };
    let mut positions = Vec::new();
    for &file in
        segments.iter().filter(|id| matches!(id, SegmentId::Messages(_) | SegmentId::Journal(_)))
    {
        let mut before = 0;
        let mut offset = 0;
        while let Some(delivery) = audit.next_stored(file, &mut offset)? {
            let stored = StoredAs::new(file, &delivery);
            let run = forwarded.range(..=stored).next_back();
            let is_forwarded = run.is_some_and(|(_, last)| stored <= *last);
            let is_in_journal = matches!(file, SegmentId::Journal(_));
            if !is_forwarded
                && !is_report(audit, &delivery)?
                && seen.insert(identity(audit, &delivery, is_in_journal)?)
            {
                positions.push((
                    audit.node().properties(&delivery)?.sent_ms,
                    delivery.id(),
                    file,
                    before,
                ));
            }
            before = offset;
        }
    }
    positions.sort_unstable();
    Ok(positions)
}
