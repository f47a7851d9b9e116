//! How far each outgoing lane has been acknowledged, and what a peer's positions say of that.

use super::{incarnation, losses, standing};
use crate::Error;
use crate::format::link::LinkRecord;
use crate::format::restore::{Delivered, Standing, StoreChange};
use crate::ids::LaneId;
use crate::link::{Context, Links, Outbound, PeerId};
use crate::queue::{Outcome, departure};
use crate::store::{Location, OPERATION_BYTES, Store};

/// The most that the records of one lane and its peer take together.
pub(super) const RECORDS_BYTES: usize = 2 * OPERATION_BYTES;

/// What a peer has said of a lane, in the positions that open a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
#[repr(u8)]
pub(in crate::link) enum Told {
    #[default]
    Nothing = 0,
    /// The position is from an incarnation of this store whose numbers may mean other messages.
    Foreign,
    /// The peer has the messages up to this number.
    Through(u64),
}

impl Delivered {
    /// How many numbers the peer is owed. Some may be of messages that were never delivered.
    pub fn owed(&self) -> u64 {
        self.through.saturating_sub(self.settled)
    }

    /// The state once `peer` has acknowledged `number`, in a lane whose first message is `first`.
    fn acknowledged(self, peer: PeerId, number: u64, first: u64) -> Self {
        let mut state = self;
        if peer != self.peer {
            if number < first {
                return self;
            }
            state = Self { peer, base: first - 1, repeats: self.repeats, ..Self::default() };
        }
        state.through = state.through.max(number);
        // A lower number is a position that has yet to be compared.
        if number >= state.settled {
            state.settled = number;
            state.position = number;
        }
        state
    }

    /// The state once the owed messages up to `number` have been given up.
    pub(super) fn given_up(mut self, number: u64) -> Self {
        if self.position == 0 && self.settled == self.base {
            // A later restore that leaves the peer with no position does not lose them again.
            self.base = number;
        }
        self.settled = number;
        self
    }

    /// The state once the peer, whose store has had `change`, has given its positions.
    fn compared(mut self, told: Told, change: StoreChange) -> Self {
        match (told, change) {
            (Told::Foreign, StoreChange::None) => return self,
            (Told::Nothing | Told::Foreign, StoreChange::Wiped) => {
                self.base = self.through;
                self.settled = self.through;
            }
            (_, StoreChange::Returned) => self.base = 0,
            _ => {}
        }
        let position = if let Told::Through(number) = told { number.min(self.through) } else { 0 };
        let has = if let Told::Through(_) = told { position } else { self.base };
        // A position may stay behind what is settled, when the messages after it were given up.
        let is_in_doubt = change != StoreChange::None && self.position == 0;
        if is_in_doubt || position < self.position || has > self.settled {
            self.settled = has;
        }
        self.position = position;
        self
    }
}

impl Outbound {
    /// The peer whose position for the lane is compared.
    pub(in crate::link) fn compared_peer(&self) -> PeerId {
        if self.delivered.through > 0 { self.delivered.peer } else { self.hop }
    }
}

impl Links<'_> {
    /// Whether a stream has owed messages to transmit. A build with no delivery log never has, since
    /// it gives them up as the session opens.
    #[inline]
    pub(in crate::link) fn is_replaying(&self, stream: &Outbound) -> bool {
        self.optional.delivery_log.is_some() && stream.delivered.owed() > 0
    }
}

/// Stages a stream's state, if it has changed. Room in the log has been reserved.
pub(super) fn stage(
    links: &mut Links,
    store: &mut Store,
    at: usize,
    delivered: Delivered,
) -> Result<(), Error> {
    let stream = &links.outbound[at];
    if stream.delivered == delivered {
        return Ok(());
    }
    links.stage(store, &LinkRecord::Delivered { lane: stream.lane, delivered })
}

