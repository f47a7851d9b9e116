//! `postroad publish` and `postroad subscribe`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use postroad_client::{ReceiveOptions, wire};
use postroad_core::units::parse_duration;
use postroad_protocol::topics::{check_filter, check_topic};

use crate::flags::PublishFlags;
use crate::receive::{self, Format, Taking};
use crate::{Common, send};

#[derive(Args)]
pub struct Publish {
    /// The topic, such as plant/pump/speed
    #[arg(value_parser = topic)]
    topic: String,
    #[command(flatten)]
    contents: send::Contents,
    /// Keep it for later subscribers; an empty message clears what is kept
    #[arg(long)]
    retain: bool,
    #[command(flatten)]
    options: PublishFlags,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Subscribe {
    /// A topic, in which + stands for one level and a last # for all the rest
    #[arg(required = true, value_name = "FILTER", value_parser = filter)]
    filters: Vec<String>,
    /// Use the session of this name, which gathers messages while this command is not running
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Stop after this many; with 0, only subscribe the session
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Give up after this long without a message [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print each message's topic before it
    #[arg(long, short, conflicts_with = "json")]
    verbose: bool,
    /// Print bodies with no newline after them
    #[arg(long, conflicts_with_all = ["json", "verbose"])]
    raw: bool,
    #[command(flatten)]
    common: Common,
}

fn topic(text: &str) -> Result<String, String> {
    check_topic(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

pub fn filter(text: &str) -> Result<String, String> {
    check_filter(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

pub async fn publish(Publish { topic, contents, retain, options, common }: Publish) -> Result<()> {
    send::send(wire::TOPICS.to_owned(), contents, options.0.for_topic(&topic, retain), &common)
        .await
}

pub async fn subscribe(arguments: Subscribe) -> Result<()> {
    let Subscribe { filters, session, count, timeout, verbose, raw, common } = arguments;
    let mut client = common.connect().await?;
    let filters: Vec<_> = filters.iter().map(String::as_str).collect();
    let subscription = match session {
        Some(name) => client.subscribe_as(&name, &filters).await?,
        None => client.subscribe(&filters).await?,
    };
    let mut options = ReceiveOptions::default();
    options.wait = timeout;
    let taking = Taking {
        queue: subscription.address().to_owned(),
        options,
        wanted: count.unwrap_or(u64::MAX),
        all: false,
        peek: false,
        reject: None,
        format: Format { raw, json: common.json, has_topic: verbose },
    };
    receive::take(client, taking).await
}
