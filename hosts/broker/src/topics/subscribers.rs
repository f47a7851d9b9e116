//! The sessions that subscribe, and the groups that share a subscription. Each has a number, which
//! is its queue's.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::{Node, Row, SESSION_NUMBERS, SessionQueue};
use postroad_protocol::ErrorKind;
use postroad_protocol::topics::{Qos, SessionInfo, TopicsInfo, split_shared};
use serde::{Deserialize, Serialize};

use super::announcements::Announcement;
use super::outflow::Outflow;
use super::tree::FilterTree;
use crate::{RequestError, SessionId};

/// The most sessions and groups together.
const QUEUES_MAX: usize = 20_000;
/// About the most memory that all subscriptions may take, and that those of one session may.
const WEIGHT_MAX: usize = 256 << 20;
const SESSION_WEIGHT_MAX: usize = 16 << 20;
/// How many of a session's filters its description has.
const FILTERS_SHOWN: usize = 4;

/// How a subscriber is given what a filter matches. Rows hold this type, so it is frozen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionOptions {
    /// The most that the subscriber is to be promised.
    pub qos: Qos,
    /// The session is not given what it publishes itself.
    pub skips_own: bool,
    /// A publication that is retained is flagged so even when it is new.
    pub shows_retain: bool,
    /// A number of the subscriber's, which comes with each publication that the filter matches.
    pub id: Option<u32>,
}

/// Names a session. Each user has names of its own, so none can take over another's session.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SessionKey {
    pub user: Box<str>,
    pub name: Box<str>,
}

/// Who is reading a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    /// An MQTT client is connected, and is pushed the session's messages.
    Connected(SessionId),
    /// The session ends with this connection, which receives from its queue.
    Held(SessionId),
    /// The session has had no connection since this running time, which may be before the first mount.
    Away { since_ms: i64 },
}

pub(super) struct Subscription {
    pub options: SubscriptionOptions,
    pub row: Option<Row>,
    /// The number of the group, if the subscription is shared.
    pub group: Option<u32>,
}

pub(super) struct TopicSession {
    pub key: SessionKey,
    pub queue: SessionQueue,
    pub presence: Presence,
    /// How long the session outlasts a connection, unless that is for ever.
    pub expiry_s: Option<u32>,
    pub row: Option<Row>,
    /// The row says that a client is connected.
    pub is_stored_as_connected: bool,
    /// What is published if the client goes without a word, and after how many seconds.
    pub will: Option<(Announcement, u32)>,
    /// The ids of the client's publications at QoS 2 that it has not released.
    pub unreleased: BTreeSet<u16>,
    pub outflow: Outflow,
    subscriptions: BTreeMap<Box<str>, Subscription>,
    weight: usize,
    due_ms: Option<u64>,
}

impl TopicSession {
    pub fn new(key: SessionKey, queue: SessionQueue, presence: Presence) -> Self {
        Self {
            key,
            queue,
            presence,
            expiry_s: None,
            row: None,
            is_stored_as_connected: false,
            will: None,
            unreleased: BTreeSet::new(),
            outflow: Outflow::default(),
            subscriptions: BTreeMap::new(),
            weight: 0,
            due_ms: None,
        }
    }

    pub fn is_persistent(&self) -> bool {
        !self.queue.is_express
    }

    pub fn subscriptions(&self) -> &BTreeMap<Box<str>, Subscription> {
        &self.subscriptions
    }

    /// The numbers of the groups that the session is in.
    pub fn groups(&self) -> impl Iterator<Item = u32> {
        // Shared filters start with `$share/`, and `0` is the character after the slash.
        let shared =
            self.subscriptions.range::<Box<str>, _>(Box::from("$share/")..Box::from("$share0"));
        shared.filter_map(|(_, subscription)| subscription.group)
    }

    pub fn describe(&self, node: &mut Node) -> SessionInfo {
        let backlog = node.session_backlog(self.queue);
        let mut info = SessionInfo::default();
        info.name = self.key.name.to_string();
        info.user = self.key.user.to_string();
        info.persistent = self.is_persistent();
        match self.presence {
            Presence::Connected(_) | Presence::Held(_) => info.connected = true,
            Presence::Away { since_ms } => {
                info.away_ms = node.running_ms().checked_add_signed(-since_ms);
            }
        }
        info.subscriptions = self.subscriptions.len() as u64;
        info.filters =
            self.subscriptions.keys().take(FILTERS_SHOWN).map(|text| text.to_string()).collect();
        info.messages = backlog.account.queued;
        info.bytes = backlog.bytes;
        info.dropped = backlog.account.dropped;
        info
    }
}

/// The sessions that share a subscription, and so compete for the messages of one queue.
pub(super) struct Group {
    /// `$share/GROUP/FILTER`.
    pub text: Box<str>,
    pub members: BTreeMap<u32, SubscriptionOptions>,
    persistent_members: usize,
    /// The member that was last given a message.
    pub last_served: u32,
}

