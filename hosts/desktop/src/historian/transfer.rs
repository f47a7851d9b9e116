//! Copying history from one database to another, with no node involved.

use postroad_protocol::DATABASE_FILE;
use postroad_sql::{Copied, Database, DatabaseError, Sqlite};

use crate::config::Location;
use crate::restored::INCARNATION_FILE;

fn open(text: &str, is_target: bool) -> Result<Box<dyn Database>, String> {
    let location =
        Location::parse(text)?.ok_or("a database is a file's path or a postgres:// URL")?;
    let opening = || -> Result<Box<dyn Database>, DatabaseError> {
        Ok(match &location {
            Location::File(path) if path.is_dir() => {
                return Err(DatabaseError::new(format!(
                    "it is a folder; name the file, such as {DATABASE_FILE}"
                )));
            }
            Location::File(path) if !is_target => Box::new(Sqlite::open_to_read(path)?),
            Location::File(path) => {
                if path.symlink_metadata().is_err() {
                    postroad_std::write_private(path, &[])?;
                }
                Box::new(Sqlite::open_alone(path)?)
            }
            #[cfg(feature = "postgres")]
            Location::Postgres(url) => {
                let store = if is_target { "history copy" } else { "history copy, reading" };
                Box::new(postroad_sql::Postgres::open(url, store, store, Default::default())?)
            }
        })
    };
    opening().map_err(|error| format!("cannot use the database {location}: {error}"))
}

/// Copies the history of one database into another, and tells `report` how far it has got. This
/// blocks, so it must not run inside a tokio runtime.
pub fn copy_history(
    from: &str,
    to: &str,
    report: &mut dyn FnMut(&Copied),
) -> Result<Copied, String> {
    // Only a folder that has been restored has this file.
    let marker = std::path::Path::new(from).with_file_name(INCARNATION_FILE);
    let incarnation = postroad_text::read_file(&marker).unwrap_or_default();
    let mut from = open(from, false)?;
    let mut to = open(to, true)?;
    postroad_sql::copy(&mut *from, incarnation.trim(), &mut *to, report).map_err(|error| {
        format!("the copy has stopped: {error}; the same command goes on from there")
    })
}
