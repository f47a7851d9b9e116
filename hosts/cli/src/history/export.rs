//! `postroad history export` and `postroad history latest`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use postroad_client::{Aggregate, Client, HistoryQuery, Page};
use postroad_core::NodeName;
use postroad_desktop::json;
use postroad_desktop::sample_csv::SampleCsv;
use postroad_formats::{Every, TimeFormat, TimeStyle, Zone};

use super::TimeFlags;
use crate::{Common, Exit, serve, show};

/// How often a follower asks for more.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

/// The flags that both commands have.
#[derive(Args)]
struct Choice {
    /// Only the points that match, where * is any text and ? any character
    #[arg(long, value_name = "GLOB")]
    point: Option<String>,
    /// Only the samples that this node recorded
    #[arg(long, value_name = "NAME")]
    source: Option<NodeName>,
    /// How to print times: fixed has one width, for pandas, and excel has no T and no zone [default: rfc3339]
    #[arg(long, value_name = "rfc3339|fixed|excel")]
    time_format: Option<TimeFormat>,
}

impl Choice {
    fn into_query(self, zone: Option<Zone>) -> (HistoryQuery, TimeStyle) {
        let mut query = HistoryQuery::default();
        query.point = self.point;
        query.source = self.source.map(|name| name.to_string());
        (query, TimeStyle { format: self.time_format.unwrap_or_default(), zone })
    }
}

#[derive(Args)]
pub struct Latest {
    #[command(flatten)]
    choice: Choice,
    /// The zone to print times in, such as Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
}

#[derive(Args)]
#[command(mut_arg("timezone", |flag| flag.help("The zone of the output, of intervals, and of times that have none, such as Europe/Berlin or +02:00 [default: UTC]")))]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// The first time, such as 2024-05-31T12:00:00Z or -1h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The last time, which is included; a date alone is the end of that day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Print aggregates of intervals of this length, such as 15m, 1h, 1d, 1w or 1mo
    #[arg(long, value_name = "DURATION", value_parser = every, requires = "aggregate", conflicts_with_all = ["after", "follow"])]
    every: Option<String>,
    /// The aggregate, or several with commas between; bad samples are left out
    #[arg(
        long,
        value_name = "mean|min|max|first|last|sum|count",
        value_delimiter = ',',
        requires = "every"
    )]
    aggregate: Vec<Aggregate>,
    /// Print a row for each time and a column for each point
    #[arg(long, conflicts_with_all = ["after", "follow"])]
    wide: bool,
    /// What has arrived since a cursor, in that order; 0 is the beginning. The next cursor goes to standard error
    #[arg(long, value_name = "CURSOR", value_parser = cursor)]
    after: Option<String>,
    /// Go by arrival, and keep printing what arrives until interrupted
    #[arg(long)]
    follow: bool,
    /// Print the samples that could not be dated, with their boot and uptime
    #[arg(long, conflicts_with_all = ["from", "to", "after", "follow", "every", "wide"])]
    undated: bool,
    #[command(flatten)]
    times: TimeFlags,
}

fn cursor(text: &str) -> Result<String, &'static str> {
    let parsed = HistoryQuery::parse_cursor(text);
    parsed.map(|_| text.to_owned()).ok_or("write 0, or what an earlier export printed")
}

fn every(text: &str) -> Result<String, postroad_formats::OptionError> {
    text.parse::<Every>().map(|_| text.to_owned())
}

/// Prints pages.
struct Output {
    /// With none, the output is JSON.
    csv: Option<SampleCsv<File>>,
    aggregates: Vec<Aggregate>,
    style: TimeStyle,
    has_samples: bool,
    has_explained: bool,
}

impl Output {
    fn new(query: &HistoryQuery, style: TimeStyle, spool: Option<File>, common: &Common) -> Self {
        let csv = (!common.json).then(|| SampleCsv::new(query, style.clone(), spool));
        Self {
            csv,
            aggregates: query.aggregates.clone(),
            style,
            has_samples: false,
            has_explained: false,
        }
    }

    fn write(&mut self, page: &Page) -> io::Result<()> {
        self.has_samples |= page.samples().next().is_some();
        let mut out = io::BufWriter::new(io::stdout().lock());
        let Some(csv) = &mut self.csv else {
            let mut objects = json::samples(page.samples(), &self.aggregates, &self.style);
            return objects
                .try_for_each(|object| writeln!(out, "{object}"))
                .and_then(|()| out.flush());
        };
        let text = csv.add(page.samples(), page.has_several_sources())?;
        if let Some((plain, source)) = csv.mixed_sources()
            && !std::mem::replace(&mut self.has_explained, true)
        {
            eprintln!(
                "note: samples now come from {source} too; the points of {plain} keep their plain \
                 names, and all others are printed as SOURCE/point"
            );
        }
        out.write_all(&text).and_then(|()| out.flush())
    }

