//! The node's files as of one moment, while the node goes on.
//!
//! The moment is a checkpoint. The files that are rewritten in place are read at once. The others
//! only grow, and the folder keeps them until the backup is over.
//!
//! The database of history is as of the same moment. Were it earlier, it would lack samples that
//! the store had let go of. Were it later, it could call a gap filled by messages that the store's
//! copy does not have.

use std::collections::BTreeMap;
use std::io;

use postroad_broker::RequestError;
use postroad_core::{Node, SegmentId};
use postroad_protocol::backup::{Difference, Held, SPAN_BYTES};
use postroad_protocol::{DATABASE_FILE, ErrorKind, KEY_FILES, OVERRIDES_FILE};
use postroad_sql::DatabaseError;
use postroad_std::{Hold, file_name};

use crate::admin::{AdminReply, Reply};
use crate::historian::DatabaseCopy;
use crate::host::Host;

/// Where the bytes of a file are.
enum Source {
    Held(SegmentId),
    Read(Vec<u8>),
}

pub(super) struct Snapshot {
    hold: Hold,
    /// The files of the store, and then the keys, without which a restored node would be a stranger.
    /// The overrides are not among them, since a client of the first release would refuse those.
    names: Vec<String>,
    sources: BTreeMap<String, Source>,
    database: Option<DatabaseCopy>,
    /// How much of the database [`next_file`](Self::next_file) has given, once it has begun to.
    database_bytes_given: Option<u64>,
}

fn unreadable(error: io::Error) -> RequestError {
    RequestError::refused(ErrorKind::Other, format!("the node cannot read its own files: {error}"))
}

fn uncopied(error: DatabaseError) -> RequestError {
    let cause = format!("the node cannot copy its database of history: {error}");
    RequestError::refused(ErrorKind::Other, cause)
}

fn span_of(file: &[u8], offset: u64) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|start| file.get(start..)).unwrap_or_default();
    &rest[..rest.len().min(SPAN_BYTES)]
}

impl Snapshot {
    pub fn take(node: &mut Node, host: &Host) -> Result<Self, RequestError> {
        node.checkpoint()?;
        let hold = host.folder.hold().map_err(unreadable)?;
        let mut files = Vec::new();
        for &id in hold.segments() {
            let source = match id {
                SegmentId::Express(_) => continue,
                SegmentId::Messages(_) | SegmentId::Journal(_) | SegmentId::Index { .. } => {
                    Source::Held(id)
                }
                _ => Source::Read(hold.read(id).map_err(unreadable)?),
            };
            files.push((file_name(id), source));
        }
        for name in KEY_FILES.into_iter().rev() {
            if let Ok(bytes) = std::fs::read(host.config().dir.join(name)) {
                files.push((name.to_owned(), Source::Read(bytes)));
            }
        }
        let names = files.iter().map(|(name, _)| name.clone()).collect();
        match std::fs::read(host.config().dir.join(OVERRIDES_FILE)) {
            Ok(bytes) => files.push((OVERRIDES_FILE.to_owned(), Source::Read(bytes))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(unreadable(error)),
        }
        let database = host.config().database_file().filter(|path| path.exists());
        Ok(Self {
            hold,
            names,
            sources: files.into_iter().collect(),
            database: database.map(|path| DatabaseCopy::begin(&path)),
            database_bytes_given: None,
        })
    }

    /// The names of the files, with any database last.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.names.clone();
        if self.sources.contains_key(OVERRIDES_FILE) {
            names.push(OVERRIDES_FILE.to_owned());
        }
        if self.database.is_some() {
            names.push(DATABASE_FILE.to_owned());
        }
        names
    }

    /// The whole file of this number. After the last come the spans of the database, and the end.
    pub fn next_file(&mut self, number: u32) -> Reply {
        if let Some(name) = self.names.get(number as usize) {
            let bytes = match &self.sources[name] {
                Source::Held(id) => self.hold.read(*id).map_err(unreadable)?,
                Source::Read(bytes) => bytes.clone(),
            };
            return Ok(AdminReply::BackupFile { name: name.clone(), bytes });
        }
        let Some(database) = &mut self.database else { return Ok(AdminReply::BackupEnded) };
        let reply = |bytes| Ok(AdminReply::BackupFile { name: DATABASE_FILE.to_owned(), bytes });
        // The first reply is empty, so that the client knows an error to be the database's.
        let Some(offset) = &mut self.database_bytes_given else {
            self.database_bytes_given = Some(0);
            return reply(Vec::new());
        };
        match database.span(*offset).map_err(uncopied)? {
            None => reply(Vec::new()),
            Some(span) if span.is_empty() => Ok(AdminReply::BackupEnded),
            Some(span) => {
                *offset += span.len() as u64;
                reply(span)
            }
        }
    }

    /// How the span of a file at `offset` differs from what a client has.
    pub fn compare(&mut self, name: &str, offset: u64, held: &Held) -> Reply {
        let (difference, bytes) = match (self.sources.get(name), &mut self.database) {
            (Some(Source::Read(file)), _) => held.compare(span_of(file, offset)),
            (Some(Source::Held(id)), _) => {
                held.compare(&self.hold.read_part(*id, offset, SPAN_BYTES).map_err(unreadable)?)
            }
            (None, Some(database)) if name == DATABASE_FILE => {
                match database.span(offset).map_err(uncopied)? {
                    Some(span) => held.compare(&span),
                    None => (Difference::NotReady, Vec::new()),
                }
            }
            (None, _) => {
                let name = name.escape_debug().to_string();
                return Err(RequestError::invalid(format!("the backup has no file '{name:.60}'")));
            }
        };
        Ok(AdminReply::BackupDifference { difference, bytes })
    }
}
