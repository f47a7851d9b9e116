//! `postroad history copy`.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use postroad_desktop::copy_history;
use serde_json::{Value, json};

use crate::show;

#[derive(Args)]
pub struct Arguments {
    /// An SQLite file, whose node may be running, or a postgres:// URL
    from_database: String,
    /// A postgres:// URL, or an SQLite file that no node is using
    to_database: String,
}

pub fn run(Arguments { from_database, to_database }: Arguments) -> Result<(Value, String)> {
    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("copied {human_pos} samples")?);
    let copying = || {
        copy_history(&from_database, &to_database, &mut |copied| {
            progress.set_position(copied.samples)
        })
    };
    let copied =
        std::thread::scope(|scope| scope.spawn(copying).join()).expect("the copy does not panic");
    progress.finish_and_clear();
    let copied = copied.map_err(|cause| anyhow!(cause))?;
    let amount = show::counted(copied.samples + copied.undated - copied.rejected, "sample");
    ensure!(
        copied.rejected == 0,
        "copied {amount}, but {} more are only in the first database: {}",
        copied.rejected,
        show::plain(&copied.cause.unwrap_or_default())
    );
    let after = if copied.is_resumed { ", after those of an earlier copy" } else { "" };
    let report = json!({ "samples": copied.samples, "undated": copied.undated, "resumed": copied.is_resumed });
    Ok((report, format!("copied {amount}{after}")))
}
