//! `postroad demo`: a file's lines cross from one node to another through three disasters.

mod rig;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use postroad_client::{Client, QueueSettings, ReceiveOptions, SendOptions};
use tokio::time::sleep;

use crate::lines::{self, Lines};
use crate::{serve, show};
use rig::{Cable, Process};

const SENDER: &str = "FIELD.WELL7";
const RECEIVER: &str = "HQ.HUB";
const QUEUE: &str = "readings";
const GENERATED_LINES: usize = 20_000;
/// The demo keeps the lines in memory, to compare them.
const INPUT_BYTES_MAX: usize = 256 << 20;
/// The link is slowed so that the whole input would take about this long.
const CROSSING_SECONDS: usize = 3;
const STALL_LIMIT: Duration = Duration::from_secs(60);
const BEAT: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Arguments {
    /// The lines to send [default: generated readings]
    file: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let lines = arguments.file.as_deref().map_or_else(|| Ok(generate()), read)?;
    let (folder, stopping) =
        (tempfile::Builder::new().prefix("postroad-demo").tempdir()?, serve::stop_signal()?);
    tokio::select! {
        result = perform(folder.path(), &lines) => result,
        () = stopping => bail!("interrupted"),
    }
}

fn generate() -> Vec<Vec<u8>> {
    let reading = |second: usize| {
        let (pressure, temperature) =
            (38.0 + (second as f64 / 90.0).sin(), 68.0 + (second as f64 / 700.0).cos());
        format!("{second},pressure={pressure:.4},temperature={temperature:.3}").into_bytes()
    };
    (0..GENERATED_LINES).map(reading).collect()
}

fn read(path: &Path) -> Result<Vec<Vec<u8>>> {
    let (mut source, mut lines, mut bytes) =
        (Lines::new(lines::open(path)?, 4 << 20), Vec::new(), 0);
    while let Some(block) = source.next_block()? {
        for line in block.lines() {
            bytes += line.len() + size_of::<Vec<u8>>();
            lines.push(line.to_vec());
        }
        ensure!(
            bytes <= INPUT_BYTES_MAX,
            "the demo takes at most 256 MiB; `postroad send --lines` has no limit"
        );
    }
    ensure!(!lines.is_empty(), "{} has no lines to send", path.display());
    Ok(lines)
}

struct Show {
    start: Instant,
    producer: Client,
    at_sender: Client,
    at_receiver: Client,
    sent: usize,
}

impl Show {
    fn say(&self, text: &str) -> Result<()> {
        Ok(show::print(&format!("{:5.1}s  {text}", self.start.elapsed().as_secs_f64()))?)
    }

    /// Prints where the messages are, and returns the backlog.
    async fn report(&mut self) -> Result<u64> {
        let peer = self.at_sender.status().await?.peers.pop().context("the sender has no peer")?;
        let arrived = self.at_receiver.queue(QUEUE).await?.messages;
        let (sent, backlog, state) = (self.sent, peer.backlog, peer.state);
        self.say(&format!(
            "    sent {sent:>7}   backlog {backlog:>7}   arrived {arrived:>7}   link {state}"
        ))?;
        Ok(backlog)
    }

    /// Sends `lines` in a few bursts, reporting after each.
    async fn feed(&mut self, lines: &[Vec<u8>]) -> Result<()> {
        for burst in lines.chunks(lines.len().div_ceil(3).max(1)) {
            send(&mut self.producer, burst).await?;
            self.sent += burst.len();
            sleep(BEAT).await;
            self.report().await?;
        }
        Ok(())
    }

    async fn drain(&mut self) -> Result<()> {
        let (mut least, mut since) = (u64::MAX, Instant::now());
        while least > 0 {
            sleep(BEAT).await;
            let backlog = self.report().await?;
            if backlog < least {
                (least, since) = (backlog, Instant::now());
            }
            ensure!(since.elapsed() < STALL_LIMIT, "the backlog stopped draining at {backlog}");
        }
        Ok(())
    }
}