    fn finish(&mut self) -> io::Result<()> {
        let Some(csv) = &mut self.csv else { return Ok(()) };
        while let piece @ [_, ..] = &csv.rest()?[..] {
            io::stdout().write_all(piece)?;
        }
        Ok(())
    }
}

pub async fn latest(Latest { choice, timezone }: Latest, common: &Common) -> Result<()> {
    let (mut query, style) = choice.into_query(timezone);
    query.latest = true;
    let output = Output::new(&query, style, None, common);
    export(query, output, false, common).await
}

pub async fn run(arguments: Arguments, common: &Common) -> Result<()> {
    let Arguments { choice, from, to, every, aggregate, wide, after, follow, undated, times } =
        arguments;
    if wide && common.json {
        return Err(
            Exit::Usage("--wide is for CSV, so it does not go with --json".to_owned()).into()
        );
    }
    let range = times.range(from.as_deref(), to.as_deref())?;
    let (mut query, style) = choice.into_query(times.timezone);
    query.from = Some(*range.start());
    query.to = Some(*range.end());
    query.after = after.or(follow.then(|| "0".to_owned()));
    query.undated = undated;
    query.timezone = style.zone.as_ref().filter(|_| every.is_some()).map(Zone::to_string);
    query.every = every;
    query.aggregates = aggregate;
    let spool = wide
        .then(tempfile::tempfile)
        .transpose()
        .context("cannot make a temporary file for --wide")?;
    let output = Output::new(&query, style, spool, common);
    export(query, output, follow, common).await
}

async fn export(
    mut query: HistoryQuery,
    mut output: Output,
    follows: bool,
    common: &Common,
) -> Result<()> {
    let mut client = common.connect().await?;
    let mut cursor = None;
    if query.source.is_some() && query.after.is_some() {
        check_source(&mut client, &query, follows).await?;
    }
    let printing = async {
        print(&mut client, &query, &mut output, &mut cursor).await?;
        // A node of the first release suggests nothing.
        if let Some(pattern) = query.point.as_ref().filter(|_| !output.has_samples)
            && let Ok(Some(message)) = client.suggest_point(query.source.as_deref(), pattern).await
        {
            eprintln!("note: {}", show::plain(&message));
        }
        if !follows {
            return Ok::<_, anyhow::Error>(output.finish()?);
        }
        loop {
            query.after.clone_from(&cursor);
            tokio::time::sleep(FOLLOW_PAUSE).await;
            print(&mut client, &query, &mut output, &mut cursor).await?;
        }
    };
    let result = if follows {
        tokio::select! { result = printing => result, () = serve::stop_signal()? => Ok(()) }
    } else {
        printing.await
    };
    if result.is_ok()
        && !follows
        && let Ok(Some(cause)) = client.status().await.map(|status| status.database_error)
    {
        eprintln!("note: this may lack the latest samples; {}", show::plain(&cause));
    }
    if let Some(cursor) = cursor
        && query.after.is_some()
    {
        eprintln!("cursor: {cursor}");
    }
    // A reader that has had enough, as `head` does, is no error.
    result.or_else(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::BrokenPipe) => Ok(()),
        _ => Err(error),
    })
}

/// By arrival the node takes any source, so this asks by point, for a range with nothing in it.
async fn check_source(client: &mut Client, query: &HistoryQuery, waits: bool) -> Result<()> {
    let mut probe = query.clone();
    probe.after = None;
    probe.from = Some(1);
    probe.to = Some(0);
    match client.export_history(&probe).next_page().await {
        Err(error) if waits && error.kind() == postroad_client::ErrorKind::NotFound => {
            eprintln!("note: {error}; waiting for the first");
            Ok(())
        }
        page => Ok(page.map(drop)?),
    }
}

/// Prints one export, and moves `cursor` past each page once that is written out.
async fn print(
    client: &mut Client,
    query: &HistoryQuery,
    output: &mut Output,
    cursor: &mut Option<String>,
) -> Result<()> {
    let mut export = client.export_history(query);
    while let Some(page) = export.next_page().await? {
        output.write(&page)?;
        *cursor = export.cursor().map(str::to_owned);
    }
    Ok(())
}
