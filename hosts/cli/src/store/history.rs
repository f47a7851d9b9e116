//! History's files, which lie beside `Storage`.

use std::path::Path;

use postroad_sql::Sqlite;
use postroad_std::saved_queue_named;

/// Whether a file of the folder is a database of history. One under another name than the default
/// is known by its header.
pub fn is_database(dir: &Path, name: &str) -> bool {
    name == postroad_client::DATABASE_FILE
        || !name.ends_with("-backup") && Sqlite::recognises(&dir.join(name))
}

/// The kind of a file and what it holds, if it is one of history's.
pub fn explain(dir: &Path, name: &str) -> Option<(&'static str, String)> {
    if let Some((to, ending)) = saved_queue_named(name) {
        let text = match ending {
            ".dat" => {
                format!("the history that was queued in memory for {to} when the node stopped")
            }
            ".tmp" => format!("a queue for {to} that was being saved; a node deletes it"),
            _ if ending.ends_with(".unused") => {
                format!("a saved queue for {to} that could not be used; you may delete it")
            }
            _ => return None,
        };
        return Some(("saved history", text));
    }
    let text = match name.rsplit_once('-').filter(|(database, _)| is_database(dir, database)) {
        Some((_, "wal")) => "the database's latest changes; keep it with the database",
        Some((_, "shm")) => "SQLite's index of those changes",
        Some((_, "ballast")) => "room that is set aside, so that retention works on a full disk",
        Some((_, "group")) => "a mark that HISTORY_GROUP has been let in",
        Some((_, "backup")) => "a copy of the database for a backup; a node deletes it",
        _ if is_database(dir, name) => "the samples and gaps of history, in SQLite",
        _ => return None,
    };
    Some(("history database", text.to_owned()))
}
