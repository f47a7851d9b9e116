//! `postroad move` and `postroad resend`.

use anyhow::{Result, ensure};
use clap::Args;
use postroad_client::MoveOptions;

use crate::message::Selection;
use crate::{Common, address, send, show};

#[derive(Args)]
pub struct Move {
    /// Any queue of the node, or NODE/QUEUE for the messages that wait here for that one
    #[arg(value_parser = address)]
    from: String,
    /// A queue of this node or another
    #[arg(value_parser = address)]
    to: String,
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
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Move { from, to, which }: Move) -> Result<()> {
    transfer(&from, Some(&to), which).await
}

pub async fn resend(Resend { from, which }: Resend) -> Result<()> {
    transfer(&from, None, which).await
}

async fn transfer(
    from: &str,
    to: Option<&str>,
    Which { count, selection, common }: Which,
) -> Result<()> {
    let (mut client, mut options) = (common.connect().await?, MoveOptions::default());
    (options.count, options.id, options.correlation_id) =
        (count, selection.id, selection.correlation_id);
    if let Some(to) = to {
        send::warn_if_unknown(&mut client, to).await?;
    }
    let outcome = client.move_messages(from, to, &options).await?;
    let moved = show::messages(outcome.moved);
    let text = to.map_or(format!("sent {moved} again"), |to| format!("moved {moved} to {to}"));
    show::report(common.json, &outcome, &text)?;
    let other_cause = if to.is_none() {
        ", or their own queue cannot take them; see `postroad move`"
    } else {
        ""
    };
    ensure!(
        outcome.skipped == 0,
        "{} stayed in {from}: a consumer or a peer has them{other_cause}",
        show::messages(outcome.skipped)
    );
    ensure!(selection.id.is_none() || outcome.moved > 0, "{from} has no message with that id");
    Ok(())
}
