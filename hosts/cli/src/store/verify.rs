//! `postroad verify`.
//!
//! What start-up would find comes from starting a node on a preview of the folder, so the two
//! cannot disagree. Start-up reads no messages, so they and all other checksums are checked here.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use postroad_core::history::{Loaded, Position};
use postroad_core::{Config, Cursor, Event, Health, Node, SegmentId};
use postroad_sql::Sqlite;
use postroad_std::{file_name, misnamed_queue_files, saved_queue_named, system_random};
use serde::Serialize;

use super::inspect::list;
use super::{Target, history, queues};
use crate::show;

#[derive(Default, Serialize)]
struct Findings {
    sound: bool,
    /// Whether a node would start on it.
    starts: bool,
    files: usize,
    /// How many messages can be read, and how many more its queues should hold.
    messages: u64,
    lost: u64,
    damage: Vec<String>,
    /// What is worth knowing, and costs nothing.
    notes: Vec<String>,
    /// The files of history that were checked. They count among `files`.
    history: Vec<String>,
    /// How much of `damage` is to those, or to the keys.
    #[serde(skip)]
    damage_beside: usize,
}

pub fn run(target: &Target) -> Result<()> {
    let mut findings = Findings::default();
    start_up(target, &mut findings)?;
    if findings.starts {
        read_everything(target, &mut findings)?;
    }
    findings.files += findings.history.len();
    findings.sound = findings.damage.is_empty();
    let Findings { files, messages, lost, .. } = findings;
    let mut lines: Vec<_> =
        findings.damage.iter().map(|damage| format!("damage: {damage}")).collect();
    lines.extend(findings.notes.iter().map(|note| format!("note: {}", show::plain(note))));
    if !findings.history.is_empty() {
        lines.push(format!("history checked: {}", show::plain(&findings.history.join(", "))));
    }
    let verdict = if findings.sound { "sound" } else { "damaged" };
    if findings.starts {
        let whole = show::messages(messages);
        lines.push(format!("{verdict}: {files} files, {whole} whole, {lost} lost"));
    }
    show::report(target.json, &findings, &lines.join("\n"))?;
    match findings {
        Findings { sound: true, .. } => Ok(()),
        Findings { damage, damage_beside, .. } if damage.len() == damage_beside => {
            bail!("the store is sound, but a file beside it is not")
        }
        Findings { starts: true, .. } => {
            bail!("the store is damaged; a node starts on it, and delivers what is whole")
        }
        Findings { .. } => {
            bail!("a node will not start on this store; `postroad salvage` gets its messages out")
        }
    }
}

fn start_up(target: &Target, findings: &mut Findings) -> Result<()> {
    let mut opened = target.open_stopped()?;
    let (storage, clock, memory) = opened.parts();
    match Node::mount(storage, clock, &mut system_random, memory, &Config::default()) {
        Ok(mut node) => {
            findings.starts = true;
            // Any housekeeping would give up on the saved queues.
            check_history(&target.dir, Some(&node), findings)?;
            while let Some(event) = node.next_event() {
                match event {
                    Event::Damage(damage) => findings.damage.push(damage.to_string()),
                    Event::QueueEdited { queue, .. } => {
                        let name = node.retry(|node| Ok(node.queue_status(queue)?.name.clone()))?;
                        findings
                            .notes
                            .push(format!("{name} will take new properties from its Lqs file"));
                    }
                    _ => {}
                }
            }
            let misnamed = misnamed_queue_files(&target.dir.join("Storage")).into_iter();
            findings.notes.extend(misnamed.map(|name| {
                format!("Storage/{name} is ignored; a queue's file must keep its own name")
            }));
        }
        Err(postroad_core::Error::Storage) => {
            bail!("cannot read {}; check its permissions", target.dir.display())
        }
        Err(error) => {
            findings.damage.push(error.to_string());
            check_history(&target.dir, None, findings)?;
        }
    }
    Ok(())
}

