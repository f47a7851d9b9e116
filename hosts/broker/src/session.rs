//! The clients that have been admitted.

use std::collections::BTreeMap;

use postroad_core::{Consumer, MessageId, Node};
use postroad_protocol::ErrorKind;

use crate::authentication::Identity;
use crate::sender::Sender;
use crate::subscription::Subscriptions;
use crate::tracking::Inquiry;
use crate::transaction::Transactions;
use crate::{Credentials, RequestError};

/// A quarter of the node's transactions, so that no user can keep the others from having any.
const USER_TRANSACTIONS_MAX: usize = 64;
/// The bit that tells the holder of a detached lease from a session.
const DETACHED: u32 = 1 << 31;

/// Names a session. The host chooses it, below 2³¹, and may use it again once the session is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u32);

impl SessionId {
    /// The name under which the core keeps the session's leases and transactions.
    pub(crate) fn consumer(self) -> Consumer {
        Consumer(self.0)
    }
}

/// The name under which the core keeps leases that outlast their session.
pub(crate) fn detached_consumer(holder: u32) -> Consumer {
    Consumer(holder | DETACHED)
}

/// A request for a session.
#[derive(Clone, Copy)]
pub struct Hello<'r> {
    /// A number that is the same on each connection of one client, if its protocol has one.
    pub client: Option<u64>,
    /// Who the client is.
    pub credentials: Credentials<'r>,
    /// The id of the client's first message, which the host draws at random.
    pub first_message_id: MessageId,
}

pub(crate) struct Session {
    client: Option<u64>,
    pub identity: Identity,
    pub sender: Sender,
    pub transactions: Transactions,
    pub subscriptions: Subscriptions,
    /// A question about a message, whose answer takes more than one turn.
    pub inquiry: Option<Inquiry>,
}

impl Session {
    pub fn new(identity: Identity, hello: &Hello) -> Self {
        Self {
            client: hello.client,
            identity,
            sender: Sender::new(hello.first_message_id),
            transactions: Transactions::default(),
            subscriptions: Subscriptions::default(),
            inquiry: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Sessions {
    by_id: BTreeMap<SessionId, Box<Session>>,
    /// The node's count of changes to its users, when the sessions were last checked against them.
    user_changes_seen: u32,
}

impl Sessions {
    pub fn insert(&mut self, id: SessionId, session: Session) {
        assert!(id.0 < DETACHED, "a session's id is below 2³¹");
        let old = self.by_id.insert(id, Box::new(session));
        assert!(old.is_none(), "a session is closed before its id is used again");
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Box<Session>> {
        self.by_id.remove(&id)
    }

    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub fn get_mut(&mut self, id: SessionId) -> Result<&mut Session, RequestError> {
        match self.by_id.get_mut(&id) {
            Some(session) => Ok(session),
            None => Err(RequestError::refused(ErrorKind::Unavailable, "the session is closed")),
        }
    }

    /// The session that a client has, if it has one.
    pub fn of_client(&self, client: u64) -> Option<SessionId> {
        let (id, _) = self.by_id.iter().find(|(_, session)| session.client == Some(client))?;
        Some(*id)
    }

    /// Refuses one more transaction to a user who has too many, on all its sessions together.
    pub fn check_user_transactions(&self, id: SessionId) -> Result<(), RequestError> {
        let Some(Identity::User(user)) = self.get(id).map(|session| &session.identity) else {
            return Ok(());
        };
        let sessions = self.by_id.values().filter(|session| session.identity.is_user(user));
        let open: usize = sessions.map(|session| session.transactions.count()).sum();
        if open < USER_TRANSACTIONS_MAX {
            return Ok(());
        }
        let name = &user.name;
        let cause = format!("user {name} is at its limit of {USER_TRANSACTIONS_MAX} transactions");
        Err(RequestError::refused(ErrorKind::Full, cause))
    }

    /// The sessions whose users' tokens or permissions have changed, if any user has since the last call.
    pub fn take_outdated(&mut self, node: &Node) -> Vec<SessionId> {
        if self.user_changes_seen == node.users_changed() {
            return Vec::new();
        }
        self.user_changes_seen = node.users_changed();
        let outdated = self.by_id.iter().filter(|(_, session)| session.identity.is_outdated(node));
        outdated.map(|(id, _)| *id).collect()
    }
}
