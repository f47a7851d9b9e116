//! Counting the messages that a restored peer lacks for good, at both ends of the link.
//!
//! The sender keeps a total for each peer, and tells it in every session. The receiver shows what
//! that total has grown by, so being told twice counts nothing twice.

use super::delivered::{self, RECORDS_BYTES};
use super::standing;
use crate::format::frame::Frame;
use crate::format::restore::{Aftermath, Delivered, Loss, RestoreRecord, Standing, StoreChange};
use crate::ids::LaneId;
use crate::link::{Context, Links, Peer, PeerId};
use crate::store::{OPERATION_BYTES, Store};
use crate::{Error, Event};

/// A peer that a restored node meets this long after the restore, and did not know, is taken for new.
const RESTORE_MS_MAX: u64 = 3 * 24 * 3_600_000;

impl Loss {
    /// Takes in `more`, with the times of both unless this loss `is_empty`.
    fn add(&mut self, more: &Loss, is_empty: bool) {
        self.messages = self.messages.saturating_add(more.messages);
        self.from_ms = if is_empty { more.from_ms } else { self.from_ms.min(more.from_ms) };
        self.to_ms = if is_empty { more.to_ms } else { self.to_ms.max(more.to_ms) };
    }
}

impl Peer {
    /// What the peer has lost of this node's messages, unless that has been cleared.
    pub(in crate::link) fn lost(&self) -> Option<Loss> {
        let Standing { lost, cleared, .. } = self.standing;
        (lost.messages > cleared).then(|| Loss { messages: lost.messages - cleared, ..lost })
    }

    /// What this node has lost of the peer's messages, unless that has been cleared.
    pub(in crate::link) fn missed(&self) -> Option<Loss> {
        let Aftermath { missed, is_uncounted, .. } = self.aftermath;
        (missed.messages > 0 || is_uncounted).then_some(missed)
    }
}

/// The time of day at a running time, or zero if neither this node nor a peer has a clock.
fn time_of_day(links: &Links, at: u64) -> u64 {
    links.clocks.own_anchor.or(links.clocks.peer_anchor).map_or(0, |anchor| anchor.wrapping_add(at))
}

/// Stages a change to a peer's aftermath, in a build that keeps it. Room has been reserved.
fn change_aftermath(
    links: &mut Links,
    store: &mut Store,
    id: PeerId,
    change: impl FnOnce(&mut Aftermath),
) {
    let (Some(_), Some(peer)) = (&links.optional.incarnation, links.peers.find_mut(id)) else {
        return;
    };
    let before = peer.aftermath;
    change(&mut peer.aftermath);
    if peer.aftermath != before {
        store.log(&RestoreRecord::Aftermath { peer: id, aftermath: peer.aftermath });
    }
}

/// Stages that a peer has lost `messages`, none of which was delivered after the running time `at`.
fn count(
    links: &mut Links,
    store: &mut Store,
    id: PeerId,
    messages: u64,
    at: u64,
) -> Result<(), Error> {
    let to_ms = time_of_day(links, at);
    let Some(peer) = links.peers.find(id) else { return Ok(()) };
    let mut standing = peer.standing;
    let is_first = peer.lost().is_none();
    standing.lost.add(&Loss { messages, from_ms: standing.backup_ms, to_ms }, is_first);
    if let Some(link) = peer.link {
        links.table[link].session.due.lost = true;
        links.table[link].is_awake = true;
    }
    if is_first {
        links.events.report(Event::MessagesLost { peer: id });
    }
    void_keys(links, store, id, at);
    standing::stage(links, store, id, &standing)
}

/// Lets the unique sends that went to a peer up to the running time `at` be made again.
fn void_keys(links: &mut Links, store: &mut Store, id: PeerId, at: u64) {
    change_aftermath(links, store, id, |aftermath| {
        aftermath.keys_void_before = aftermath.keys_void_before.max(at + 1);
    });
}

/// Some of the messages that a lane owes, which cannot be sent again.
#[derive(Clone, Copy)]
pub(in crate::link) struct Hole {
    /// The hole takes in all that is owed up to this number.
    pub through: u64,
    /// How many of its numbers may be of messages that were delivered.
    pub messages: u64,
    /// None was delivered after this running time.
    pub at: u64,
}

