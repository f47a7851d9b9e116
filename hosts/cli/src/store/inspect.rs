//! `postroad inspect`.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::Args;
use postroad_core::{Audit, FileReport, Health, SegmentId};
use postroad_desktop::backup_folder;
use postroad_std::segment_named;
use serde::Serialize;

use super::{Target, history};
use crate::show;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// How many of the log's last operations to print, or "all"
    #[arg(long, value_name = "N", default_value = "100", value_parser = operations)]
    log: usize,
}

fn operations(text: &str) -> Result<usize, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        Ok(usize::MAX)
    } else {
        text.parse().map_err(|_| "write a number, or all")
    }
}

#[derive(Default, Serialize)]
struct Inspection {
    node: String,
    files: Vec<FileEntry>,
    /// Bytes on disk for each kind of file.
    kinds: BTreeMap<&'static str, Use>,
    /// What each queue's messages take in those files.
    queues: BTreeMap<String, Use>,
    /// How many operations the log holds, and the last of them.
    operations: u64,
    history: VecDeque<Operation>,
}

#[derive(Serialize)]
struct FileEntry {
    name: String,
    kind: &'static str,
    bytes: u64,
    holds: String,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Use {
    count: u64,
    bytes: u64,
}

impl Use {
    fn add(&mut self, count: u64, bytes: u64) {
        self.count += count;
        self.bytes += bytes;
    }
}

#[derive(Serialize)]
struct Operation {
    commit: u64,
    operation: String,
}

pub fn run(Arguments { target, log }: &Arguments) -> Result<()> {
    let mut opened = target.open()?;
    let mut found = Inspection::default();
    if opened.storage.is_in_use() {
        eprintln!(
            "warning: a node is running on this folder, so what is changing may look damaged"
        );
    }
    let (mut audit, segments) = opened.audit()?;
    if let Err(error) = audit.recovery() {
        eprintln!(
            "warning: {error}, so nothing says which messages are live; see `postroad salvage`"
        );
    }
    found.node = audit.node().name().to_string();
    for (name, bytes) in list(&target.dir, "", 3)? {
        let (kind, holds) = match name.strip_prefix("Storage/").and_then(segment_named) {
            Some(SegmentId::Log(_)) => ("log", explain_log(&mut audit, &segments)?),
            Some(id) => explain(&mut audit, id, &mut found.queues)?,
            None => history::explain(&target.dir, &name).unwrap_or_else(|| explain_other(&name)),
        };
        found.kinds.entry(kind).or_default().add(1, bytes);
        found.files.push(FileEntry { name, kind, bytes, holds });
    }
    audit.history(&mut |commit, operation| {
        found.operations += 1;
        found.history.push_back(Operation { commit: commit + 1, operation: operation.to_string() });
        found.history.drain(..found.history.len().saturating_sub(*log));
    })?;
    show::report(target.json, &found, &describe(&found))
}

/// The files under `folder`, with their sizes, in the order of their names.
pub(super) fn list(folder: &Path, prefix: &str, depth: u8) -> Result<BTreeMap<String, u64>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        match fs::metadata(entry.path()) {
            Ok(metadata) if metadata.is_dir() && depth > 1 => files
                .extend(list(&entry.path(), &format!("{name}/"), depth - 1).unwrap_or_default()),
            other => files.extend([(name, other.map_or(0, |metadata| metadata.len()))]),
        }
    }
    Ok(files)
}

fn with_health(text: String, report: &FileReport) -> String {
    match report.health {
        Health::Damaged => format!("DAMAGED; {text}"),
        Health::Kept => "delivered messages, kept in case a peer is restored".to_owned(),
        Health::Unused => "nothing that is needed; a node discards it when it starts".to_owned(),
        _ => text,
    }
}

