//! Who a client is, and whether it may do what it asks. Every request comes through here, whatever
//! protocol brought it.

use postroad_client::wire::{self, Command, Errand, Request};
use postroad_client::{ErrorKind, NodeStatus};
use postroad_core::access::{Action, Digest, Grants};
use postroad_core::{Attributes, Node};

use super::Engine;
use super::client::receipts;
use super::connection::{Connection, Role};
use super::fault::{Fault, resolve};
use super::owner::Ownership;
use crate::refusals::Refusals;
use crate::words::{Token, Word};

/// A quarter of the node's, so that no user can keep the others from having any.
const USER_TRANSACTIONS_MAX: usize = 64;
/// No name has this in it, so only a pattern for all matches it.
const ANY: &str = "(any)";

/// What a status says that its user may do, and the permissions that each takes.
pub(super) const ABILITIES: [(&str, &[Action]); 4] = [
    ("monitor", &[Action::Monitor]),
    ("history:read", &[Action::ReadHistory]),
    ("admin", &[Action::Administer]),
    (
        "resend",
        &[Action::Receive("", "system$;deadletter"), Action::Send("", ANY), Action::Send(ANY, ANY)],
    ),
];

/// A client that has shown a user's token. The owner is no user, and may do anything. Nor is a client
/// that needs no token, which may do whatever does not need the owner.
pub(super) struct User {
    pub name: String,
    token: Digest,
    grants: String,
    /// This node's name.
    here: String,
}

#[derive(Default)]
pub(super) struct Gate {
    users_seen: u32,
    pub strangers: Refusals,
    pub requests: Refusals,
}

fn forbidden(message: impl Into<String>) -> Fault {
    Fault::Refused(ErrorKind::Forbidden, message.into())
}

impl User {
    fn may(&self, action: Action) -> bool {
        Grants::new(&self.grants).is_ok_and(|grants| grants.allow_on(&self.here, action))
    }

    fn need(&self, action: Action) -> Result<(), Fault> {
        match self.may(action) {
            true => Ok(()),
            false => Err(forbidden(format!(
                "user {} lacks the permission {}; see `postroad user set`",
                self.name,
                action.to_string().replace(ANY, "*")
            ))),
        }
    }

    fn need_for(
        &self,
        node: &mut Node,
        address: &str,
        action: impl for<'n> Fn(&'n str, &'n str) -> Action<'n>,
    ) -> Result<(), Fault> {
        let address = resolve(node, address)?;
        let (node, queue) = node.permission_names(&address)?;
        self.need(action(node, queue))
    }

    fn sees(&self, node: &str, queue: &str) -> bool {
        let any = [
            Action::Monitor,
            Action::Send(node, queue),
            Action::Receive(node, queue),
            Action::Manage(node, queue),
        ];
        any.into_iter().any(|action| self.may(action))
    }

    /// Takes out of a status what the user has no part in.
    pub fn censor(&self, status: &mut NodeStatus) {
        status.queues.retain(|queue| {
            let name = queue.name.strip_suffix(";journal").unwrap_or(&queue.name);
            let (node, name) = name.split_once('/').unwrap_or(("", name));
            self.sees(node, name)
        });
        let allowed = ABILITIES.iter().filter(|(_, needs)| needs.iter().all(|it| self.may(*it)));
        status.allowed = allowed.map(|(name, _)| (*name).to_owned()).collect();
        if !self.may(Action::Monitor) {
            (status.peers, status.forwarding, status.damage) = Default::default();
            (status.database_error, status.bridges, status.problems) = Default::default();
            status.warnings.clear();
            status.writes = Default::default();
            status.main_bucket = None;
        }
    }

    /// There is no catch-all here, so a new kind of request cannot be added without a decision.
    fn check(&self, node: &mut Node, request: &Request, tail: &[u8]) -> Result<(), Fault> {
        match request {
            Request::Target(target) if target.address == wire::HISTORY => {
                self.need(Action::WriteHistory)
            }
            Request::Target(target) => {
                // A notice is a message too.
                let notified = Some(Attributes::decode(tail).notify).filter(|it| !it.is_empty());
                [target.address].into_iter().chain(notified).try_for_each(|it| {
                    self.need_for(node, it, |node, queue| Action::Send(node, queue))
                })
            }
            Request::Receive { queue, .. } => {
                self.need_for(node, queue, |node, queue| Action::Receive(node, queue))
            }
            Request::Acknowledge | Request::Reject | Request::ReleaseDetached { .. } => {
                let mut last = None;
                let queues = receipts(tail).filter_map(|receipt| node.receipt_names(&receipt));
                let mut queues = queues.filter(|names| last.replace(*names) != Some(*names));
                queues.try_for_each(|(node, queue)| self.need(Action::Receive(node, queue)))
            }
            Request::Command => match serde_json::from_slice(tail) {
                Ok(command) => self.check_command(node, &command),
                Err(_) => self.need(Action::Administer),
            },
            Request::Directory => match serde_json::from_slice(tail) {
                Ok(Errand::Describe) => Ok(()),
                Ok(Errand::Find { query, .. })
                    if query.kind.as_deref().is_some_and(|it| it != "user") =>
                {
                    Ok(())
                }
                Ok(Errand::Find { .. }) => self.need(Action::Monitor),
                _ => self.need(Action::Administer),
            },
            Request::History => self.need(Action::ReadHistory),
            Request::Backup { .. } => self.need(Action::Administer),
            // These act only on what the client has been allowed already.
            Request::Hello { .. }
            | Request::Challenge { .. }
            | Request::Prove
            | Request::Begin { .. }
            | Request::Send
            | Request::SendOnce { .. }
            | Request::Release
            | Request::ReturnUnread
            | Request::Open { .. }
            | Request::Check
            | Request::Commit(_)
            | Request::Abort => Ok(()),
        }
    }

