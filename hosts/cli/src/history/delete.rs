//! `postroad history delete`.

use anyhow::{Result, bail};
use clap::Args;
use postroad_client::{Deleted, DeletionPlan, PointInfo, Selection};
use postroad_core::NodeName;
use serde_json::{Value, json};

use super::{Range, time};
use crate::{Common, confirm, show};

#[derive(Args)]
pub struct Arguments {
    /// The points, where * is any text and ? any character
    #[arg(long, value_name = "GLOB")]
    point: String,
    /// Only the samples that this node recorded
    #[arg(long, value_name = "NAME")]
    source: Option<NodeName>,
    #[command(flatten)]
    range: Range,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// On a terminal, do not ask first
    #[arg(long, short)]
    yes: bool,
}

fn table(plan: &DeletionPlan) -> String {
    let row = |point: &PointInfo| {
        [point.source.clone(), show::plain(&point.point), point.samples.to_string()]
    };
    let table = show::titled(["SOURCE", "POINT", "SAMPLES"], plan.first_points.iter().map(row));
    match plan.points - plan.first_points.len() as u64 {
        _ if plan.points == 0 => String::new(),
        0 => format!("{}\n", table.trim_end()),
        more => format!("{}\nand {}\n", table.trim_end(), show::counted(more, "more point")),
    }
}

pub async fn run(
    Arguments { point, source, range, dry_run, yes }: Arguments,
    common: &Common,
) -> Result<(Value, String)> {
    let (from, to) = range.times.range(Some(&range.from), Some(&range.to))?.into_inner();
    let selection = Selection { source: source.map(|name| name.to_string()), point, from, to };
    let mut client = common.connect().await?;
    let plan = client.plan_deletion(&selection).await?;
    if !plan.has_matched() {
        let message = client.suggest_point(selection.source.as_deref(), &selection.point).await?;
        bail!("{}", show::plain(&message.unwrap_or_default()));
    }
    let amount = format!(
        "{} of {}",
        show::counted(plan.samples, "sample"),
        show::counted(plan.points, "point")
    );
    let what = format!("{amount}, from {} to {}", time(from), time(to));
    let mut report = json!({ "samples": plan.samples, "points": plan.points, "from": time(from), "to": time(to) });
    if dry_run {
        return Ok((report, format!("{}would delete {what}", table(&plan))));
    }
    if !yes && confirm::is_interactive() {
        confirm::ask(&format!("{}Delete {what}, here and at every destination?", table(&plan)))?;
    }
    let Deleted { destinations, cannot_delete, sinks, .. } =
        client.delete_history(&selection, &plan).await?;
    for name in &cannot_delete {
        eprintln!(
            "note: {name} is of the first release and cannot delete, so it keeps the samples until it is upgraded"
        );
    }
    for sink in &sinks {
        eprintln!(
            "note: the sink to {} keeps what it has been given; delete the samples there too",
            show::plain(sink)
        );
    }
    if let Ok(Some(cause)) = client.status().await.map(|status| status.database_error) {
        eprintln!("note: the samples stay here until the database works; {}", show::plain(&cause));
    }
    let onward = if destinations.is_empty() {
        String::new()
    } else {
        format!("; the deletion goes on to {}", destinations.join(", "))
    };
    report["destinations"] = json!(destinations);
    report["cannot_delete"] = json!(cannot_delete);
    report["sinks"] = json!(sinks);
    Ok((report, format!("deleted {what}{onward}")))
}
