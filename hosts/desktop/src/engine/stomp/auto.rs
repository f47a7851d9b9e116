//! Subscriptions that send no ACK.
//!
//! A message leaves its queue once it is written, but the sockets may hold it unread for any length
//! of time, and the client never says how far it has read. So the node keeps each as unconfirmed
//! until more has been written after it than the sockets can hold. The rest are confirmed only if the
//! client sends DISCONNECT and is then seen to have read them, which `leaving` decides.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;

use bytes::BytesMut;
use postroad_core::{Delivery, Error, Node, Unconfirmed, UnconfirmedPosition};
use tokio::time::Instant;

use super::leaving::Leaving;
use super::{Call, Stomp};
use crate::engine::Engine;
use crate::engine::connection::{Connection, Role};
use crate::engine::fault::Fault;

/// The most that the node's socket and a client's hold together. Linux lets them grow to 4 MiB and
/// 32 MiB, which is more than other systems do, and this machine may be set to allow more.
static SOCKET_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let most = |name: &str, usual: u64| {
        let limits = std::fs::read_to_string(format!("/proc/sys/net/ipv4/{name}"));
        let set = limits.ok().and_then(|it| it.split_whitespace().last()?.parse().ok());
        usual.max(set.unwrap_or(0))
    };
    most("tcp_wmem", 4 << 20) + most("tcp_rmem", 32 << 20) + READ_AHEAD_BYTES
});
/// What TLS and a client's library hold besides.
const READ_AHEAD_BYTES: u64 = 256 * 1024;
/// Messages are confirmed in groups of about this much, so that little is remembered of them.
const GROUP_BYTES: u64 = 64 * 1024;
/// Unconfirmed messages take no more than one part in this many of the store.
const STORE_SHARE: u64 = 4;

/// A message in the connection's output.
struct Unwritten {
    delivery: Delivery,
    /// The key of its subscription.
    subscription: u64,
    /// How many bytes the connection will have written when this has gone.
    end: u64,
}

/// What a connection's subscriptions with `ack:auto` have been given.
#[derive(Default)]
pub(in crate::engine) struct Auto {
    unwritten: VecDeque<Unwritten>,
    unconfirmed: Option<Unconfirmed>,
    /// Where each group of unconfirmed messages ends, in bytes written and in the store.
    groups: VecDeque<(u64, UnconfirmedPosition)>,
    leaving: Option<Leaving>,
}

impl Auto {
    /// Notes a message that has just been added to the output.
    pub(super) fn add(&mut self, delivery: Delivery, subscription: u64, end: u64) {
        self.unwritten.push_back(Unwritten { delivery, subscription, end });
    }

    /// Whether a message has been written, and is still in its queue.
    pub fn has_written(&self, written: u64) -> bool {
        self.unwritten.front().is_some_and(|it| it.end <= written)
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.leaving.as_ref().map(Leaving::deadline)
    }

    /// Ends it with its connection. What is still unconfirmed becomes dead letters.
    pub fn close(&mut self, node: &mut Node) {
        self.unconfirmed.take().into_iter().for_each(|it| node.close_unconfirmed(it));
    }
}

impl Stomp {
    /// Takes out of their queues the messages that have been written, and confirms those that must
    /// have been read.
    fn take_written(&mut self, node: &mut Node, written: u64) -> Result<(), Error> {
        let Auto { unwritten, unconfirmed, groups, .. } = &mut self.auto;
        let unconfirmed = match unconfirmed {
            Some(unconfirmed) => unconfirmed,
            None => unconfirmed.insert(node.open_unconfirmed()?),
        };
        while let Some(it) = unwritten.pop_front_if(|it| it.end <= written) {
            node.retry(|node| node.acknowledge_unconfirmed(unconfirmed, &it.delivery))?;
            let mut all = self.subscriptions.iter_mut();
            if let Some(subscription) = all.find(|own| own.key == it.subscription) {
                subscription.unwritten = subscription.unwritten.saturating_sub(1);
            }
            if unwritten.front().is_none_or(|next| {
                next.end > written || next.end / GROUP_BYTES != it.end / GROUP_BYTES
            }) {
                groups.pop_back_if(|last| last.0 / GROUP_BYTES == it.end / GROUP_BYTES);
                groups.push_back((it.end, node.unconfirmed_end(unconfirmed)));
            }
        }
        let share = node.space().1 / STORE_SHARE / node.open_unconfirmed_count().max(1) as u64;
        let read = written.saturating_sub(share.min(*SOCKET_BYTES));
        while let Some((_, end)) = groups.pop_front_if(|group| group.0 <= read) {
            node.retry(|node| node.confirm_before(unconfirmed, end))?;
        }
        Ok(())
    }
}