/// About how much memory a subscription takes.
fn weight(text: &str) -> usize {
    2 * text.len() + 400 * text.split('/').count()
}

#[derive(Default)]
pub(super) struct Subscribers {
    sessions: BTreeMap<u32, Box<TopicSession>>,
    by_key: BTreeMap<SessionKey, u32>,
    /// The sessions that are connected or held, by the broker's session that has them.
    by_connection: BTreeSet<(SessionId, u32)>,
    groups: BTreeMap<u32, Group>,
    groups_by_text: BTreeMap<Box<str>, u32>,
    tree: FilterTree<SubscriptionOptions>,
    /// When sessions that are away next need attention.
    timers: BTreeSet<(u64, u32)>,
    weight: usize,
    last_number: u32,
}

/// Sessions.
impl Subscribers {
    pub fn get(&self, number: u32) -> Option<&TopicSession> {
        self.sessions.get(&number).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut TopicSession> {
        self.sessions.get_mut(&number).map(Box::as_mut)
    }

    pub fn find(&self, key: &SessionKey) -> Option<u32> {
        self.by_key.get(key).copied()
    }

    /// Every session, in the order of their users and names.
    pub fn iter(&self) -> impl Iterator<Item = &TopicSession> {
        self.by_key.values().filter_map(|number| self.get(*number))
    }

    /// The sessions that a connection has.
    pub fn of_connection(&self, id: SessionId) -> impl Iterator<Item = u32> {
        self.by_connection.range((id, 0)..=(id, u32::MAX)).map(|(_, number)| *number)
    }

    /// A number for a new session or group. The numbers go round, so that one is not soon used again.
    pub fn next_number(&mut self) -> Result<u32, RequestError> {
        if self.sessions.len() + self.groups.len() >= QUEUES_MAX {
            let cause = format!(
                "the node is at its limit of {QUEUES_MAX} sessions and shared subscriptions; see \
                 `postroad session list`"
            );
            return Err(RequestError::refused(ErrorKind::Full, cause));
        }
        loop {
            self.last_number = (self.last_number + 1) % SESSION_NUMBERS;
            if self.queue(self.last_number).is_none() {
                return Ok(self.last_number);
            }
        }
    }

    pub fn insert(&mut self, session: TopicSession) {
        let TopicSession { queue: SessionQueue { number, .. }, presence, .. } = session;
        self.last_number = self.last_number.max(number);
        self.by_key.insert(session.key.clone(), number);
        self.sessions.insert(number, Box::new(session));
        self.set_presence(number, presence);
    }

    /// Takes out a session that has no subscriptions left.
    pub fn remove(&mut self, number: u32) -> Option<Box<TopicSession>> {
        self.set_presence(number, Presence::Away { since_ms: 0 });
        let session = self.sessions.remove(&number)?;
        debug_assert!(session.subscriptions.is_empty());
        self.by_key.remove(&session.key);
        Some(session)
    }

    /// Changes who has a session, and stops its timer.
    pub fn set_presence(&mut self, number: u32, presence: Presence) {
        self.set_timer(number, None);
        let Some(session) = self.sessions.get_mut(&number) else { return };
        if let Presence::Connected(id) | Presence::Held(id) = session.presence {
            self.by_connection.remove(&(id, number));
        }
        if let Presence::Connected(id) | Presence::Held(id) = presence {
            self.by_connection.insert((id, number));
        }
        session.presence = presence;
    }

    pub fn set_timer(&mut self, number: u32, due_ms: Option<u64>) {
        let Some(session) = self.sessions.get_mut(&number) else { return };
        if let Some(old_ms) = std::mem::replace(&mut session.due_ms, due_ms) {
            self.timers.remove(&(old_ms, number));
        }
        self.timers.extend(due_ms.map(|due_ms| (due_ms, number)));
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.timers.first().map(|(due_ms, _)| *due_ms)
    }

    /// A session whose timer has run out.
    pub fn first_due(&self, now_ms: u64) -> Option<u32> {
        self.timers.first().filter(|(due_ms, _)| *due_ms <= now_ms).map(|(_, number)| *number)
    }

    pub fn describe(&self, info: &mut TopicsInfo) {
        for session in self.sessions.values() {
            info.sessions += 1;
            info.connected += u64::from(matches!(session.presence, Presence::Connected(_)));
            info.subscriptions += session.subscriptions.len() as u64;
        }
    }
}

/// Queues and groups.
impl Subscribers {
    /// The queue of a session or of a group. A group's is persistent while any member is.
    #[inline]
    pub fn queue(&self, number: u32) -> Option<SessionQueue> {
        match self.sessions.get(&number) {
            Some(session) => Some(session.queue),
            None => {
                let is_express = self.groups.get(&number)?.persistent_members == 0;
                Some(SessionQueue { number, is_express })
            }
        }
    }

