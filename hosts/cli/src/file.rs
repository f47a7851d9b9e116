//! `postroad file`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use postroad_client::{
    Client, ErrorKind, FileEvent, FileReceiveOptions, FileSendOptions, Priority, ReceivedFile,
    SendProgress, SendStage,
};
use postroad_core::units::{parse_duration, parse_size};

use crate::{Common, Exit, address, send, show};

/// A wait for room that is shorter than this is only the link or the receiver keeping pace.
const NOTE_WAIT_AFTER: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Send a file of up to 1 TiB, and print its id once the node has all of it; run it again to resume
    Send(Send),
    /// Put the next file of a queue in a folder, and print its path; run it again to resume
    Receive(Receive),
}

#[derive(Args)]
struct Send {
    /// The queue: firmware, or FIELD.WELL7/firmware; or many: 'FIELD.*/firmware', or a list with commas
    #[arg(value_parser = send::destinations)]
    address: String,
    /// The file
    file: PathBuf,
    /// The file's name at the far end [default: its name here]
    #[arg(long)]
    name: Option<String>,
    /// Messages of a higher priority overtake the file
    #[arg(long, value_name = "0-7", default_value = "0", value_parser = priority)]
    priority: Priority,
    /// The size of each message, which must fit every node on the way [default: 32KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    part_size: Option<u64>,
    /// Give up after waiting this long for room [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Cancel an unfinished send of this file, and begin again from its first byte
    #[arg(long)]
    restart: bool,
}

#[derive(Args)]
struct Receive {
    /// A queue of the node
    #[arg(value_parser = address)]
    queue: String,
    /// The folder for the files, which is made if it is missing
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// Wait for this many files
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u64,
    /// Take what is there now
    #[arg(long, conflicts_with_all = ["count", "timeout"])]
    all: bool,
    /// Go on receiving files until the command is stopped, or until the timeout
    #[arg(long, conflicts_with_all = ["count", "all"])]
    follow: bool,
    /// Give up after this long without a part [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Replace a file of the same name, instead of giving the new one a number
    #[arg(long)]
    replace: bool,
    /// Clear away an unfinished file after this long without a part [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    abandon_after: Option<Duration>,
}

fn priority(text: &str) -> Result<Priority, &'static str> {
    text.parse().ok().and_then(Priority::new).ok_or("a priority is 0 to 7")
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = common.connect().await?;
    match action {
        Action::Send(arguments) => send(&mut client, arguments, common.json).await,
        Action::Receive(arguments) => receive(&mut client, arguments, common.json).await,
    }
}

/// Shows how a send is going.
struct SendDisplay {
    bar: indicatif::ProgressBar,
    /// When the present wait for room began.
    waiting_since: Option<Instant>,
    has_noted_wait: bool,
    has_noted_id: bool,
}

impl SendDisplay {
    fn show(&mut self, SendProgress { stage, done_bytes, bytes, id, .. }: SendProgress) {
        let word = match stage {
            SendStage::Hashing => "hashing",
            SendStage::Waiting(refusal) => {
                let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
                if waited < NOTE_WAIT_AFTER {
                    return;
                }
                if !std::mem::replace(&mut self.has_noted_wait, true) {
                    let note =
                        "waiting for room, since a file takes no more than half of any limit";
                    self.bar.suspend(|| eprintln!("note: {note}: {refusal}"));
                }
                if let Some(id) = id
                    && !std::mem::replace(&mut self.has_noted_id, true)
                {
                    let note = "the destinations that had room are not held up";
                    self.bar.suspend(|| eprintln!("note: {note}; see `postroad track {id}`"));
                }
                "waiting"
            }
            _ => {
                self.waiting_since = None;
                "sending"
            }
        };
        show_progress(&self.bar, word.to_owned(), done_bytes, bytes);
    }
}

fn show_progress(bar: &indicatif::ProgressBar, message: String, done_bytes: u64, bytes: u64) {
    bar.set_length(bytes);
    bar.set_position(done_bytes);
    if bar.message() != message {
        bar.reset_eta();
        bar.set_message(message);
    }
}

async fn send(client: &mut Client, arguments: Send, json: bool) -> Result<()> {
    let Send { address, file, name, priority, part_size, timeout, restart } = arguments;
    let mut options = FileSendOptions::default();
    options.name = name;
    options.priority = priority;
    options.wait = timeout;
    options.restart = restart;
    if let Some(bytes) = part_size {
        options.part_bytes = bytes.try_into().unwrap_or(usize::MAX);
    }
    send::warn_if_unknown(client, &address).await?;
    let mut display = SendDisplay {
        bar: show::progress_bar(0)?,
        waiting_since: None,
        has_noted_wait: false,
        has_noted_id: false,
    };
    let sent = client.send_file(&address, &file, &options, |progress| display.show(progress)).await;
    drop(display);
    let advice = "run the same command again to resume";
    let sent = sent.map_err(|error| match error.kind() {
        ErrorKind::Full => Exit::TimedOut(format!("timed out: {error}; {advice}")).into(),
        ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => anyhow!("{error}; {advice}"),
        _ => error.into(),
    })?;
    if sent.resumed_bytes > 0 && !json {
        eprintln!("note: resumed after {}", show::size(sent.resumed_bytes));
    }
    show::report(json, &sent, &sent.id.to_string())
}

fn show_event(bar: &indicatif::ProgressBar, event: FileEvent) {
    let line = match event {
        FileEvent::Progress { name, done_bytes, bytes } => {
            return show_progress(bar, show::plain(name), done_bytes, bytes);
        }
        FileEvent::Held { name, sender, cause } => {
            format!("note: {name} from {sender} stays in the queue: {cause}")
        }
        FileEvent::Abandoned { name, sender, cause } => {
            format!("warning: {name} from {sender} was abandoned: {cause}")
        }
        _ => return,
    };
    bar.suspend(|| eprintln!("{}", show::plain(&line)));
}

fn print_file(file: &ReceivedFile, json: bool) -> Result<()> {
    if file.path.file_name().is_none_or(|name| *name != *file.name) {
        let name = show::plain(&file.name);
        eprintln!("note: the name {name} was taken or not safe, so the file has another");
    }
    let line = if json { serde_json::to_string(file)? } else { file.path.display().to_string() };
    Ok(show::print(&line)?)
}

async fn receive(client: &mut Client, arguments: Receive, json: bool) -> Result<()> {
    let Receive { queue, into, count, all, follow, timeout, replace, abandon_after } = arguments;
    let mut options = FileReceiveOptions::default();
    options.wait = if all { Some(Duration::ZERO) } else { timeout };
    options.replace = replace;
    options.abandon_after = abandon_after.unwrap_or(options.abandon_after);
    let is_open_ended = all || follow;
    let mut received = 0;
    while is_open_ended || received < count {
        let bar = show::progress_bar(0)?;
        let file = client.receive_file(&queue, &into, &options, |event| show_event(&bar, event));
        let file = file.await?;
        drop(bar);
        match file {
            Some(file) => print_file(&file, json)?,
            None if is_open_ended => break,
            None => {
                let wanted = show::counted(count, "file");
                return Err(
                    Exit::TimedOut(format!("timed out after {received} of {wanted}")).into()
                );
            }
        }
        received += 1;
    }
    Ok(())
}
