//! `postroad discard`.

use anyhow::{Result, ensure};
use clap::Args;
use postroad_client::DiscardOptions;

use crate::message::FilterFlags;
use crate::{Common, Exit, address, show};

#[derive(Args)]
pub struct Arguments {
    /// Any queue of the node, or NODE/QUEUE for the messages that wait here for that one
    #[arg(value_parser = address)]
    queue: String,
    /// No more than this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Say how many messages would be discarded, and discard none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Arguments { queue, count, dry_run, filter, common }: Arguments) -> Result<()> {
    let mut options = DiscardOptions::default();
    options.filter = filter.0;
    options.count = count;
    options.dry_run = dry_run;
    if options.filter.is_empty() {
        let advice = "give a filter, such as --id; `postroad queue purge` empties a queue";
        return Err(Exit::Usage(advice.to_owned()).into());
    }
    let outcome = common.connect().await?.discard(&queue, &options).await?;
    let verb = if dry_run { "would discard" } else { "discarded" };
    let text = format!("{verb} {} from {queue}", show::messages(outcome.discarded));
    show::report(common.json, &outcome, &text)?;
    ensure!(
        outcome.skipped == 0,
        "{} stayed in {queue}: a consumer or a peer has them",
        show::messages(outcome.skipped)
    );
    ensure!(
        options.filter.id.is_none() || outcome.discarded > 0,
        "{queue} has no message with that id"
    );
    Ok(())
}