/// Saved queues are of use only to a store that starts.
fn check_history(dir: &Path, node: Option<&Node>, findings: &mut Findings) -> Result<()> {
    let followed = node.map(Node::history_followed).unwrap_or_default();
    let destinations = node.iter().flat_map(|node| node.history_destinations());
    let mut awaited: Vec<_> =
        destinations.filter(|to| node.is_some_and(|node| node.awaits_saved_history(to))).collect();
    let mut damage = Vec::new();
    let mut has_database = false;
    for name in list(dir, "", 3)?.into_keys().filter(|name| !name.starts_with("Storage/")) {
        let path = dir.join(&name);
        if let (Some((to, ".dat")), Some(node)) = (saved_queue_named(&name), node) {
            awaited.retain(|destination| **destination != to);
            let is_needed = node.awaits_saved_history(&to);
            let cause = match fs::read(path).map(|file| node.check_saved_history(&to, &file)) {
                Ok(Ok(())) => None,
                Ok(Err(Loaded::Stale)) => {
                    Some("it is not the one that this store last saved".into())
                }
                Ok(Err(_)) => Some("its checksum fails".to_owned()),
                Err(error) => Some(format!("it cannot be read ({error})")),
            };
            match cause {
                Some(cause) if is_needed => {
                    damage.push(format!("{name}: {cause}; what was queued will be a gap"))
                }
                Some(cause) => findings.notes.push(format!("{name}: {cause}, and is not needed")),
                None => {}
            }
        } else if history::is_database(dir, &name) {
            has_database = true;
            match Sqlite::check(&path) {
                Ok(reached) if !reached.has_reached(&followed) => findings.notes.push(format!(
                    "{name} is new, or older than the store, so it lacks some of the node's history"
                )),
                Ok(_) => {}
                Err(error) => damage.push(format!(
                    "{name}: {error}; put back a backup's copy, or move it away to start a new one"
                )),
            }
        } else {
            continue;
        }
        findings.history.push(name);
    }
    damage.extend(awaited.iter().map(|to| {
        format!("the saved queue of history for {to} is missing; what it held will be a gap")
    }));
    if !has_database && followed != Position::default() {
        let note = "the node has had a database of history, and none is in this folder to check";
        findings.notes.push(note.to_owned());
    }
    damage.extend(postroad_desktop::lost_keys(dir).into_iter().map(|lost| lost.1));
    findings.damage_beside = damage.len();
    findings.damage.extend(damage.iter().map(|damage| show::plain(damage)));
    Ok(())
}

fn read_everything(target: &Target, findings: &mut Findings) -> Result<()> {
    let mut opened = target.open_stopped()?;
    let (mut audit, segments) = opened.audit()?;
    findings.files = segments.iter().filter(|id| !matches!(id, SegmentId::Log(1..))).count();
    let mut in_message_files = Vec::new();
    for id in segments.into_iter().filter(|id| id.queue_number().is_none()) {
        let report = audit.examine(id)?;
        let cause = match (id, report.damaged) {
            _ if report.health != Health::Damaged => continue,
            (SegmentId::Index { generation: 0, .. }, _) => {
                "it cannot be read; a node builds it again, and nothing is lost".to_owned()
            }
            (SegmentId::Log(part), _) => {
                format!("commits in its megabyte {} cannot be read", part + 1)
            }
            (_, 0) if id.holds_messages() => "its header cannot be read".to_owned(),
            (_, 0) => "it is not whole".to_owned(),
            (_, places) => {
                format!("checksums fail in {}", show::counted(places, "place"))
            }
        };
        let finding = format!("Storage/{}: {cause}", file_name(id));
        if id.holds_messages() {
            in_message_files.push(finding);
        } else if report.is_history {
            findings.notes.push(finding + ", and are no longer needed");
        } else {
            findings.damage.push(finding);
        }
    }
    for (queue, expected) in queues(&audit) {
        let mut cursor = Cursor::default();
        let mut found = 0;
        while audit.next_message(queue, &mut cursor)?.is_some() {
            found += 1;
        }
        let name = audit.queue_name(queue);
        let lost = expected.saturating_sub(found);
        if lost > 0 {
            findings.damage.push(format!("{name} has lost {lost} of {}", show::messages(expected)));
        }
        findings.messages += found;
        findings.lost += lost;
    }
    match findings.lost {
        0 => findings.notes.extend(
            in_message_files.into_iter().map(|problem| problem + ", where no live message is"),
        ),
        _ => findings.damage.append(&mut in_message_files),
    }
    Ok(())
}
