//! Giving a client the node's files as of one moment: all of them, or what an earlier backup lacks.

mod reader;
mod snapshot;

use std::sync::Arc;
use std::time::{Duration, Instant};

use postroad_broker::{RequestError, SessionId};
use postroad_core::Node;
use postroad_protocol::ErrorKind;
use postroad_protocol::backup::ChangesRequest;

use super::{AdminReply, Reply};
use crate::host::Host;
use crate::reactor::Wakeups;
use reader::{Job, Reader};
use snapshot::Snapshot;

/// A backup keeps space from being reclaimed, so one that stands still this long is given up.
const IDLE_MAX: Duration = Duration::from_secs(600);

/// A request's reply, unless that comes later.
type Outcome = Result<Option<AdminReply>, RequestError>;

struct Backup {
    session: SessionId,
    deadline: Instant,
    reader: Reader,
}

/// The backup that is running, if one is.
pub(super) struct Backups {
    running: Option<Backup>,
    wakeups: Arc<Wakeups>,
}

impl Backups {
    pub fn new(wakeups: Arc<Wakeups>) -> Self {
        Self { running: None, wakeups }
    }

    /// Asks for the next file of a backup, or its end. File 0 begins a backup.
    pub fn next_file(
        &mut self,
        node: &mut Node,
        host: &Host,
        session: SessionId,
        number: u32,
    ) -> Outcome {
        if number == 0 {
            self.begin(node, host, session)?;
        }
        self.give(session, Job::NextFile(number))
    }

    /// Takes one request of a backup that copies only what has changed.
    pub fn changes(
        &mut self,
        node: &mut Node,
        host: &Host,
        session: SessionId,
        request: ChangesRequest,
    ) -> Outcome {
        match request {
            ChangesRequest::Begin => {
                Ok(Some(AdminReply::BackupNames(self.begin(node, host, session)?)))
            }
            ChangesRequest::Compare { name, offset, held } => {
                self.give(session, Job::Compare { name, offset, held })
            }
            ChangesRequest::End => {
                self.forget(session);
                Ok(Some(AdminReply::BackupEnded))
            }
        }
    }

    /// Begins a backup, and returns the names of its files.
    fn begin(
        &mut self,
        node: &mut Node,
        host: &Host,
        session: SessionId,
    ) -> Result<Vec<String>, RequestError> {
        self.forget(session);
        if self.running.is_some() {
            let cause = "another backup is running; wait for it";
            return Err(RequestError::refused(ErrorKind::Full, cause));
        }
        let snapshot = Snapshot::take(node, host)?;
        let names = snapshot.names();
        let reader = Reader::start(snapshot, self.wakeups.clone()).map_err(|error| {
            RequestError::refused(ErrorKind::Other, format!("cannot start a thread: {error}"))
        })?;
        self.running = Some(Backup { session, deadline: Instant::now() + IDLE_MAX, reader });
        Ok(names)
    }

    fn give(&mut self, session: SessionId, job: Job) -> Outcome {
        if let Some(backup) = &mut self.running
            && backup.session == session
            && backup.reader.give(job)
        {
            backup.deadline = Instant::now() + IDLE_MAX;
            return Ok(None);
        }
        Err(RequestError::refused(ErrorKind::Other, "the backup was interrupted; start it again"))
    }

    /// The reply to the backup's last request, once that is ready. A failure ends the backup.
    pub fn take_reply(&mut self) -> Option<(SessionId, Reply)> {
        let backup = self.running.as_ref()?;
        let session = backup.session;
        let reply = backup.reader.take_reply()?;
        if matches!(reply, Err(_) | Ok(AdminReply::BackupEnded)) {
            self.running = None;
        }
        Some((session, reply))
    }

    pub fn forget(&mut self, session: SessionId) {
        self.running.take_if(|backup| backup.session == session);
    }

    pub fn expire(&mut self, now: Instant) {
        self.running.take_if(|backup| backup.deadline <= now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.running.as_ref().map(|backup| backup.deadline)
    }
}
