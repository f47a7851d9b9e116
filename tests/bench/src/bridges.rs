//! The bridges to and from a JetStream cluster, beside a plain client that does the same.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context, stream};
use futures_util::StreamExt;
use postroad_client::{Client, QueueSettings};

use crate::figures::{ROUNDS, compare, rate};
use crate::race::send_to;
use crate::servers::Nats;
use crate::{BODY_BYTES, IN_FLIGHT, body, node};

const MESSAGES: usize = 100_000;
const RATIO_MIN: f64 = 0.7;

/// Makes the stream `bench` anew, once the servers have a leader.
async fn renew(context: &Context, replicas: usize) -> Result<stream::Stream> {
    let config =
        stream::Config { name: "bench".into(), num_replicas: replicas, ..Default::default() };
    let mut result = Err(anyhow!("it was not tried"));
    for _ in 0..50 {
        let _ = context.delete_stream("bench").await;
        result = context.create_stream(&config).await.map_err(Into::into);
        if result.is_ok() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    result
}

/// Each has a `Nats-Msg-Id`, without which a retry would be a duplicate.
async fn publish(context: &Context, count: usize) -> Result<()> {
    let mut answers = VecDeque::new();
    let message = PublishMessage::build().payload(body().to_vec().into());
    for number in 0..count {
        let message = message.clone().message_id(number.to_string());
        answers.push_back(context.send_publish("bench", message).await?);
        if answers.len() == 2 * IN_FLIGHT {
            answers.pop_front().context("none")?.await?;
        }
    }
    for answer in answers {
        answer.await?;
    }
    Ok(())
}

/// Reads and discards messages. With `AckPolicy::All` it acknowledges one in a thousand.
async fn consume(stream: &stream::Stream, count: usize, ack_policy: AckPolicy) -> Result<()> {
    let durable_name = Some(format!("{ack_policy:?}"));
    let max_ack_pending = 8 * IN_FLIGHT as i64;
    let config = pull::Config { durable_name, ack_policy, max_ack_pending, ..Default::default() };
    let consumer = stream.create_consumer(config).await?;
    let mut messages = consumer.stream().max_messages_per_batch(2 * IN_FLIGHT).messages().await?;
    for left in (0..count).rev() {
        let message = messages.next().await.context("the consumer ended")??;
        if left == 0 {
            message.double_ack().await.map_err(|error| anyhow!(error))?;
        } else if ack_policy == AckPolicy::Explicit || left % IN_FLIGHT == 0 {
            message.ack().await.map_err(|error| anyhow!(error))?;
        }
    }
    Ok(())
}

/// Starts a node with a bridge, and waits until its queue holds `until` messages.
async fn bridge(
    binary: &Path,
    folder: &Path,
    (table, url): (&str, &str),
    until: usize,
) -> Result<()> {
    let settings = folder.join("bridge.toml");
    std::fs::write(
        &settings,
        format!("[[{table}]]\nqueue = 'bench'\nsubject = 'bench'\nurl = '{url}'"),
    )?;
    let (_process, address) =
        node::serve(binary, folder, &["--config", &settings.to_string_lossy()])?;
    let mut client = Client::connect(&address).await?;
    let start = std::time::Instant::now();
    while client.queue("bench").await?.messages != until as u64 {
        ensure!(start.elapsed().as_secs() < 60, "{:?}", client.status().await?.bridges);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Out and in, each by the bridge and by the plain client.
async fn round(binary: &Path, context: &Context, url: &str) -> Result<[[f64; 2]; 3]> {
    let folder = node::scratch()?;
    let (process, address) = node::serve(binary, folder.path(), &[])?;
    let mut client = Client::connect(&address).await?;
    client.create_queue("bench", &QueueSettings::default()).await?;
    send_to(&mut client, "bench", MESSAGES).await?;
    drop(process);
    let mut stream = renew(context, 3).await?;
    let out =
        rate(MESSAGES, async || bridge(binary, folder.path(), ("to_nats", url), 0).await).await?;
    ensure!(stream.info().await?.state.messages == MESSAGES as u64, "the stream lacks some");
    let stream = renew(context, 3).await?;
    let published = rate(MESSAGES, async || publish(context, MESSAGES).await).await?;
    let back =
        rate(MESSAGES, async || bridge(binary, folder.path(), ("from_nats", url), MESSAGES).await)
            .await?;
    let pull =
        async |policy| rate(MESSAGES, async || consume(&stream, MESSAGES, policy).await).await;
    Ok([
        [out, published],
        [back, pull(AckPolicy::Explicit).await?],
        [back, pull(AckPolicy::All).await?],
    ])
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let mut rounds = Vec::new();
    let cluster = Nats::cluster(|| node::scratch().expect("the build's folder can be written"));
    let url = cluster[0].url();
    let context = jetstream::new(async_nats::connect(&url).await?);
    for _ in 0..ROUNDS {
        rounds.push(round(&binary, &context, &url).await?);
    }
    println!(
        "Messages a second, of {BODY_BYTES} bytes, with three replicas: a bridge, a plain client, and the ratio."
    );
    let row = |name, at: usize| compare(name, rounds.iter().map(|round| round[at]), RATIO_MIN);
    Ok(row("a queue into a stream", 0)
        & row("a stream into a queue", 1)
        & row("to a client that acknowledges in batches", 2))
}
