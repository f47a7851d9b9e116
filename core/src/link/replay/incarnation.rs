//! This store's own restores.
//!
//! Each restore begins an *incarnation*. Its number goes in every hello, so that peers can refuse
//! the store that it replaced. Its *tag* is the low bits of each of its epochs. A position names an
//! epoch, so it also says which incarnation's numbers it counts in.
//!
//! The outgoing messages of a backup may have been delivered, and obeyed, long ago. A position of
//! the incarnation that was backed up says which were. Without one they become dead letters.

use super::delivered::{self, Told};
use crate::feature::require;
use crate::format::envelope::EnvelopePrefix;
use crate::format::restore::{
    Aftermath, IncarnationStamp, Inheritance, OwnIncarnation, RestoreRecord, StoreChange,
};
use crate::ids::MessageKey;
use crate::link::{Context, Grounds, Link, LinkError, Links, Outbound, lifecycle};
use crate::queue::{Outcome, Queues, departure};
use crate::store::{Location, OPERATION_BYTES, Snapshot, Store};
use crate::{Error, Event, Reason};

/// How many messages of a backup are looked at, and then settled together.
const SETTLED_AT_ONCE: usize = 32;

#[derive(Default)]
pub(crate) struct Incarnation(OwnIncarnation);

impl Incarnation {
    pub fn stamp(&self) -> IncarnationStamp {
        self.0.stamp
    }

    pub fn is_superseded(&self) -> bool {
        self.0.is_superseded
    }

    /// Whether the host's name for the last restore is one that this store has not started under.
    pub fn is_new_restore(&self, restore_id: u64) -> bool {
        self.0.restore_id != restore_id
    }

    /// Begins an incarnation at the time of day `now_ms`, from a copy taken at `backup_ms`.
    fn begin(&mut self, backup_ms: u64, now_ms: u64) {
        let number = self.0.stamp.number.saturating_add(1).max(now_ms);
        self.0.is_parent_restored = self.0.stamp.number > 0;
        self.0.stamp = IncarnationStamp { number, backup_ms };
        self.0.parent_tag = self.0.tag;
        self.0.is_superseded = false;
    }

    /// Begins the incarnation of a restore, which takes a tag of its own at this mount.
    pub fn begin_restored(&mut self, restore_id: u64, backup_ms: u64, now_ms: u64) {
        self.begin(backup_ms, now_ms);
        self.0.restore_id = restore_id;
        self.0.tag = None;
    }

    /// The id of this mount's epoch, made from 64 random bits.
    pub fn epoch(&mut self, random: u64) -> u64 {
        let drawn = (random >> 48) as u16;
        let drawn = if Some(drawn) == self.0.parent_tag { !drawn } else { drawn };
        random << 16 | u64::from(*self.0.tag.get_or_insert(drawn))
    }

    /// What a position in `epoch` says of the messages that a stream's lane has had here.
    pub(super) fn interpret(&self, stream: &Outbound, epoch: u64, number: u64) -> Told {
        let tag = Some(epoch as u16);
        // A store of the first release has no tags, and only its custody knows its epochs.
        let is_in_custody = !self.0.is_parent_restored
            && stream.custody.get().is_some_and(|custody| custody.epoch == epoch);
        if tag == self.0.tag {
            Told::Through(number)
        } else if tag == self.0.parent_tag || is_in_custody && stream.inheritance.through > 0 {
            Told::Through(number.min(stream.inheritance.through))
        } else {
            Told::Foreign
        }
    }
}

/// Applies a record during a recovery.
pub(in crate::link) fn apply(links: &mut Links, record: &RestoreRecord) -> Result<(), Error> {
    let incarnation = require(&mut links.optional.incarnation)?;
    match *record {
        RestoreRecord::Incarnation(own) => incarnation.0 = own,
        RestoreRecord::Inherited { lane, inheritance } => {
            links.outbound.open(lane)?.inheritance = inheritance;
        }
        RestoreRecord::Aftermath { peer, aftermath } => {
            if let Some(peer) = links.peers.find_mut(peer) {
                peer.aftermath = aftermath;
            }
        }
    }
    Ok(())
}