/// Takes the transmitted messages up to `number` off the lane of the stream at `at`, since the peer
/// has them. Says whether there were any, owed ones included.
pub(in crate::link) fn deliver(
    context: &mut Context,
    at: usize,
    number: u64,
) -> Result<bool, Error> {
    let Outbound { lane: id, delivered: before, .. } = context.links.outbound[at];
    let Some(lane) = context.store.lane(id) else { return Ok(false) };
    let last = number.min(lane.reader.handed_out_below().saturating_sub(1));
    let after = before.acknowledged(context.peer, last, lane.floor());
    // An express message arrives at most once, so nothing is ever owed on its lane.
    if after != before && !id.is_express() {
        context.store.reserve(OPERATION_BYTES)?;
        if after.peer != before.peer {
            losses::stop_tracking(context.links, context.store, at, context.queues.now)?;
        }
        stage(context.links, context.store, at, after)?;
    }
    if let Some(log) = &mut context.links.optional.delivery_log {
        log.begin(context.peer, id, before.through.max(after.base));
    }
    if let Some(tracking) = &mut context.queues.optional.tracking {
        tracking.next_node.clone_from(&context.links.peers.in_session(context.peer).name);
    }
    let removed = remove_through(context, id, last);
    if let Some(log) = &mut context.links.optional.delivery_log {
        log.flush(context.store, context.queues.now)?;
    }
    Ok(removed? || after.owed() < before.owed())
}

fn remove_through(context: &mut Context, id: LaneId, last: u64) -> Result<bool, Error> {
    let Context { links, queues, store, .. } = context;
    let is_history = queues.catalogue.holds_history(id);
    let mut has_removed = false;
    while store.lane(id).is_some_and(|lane| lane.floor() <= last)
        && let Some(location) = store.find(id, 0)?
        && location.key().number <= last
    {
        if let Some(log) = &mut links.optional.delivery_log {
            log.prepare(store, &location, queues.now)?;
        }
        let span = match &links.optional.spans {
            Some(spans) if is_history => spans.prepare(store, &location)?,
            _ => None,
        };
        departure::depart(queues, store, &location, Outcome::Forwarded)?;
        note_removed(links, store, &location, span);
        has_removed = true;
    }
    Ok(has_removed)
}

#[inline]
fn note_removed(
    links: &mut Links,
    store: &mut Store,
    location: &Location,
    span: Option<crate::slot::Span>,
) {
    if let Some(log) = &mut links.optional.delivery_log {
        log.add(location);
    }
    if let (Some(spans), Some(span)) = (&mut links.optional.spans, span) {
        spans.stage_added(store, span);
    }
}

/// Notes a position that the peer gives as its session opens.
pub(in crate::link) fn note_position(context: &mut Context, lane: LaneId, epoch: u64, number: u64) {
    let Links { outbound, optional, .. } = context.links;
    if let Some(stream) = outbound.find_mut(lane)
        && stream.compared_peer() == context.peer
    {
        stream.told = match &optional.incarnation {
            Some(incarnation) => incarnation.interpret(stream, epoch, number),
            None => Told::Through(number),
        };
    }
}

/// Stages that the peer is about to forget its position for a lane.
pub(in crate::link) fn note_closed(context: &mut Context, lane: LaneId) -> Result<(), Error> {
    let Some(at) = context.links.outbound.index_of(lane) else { return Ok(()) };
    let delivered = context.links.outbound[at].delivered;
    if delivered.peer != context.peer {
        return Ok(());
    }
    context.store.reserve(OPERATION_BYTES)?;
    stage(context.links, context.store, at, Delivered { position: 0, ..delivered })
}

/// Works out what the stream at `at` owes the peer, which has given all its positions.
pub(in crate::link) fn compare(context: &mut Context, at: usize) -> Result<(), Error> {
    let Outbound { lane: id, delivered: before, told, .. } = context.links.outbound[at];
    if context.links.outbound[at].compared_peer() != context.peer {
        return Ok(());
    }
    let change = context.peer().standing.change;
    if id.is_express() {
        return losses::lose_express_history(context, id, change);
    }
    let Some(lane) = context.store.lane(id) else { return Ok(()) };
    let mut after = before.compared(told, change);
    if change != StoreChange::None || after.settled < before.settled {
        // The peer's earlier store may also have had what was transmitted and never acknowledged.
        let transmitted = lane.reader.handed_out_below().saturating_sub(1);
        after.repeats = after.repeats.max(after.through).max(transmitted);
        // A crash may have left acknowledged messages in the lane, and those go in their turn.
        after.through = after.through.min(lane.floor() - 1);
        after.settled = after.settled.min(after.through);
    }
    if after != before {
        context.store.reserve(OPERATION_BYTES)?;
        stage(context.links, context.store, at, after)?;
    }
    match incarnation::settle_inherited(context, at, change) {
        // The disk has no room to move a message. What is still held becomes dead letters later.
        Err(Error::StoreFull) => Ok(()),
        result => result,
    }
}