fn explain(
    audit: &mut Audit,
    id: SegmentId,
    queues: &mut BTreeMap<String, Use>,
) -> Result<(&'static str, String)> {
    if let Some(number) = id.queue_number() {
        return Ok((
            "queue properties",
            format!("the properties of {}, as text", audit.queue_name(number)),
        ));
    }
    let report = audit.examine(id)?;
    let generation =
        report.generation.map_or(String::new(), |generation| format!(", generation {generation}"));
    let (kind, text) = match id {
        SegmentId::Checkpoint(_) => {
            ("checkpoint", format!("a checkpoint of queues and incoming streams{generation}"))
        }
        SegmentId::Transactions(_) => {
            ("checkpoint", format!("a checkpoint of open transactions{generation}"))
        }
        SegmentId::Index { file, .. } => (
            "index",
            format!("where the live messages of file {file:07x} are, in {} rows", report.records),
        ),
        _ => {
            let mut live = BTreeMap::<u32, Use>::new();
            let mut all = Use::default();
            audit.usage(id, &mut |queue, bytes| {
                live.entry(queue).or_default().add(1, bytes.into())
            })?;
            for (queue, Use { count, bytes }) in live {
                queues.entry(audit.queue_name(queue).to_string()).or_default().add(count, bytes);
                all.add(count, bytes);
            }
            let kind = match id {
                SegmentId::Journal(_) => "journal messages",
                SegmentId::Express(_) => "express messages",
                _ => "recoverable messages",
            };
            (
                kind,
                format!(
                    "{}, of which {} live in {}",
                    show::messages(report.records),
                    all.count,
                    show::size(all.bytes)
                ),
            )
        }
    };
    Ok((
        kind,
        if audit.recovery().is_ok() { with_health(text, &report) } else { "unknown".to_owned() },
    ))
}

fn explain_log(audit: &mut Audit, segments: &[SegmentId]) -> Result<String> {
    let mut whole = FileReport::default();
    for id in segments.iter().filter(|id| matches!(id, SegmentId::Log(_))) {
        let part = audit.examine(*id)?;
        whole.records += part.records;
        if part.health == Health::Damaged {
            whole.health = Health::Damaged;
        }
    }
    Ok(with_health(format!("the last {} commits, written in a circle", whole.records), &whole))
}

fn explain_other(name: &str) -> (&'static str, String) {
    let (kind, text) = match name {
        "lock" => ("other", "nothing; a running node locks it"),
        postroad_protocol::KEY_FILE => {
            ("key", "the node's private key, by which its peers know it")
        }
        postroad_protocol::CERTIFICATE_FILE => ("key", "the node's certificate, for its clients"),
        postroad_protocol::TLS_KEY_FILE => ("key", "that certificate's private key"),
        postroad_protocol::OWNER_TOKEN_FILE => ("key", "a token that allows everything"),
        postroad_protocol::SITES_FILE => {
            ("other", "the last report of each site; you may delete it")
        }
        postroad_protocol::UNDO_FILE => ("other", "how to undo a remote change that is on trial"),
        postroad_protocol::OVERRIDES_FILE => {
            ("other", "the settings that `postroad config set` has stored")
        }
        "node.key.damaged" | "tls.crt.damaged" | "tls.key.damaged" => {
            ("damaged copy", "a key that was replaced; you may delete it")
        }
        backup_folder::MANIFEST_FILE => ("other", "the list of this backup's files"),
        backup_folder::LOCK_FILE => ("other", "nothing; a command that uses this backup locks it"),
        _ if name.starts_with(backup_folder::UPDATE_FOLDER) => {
            ("other", "part of an update of this backup; the next update clears it away")
        }
        postroad_desktop::INCARNATION_FILE => {
            ("other", "the marker of the restore that made this folder")
        }
        "Storage/Lqs.new" => ("other", "an Lqs file that was being written; you may delete it"),
        _ if name.starts_with("Storage/spare") => {
            ("spare", "a discarded message file, kept to be used again")
        }
        _ if name.starts_with("Storage/Damaged/") => {
            ("damaged copy", "a copy of a damaged file; you may delete it")
        }
        _ => ("other", "not Postroad's"),
    };
    (kind, text.to_owned())
}

fn describe(found: &Inspection) -> String {
    let file = |file: &FileEntry| {
        [show::plain(&file.name), file.kind.to_owned(), show::size(file.bytes), file.holds.clone()]
    };
    let usage = |(name, usage_of_one): (&str, &Use)| {
        [show::plain(name), usage_of_one.count.to_string(), show::size(usage_of_one.bytes)]
    };
    let operation =
        |operation: &Operation| [operation.commit.to_string(), show::plain(&operation.operation)];
    let parts = [
        format!(
            "The store of {}",
            if found.node.is_empty() { "an unknown node" } else { &found.node }
        ),
        show::titled(["FILE", "KIND", "SIZE", "HOLDS"], found.files.iter().map(file)),
        show::titled(
            ["KIND", "FILES", "SIZE"],
            found.kinds.iter().map(|(kind, used)| usage((kind, used))),
        ),
        show::titled(
            ["QUEUE", "MESSAGES", "SIZE ON DISK"],
            found.queues.iter().map(|(name, used)| usage((name, used))),
        ),
        format!(
            "The log holds {} operations. These are the last {}:",
            found.operations,
            found.history.len()
        ),
        show::titled(["COMMIT", "OPERATION"], found.history.iter().map(operation)),
    ];
    parts.join("\n\n")
}
