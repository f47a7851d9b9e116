//! `postroad history`.

mod copy;
mod delete;
mod export;
mod import;

use std::ops::RangeInclusive;

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{Client, ForwardInfo, Gap, PointInfo};
use postroad_core::NodeName;
use postroad_desktop::json::{self as in_json, sample_time as time};
use postroad_formats::{DateOrder, Options, Precision, Zone, parse_end_time, parse_time_or_ago};
use serde_json::{Value, json};

use crate::{Common, Exit, show};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Record the samples of a CSV or InfluxDB line protocol file
    Import(import::Arguments),
    /// Print samples as CSV
    Export(export::Arguments),
    /// Print the last sample of each point, as CSV
    Latest(export::Latest),
    /// Delete samples, here and at every destination
    Delete(delete::Arguments),
    /// Copy the history of one database into another, such as from SQLite to PostgreSQL
    Copy(copy::Arguments),
    /// List the points in the node's database
    Points,
    /// Seal the pending samples into messages now
    Flush,
    /// List the ranges of time that were not forwarded, from this node or to it
    Gaps,
    /// Drop all that waits for a destination, as a gap
    Purge { destination: NodeName },
    /// Send a range again from this node's database
    Resend {
        destination: NodeName,
        #[command(flatten)]
        range: Range,
    },
    /// Ask another node to send a range here from its database
    Request {
        source: NodeName,
        #[command(flatten)]
        range: Range,
    },
}

/// How to read times that do not say it themselves.
#[derive(Args, Default)]
struct TimeFlags {
    /// The unit of times that are numbers
    #[arg(long, value_name = "s|ms|us|ns")]
    precision: Option<Precision>,
    /// The zone of times that have none, such as Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// The order of dates such as 01/02/03
    #[arg(long, value_name = "dmy|mdy|ymd")]
    date_order: Option<DateOrder>,
}

impl TimeFlags {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.precision = self.precision;
        options.timezone = self.timezone.clone();
        options.date_order = self.date_order;
        options
    }

    /// The range between the flags `--from` and `--to`.
    fn range(&self, from: Option<&str>, to: Option<&str>) -> Result<RangeInclusive<i64>, Exit> {
        let read = |flag: &str, text: Option<&str>, otherwise| {
            let parse = if flag == "to" { parse_end_time } else { parse_time_or_ago };
            text.map_or(Ok(otherwise), |text| parse(text, &self.options())).map_err(|error| {
                Exit::Usage(format!(
                    "--{flag}: {error}; a time such as 2024-05-31T12:00:00Z always works"
                ))
            })
        };
        Some(read("from", from, i64::MIN)?..=read("to", to, i64::MAX)?)
            .filter(|range| !range.is_empty())
            .ok_or_else(|| Exit::Usage("--to is before --from".to_owned()))
    }
}

#[derive(Args)]
struct Range {
    /// The first time, such as 2024-05-31T12:00:00Z or -1h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: String,
    /// The last time, which is included; a date alone is the end of that day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: String,
    #[command(flatten)]
    times: TimeFlags,
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let (value, text) = match action {
        Action::Import(arguments) => import::run(arguments, &common).await?,
        Action::Export(arguments) => return export::run(arguments, &common).await,
        Action::Latest(arguments) => return export::latest(arguments, &common).await,
        Action::Delete(arguments) => delete::run(arguments, &common).await?,
        Action::Copy(arguments) => copy::run(arguments)?,
        Action::Points => points(&common.connect().await?.history_points().await?),
        Action::Gaps => gaps(&common.connect().await?.history_gaps().await?),
        Action::Flush => {
            let samples = common.connect().await?.flush_history().await?;
            (json!({ "samples": samples }), format!("sealed {}", show::counted(samples, "sample")))
        }
        Action::Purge { destination } => {
            let samples = common.connect().await?.purge_history(destination.as_str()).await?;
            let text = format!("purged {} for {destination}", show::counted(samples, "sample"));
            (json!({ "destination": destination.as_str(), "samples": samples }), text)
        }
        Action::Resend { destination, range } => again(&destination, &range, true, &common).await?,
        Action::Request { source, range } => again(&source, &range, false, &common).await?,
    };
    show::report(common.json, &value, &text)
}

/// Has a range sent again: `outward` to the other node, or else from it.
async fn again(
    other: &NodeName,
    range: &Range,
    outward: bool,
    common: &Common,
) -> Result<(Value, String)> {
    let range = range.times.range(Some(&range.from), Some(&range.to))?;
    let mut client = common.connect().await?;
    let name = other.as_str();
    let from = time(*range.start());
    let to = time(*range.end());
    let (role, text) = if outward {
        client.resend_history(name, range).await?;
        ("destination", format!("sending {from} to {to} again to {name}"))
    } else {
        client.request_history(name, range).await?;
        ("source", format!("asking {name} for {from} to {to}"))
    };
    warn_if_unknown(&mut client, name).await?;
    Ok((json!({ role: name, "from": from, "to": to }), text))
}

async fn warn_if_unknown(client: &mut Client, name: &str) -> Result<()> {
    if !client.knows_way_to(&format!("{name}/history")).await? {
        eprintln!(
            "note: this node has no peer or route for {name}, so that waits until it connects"
        );
    }
    Ok(())
}

fn points(points: &[PointInfo]) -> (Value, String) {
    let row = |point: &PointInfo| {
        let [first, last] =
            [point.first, point.last].map(|time_ns| time_ns.map_or("-".to_owned(), time));
        let samples = point.samples.to_string();
        let undated = point.undated.to_string();
        [point.source.clone(), show::plain(&point.point), samples, first, last, undated]
    };
    let heading = ["SOURCE", "POINT", "SAMPLES", "FIRST", "LAST", "UNDATED"];
    (points.iter().map(in_json::point).collect(), show::titled(heading, points.iter().map(row)))
}

fn gaps(gaps: &[Gap]) -> (Value, String) {
    let row = |gap: &Gap| {
        let Gap { source, destination, from, to, samples, cause, .. } = gap.clone();
        [source, destination, time(from), time(to), samples.to_string(), cause]
    };
    let heading = ["SOURCE", "DESTINATION", "FROM", "TO", "AT MOST", "CAUSE"];
    let text = if gaps.is_empty() {
        "no gaps".to_owned()
    } else {
        show::titled(heading, gaps.iter().map(row))
    };
    (gaps.iter().map(in_json::gap).collect(), text)
}

pub fn table(forwarding: &[ForwardInfo]) -> String {
    let row = |forward: &ForwardInfo| {
        [
            forward.destination.clone(),
            forward.storage.to_string(),
            forward.interval_ms.map_or("off".to_owned(), |ms| show::age(Some(ms))),
            forward.pending.to_string(),
            forward.messages.to_string(),
            show::size(forward.bytes),
            show::age(forward.oldest_ms),
            forward.dropped.to_string(),
            forward.blocked.clone().unwrap_or("-".to_owned()),
        ]
    };
    let heading = [
        "HISTORY TO",
        "STORAGE",
        "INTERVAL",
        "PENDING",
        "QUEUED",
        "SIZE",
        "OLDEST",
        "DROPPED",
        "BLOCKED",
    ];
    show::titled(heading, forwarding.iter().map(row))
}
