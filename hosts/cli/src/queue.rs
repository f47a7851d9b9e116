//! `postroad queue`.

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{Client, QueueInfo, QueueSettings};
use postroad_protocol::QueueSetting;
use serde_json::json;

use crate::flags::QueueFlags;
use crate::{Common, address, confirm, directory, quota, show};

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
    /// List the queues, with the outgoing ones and the journals
    List,
    /// Describe a queue
    Show(Name),
    /// Change a queue's properties, or the quota of NAME;journal or NODE/QUEUE
    Set(Settings),
    /// Remove a queue's messages; for NODE/QUEUE, those that wait here
    Purge(Removal),
    /// Remove a queue, its journal and its messages
    Delete(Removal),
}

#[derive(Args)]
struct Name {
    /// The queue
    #[arg(value_parser = address)]
    name: String,
}

#[derive(Args)]
struct Removal {
    /// The queue
    #[arg(value_parser = address)]
    name: String,
    /// On a terminal, do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
struct Settings {
    /// The queue
    #[arg(value_parser = address)]
    name: String,
    #[command(flatten)]
    flags: QueueFlags,
    /// Keep a journal of at most this size, or "none" for no limit
    #[arg(long, value_name = "SIZE", value_parser = quota::size)]
    journal_quota: Option<u64>,
}

impl Settings {
    fn for_client(&self) -> QueueSettings {
        let mut settings = self.flags.0.clone();
        if self.journal_quota.is_some() {
            settings.journal.get_or_insert(true);
        }
        settings
    }

    /// Gives the journal its quota, and says how the queue then is.
    async fn finish(&self, client: &mut Client) -> Result<QueueInfo> {
        if self.journal_quota.is_some() {
            let mut settings = QueueSettings::default();
            settings.quota.bytes = self.journal_quota;
            client.configure_queue(&format!("{};journal", self.name), &settings).await?;
        }
        let queue = client.queue(&self.name).await?;
        if queue.guid.is_some() {
            directory::await_registration(client).await?;
        }
        Ok(queue)
    }
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = common.connect().await?;
    let (value, text) = match action {
        Action::Create(settings) => {
            client.create_queue(&settings.name, &settings.for_client()).await?;
            (json!(settings.finish(&mut client).await?), format!("created {}", settings.name))
        }
        Action::Set(settings) => {
            client.configure_queue(&settings.name, &settings.for_client()).await?;
            let queue = settings.finish(&mut client).await?;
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
        Action::Purge(Removal { name, yes }) => {
            if !yes && confirm::is_interactive() {
                let held = client.queue(&name).await?.messages;
                if held > 0 {
                    confirm::ask(&format!("Purge {} from {name}?", show::messages(held)))?;
                }
            }
            let removed = client.purge_queue(&name).await?;
            (
                json!({ "name": name, "removed": removed }),
                format!("purged {} from {name}", show::messages(removed)),
            )
        }
        Action::Delete(Removal { name, yes }) => {
            let copies = client
                .queue(&format!("{name};journal"))
                .await
                .map_or(0, |journal_info| journal_info.messages);
            let journal =
                if copies > 0 { format!(", and its journal of {copies}") } else { String::new() };
            if !yes && confirm::is_interactive() {
                let held = client.queue(&name).await?.messages;
                if held + copies > 0 {
                    confirm::ask(&format!("Delete {name} and {}{journal}?", show::messages(held)))?;
                }
            }
            let removed = client.delete_queue(&name).await?;
            (
                json!({ "name": name, "removed": removed }),
                format!("deleted {name} and {}{journal}", show::messages(removed)),
            )
        }
    };
    show::report(common.json, &value, &text)
}

pub fn table(queues: &[QueueInfo]) -> String {
    let row = |queue: &QueueInfo| {
        let messages = queue.messages.to_string();
        let leased = queue.leased.to_string();
        [
            queue.name.clone(),
            queue.kind.to_string(),
            messages,
            show::size(queue.bytes),
            leased,
            show::age(queue.oldest_ms),
            queue.label.clone(),
        ]
    };
    let heading = ["QUEUE", "KIND", "MESSAGES", "SIZE", "LEASED", "OLDEST", "LABEL"];
    show::titled(heading, queues.iter().map(row))
}

fn describe(queue: &QueueInfo) -> String {
    let identity = [
        ("name", queue.name.clone()),
        ("kind", queue.kind.to_string()),
        ("format name", queue.format_name.clone().unwrap_or("-".to_owned())),
        ("quota", quota::describe(&queue.quota)),
    ];
    let contents = [
        ("messages", queue.messages.to_string()),
        ("size", show::size(queue.bytes)),
        ("leased", queue.leased.to_string()),
        ("awaiting a retry", queue.retrying.to_string()),
        ("oldest", show::age(queue.oldest_ms)),
        ("ledger", quota::ledger(&queue.ledger)),
    ];
    let settings = QueueSetting::ALL
        .iter()
        .map(|setting| [setting.flag.replace('-', " "), setting.show(queue)]);
    let row = |(key, value): (&str, String)| [key.to_owned(), value];
    show::table(identity.map(row).into_iter().chain(settings).chain(contents.map(row)))
}