async fn send(client: &mut Client, lines: &[Vec<u8>]) -> Result<()> {
    let mut pipeline = client.pipeline(&format!("{RECEIVER}/{QUEUE}"), &SendOptions::default());
    for line in lines {
        pipeline.send(line).await?;
    }
    Ok(pipeline.flush().await?)
}

async fn perform(folder: &Path, lines: &[Vec<u8>]) -> Result<()> {
    let bytes: usize = lines.iter().map(|line| line.len() + 50).sum();
    let mut receiver = Process::start(folder, RECEIVER, &[]).await?;
    let cable = Cable::lay(&receiver.address, (bytes / CROSSING_SECONDS).max(20_000)).await?;
    let mut sender =
        Process::start(folder, SENDER, &["--peer", &format!("{RECEIVER}={}", cable.address)])
            .await?;
    let (producer, at_sender, at_receiver) =
        (sender.client().await?, sender.client().await?, receiver.client().await?);
    let mut show = Show { start: Instant::now(), producer, at_sender, at_receiver, sent: 0 };
    show.at_receiver.create_queue(QUEUE, &QueueSettings::default()).await?;
    let part = |from: usize, to: usize| &lines[lines.len() * from / 10..lines.len() * to / 10];

    show.say(&format!(
        "{SENDER} is process {} and {RECEIVER} is process {}.",
        sender.id(),
        receiver.id()
    ))?;
    show.say(&format!(
        "Sending {} to {RECEIVER}/{QUEUE}, over a slow link.",
        show::messages(lines.len() as u64)
    ))?;
    show.feed(part(0, 3)).await?;

    cable.set_plugged(false);
    show.say("The link is cut. The sender goes on accepting, and its backlog grows.")?;
    show.feed(part(3, 6)).await?;

    let crash = async {
        let id = sender.kill().await?;
        sleep(BEAT).await;
        sender.restart().await.map(|()| id)
    };
    let ((), killed) = tokio::try_join!(send(&mut show.producer, part(6, 8)), crash)?;
    show.sent += part(6, 8).len();
    show.say(&format!(
        "Killed the sender (process {killed}) in the middle of a burst, and started it again."
    ))?;
    show.say("Its client repeated the sends that had no answer.")?;
    show.report().await?;
    show.feed(part(8, 10)).await?;

    cable.set_plugged(true);
    show.say("The link is back, and the backlog drains.")?;
    for _ in 0..3 {
        sleep(BEAT).await;
        show.report().await?;
    }
    let killed = receiver.kill().await?;
    show.say(&format!("Killed the receiver (process {killed}). Starting it again."))?;
    sleep(BEAT).await;
    receiver.restart().await?;
    show.drain().await?;

    compare(&mut show.at_receiver, lines).await?;
    show.say(&format!(
        "Compared: all {} arrived exactly once and in order.",
        show::messages(lines.len() as u64)
    ))?;
    // Before their folder is removed.
    tokio::try_join!(sender.kill(), receiver.kill()).map(drop)
}

/// Takes all that the receiver has, and fails at the first difference from what was sent.
async fn compare(client: &mut Client, lines: &[Vec<u8>]) -> Result<()> {
    let (mut options, mut expected) = (ReceiveOptions::default(), lines.iter().enumerate());
    (options.count, options.wait) = (1000, Some(Duration::ZERO));
    loop {
        let messages = client.receive(QUEUE, &options).await?;
        if messages.is_empty() {
            ensure!(
                expected.len() == 0,
                "DIFFERENT: the last {} lines did not arrive",
                expected.len()
            );
            return Ok(());
        }
        for message in &messages {
            let (at, line) =
                expected.next().context("DIFFERENT: more messages arrived than were sent")?;
            ensure!(
                message.body() == line,
                "DIFFERENT: message {} is not line {0} of what was sent",
                at + 1
            );
        }
        client.acknowledge(&messages).await?;
    }
}