/// Stages that every lane has been compared with the peer's positions, and gives up what is owed on
/// those that cannot be replayed.
pub(in crate::link) fn end_comparing(context: &mut Context) -> Result<(), Error> {
    let change = context.peer().standing.change;
    losses::begin_session(context, change)?;
    if change != StoreChange::None {
        let standing = Standing { change: StoreChange::None, ..context.peer().standing };
        standing::stage(context.links, context.store, context.peer, &standing)?;
    }
    // Comparing again after a change would undo this, so it comes once the change is done with.
    let Context { links, queues, store, peer, .. } = context;
    let has_log =
        links.optional.delivery_log.is_some() && store.lanes().messages_in(LaneId::DELIVERIES) > 0;
    for at in 0..links.outbound.len() {
        let stream = &links.outbound[at];
        if stream.delivered.peer == *peer && !(has_log && stream.hop == *peer) {
            losses::give_up_all(links, store, at, queues.now)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use StoreChange::{Restored, Returned, Wiped};

    const PEER: PeerId = PeerId(1);

    fn delivered(through: u64) -> Delivered {
        Delivered::default().acknowledged(PEER, through, 1)
    }

    #[test]
    fn a_position_that_has_gone_back_is_owed_the_rest_whether_or_not_a_hello_showed_it() {
        for change in [StoreChange::None, Restored] {
            assert_eq!(delivered(9).compared(Told::Through(9), change).owed(), 0);
            assert_eq!(delivered(9).compared(Told::Through(4), change).owed(), 5);
            assert_eq!(delivered(9).compared(Told::Nothing, change).owed(), 9);
        }
    }

    #[test]
    fn what_was_given_up_is_not_owed_again_unless_a_restore_goes_further_back() {
        for told in [Told::Through(4), Told::Nothing] {
            let given_up = delivered(9).compared(told, Restored).given_up(9);
            assert_eq!(given_up.compared(told, StoreChange::None).owed(), 0);
            assert_eq!(given_up.compared(told, Restored).owed(), 0);
            assert_eq!(given_up.compared(Told::Through(2), Restored).owed(), 7);
        }
    }

    #[test]
    fn a_lane_that_was_closed_is_owed_again_only_after_a_restore() {
        let closed = Delivered { position: 0, ..delivered(9) };
        assert_eq!(closed.compared(Told::Nothing, StoreChange::None).owed(), 0);
        assert_eq!(closed.compared(Told::Through(7), Restored).owed(), 2);
        let told = closed.acknowledged(PEER, 7, 10);
        assert_eq!(told.compared(Told::Through(7), Restored).owed(), 2);
    }

    #[test]
    fn a_new_store_is_never_owed_what_went_to_the_old_one_but_the_old_one_is() {
        let wiped = delivered(9).compared(Told::Nothing, Wiped);
        assert_eq!(wiped.owed(), 0);
        let later = wiped.acknowledged(PEER, 12, 10);
        assert_eq!(later.compared(Told::Nothing, Restored).owed(), 3);
        assert_eq!(later.compared(Told::Nothing, Returned).owed(), 12);
        assert_eq!(later.compared(Told::Through(5), Returned).owed(), 7);
    }

    #[test]
    fn a_position_from_another_incarnation_counts_as_none_only_if_the_peer_has_changed_too() {
        assert_eq!(delivered(9).compared(Told::Foreign, StoreChange::None).owed(), 0);
        assert_eq!(delivered(9).compared(Told::Foreign, Restored).owed(), 9);
    }

    #[test]
    fn a_lane_that_takes_a_new_route_owes_the_new_peer_nothing_earlier() {
        let rerouted = delivered(9).acknowledged(PeerId(2), 12, 11);
        assert_eq!(rerouted.compared(Told::Nothing, Restored).owed(), 2);
        assert_eq!(delivered(9).acknowledged(PeerId(2), 3, 11), delivered(9));
    }
}