pub(in crate::link) fn save(links: &Links, snapshot: &mut Snapshot) -> Result<(), Error> {
    let Some(incarnation) = &links.optional.incarnation else { return Ok(()) };
    snapshot.put(&RestoreRecord::Incarnation(incarnation.0))?;
    for &Outbound { lane, inheritance, .. } in links.outbound.iter() {
        if inheritance != Inheritance::default() {
            snapshot.put(&RestoreRecord::Inherited { lane, inheritance })?;
        }
    }
    for peer in links.peers.iter().filter(|peer| peer.aftermath != Aftermath::default()) {
        snapshot.put(&RestoreRecord::Aftermath { peer: peer.id(), aftermath: peer.aftermath })?;
    }
    Ok(())
}

/// Puts in doubt all that the store holds, since another incarnation may have dealt with it. The
/// caller's checkpoints make that durable.
pub(crate) fn inherit(links: &mut Links, queues: &Queues, store: &mut Store) {
    for at in 0..store.lanes().len() {
        let lane = store.lanes()[at];
        if let Some(stream) = links.outbound.find_mut(lane.id()) {
            // History does no harm if it comes twice.
            let is_held = lane.messages() > 0 && !queues.catalogue.holds_history(lane.id());
            let before = stream.inheritance;
            let held_before = if before.is_held { before.through } else { 0 };
            stream.inheritance = Inheritance { through: lane.tail() - 1, is_held, held_before };
            stream.delivered.position = 0;
        } else if let Some(reader) = store.reader(lane.id()) {
            reader.flag_below(lane.tail());
        }
    }
}

/// Has a superseded store take over again, as a later incarnation than any that its clock allows.
/// The caller's checkpoints make that durable.
pub(crate) fn reinstate(
    links: &mut Links,
    queues: &Queues,
    store: &mut Store,
) -> Result<(), Error> {
    let now_ms = queues.timeline.wall_time(queues.now).unwrap_or(0);
    require(&mut links.optional.incarnation)?.begin(0, now_ms);
    end_links(links, LinkError::Closed, queues.now);
    inherit(links, queues, store);
    Ok(())
}

/// Ends every link, since one that has no session yet may have sent a hello with the old stamp.
fn end_links(links: &mut Links, error: LinkError, now: u64) {
    for id in links.table.ids() {
        if links.table[id].is_running() {
            lifecycle::fail(links, id, error, now);
        }
    }
}

/// Stages that this store is superseded, as the peer has said, and ends every session.
pub(crate) fn stand_down(context: &mut Context) -> Result<(), Error> {
    let Context { links, queues, store, link, peer } = context;
    let Some(incarnation) = &mut links.optional.incarnation else { return Ok(()) };
    let Link { options, session, .. } = &links.table[*link];
    if options.is_other_account && session.grounds == Grounds::TrustedLink {
        // Any account of this machine could otherwise stop the node.
        return Ok(());
    }
    store.reserve(OPERATION_BYTES)?;
    incarnation.0.is_superseded = true;
    store.log(&RestoreRecord::Incarnation(incarnation.0));
    links.events.report(Event::Superseded { peer: *peer });
    end_links(links, LinkError::StoodDown, queues.now);
    // Consumers that wait must look again, and be refused.
    queues.arrivals += 1;
    Ok(())
}

/// Settles the messages that the stream at `at` has from a backup, if the peer has given a position
/// that can. The peer's own store has had `change`.
pub(super) fn settle_inherited(
    context: &mut Context,
    at: usize,
    change: StoreChange,
) -> Result<(), Error> {
    let Outbound { lane, told, inheritance, hop, .. } = context.links.outbound[at];
    let (Some(_), Told::Through(position)) = (&context.links.optional.incarnation, told) else {
        return Ok(());
    };
    if !inheritance.is_held {
        return flag_if_copied(context, at, position);
    }
    let last = position.min(inheritance.through).max(inheritance.held_before);
    while let Some(first) = context.store.find(lane, 0)?
        && first.key().number <= last
    {
        match last_delivered(context, &first, position, &inheritance)? {
            Some(number) => {
                if let Some(reader) = context.store.reader(lane) {
                    reader.hand_out_below(number + 1);
                }
                delivered::deliver(context, at, number)?;
            }
            None => hold(context, &first)?,
        }
    }
    if change != StoreChange::None {
        // The position says what the peer's older copy lacks, and not what the peer never had.
        flag_through(context, at, inheritance.through)?;
    }
    if hop == context.peer { release(context, at) } else { Ok(()) }
}

