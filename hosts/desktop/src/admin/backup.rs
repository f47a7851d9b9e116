//! Giving a client the store's files as of one moment, while the node goes on.
//!
//! The moment is a checkpoint. The files that are rewritten in place are read at once. The others
//! only grow, and the folder keeps them until the backup is over.
//!
//! The database of history is as of the same moment. Were it earlier, it would lack samples that
//! the store had let go of. Were it later, it could call a gap filled by messages that the store's
//! copy does not have.

use std::time::{Duration, Instant};

use postroad_broker::{RequestError, SessionId};
use postroad_core::{Node, SegmentId};
use postroad_protocol::{DATABASE_FILE, ErrorKind, KEY_FILES};
use postroad_std::{Hold, file_name};

use super::{AdminReply, Reply};
use crate::historian::DatabaseCopy;
use crate::host::Host;

/// A backup keeps space from being reclaimed, so one that stands still this long is given up.
const IDLE_MAX: Duration = Duration::from_secs(600);

struct Backup {
    session: SessionId,
    deadline: Instant,
    hold: Hold,
    /// Each file of the store, with its bytes if they had to be read at once.
    files: Vec<(SegmentId, Option<Vec<u8>>)>,
    /// The replies with the node's own keys, without which a restored node would be a stranger.
    keys: Vec<AdminReply>,
    database: Option<DatabaseCopy>,
}

fn unreadable(error: std::io::Error) -> RequestError {
    RequestError::refused(ErrorKind::Other, format!("the node cannot read its own files: {error}"))
}

fn file_reply(name: &str, bytes: Vec<u8>) -> AdminReply {
    AdminReply::BackupFile { name: name.to_owned(), bytes }
}

impl Backup {
    fn begin(node: &mut Node, host: &Host, session: SessionId) -> Result<Self, RequestError> {
        node.checkpoint()?;
        let hold = host.folder.hold().map_err(unreadable)?;
        let mut files = Vec::new();
        for &id in hold.segments() {
            match id {
                SegmentId::Express(_) => {}
                SegmentId::Messages(_) | SegmentId::Journal(_) | SegmentId::Index { .. } => {
                    files.push((id, None));
                }
                _ => files.push((id, Some(hold.read(id).map_err(unreadable)?))),
            }
        }
        let database = host.config.database_file().filter(|path| path.exists());
        let database = database.map(|path| DatabaseCopy::begin(&path));
        let mut keys = Vec::new();
        for name in KEY_FILES {
            if let Ok(bytes) = std::fs::read(host.config.dir.join(name)) {
                keys.push(file_reply(name, bytes));
            }
        }
        Ok(Self { session, deadline: Instant::now() + IDLE_MAX, hold, files, keys, database })
    }
}

/// The backup that is running, if one is.
#[derive(Default)]
pub(super) struct Backups(Option<Backup>);

impl Backups {
    /// The next file of a backup, or its end. File 0 begins a backup.
    pub fn next_file(
        &mut self,
        node: &mut Node,
        host: &Host,
        session: SessionId,
        number: u32,
    ) -> Reply {
        if number == 0 {
            self.forget(session);
            if self.0.is_some() {
                let cause = "another backup is running; wait for it";
                return Err(RequestError::refused(ErrorKind::Full, cause));
            }
            self.0 = Some(Backup::begin(node, host, session)?);
        }
        let Some(backup) = self.0.as_mut().filter(|backup| backup.session == session) else {
            let cause = "the backup was interrupted; start it again";
            return Err(RequestError::refused(ErrorKind::Other, cause));
        };
        backup.deadline = Instant::now() + IDLE_MAX;
        if let Some((id, bytes)) = backup.files.get_mut(number as usize) {
            let bytes = match bytes.take() {
                Some(bytes) => bytes,
                None => backup.hold.read(*id).map_err(unreadable)?,
            };
            return Ok(file_reply(&file_name(*id), bytes));
        }
        if let Some(reply) = backup.keys.pop() {
            return Ok(reply);
        }
        let end = match backup.database.as_mut().map_or(Ok(None), DatabaseCopy::next_piece) {
            Ok(Some(piece)) => return Ok(file_reply(DATABASE_FILE, piece)),
            Ok(None) => Ok(AdminReply::BackupEnded),
            Err(error) => Err(RequestError::refused(
                ErrorKind::Other,
                format!("the node cannot copy its database of history: {error}"),
            )),
        };
        self.0 = None;
        end
    }

    pub fn forget(&mut self, session: SessionId) {
        self.0.take_if(|backup| backup.session == session);
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.take_if(|backup| backup.deadline <= now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.as_ref().map(|backup| backup.deadline)
    }
}