    fn check_command(&self, node: &mut Node, command: &Command) -> Result<(), Fault> {
        match command {
            Command::Create { queue, .. }
            | Command::Configure { queue, .. }
            | Command::Purge { queue }
            | Command::Delete { queue } => {
                self.need_for(node, queue, |node, queue| Action::Manage(node, queue))
            }
            Command::Show { queue } | Command::KnowsWay { address: queue } => {
                let address = resolve(node, queue)?;
                let (node, queue) = node.permission_names(&address)?;
                let is_show = matches!(command, Command::Show { .. });
                if self.sees(node, queue) {
                    Ok(())
                } else {
                    self.need(if is_show { Action::Monitor } else { Action::Send(node, queue) })
                }
            }
            Command::Move { from, to, .. } => {
                self.need_for(node, from, |node, queue| Action::Receive(node, queue))?;
                match to {
                    Some(to) => self.need_for(node, to, |node, queue| Action::Send(node, queue)),
                    None => self.need(Action::Send("", ANY)).and(self.need(Action::Send(ANY, ANY))),
                }
            }
            Command::Status | Command::LastSent { .. } => Ok(()),
            Command::FlushHistory | Command::MainBucket { .. } => self.need(Action::WriteHistory),
            Command::Keys => self.need(Action::Monitor),
            _ => self.need(Action::Administer),
        }
    }
}

impl Engine<'_, '_> {
    fn identify_client(
        &self,
        connection: &mut Connection,
        token: &str,
    ) -> Result<Option<User>, &'static str> {
        let access = &self.config.access;
        if connection.is_own || token.is_empty() && connection.ownership.is_proved() {
            return Ok(None);
        }
        if !(connection.is_local || connection.is_encrypted || access.is_insecure) {
            return Err("a client on another machine must use TLS");
        }
        if token.is_empty() {
            let refusal = "this node needs a token; make one with `postroad user create`, which the command takes from POSTROAD_TOKEN or --token-file";
            return if access.trusts_client(connection.is_local) { Ok(None) } else { Err(refusal) };
        }
        let Token { user: name, secret } =
            Token::find_in(token).ok_or("the token is not one of Postroad's, or is cut short")?;
        let token = secret.digest();
        if token == self.listening.owner_token.digest {
            connection.ownership = Ownership::Proved;
            return Ok(None);
        }
        let grants = self
            .node
            .authenticate(&name, token)
            .ok_or("the token is not valid here: it has been replaced, or its user is unknown")?;
        let (grants, here) = (grants.as_str().to_owned(), self.node.name().to_string());
        Ok(Some(User { name, token, grants, here }))
    }

    pub(super) fn admit_client(
        &mut self,
        connection: &mut Connection,
        token: &str,
    ) -> Result<Option<User>, &'static str> {
        let admitted = self.identify_client(connection, token);
        admitted.inspect_err(|cause| self.gate.strangers.log("a client", &connection.from, cause))
    }

    pub(super) fn authorize(
        &mut self,
        user: &User,
        from: &str,
        request: &Request,
        tail: &[u8],
    ) -> Result<(), Fault> {
        user.check(&mut self.node, request, tail).inspect_err(|fault| {
            if let Fault::Refused(ErrorKind::Forbidden, cause) = fault {
                self.gate.requests.log("a request", from, cause);
            }
        })
    }

    /// Whether a user may open one more transaction. `held` are on the connection that asks.
    pub(super) fn allow_transaction(&self, user: Option<&User>, held: usize) -> Result<(), Fault> {
        let Some(user) = user else { return Ok(()) };
        let its = self.connections.iter().flatten().map(|it| &it.role);
        let its = its.filter(|role| role.user().is_some_and(|it| it.token == user.token));
        if held + its.map(Role::transactions).sum::<usize>() < USER_TRANSACTIONS_MAX {
            return Ok(());
        }
        let name = &user.name;
        let cause = format!("user {name} is at its limit of {USER_TRANSACTIONS_MAX} transactions");
        Err(Fault::Refused(ErrorKind::Full, cause))
    }

    /// Closes the connections of users whose tokens or permissions have changed. A client that is
    /// still welcome connects again by itself.
    pub(super) fn review_users(&mut self) {
        if std::mem::replace(&mut self.gate.users_seen, self.node.users_changed())
            == self.node.users_changed()
        {
            return;
        }
        for (token, connection) in self.connections.iter_mut().enumerate() {
            if let Some(connection) = connection
                && let Some(session) = connection.role.session_mut()
                && let Some(user) = &session.user
                && self
                    .node
                    .authenticate(&user.name, user.token)
                    .is_none_or(|it| it.as_str() != user.grants)
            {
                session.wait = None;
                connection.hang_up(
                    ErrorKind::Unavailable,
                    "the user's token or permissions have changed",
                );
                self.active.insert(token);
            }
        }
    }
}
