//! The names of a store's files.

use std::path::Path;
use std::{fs, io};

use postroad_core::{NodeName, SegmentId};

const SAVED_QUEUE: &str = "HistoryForwardQueue_";

/// The path of a segment's file from `Storage`. All parts of the log are in one file.
pub fn file_name(id: SegmentId) -> String {
    match id {
        SegmentId::Checkpoint(which) => format!("MQInSeqs.lg{}", which + 1),
        SegmentId::Transactions(which) => format!("MQTrans.lg{}", which + 1),
        SegmentId::Log(_) => "QMLog".to_owned(),
        SegmentId::Messages(file) => format!("p{file:07x}.mq"),
        SegmentId::Journal(file) => format!("j{file:07x}.mq"),
        SegmentId::Express(file) => format!("r{file:07x}.mq"),
        SegmentId::Index { file, generation: 0 } => format!("l{file:07x}.mq"),
        SegmentId::Index { file, generation } => format!("l{file:07x}-{generation:x}.mq"),
        SegmentId::Queue { .. } | SegmentId::PublicQueue { .. } => format!("Lqs/{}", id.lqs_name()),
        other => unreachable!("{other:?} has no file name"),
    }
}

/// The reverse of [`file_name`].
pub fn segment_named(name: &str) -> Option<SegmentId> {
    let hex =
        |digits: &str| u32::from_str_radix(digits, 16).ok().filter(|number| *number < 1 << 30);
    let which =
        |digit: &str| ["1", "2"].iter().position(|known| *known == digit).map(|at| at as u8);
    let id = if name == "QMLog" {
        SegmentId::Log(0)
    } else if let Some(digit) = name.strip_prefix("MQInSeqs.lg") {
        SegmentId::Checkpoint(which(digit)?)
    } else if let Some(digit) = name.strip_prefix("MQTrans.lg") {
        SegmentId::Transactions(which(digit)?)
    } else if let Some(rest) = name.strip_prefix("Lqs/") {
        let (number, hash) = rest.split_once('.')?;
        let hash = u32::from_str_radix(hash, 16).ok()?;
        match number.parse() {
            Ok(guid) => SegmentId::PublicQueue { guid, hash },
            Err(_) => SegmentId::Queue { number: hex(number)?, hash },
        }
    } else {
        match name.strip_suffix(".mq")?.split_at_checked(1)? {
            ("p", file) => SegmentId::Messages(hex(file)?),
            ("j", file) => SegmentId::Journal(hex(file)?),
            ("r", file) => SegmentId::Express(hex(file)?),
            (_, rest) => {
                let (file, generation) = rest.split_once('-').unwrap_or((rest, "0"));
                SegmentId::Index { file: hex(file)?, generation: hex(generation)? }
            }
        }
    };
    (file_name(id) == name).then_some(id)
}

/// The segments that have files in `storage`. `Log(0)` stands for the whole log.
pub(super) fn list(storage: &Path) -> io::Result<Vec<SegmentId>> {
    let mut found = Vec::new();
    for prefix in ["", "Lqs/"] {
        let entries = match fs::read_dir(storage.join(prefix)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !prefix.is_empty() => continue,
            entries => entries?,
        };
        for entry in entries {
            let name = format!("{prefix}{}", entry?.file_name().to_string_lossy());
            found.extend(segment_named(&name));
        }
    }
    Ok(found)
}

/// The names of the files in `Lqs` that a node does not read, such as an edit saved as `.txt`.
pub fn misnamed_queue_files(storage: &Path) -> Vec<String> {
    let entries = fs::read_dir(storage.join("Lqs")).into_iter().flatten().flatten();
    let names = entries.map(|entry| format!("Lqs/{}", entry.file_name().to_string_lossy()));
    names.filter(|name| segment_named(name).is_none()).collect()
}

/// The file beside `Storage` that holds a destination's queue in memory while the node is stopped.
pub fn saved_queue_name(destination: &NodeName) -> String {
    let domain = if destination.as_str().starts_with('[') { "" } else { "[0000]" };
    format!("{SAVED_QUEUE}{domain}{destination}.dat")
}

/// The reverse of [`saved_queue_name`]: the destination, and the ending, which need not be `.dat`.
pub fn saved_queue_named(name: &str) -> Option<(NodeName, &str)> {
    let rest = name.strip_prefix(SAVED_QUEUE)?;
    let (end, _) = rest.match_indices('.').nth(1)?;
    Some((rest[..end].parse().ok()?, &rest[end..]))
}
