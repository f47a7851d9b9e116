//! `postroad queue`.

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{QueueInfo, QueueSettings};
use postroad_desktop::units::{UnitError, parse_size};
use serde_json::json;

use crate::{Common, address, show};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Create a queue
    Create(Settings),
    /// List the queues, with the outgoing ones
    List,
    /// Describe a queue
    Show(Name),
    /// Change a queue's properties
    Set(Settings),
    /// Remove a queue's messages; for NODE/QUEUE, those that wait here
    Purge(Name),
    /// Remove a queue and its messages
    Delete(Name),
}

#[derive(Args)]
struct Name {
    /// The queue
    #[arg(value_parser = address)]
    name: String,
}

#[derive(Args)]
struct Settings {
    /// The queue
    #[arg(value_parser = address)]
    name: String,
    /// The most that its messages' bodies may come to, or "none"
    #[arg(long, value_name = "SIZE", value_parser = quota)]
    quota: Option<u64>,
    /// A description
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Expire messages that have a --ttl when the node restarts without a trusted clock
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    expire_at_restart: Option<bool>,
}

fn quota(text: &str) -> Result<u64, UnitError> {
    if text.eq_ignore_ascii_case("none") { Ok(u64::MAX) } else { parse_size(text) }
}

impl Settings {
    fn for_client(&self) -> QueueSettings {
        let mut settings = QueueSettings::default();
        (settings.quota_bytes, settings.label) = (self.quota, self.label.clone());
        settings.expire_at_restart = self.expire_at_restart;
        settings
    }
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = common.connect().await?;
    let (value, text) = match action {
        Action::Create(settings) => {
            client.create_queue(&settings.name, &settings.for_client()).await?;
            (json!(client.queue(&settings.name).await?), format!("created {}", settings.name))
        }
        Action::Set(settings) => {
            client.configure_queue(&settings.name, &settings.for_client()).await?;
            let queue = client.queue(&settings.name).await?;
            (json!(queue), describe(&queue))
        }
        Action::List => {
            let queues = client.status().await?.queues;
            (json!(queues), table(&queues))
        }
        Action::Show(Name { name }) => {
            let queue = client.queue(&name).await?;
            (json!(queue), describe(&queue))
        }
        Action::Purge(Name { name }) => {
            let removed = client.purge_queue(&name).await?;
            (
                json!({ "name": name, "removed": removed }),
                format!("purged {} from {name}", show::messages(removed)),
            )
        }
        Action::Delete(Name { name }) => {
            let removed = client.delete_queue(&name).await?;
            (
                json!({ "name": name, "removed": removed }),
                format!("deleted {name} and {}", show::messages(removed)),
            )
        }
    };
    Ok(if common.json { show::json(&value) } else { show::print(&text) }?)
}

pub fn table(queues: &[QueueInfo]) -> String {
    let row = |queue: &QueueInfo| {
        let (messages, leased) = (queue.messages.to_string(), queue.leased.to_string());
        [
            queue.name.clone(),
            queue.kind.clone(),
            messages,
            show::size(queue.bytes),
            leased,
            show::age(queue.oldest_ms),
            queue.label.clone(),
        ]
    };
    let heading = ["QUEUE", "KIND", "MESSAGES", "SIZE", "LEASED", "OLDEST", "LABEL"];
    show::table([heading.map(String::from)].into_iter().chain(queues.iter().map(row)))
}

fn describe(queue: &QueueInfo) -> String {
    let rows = [
        ("name", queue.name.clone()),
        ("kind", queue.kind.clone()),
        ("format name", queue.format_name.clone().unwrap_or("-".to_owned())),
        ("label", queue.label.clone()),
        ("quota", queue.quota_bytes.map_or("none".to_owned(), show::size)),
        ("expire at restart", queue.expire_at_restart.to_string()),
        ("messages", queue.messages.to_string()),
        ("size", show::size(queue.bytes)),
        ("leased", queue.leased.to_string()),
        ("oldest", show::age(queue.oldest_ms)),
    ];
    show::table(rows.map(|(key, value)| [key.to_owned(), value]))
}
