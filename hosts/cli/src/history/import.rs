//! `postroad history import`: one pass to check the whole file, and one to record it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use postroad_client::{ErrorKind, Recorder};
use postroad_core::history::Batch;
use postroad_formats::{Decimal, Format, Options, Plan, QualityScale, Reader, format_time};
use postroad_std::BatchMemory;
use serde_json::{Value, json};

use super::TimeFlags;
use crate::{Common, lines, show};

#[derive(Args)]
pub struct Arguments {
    /// The file, or - for standard input
    file: PathBuf,
    /// Show how the file would be read, and import nothing. It needs no node
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    reading: Reading,
}

/// What a file may leave open.
#[derive(Args)]
struct Reading {
    #[command(flatten)]
    times: TimeFlags,
    /// The decimal mark
    #[arg(long, value_name = "point|comma")]
    decimal: Option<Decimal>,
    /// The header of the column of times
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// The format [default: by its content]
    #[arg(long, value_name = "csv|line-protocol")]
    format: Option<Format>,
    /// A column whose cells name each row's point, or part of it; give it once for each
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    point_column: Vec<String>,
    /// A column of values; give it once for each, and the others are left out
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    value_column: Vec<String>,
    /// A cell that stands for no value, such as -9999; give it once for each
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    missing: Vec<String>,
    /// What qualities that are numbers mean: 0 is good in OPC UA, and 192 in OPC DA
    #[arg(long, value_name = "opc-ua|opc-da")]
    quality_scale: Option<QualityScale>,
    /// In line protocol, the tag or field that holds each line's quality
    #[arg(long, value_name = "NAME")]
    quality_field: Option<String>,
    /// Where rows give a point two values for one time, take the later row's
    #[arg(long)]
    keep_last: bool,
}

impl Reading {
    fn options(self) -> Options {
        let mut options = self.times.options();
        options.decimal = self.decimal;
        options.format = self.format;
        options.time_column = self.time_column;
        options.missing = self.missing;
        options.point_columns = self.point_column;
        options.value_columns = self.value_column;
        options.quality_scale = self.quality_scale;
        options.quality_field = self.quality_field;
        options.keep_last = self.keep_last;
        options
    }
}

/// The file, or a copy of it if it can be read only once.
fn open(path: &Path) -> Result<File> {
    let cannot = || format!("cannot read {}", path.display());
    if path != Path::new("-") && path.metadata().with_context(cannot)?.is_file() {
        return File::open(path).with_context(cannot);
    }
    let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
    io::copy(&mut lines::open(path)?, &mut copy).with_context(cannot)?;
    Ok(copy.rewind().map(|()| copy)?)
}

pub async fn run(arguments: Arguments, common: &Common) -> Result<(Value, String)> {
    let options = arguments.reading.options();
    let name = arguments.file.display();
    let client = if arguments.dry_run { None } else { Some(common.connect().await?) };
    let mut file = open(&arguments.file)?;

    let bar = show::progress_bar(file.metadata()?.len())?.with_message("checking");
    let plan = Plan::survey(&mut bar.wrap_read(&mut file), &options)
        .map_err(|error| anyhow!("{name}: {error}; nothing was imported"))?;
    let Some(mut client) = client else { return Ok(preview(&plan)) };
    bar.suspend(|| plan.notes().iter().for_each(|note| eprintln!("note: {note}")));

    bar.reset();
    bar.set_message("importing");
    let kept_from = client.status().await?.retained_from_ms;
    let kept_from = kept_from.map_or(i64::MIN, |ms| ms.saturating_mul(1_000_000));
    let mut recorder = client.recorder();
    let total = plan.samples();
    let mut too_old = 0;
    let count_old = |time| too_old += u64::from(time < kept_from);
    let recorded = record(plan.reader(bar.wrap_read(&file)), &mut recorder, count_old).await;
    let too_old = too_old.min(plan.distinct_samples());
    if too_old > 0 {
        bar.suspend(|| {
            eprintln!(
                "note: HISTORY_RETENTION keeps nothing from before {}, so the node will delete {} \
                 of this file from its database",
                format_time(kept_from),
                show::counted(too_old, "sample")
            )
        });
    }
    let Err(error) = recorded else {
        let samples = plan.distinct_samples();
        return Ok((
            json!({ "samples": samples, "older_than_retention": too_old, "notes": plan.notes() }),
            format!("imported {}", show::counted(samples, "sample")),
        ));
    };
    let is_unsure = error.downcast_ref::<postroad_client::Error>();
    let is_unsure = is_unsure.is_some_and(|error| error.kind() == ErrorKind::OutcomeUnknown);
    let accepted = recorder.accepted();
    let rest = if is_unsure { "more may have" } else { "no others" };
    file.rewind()?;
    let mut reader = plan.reader(&file);
    (0..accepted).for_each(|_| drop(reader.next_sample()));
    let went_in = match accepted {
        0 if !is_unsure => "nothing was imported".to_owned(),
        0 => "some of it may have been imported".to_owned(),
        _ => format!(
            "the first {accepted} of {total} samples went in, up to line {}, and {rest}",
            reader.line()
        ),
    };
    Err(anyhow!("{name}: {error}; {went_in}; importing it again doubles nothing"))
}

/// What an import would store, and all that it would assume.
fn preview(plan: &Plan) -> (Value, String) {
    let mut points: Vec<_> = plan.points().iter().collect();
    points.sort_by_key(|point| &point.name);
    let samples = plan.distinct_samples();
    let time = |time| format_time(time).to_string();
    let unlisted = samples - points.iter().map(|point| point.samples).sum::<u64>();
    let mut lines = plan.description();
    lines.extend(plan.notes().iter().map(|note| format!("note: {note}")));
    let rows = points.iter().map(|point| {
        [show::plain(&point.name), point.samples.to_string(), time(point.first), time(point.last)]
    });
    lines.extend(["".into(), show::titled(["POINT", "SAMPLES", "FIRST", "LAST"], rows), "".into()]);
    let more = if unlisted > 0 { "more than " } else { "" };
    let total = show::counted(samples, "sample");
    let of = show::counted(points.len() as u64, "point");
    lines.push(format!("would import {total} of {more}{of}; nothing was imported"));
    let points = points.iter().map(|point| json!({ "point": point.name, "samples": point.samples, "first": time(point.first), "last": time(point.last) }));
    let value = json!({
        "dry_run": true,
        "samples": samples,
        "points": points.collect::<Vec<_>>(),
        "unlisted_samples": unlisted,
        "description": plan.description(),
        "notes": plan.notes(),
    });
    (value, lines.join("\n"))
}

/// `see_time` is given the time of each sample.
async fn record(
    mut reader: Reader<impl Read>,
    recorder: &mut Recorder<'_>,
    mut see_time: impl FnMut(i64),
) -> Result<()> {
    let mut memory = BatchMemory::default();
    let mut batch = memory.lend();
    let read = loop {
        let next = reader.next_sample();
        if let Ok(Some(sample)) = &next {
            see_time(sample.time);
        }
        match next {
            Ok(Some(sample)) if batch.push(&sample).is_err() => {
                send(&mut batch, recorder).await?;
                batch.push(&sample)?;
            }
            Ok(Some(_)) => {}
            end => break end.map(drop),
        }
    };
    send(&mut batch, recorder).await?;
    recorder.flush().await?;
    read.context("it changed while it was being read").map_err(|error| anyhow!("{error:#}"))
}

async fn send(batch: &mut Batch<'_>, recorder: &mut Recorder<'_>) -> Result<()> {
    recorder.record(&batch.samples().collect::<Vec<_>>()).await?;
    batch.clear();
    Ok(())
}
