//! `postroad demo`: a file's lines, and then its samples, cross between two nodes through three
//! disasters. With `--console`, a hub and its sites stay up instead.

mod cargo;
mod live;
mod rig;
mod site;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use postroad_client::{Client, QueueSettings};
use tokio::time::sleep;

use crate::{serve, show};
use cargo::Cargo;
use rig::{Cable, Process};

const SENDER: &str = "FIELD.WELL7";
const RECEIVER: &str = "HQ.HUB";
const QUEUE: &str = "readings";
/// The link is slowed so that the whole input would take about this long.
const CROSSING_SECONDS: usize = 3;
const STALL_LIMIT: Duration = Duration::from_secs(60);
const BEAT: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Arguments {
    /// The lines to send. If they are measurements, they also go as history [default: generated readings]
    file: Option<PathBuf>,
    /// Instead keep a hub and five sites running until Ctrl-C, and print the address of the hub's web console
    #[arg(long, conflicts_with = "file")]
    console: bool,
    /// Where to serve that console [default: a free port of 127.0.0.1]
    #[arg(long, requires = "console", value_name = "HOST:PORT")]
    http: Option<String>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if arguments.console {
        return live::run(arguments.http.as_deref().unwrap_or("127.0.0.1:0")).await;
    }
    let file = arguments.file.as_deref().map_or_else(|| Ok(cargo::generate()), cargo::read)?;
    let folder = tempfile::Builder::new().prefix("postroad-demo").tempdir()?;
    let stopping = serve::stop_signal()?;
    let both_acts = async {
        perform(&folder.path().join("messages"), &Cargo::lines(&file)?).await?;
        match Cargo::samples(&file) {
            Ok(samples) if samples.count() > 0 => {
                show::print("\nNow the same again, as history.\n")?;
                perform(&folder.path().join("history"), &samples).await
            }
            Ok(_) => Ok(show::print("\nThe file has no samples to forward as history.")?),
            Err(error) => Ok(show::print(&format!("\nIt was not read as history too: {error}"))?),
        }
    };
    tokio::select! {
        result = both_acts => result,
        () = stopping => bail!("interrupted"),
    }
}

struct Show<'c> {
    cargo: &'c Cargo,
    start: Instant,
    producer: Client,
    at_sender: Client,
    at_receiver: Client,
    sent: usize,
}

impl Show<'_> {
    fn say(&self, text: &str) -> Result<()> {
        Ok(show::print(&format!("{:5.1}s  {text}", self.start.elapsed().as_secs_f64()))?)
    }

    /// Prints where the messages are, and returns the backlog.
    async fn report(&mut self) -> Result<u64> {
        let peer = self.at_sender.status().await?.peers.pop().context("the sender has no peer")?;
        let arrived = self.cargo.arrived(&mut self.at_receiver).await?;
        let sent = self.sent;
        let backlog = peer.backlog;
        let state = peer.state;
        self.say(&format!(
            "    sent {sent:>7}   backlog {backlog:>7}   arrived {arrived:>7}   link {state}"
        ))?;
        Ok(backlog)
    }

    /// Sends a part in a few bursts, reporting after each.
    async fn feed(&mut self, part: Range<usize>) -> Result<()> {
        let burst = part.len().div_ceil(3).max(1);
        for start in part.clone().step_by(burst) {
            self.sent = part.end.min(start + burst);
            self.cargo.send(&mut self.producer, start..self.sent).await?;
            sleep(BEAT).await;
            self.report().await?;
        }
        Ok(())
    }

    async fn drain(&mut self) -> Result<()> {
        let mut least = u64::MAX;
        let mut since = Instant::now();
        while least > 0 {
            sleep(BEAT).await;
            let backlog = self.report().await?;
            if backlog < least {
                least = backlog;
                since = Instant::now();
            }
            ensure!(since.elapsed() < STALL_LIMIT, "the backlog stopped draining at {backlog}");
        }
        Ok(())
    }
}

async fn perform(folder: &Path, cargo: &Cargo) -> Result<()> {
    let mut receiver = Process::start(folder, RECEIVER, &[]).await?;
    let cable =
        Cable::lay(&receiver.address, (cargo.bytes() / CROSSING_SECONDS).max(20_000)).await?;
    let flags = ["--peer", &format!("{RECEIVER}={}", cable.address), "--forward", RECEIVER];
    let mut sender = Process::start(folder, SENDER, &flags).await?;
    let producer = sender.client().await?;
    let at_sender = sender.client().await?;
    let at_receiver = receiver.client().await?;
    let mut show = Show { cargo, start: Instant::now(), producer, at_sender, at_receiver, sent: 0 };
    show.at_receiver.create_queue(QUEUE, &QueueSettings::default()).await?;
    let part = |from: usize, to: usize| cargo.count() * from / 10..cargo.count() * to / 10;

    show.say(&format!(
        "{SENDER} is process {} and {RECEIVER} is process {}.",
        sender.id(),
        receiver.id()
    ))?;
    show.say(&format!("Sending {} to {RECEIVER}, over a slow link.", cargo.describe()))?;
    show.feed(part(0, 3)).await?;

    cable.set_plugged(false);
    show.say("The link is cut. The sender goes on accepting, and its backlog grows.")?;
    show.feed(part(3, 6)).await?;

    let crash = async {
        let id = sender.kill().await?;
        sleep(BEAT).await;
        sender.restart().await.map(|()| id)
    };
    let ((), killed) = tokio::try_join!(cargo.send(&mut show.producer, part(6, 8)), crash)?;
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

    let verdict = cargo.compare(&mut show.at_receiver).await?;
    show.say(&format!("Compared: {verdict}."))?;
    if let Cargo::Samples(_) = cargo {
        let bytes = cable.carried();
        let each = cable.carried() as f64 / cargo.count() as f64;
        show.say(&format!(
            "The link carried {bytes} bytes, both ways and repeats included: {each:.2} bytes per sample."
        ))?;
    }
    // Before their folder is removed.
    tokio::try_join!(sender.kill(), receiver.kill()).map(drop)
}
