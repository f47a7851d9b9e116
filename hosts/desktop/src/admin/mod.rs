//! Requests that need more than the node and its broker: commands, the status, keys, the directory,
//! the database of history, and backups.

mod backup;
mod commands;
mod directory;
mod events;
mod health;
mod listing;
mod pairing;
mod peers;
mod reply;
mod restores;
mod status;
mod users;

pub(crate) use directory::LookUp;
pub(crate) use events::peer_name;
pub(crate) use reply::AdminReply;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use postroad_broker::{Operation, RequestError, SessionId, Stage};
use postroad_core::{Error, Node};
use postroad_protocol::backup::ChangesRequest;
use postroad_protocol::{Command, DirectoryRequest, HistoryRequest, ObjectKind};

use crate::bridge::LdapBridge;
use crate::historian::Historian;
use crate::host::Host;
use crate::reactor::{Dialler, Wakeups};
use backup::Backups;
use directory::DirectoryRequests;
use events::EventLog;
use pairing::Pairing;
use peers::PeerRemovals;
use restores::Replays;

/// A request's reply, or why it failed.
pub(crate) type Reply = Result<AdminReply, RequestError>;

pub(crate) enum AdminRequest {
    Command(Command),
    History(HistoryRequest),
    Directory(DirectoryRequest),
    Backup { file: u32 },
    BackupChanges(ChangesRequest),
}

impl AdminRequest {
    /// What a member of the directory should look up before it acts on the request.
    pub fn look_up(&self) -> Option<LookUp<'_>> {
        match self {
            Self::Command(Command::KnowsWay { address }) => Some(LookUp::Route(address)),
            Self::Directory(DirectoryRequest::Delete { kind: ObjectKind::Node, name }) => {
                Some(LookUp::Node(name))
            }
            _ => None,
        }
    }

    fn operation(&self) -> Operation<'_> {
        match self {
            Self::Command(command) => Operation::Command(command),
            Self::History(_) => Operation::ReadHistory,
            Self::Directory(request) => Operation::Directory(request),
            Self::Backup { .. } | Self::BackupChanges(_) => Operation::Backup,
        }
    }
}

/// The services of one mount that such requests are made of. Each owns its state.
pub(crate) struct Admin {
    host: Rc<Host>,
    historian: Historian,
    pub directory: DirectoryRequests,
    ldap: LdapBridge,
    pub pairing: Pairing,
    peer_removals: PeerRemovals,
    replays: Replays,
    backups: Backups,
    events: EventLog,
}

impl Admin {
    pub fn new(node: &mut Node, host: &Rc<Host>, wakeups: &Arc<Wakeups>) -> Result<Self, Error> {
        Ok(Self {
            host: host.clone(),
            historian: Historian::new(node, &host.config, wakeups.clone())?,
            directory: DirectoryRequests::new(node),
            ldap: LdapBridge::new(&host.config, wakeups.clone()),
            pairing: Pairing::new(host),
            peer_removals: PeerRemovals::default(),
            backups: Backups::new(wakeups.clone()),
            replays: Replays::default(),
            events: EventLog::new(&host.lost_keys),
        })
    }

    /// Acts on a client's request, and returns its reply unless that comes later.
    pub fn handle(
        &mut self,
        stage: &mut Stage,
        dialler: &mut Dialler,
        session: SessionId,
        request: AdminRequest,
    ) -> Result<Option<AdminReply>, RequestError> {
        stage.authorise(session, request.operation())?;
        match request {
            AdminRequest::Command(command) => {
                commands::run(self, stage, dialler, session, command).map(Some)
            }
            AdminRequest::History(request) => self.historian.ask(stage.node(), session, request),
            AdminRequest::Directory(request) => {
                self.directory.begin(stage.node(), &mut self.ldap, session, request)
            }
            AdminRequest::Backup { file } => {
                self.backups.next_file(stage.node(), &self.host, session, file)
            }
            AdminRequest::BackupChanges(request) => {
                self.backups.changes(stage.node(), &self.host, session, request)
            }
        }
    }

    /// Drops all that is kept for a client that has gone.
    pub fn forget(&mut self, session: SessionId) {
        self.historian.forget(session);
        self.directory.forget(session);
        self.peer_removals.forget(session);
        self.replays.forget(session);
        self.backups.forget(session);
    }

    /// Stages what other threads have found, and returns the replies that have come with it.
    pub fn stage_results(
        &mut self,
        node: &mut Node,
        now: Instant,
    ) -> Result<Vec<(SessionId, Reply)>, Error> {
        let mut replies = self.historian.take_reports(node, now)?;
        replies.extend(self.backups.take_reply());
        self.ldap.finish_round(node)?;
        Ok(replies)
    }

    /// Starts the work that needs a node with nothing staged.
    pub fn after_commit(&mut self, node: &Node, now: Instant) {
        self.ldap.start_round(node, now);
    }

    /// Gives the database's thread what has been committed. Nothing may be staged.
    pub fn feed_database(&mut self, node: &mut Node, now: Instant) -> Result<(), Error> {
        self.historian.feed(node, now)
    }

    pub fn keep_house(&mut self, node: &mut Node, dialler: &mut Dialler, now: Instant) {
        self.backups.expire(now);
        self.events.log_all(node, dialler);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.historian.deadline(), self.ldap.deadline(), self.backups.deadline()];
        deadlines.into_iter().flatten().min()
    }

    pub fn stop(&mut self, node: &mut Node) -> Result<(), Error> {
        self.historian.stop(node)
    }
}