/// The last of some messages, from `first` on, that the peer's `position` shows to be delivered.
///
/// A position also passes over what became a dead letter after the backup, and that dead letter is
/// lost. So it says nothing of a message that was held then, or whose time may have run out.
fn last_delivered(
    context: &mut Context,
    first: &Location,
    position: u64,
    inheritance: &Inheritance,
) -> Result<Option<u64>, Error> {
    let Context { queues, store, .. } = context;
    queues.budget.spend()?;
    let mut last = None;
    let mut next = Some(*first);
    for _ in 0..SETTLED_AT_ONCE {
        let Some(location) = next else { break };
        let MessageKey { lane, number } = location.key();
        if number <= inheritance.held_before || number > position.min(inheritance.through) {
            break;
        }
        if number < position && store.check(&location)? {
            let deadline =
                EnvelopePrefix::decode(store.envelope(&location))?.deadline(&queues.timeline);
            if deadline.is_due(queues.now)
                || deadline.is_set() && !queues.timeline.is_downtime_known()
            {
                break;
            }
        }
        last = Some(number);
        next = store.find(lane, number + 1)?;
    }
    Ok(last)
}

fn hold(context: &mut Context, location: &Location) -> Result<(), Error> {
    departure::depart(context.queues, context.store, location, Outcome::Dead(Reason::Restored))
}

/// Stages that the messages of the stream at `at` are possible repeats, up to this number.
fn flag_through(context: &mut Context, at: usize, number: u64) -> Result<(), Error> {
    let mut delivered = context.links.outbound[at].delivered;
    delivered.repeats = delivered.repeats.max(number);
    context.store.reserve(OPERATION_BYTES)?;
    delivered::stage(context.links, context.store, at, delivered)
}

/// Flags as possible repeats the messages that a position has passed and did not settle. That
/// happens when a folder is copied back, and nothing tells the node that it has been restored.
fn flag_if_copied(context: &mut Context, at: usize, number: u64) -> Result<(), Error> {
    let lane = context.links.outbound[at].lane;
    let Some(first) = context.store.find(lane, 0)? else { return Ok(()) };
    let last = number.min(context.store.open_lane(lane)?.tail() - 1);
    if first.key().number <= last { flag_through(context, at, last) } else { Ok(()) }
}

/// Makes dead letters of the messages that the stream at `at` has from a backup.
pub(in crate::link) fn hold_inherited(context: &mut Context, at: usize) -> Result<(), Error> {
    let Outbound { lane, inheritance, .. } = context.links.outbound[at];
    while let Some(location) = context.store.find(lane, 0)?
        && location.key().number <= inheritance.through
    {
        context.queues.budget.spend()?;
        hold(context, &location)?;
    }
    release(context, at)
}

/// Stages that the stream at `at` may transmit.
fn release(context: &mut Context, at: usize) -> Result<(), Error> {
    context.store.reserve(OPERATION_BYTES)?;
    context.links.outbound.is_custody_stale = true;
    let stream = &mut context.links.outbound[at];
    stream.rewind(context.store)?;
    stream.inheritance.is_held = false;
    context
        .store
        .log(&RestoreRecord::Inherited { lane: stream.lane, inheritance: stream.inheritance });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_counts_in_this_incarnation_and_up_to_the_backup_in_its_parent_only() {
        let mut incarnation = Incarnation::default();
        let mut epochs = [0; 3];
        for (epoch, restore_id) in epochs.iter_mut().zip(1..) {
            incarnation.begin_restored(restore_id, 0, 0);
            *epoch = incarnation.epoch(restore_id << 48);
        }
        let restarted = incarnation.epoch(u64::MAX);
        let inheritance = Inheritance { through: 5, is_held: true, held_before: 0 };
        let stream = Outbound { inheritance, ..Outbound::default() };
        let told = |epoch| incarnation.interpret(&stream, epoch, 9);
        assert_eq!(epochs.map(told), [Told::Foreign, Told::Through(5), Told::Through(9)]);
        assert_eq!(told(restarted), Told::Through(9));
    }

    #[test]
    fn each_restore_has_a_higher_number_and_another_tag_whatever_the_clock_and_the_draw() {
        let mut incarnation = Incarnation::default();
        incarnation.begin_restored(1, 0, 1000);
        let first = incarnation.epoch(7 << 48);
        incarnation.begin_restored(2, 0, 5);
        assert_ne!(incarnation.epoch(7 << 48) as u16, first as u16);
        assert_eq!(incarnation.stamp().number, 1001);
        assert!(incarnation.is_new_restore(1) && !incarnation.is_new_restore(2));
    }
}