/// Stages that the stream at `at` no longer owes the messages of a hole. Lost history becomes a gap,
/// and anything else is counted.
pub(in crate::link) fn give_up(
    links: &mut Links,
    store: &mut Store,
    at: usize,
    hole: &Hole,
) -> Result<(), Error> {
    store.reserve(RECORDS_BYTES)?;
    let lane = links.outbound[at].lane;
    let before = links.outbound[at].delivered;
    let is_gap = hole.messages > 0
        && (links.optional.spans.as_mut())
            .is_some_and(|spans| spans.stage_lost(store, lane, before.settled + 1, hole.through));
    if hole.messages > 0 && !is_gap && !links.outbound[at].carries_reports() {
        count(links, store, before.peer, hole.messages, hole.at)?;
    }
    delivered::stage(links, store, at, before.given_up(hole.through))
}

/// Gives up what the stream at `at` owes, as far as `through`.
pub(in crate::link) fn give_up_through(
    links: &mut Links,
    store: &mut Store,
    at: usize,
    through: u64,
    now: u64,
) -> Result<(), Error> {
    let delivered = &links.outbound[at].delivered;
    let through = through.min(delivered.through);
    match through.saturating_sub(delivered.settled) {
        0 => Ok(()),
        messages => give_up(links, store, at, &Hole { through, messages, at: now }),
    }
}

/// Gives up all that the stream at `at` owes.
pub(in crate::link) fn give_up_all(
    links: &mut Links,
    store: &mut Store,
    at: usize,
    now: u64,
) -> Result<(), Error> {
    give_up_through(links, store, at, u64::MAX, now)
}

/// Gives up all that is owed to a peer.
pub(crate) fn give_up_peer(
    links: &mut Links,
    store: &mut Store,
    peer: PeerId,
    now: u64,
) -> Result<(), Error> {
    for at in 0..links.outbound.len() {
        if links.outbound[at].delivered.peer == peer {
            give_up_all(links, store, at, now)?;
        }
    }
    Ok(())
}

/// Makes a gap of the history that a restored peer was sent from memory. Such a lane has no position
/// that outlasts a restart, so nothing says how much of it the peer has.
pub(super) fn lose_express_history(
    context: &mut Context,
    lane: LaneId,
    change: StoreChange,
) -> Result<(), Error> {
    if let Some(spans) = &mut context.links.optional.spans
        && matches!(change, StoreChange::Restored | StoreChange::Returned)
    {
        context.store.reserve(OPERATION_BYTES)?;
        spans.stage_lost(context.store, lane, 0, u64::MAX);
    }
    Ok(())
}

/// Stages that what the stream at `at` has delivered will no longer be compared with its peer's
/// position, so that a restore of that peer counts it all. Room is left for one more record.
pub(in crate::link) fn stop_tracking(
    links: &mut Links,
    store: &mut Store,
    at: usize,
    now: u64,
) -> Result<(), Error> {
    let before = links.outbound[at].delivered;
    let messages = before.through.saturating_sub(before.base);
    if messages == 0 || links.optional.incarnation.is_none() {
        return Ok(());
    }
    store.reserve(RECORDS_BYTES)?;
    let more = Loss { messages, from_ms: 0, to_ms: time_of_day(links, now) };
    change_aftermath(links, store, before.peer, |aftermath| aftermath.untracked.add(&more, false));
    delivered::stage(links, store, at, Delivered { base: before.through, ..before })
}

/// Counts what only the opening of a session can show, and has the peer told its total. After a
/// `change`, this leaves room in the log for one more record.
pub(super) fn begin_session(context: &mut Context, change: StoreChange) -> Result<(), Error> {
    let now = context.now();
    if context.links.optional.incarnation.is_some() {
        note_own_restore(context, change, now)?;
    }
    if change != StoreChange::None {
        context.store.reserve(RECORDS_BYTES)?;
        if context.links.optional.incarnation.is_some() {
            note_change(context, change, now)?;
        }
    }
    context.session().due.lost = context.peer().lost().is_some();
    Ok(())
}

/// Counts what a peer whose store has changed may lack from lanes that no longer go to it.
fn note_change(context: &mut Context, change: StoreChange, now: u64) -> Result<(), Error> {
    let Peer { standing, aftermath, .. } = *context.peer();
    let Context { links, store, peer, .. } = context;
    let untracked = aftermath.untracked;
    let is_backed_up = (1..standing.backup_ms).contains(&untracked.to_ms);
    let is_lost = change != StoreChange::Wiped && untracked.messages > 0 && !is_backed_up;
    if is_lost {
        count(links, store, *peer, untracked.messages, now)?;
    }
    change_aftermath(links, store, *peer, |aftermath| {
        // The peer's own total may have gone back with its store.
        aftermath.told = 0;
        if is_lost || change == StoreChange::Wiped {
            aftermath.untracked = Loss::default();
            aftermath.keys_void_before = now + 1;
        }
    });
    Ok(())
}