    /// The queues of all the sessions and groups.
    pub fn queues(&self) -> impl Iterator<Item = SessionQueue> {
        let groups = self.groups.keys().filter_map(|number| self.queue(*number));
        self.sessions.values().map(|session| session.queue).chain(groups)
    }

    /// What a person calls the session or the group that has this number.
    pub fn name(&self, number: u32) -> &str {
        let group = || self.groups.get(&number).map(|group| &*group.text);
        self.get(number).map(|session| &*session.key.name).or_else(group).unwrap_or_default()
    }

    /// A group as if it were a session, which is connected if any member is.
    pub fn describe_group(&self, node: &Node, number: u32) -> Option<SessionInfo> {
        let group = self.group(number)?;
        let queue = self.queue(number)?;
        let backlog = node.session_backlog(queue);
        let mut members = group.members.keys().filter_map(|member| self.get(*member));
        let mut info = SessionInfo::default();
        info.name = group.text.to_string();
        info.persistent = !queue.is_express;
        info.connected = members.any(|member| matches!(member.presence, Presence::Connected(_)));
        info.subscriptions = 1;
        info.filters = vec![split_shared(&group.text).ok()?.1.to_owned()];
        info.messages = backlog.account.queued;
        info.bytes = backlog.bytes;
        info.dropped = backlog.account.dropped;
        Some(info)
    }

    pub fn group(&self, number: u32) -> Option<&Group> {
        self.groups.get(&number)
    }

    pub fn group_mut(&mut self, number: u32) -> Option<&mut Group> {
        self.groups.get_mut(&number)
    }

    pub fn find_group(&self, text: &str) -> Option<u32> {
        self.groups_by_text.get(text).copied()
    }
}

/// Subscriptions.
impl Subscribers {
    /// Visits the number and the options of each subscription that matches a topic.
    #[inline]
    pub fn visit(&self, topic: &str, mut visit: impl FnMut(&[(u32, SubscriptionOptions)])) {
        self.tree.visit(topic, &mut visit);
    }

    /// Checks that a session may have one more subscription. Its row takes less than half its weight,
    /// so the rows take less than an eighth of the store.
    pub fn check_room(
        &self,
        number: u32,
        text: &str,
        store_bytes: u64,
    ) -> Result<(), RequestError> {
        let own = self.get(number).map_or(0, |session| session.weight);
        let whose = if own + weight(text) > SESSION_WEIGHT_MAX {
            "session"
        } else if (self.weight + weight(text)) as u64 > (WEIGHT_MAX as u64).min(store_bytes / 4) {
            "node"
        } else {
            return Ok(());
        };
        let cause = format!("the {whose} has all the subscriptions that it may; use wildcards");
        Err(RequestError::refused(ErrorKind::Full, cause))
    }

    /// Gives a session a subscription, in place of any that has the same text.
    pub fn subscribe(&mut self, number: u32, text: &str, subscription: Subscription) {
        let (Some(session), Ok((_, filter))) = (self.sessions.get_mut(&number), split_shared(text))
        else {
            return;
        };
        let Subscription { options, group, .. } = subscription;
        let is_new = session.subscriptions.insert(text.into(), subscription).is_none();
        if is_new {
            session.weight += weight(text);
            self.weight += weight(text);
        }
        let Some(group_number) = group else { return self.tree.insert(filter, number, options) };
        let group = self.groups.entry(group_number).or_insert_with(|| {
            // Each member lowers these to its own as it takes a message.
            let options =
                SubscriptionOptions { shows_retain: true, ..SubscriptionOptions::default() };
            self.tree.insert(filter, group_number, options);
            self.groups_by_text.insert(text.into(), group_number);
            Group {
                text: text.into(),
                members: BTreeMap::new(),
                persistent_members: 0,
                last_served: 0,
            }
        });
        group.members.insert(number, options);
        group.persistent_members += usize::from(is_new && session.is_persistent());
    }

    /// Takes a subscription away. Returns it, and the number of its group if that has ended too.
    pub fn unsubscribe(&mut self, number: u32, text: &str) -> Option<(Subscription, Option<u32>)> {
        let session = self.sessions.get_mut(&number)?;
        let (_, filter) = split_shared(text).ok()?;
        let subscription = session.subscriptions.remove(text)?;
        session.weight -= weight(text);
        self.weight -= weight(text);
        let Some(group_number) = subscription.group else {
            self.tree.remove(filter, number);
            return Some((subscription, None));
        };
        let group = self.groups.get_mut(&group_number).expect("a group outlasts its members");
        group.members.remove(&number);
        group.persistent_members -= usize::from(session.is_persistent());
        if !group.members.is_empty() {
            return Some((subscription, None));
        }
        self.groups.remove(&group_number);
        self.groups_by_text.remove(text);
        self.tree.remove(filter, group_number);
        Some((subscription, Some(group_number)))
    }
}