/// The connection and its state, apart, if it is STOMP's.
fn with_stomp<T>(
    connection: &mut Option<Connection>,
    action: impl FnOnce(&mut Connection, &mut Stomp) -> T,
) -> Option<T> {
    let connection = connection.as_mut().filter(|it| !it.closing)?;
    let mut role = std::mem::replace(&mut connection.role, Role::Unknown);
    let result = match &mut role {
        Role::Stomp(stomp) => Some(action(connection, stomp)),
        _ => None,
    };
    connection.role = role;
    result
}

/// Stages what follows from the last writes, and from a client having read them all.
pub(super) fn note_written(
    node: &mut Node,
    connection: &mut Connection,
    stomp: &mut Stomp,
) -> Result<(), Error> {
    let mut result = Ok(());
    if stomp.auto.has_written(connection.written) {
        result = stomp.take_written(node, connection.written);
    }
    if stomp.auto.leaving.as_ref().is_some_and(Leaving::has_read_all) {
        connection.closing = true;
        if let Some(unconfirmed) = &stomp.auto.unconfirmed {
            result = result.and_then(|()| node.retry(|node| node.confirm_all(unconfirmed)));
        }
    }
    result.or_else(|error| {
        connection.hang_up(postroad_client::ErrorKind::Full, &Fault::from(error).words()?);
        Ok(())
    })
}

impl Engine<'_, '_> {
    /// Acts on a DISCONNECT. Returns where its RECEIPT goes if the connection must stay open until
    /// the client has read all that it was sent.
    pub(super) fn begin_leaving<'c>(&mut self, call: &'c mut Call) -> Option<&'c mut BytesMut> {
        let stomp = &mut *call.stomp;
        while let Some(open) = stomp.transactions.pop() {
            self.stomp_abort(stomp, call.consumer, open);
        }
        for held in stomp.subscriptions.drain(..).flat_map(|it| it.held) {
            self.node.abandon(call.consumer, &held.receipt);
        }
        if stomp.auto.unconfirmed.is_none() && stomp.auto.unwritten.is_empty() {
            return None;
        }
        stomp.beats = Default::default();
        Some(&mut stomp.auto.leaving.insert(Leaving::new(Instant::now())).receipt)
    }

    /// After a commit, watches the clients that have sent DISCONNECT close.
    pub(in crate::engine) fn see_off(&mut self, now: Instant, answered: &mut BTreeSet<usize>) {
        for &token in &self.stomps {
            with_stomp(&mut self.connections[token], |connection, stomp| {
                let Some(leaving) = &mut stomp.auto.leaving else { return };
                leaving.advance(connection, now);
                if leaving.has_read_all() {
                    self.active.insert(token);
                }
                answered.insert(token);
            });
        }
    }

    /// As the node stops, confirms the messages of the clients that have just left properly.
    pub(in crate::engine) fn finish_subscriptions(&mut self) -> Result<(), Error> {
        for &token in &self.stomps {
            let finished = with_stomp(&mut self.connections[token], |connection, stomp| {
                if let Some(leaving) = &mut stomp.auto.leaving {
                    leaving.conclude(connection);
                }
                note_written(&mut self.node, connection, stomp)
            });
            finished.transpose()?;
        }
        Ok(())
    }
}
