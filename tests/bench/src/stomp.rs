//! Pipelined sends with receipts over STOMP, beside RabbitMQ's quorum queues.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use postroad_client::{Client, QueueSettings};

use crate::figures::{ROUNDS, rate, spread};
use crate::peers::Queue;
use crate::peers::rabbitmq::RabbitMq;
use crate::{BODY_BYTES, IN_FLIGHT, body, node, verdict};

const MESSAGES: usize = 100_000;
const RATIO_MIN: f64 = 3.0;

/// Both servers get the same frames, but for the destination.
async fn send(address: SocketAddr, destination: &str) -> Result<f64> {
    let mut stream = BufReader::new(node::connect(address)?);
    let mut frame = Vec::new();
    stream
        .get_mut()
        .write_all(b"CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0")?;
    stream.read_until(0, &mut frame)?;
    let head =
        format!("SEND\ndestination:{destination}\npersistent:true\ncontent-length:{BODY_BYTES}");
    rate(MESSAGES, async || {
        let mut sent = 0;
        let mut frames = Vec::new();
        for answered in 0..MESSAGES {
            if stream.buffer().trim_ascii().is_empty() {
                while sent < MESSAGES.min(answered + IN_FLIGHT) {
                    write!(frames, "{head}\nreceipt:{sent}\n\n")?;
                    frames.extend(body().iter().chain(&[0]));
                    sent += 1;
                }
                stream.get_mut().write_all(&frames)?;
                frames.clear();
            }
            frame.clear();
            stream.read_until(0, &mut frame)?;
            ensure!(frame.trim_ascii_start().starts_with(b"RECEIPT"), "{}", frame.escape_ascii());
        }
        Ok(())
    })
    .await
}

async fn postroad_round(binary: &Path) -> Result<f64> {
    let folder = node::scratch()?;
    let (_process, address) = node::serve(binary, folder.path(), &["--stomp", "127.0.0.1:0"])?;
    let mut client = Client::connect(&address).await?;
    client.create_queue("bench", &QueueSettings::default()).await?;
    let rate =
        send(client.status().await?.stomp.context("no STOMP")?.parse()?, "/queue/bench").await?;
    ensure!(client.queue("bench").await?.messages == MESSAGES as u64, "some are missing");
    Ok(rate)
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let folder = node::scratch()?;
    let mut rounds = Vec::new();
    let rabbit = RabbitMq::start(folder.path())?;
    let mut channel = rabbit.channel()?;
    for _ in 0..ROUNDS {
        rounds.push([
            postroad_round(&binary).await?,
            send(rabbit.stomp, "/amq/queue/bench").await?,
            rate(MESSAGES, async || channel.send(MESSAGES, IN_FLIGHT)).await?,
        ]);
    }
    ensure!(channel.declare()? == 2 * ROUNDS * MESSAGES, "RabbitMQ did not queue them all");
    let [ours, stomp, amqp] = [0, 1, 2].map(|at| spread(rounds.iter().map(|round| round[at])));
    let ratio = ours.0 / stomp.0.max(amqp.0);
    println!("Messages a second: {BODY_BYTES} bytes, {IN_FLIGHT} in flight, each with a receipt.");
    println!(
        "Postroad over STOMP {}; RabbitMQ over STOMP {}, over AMQP {}",
        ours.1, stomp.1, amqp.1
    );
    println!("{ratio:.2} times the faster, target {RATIO_MIN} {}", verdict(ratio >= RATIO_MIN));
    Ok(ratio >= RATIO_MIN)
}
