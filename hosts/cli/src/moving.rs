//! `postroad move` and `postroad resend`.

use anyhow::{Result, ensure};
use clap::Args;
use postroad_client::MoveOptions;

use crate::message::FilterFlags;
use crate::{Common, address, send, show};

#[derive(Args)]
pub struct Move {
    /// Any queue of the node, or NODE/QUEUE for the messages that wait here for that one
    #[arg(value_parser = address)]
    from: String,
    /// A queue of this node or another
    #[arg(value_parser = address, value_name = "TO")]
    target: String,
    #[command(flatten)]
    which: Which,
}

#[derive(Args)]
pub struct Resend {
    /// The dead-letter queue, or a journal
    #[arg(value_parser = address, default_value = "system$;deadletter")]
    from: String,
    #[command(flatten)]
    which: Which,
}

#[derive(Args)]
struct Which {
    /// No more than this many [default: all that are there now]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Also deliver the messages whose time has run out; they no longer expire
    #[arg(long)]
    expired: bool,
    /// Say how many messages would go, and leave them where they are
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Move { from, target, which }: Move) -> Result<()> {
    transfer(&from, Some(&target), which).await
}

pub async fn resend(Resend { from, which }: Resend) -> Result<()> {
    transfer(&from, None, which).await
}

async fn transfer(
    from: &str,
    to: Option<&str>,
    Which { count, expired, dry_run, filter, common }: Which,
) -> Result<()> {
    let mut client = common.connect().await?;
    let mut options = MoveOptions::default();
    options.count = count;
    options.filter = filter.0;
    options.dry_run = dry_run;
    options.expired = expired;
    if let Some(to) = to {
        send::warn_if_unknown(&mut client, to).await?;
    }
    let outcome = client.move_messages(from, to, &options).await?;
    let moved = show::messages(outcome.moved);
    let done = match to {
        Some(to) if dry_run => format!("would move {moved} to {to}"),
        Some(to) => format!("moved {moved} to {to}"),
        None if dry_run => format!("would send {moved} again"),
        None => format!("sent {moved} again"),
    };
    let stayed = if dry_run { "would stay" } else { "stayed" };
    let left = [
        (outcome.expired, "out of time", "--expired"),
        (outcome.possibly_unread, "possibly unread and possibly read", "--reason possibly-unread"),
        (outcome.restored, "from a backup and perhaps delivered long ago", "--reason restored"),
    ];
    let left = left.into_iter().filter(|(count, ..)| *count > 0).map(|(count, why, flag)| {
        format!(
            "{} {stayed}, {why}; to deliver them all the same, add {flag}",
            show::messages(count)
        )
    });
    let text = std::iter::once(done).chain(left).collect::<Vec<_>>().join("\n");
    show::report(common.json, &outcome, &text)?;
    let other_cause = if to.is_none() {
        ", or their own queue cannot take them; see `postroad move`"
    } else {
        ""
    };
    ensure!(
        outcome.skipped == 0,
        "{} {stayed} in {from}: a consumer or a peer has them{other_cause}",
        show::messages(outcome.skipped)
    );
    if options.filter.id.is_some() {
        ensure!(
            outcome.expired == 0,
            "that message's time has run out; to deliver it, add --expired"
        );
        ensure!(outcome.moved > 0, "{from} has no message with that id");
    }
    Ok(())
}
