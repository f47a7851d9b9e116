//! `postroad history export`.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use postroad_client::{Client, Exported, HistoryQuery, Page};
use postroad_core::NodeName;
use postroad_desktop::json;
use postroad_formats::CsvWriter;

use super::TimeFlags;
use crate::{Common, serve};

/// How often a follower asks for more.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    /// Only the points that match, where * is any text and ? any character
    #[arg(long, value_name = "GLOB")]
    point: Option<String>,
    /// Only the samples that this node recorded
    #[arg(long, value_name = "NAME")]
    source: Option<NodeName>,
    /// The first time, such as 2024-05-31T12:00:00Z
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The last time, which is included
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// What has arrived since a cursor, in that order; 0 is the beginning. The next cursor goes to standard error
    #[arg(long, value_name = "CURSOR", value_parser = cursor)]
    after: Option<String>,
    /// Go by arrival, and keep printing what arrives until interrupted
    #[arg(long)]
    follow: bool,
    /// Print the samples that could not be dated, with their boot and uptime
    #[arg(long, conflicts_with_all = ["from", "to", "after", "follow"])]
    undated: bool,
    #[command(flatten)]
    times: TimeFlags,
}

fn cursor(text: &str) -> Result<String, &'static str> {
    let parsed = HistoryQuery::parse_cursor(text);
    parsed.map(|_| text.to_owned()).ok_or("write 0, or what an earlier export printed")
}

/// Which points are printed with their source. A point keeps its name to the end of the output.
#[derive(Default)]
struct Naming {
    /// The source that was the only one when its first sample was printed.
    plain: Option<String>,
    has_explained: bool,
}

impl Naming {
    fn needs_source(&mut self, source: &str, page: &Page) -> bool {
        if self.plain.is_none() && !page.has_several_sources() {
            self.plain = Some(source.to_owned());
        }
        let Some(plain) = &self.plain else { return true };
        if plain != source && !std::mem::replace(&mut self.has_explained, true) {
            eprintln!(
                "note: samples now come from {source} too; the points of {plain} keep their plain \
                 names, and all others are printed as SOURCE/point"
            );
        }
        plain != source
    }
}

enum Output {
    Csv(CsvWriter<Stdout>, Naming),
    Json(BufWriter<Stdout>),
}

impl Output {
    fn new(as_json: bool, undated: bool) -> Self {
        match (as_json, undated) {
            (true, _) => Self::Json(BufWriter::new(io::stdout())),
            (_, true) => Self::Csv(CsvWriter::undated(io::stdout()), Naming::default()),
            _ => Self::Csv(CsvWriter::new(io::stdout()), Naming::default()),
        }
    }

    fn write(&mut self, page: &Page) -> io::Result<()> {
        match self {
            Self::Json(output) => {
                page.samples()
                    .try_for_each(|sourced| writeln!(output, "{}", json::sample(&sourced)))?;
                output.flush()
            }
            Self::Csv(output, naming) => {
                let mut name = String::new();
                for Exported { source, boot, mut sample, .. } in page.samples() {
                    if naming.needs_source(source, page) {
                        name.clear();
                        name.extend([source, "/", sample.point]);
                        sample.point = &name;
                    }
                    match boot {
                        Some(boot) => output.write_undated(&sample, boot)?,
                        None => output.write(&sample)?,
                    }
                }
                output.flush()
            }
        }
    }
}

pub async fn run(arguments: Arguments, common: &Common) -> Result<()> {
    let range = arguments.times.range(arguments.from.as_deref(), arguments.to.as_deref())?;
    let mut query = HistoryQuery::default();
    query.from = Some(*range.start());
    query.to = Some(*range.end());
    query.point = arguments.point;
    query.source = arguments.source.map(|name| name.to_string());
    query.after = arguments.after;
    if arguments.follow && query.after.is_none() {
        query.after = Some("0".to_owned());
    }
    query.undated = arguments.undated;

    let mut client = common.connect().await?;
    let mut output = None;
    let mut cursor = None;
    if query.source.is_some() && query.after.is_some() {
        check_source(&mut client, &query, arguments.follow).await?;
    }
    let printing = async {
        loop {
            print(&mut client, &query, common.json, &mut output, &mut cursor).await?;
            if !arguments.follow {
                return Ok::<_, anyhow::Error>(());
            }
            query.after.clone_from(&cursor);
            tokio::time::sleep(FOLLOW_PAUSE).await;
        }
    };
    let result = if arguments.follow {
        tokio::select! { result = printing => result, () = serve::stop_signal()? => Ok(()) }
    } else {
        printing.await
    };
    if result.is_ok()
        && !arguments.follow
        && let Ok(Some(cause)) = client.status().await.map(|status| status.database_error)
    {
        eprintln!("note: this may lack the latest samples; {}", crate::show::plain(&cause));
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
    as_json: bool,
    output: &mut Option<Output>,
    cursor: &mut Option<String>,
) -> Result<()> {
    let mut export = client.export_history(query);
    while let Some(page) = export.next_page().await? {
        output.get_or_insert_with(|| Output::new(as_json, query.undated)).write(&page)?;
        *cursor = export.cursor().map(str::to_owned);
    }
    Ok(())
}