/// Notes, when this node first meets a peer after its own restore, whether that peer can count what
/// this node lacks. One of the first release cannot, nor can one that was upgraded or wiped after
/// the backup.
fn note_own_restore(context: &mut Context, change: StoreChange, now: u64) -> Result<(), Error> {
    let Some(incarnation) = &context.links.optional.incarnation else { return Ok(()) };
    let stamp = incarnation.stamp();
    let is_counting = context.session().can_replay;
    let before = context.peer().aftermath;
    if before.incarnation_met == stamp.number && before.is_counting == is_counting {
        return Ok(());
    }
    context.store.reserve(OPERATION_BYTES)?;
    let Context { links, store, peer, .. } = context;
    let to_ms = time_of_day(links, now);
    let has_sent_uncounted = if change == StoreChange::Wiped {
        true
    } else if links.inbound.has_any_from(*peer) {
        !(before.is_counting && is_counting)
    } else {
        !is_counting && to_ms < stamp.number + RESTORE_MS_MAX
    };
    let is_first = links.peers.in_session(*peer).missed().is_none();
    change_aftermath(links, store, *peer, |aftermath| {
        aftermath.incarnation_met = stamp.number;
        aftermath.is_counting = is_counting;
        if has_sent_uncounted && before.incarnation_met != stamp.number {
            aftermath.is_uncounted = true;
            aftermath.missed.add(&Loss { messages: 0, from_ms: stamp.backup_ms, to_ms }, is_first);
        }
    });
    Ok(())
}

/// The frame about losses that is due to the peer, if one is.
pub(in crate::link) fn next_frame(context: &mut Context) -> Option<Frame<'static>> {
    if core::mem::take(&mut context.session().due.lost) {
        let Standing { lost, cleared, .. } = context.peer().standing;
        return Some(Frame::Lost { total: lost, cleared });
    }
    let is_due = context.links.optional.incarnation.is_some()
        && core::mem::take(&mut context.session().due.cleared);
    is_due.then(|| Frame::Cleared { messages: context.peer().aftermath.told })
}

/// Takes the peer's total of the messages that this node has lost, and how many of them are `cleared`.
pub(crate) fn take_lost(context: &mut Context, total: &Loss, cleared: u64) -> Result<(), Error> {
    if context.links.optional.incarnation.is_none() {
        return Ok(());
    }
    let is_first = context.peer().missed().is_none();
    // A peer's total starts again if it removes this node and meets it afresh.
    let told = context.peer().aftermath.told;
    let told = if total.messages < told { 0 } else { told };
    let messages = total.messages.saturating_sub(told.max(cleared));
    if messages == 0 {
        context.session().due.cleared = is_first;
        return Ok(());
    }
    context.store.reserve(OPERATION_BYTES)?;
    change_aftermath(context.links, context.store, context.peer, |aftermath| {
        aftermath.told = total.messages;
        aftermath.missed.add(&Loss { messages, ..*total }, is_first);
    });
    if is_first {
        context.links.events.report(Event::MessagesMissed { peer: context.peer });
    }
    Ok(())
}

/// Takes the peer's word that its operator has cleared this many of its lost messages.
pub(crate) fn take_cleared(context: &mut Context, messages: u64) -> Result<(), Error> {
    let mut standing = context.peer().standing;
    standing.cleared = standing.cleared.max(messages.min(standing.lost.messages));
    context.store.reserve(OPERATION_BYTES)?;
    standing::stage(context.links, context.store, context.peer, &standing)
}

/// Stages that an operator has seen the losses on the link with a peer, both ways. The peer is told
/// of those that are its messages.
pub(crate) fn clear(links: &mut Links, store: &mut Store, id: PeerId) -> Result<(), Error> {
    let peer = links.peers.present(id)?;
    let standing = Standing { cleared: peer.standing.lost.messages, ..peer.standing };
    store.reserve(RECORDS_BYTES)?;
    if let Some(link) = peer.link {
        links.table[link].session.due.cleared = peer.aftermath.told > 0;
        links.table[link].is_awake = true;
    }
    change_aftermath(links, store, id, |aftermath| {
        aftermath.missed = Loss::default();
        aftermath.is_uncounted = false;
    });
    standing::stage(links, store, id, &standing)
}
