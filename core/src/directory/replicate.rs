//! Changes, from an owner to the other PSCs, and from each PSC to its BSCs.
//!
//! There is no log of changes. A partition is listed in the order of each object's last, so what a
//! copy lacks is a tail of that list. A push and the answer to a request are the same thing: one
//! page from a position on. A copy that a page does not fit, or does not finish, asks for more.

use super::contact::Tie;
use super::message::{Message, Page, Update, each};
use super::object::{Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property, merge};
use super::partition::{Partition, Position};
use super::{Directory, Record};
use crate::deadline::Deadline;
use crate::encode::encode;
use crate::link::{Below, Links};
use crate::store::plausible::NUMBER_MAX;
use crate::{Error, PeerId};

/// The windows of a partition, and the timers that close them.
pub(super) const NEAR: usize = 0;
pub(super) const FAR: usize = 1;

impl Partition {
    pub(super) fn want(&self) -> Message<'static> {
        let floor = self.past.purged.max(self.position.cursor);
        Message::Want { partition: self.id, position: self.position, floor }
    }

    /// Whether this node sends it to a follower of that kind.
    pub(super) fn goes_to(&self, tie: Tie) -> bool {
        tie == Tie::Bsc || tie == Tie::Psc && self.is_owned
    }
}

impl Directory<'_> {
    /// Starts gathering, after a partition has changed.
    pub(super) fn gather(&mut self, is_owned: bool, now: u64) {
        self.push_at[NEAR].tighten(Deadline::after(now, Some(self.settings.gather_ms[NEAR])));
        self.push_at[FAR]
            .tighten(Deadline::after(now, is_owned.then_some(self.settings.gather_ms[FAR])));
    }

    /// Ends the gathering that is due, and says whether any was.
    pub(super) fn push(&mut self, below: &mut Below) -> bool {
        let mut windows = [(NEAR, Tie::Bsc), (FAR, Tie::Psc)].into_iter();
        let Some((which, tie)) = windows.find(|it| self.push_at[it.0].fire(below.queues.now))
        else {
            return false;
        };
        for partition in self.partitions.iter_mut() {
            let (position, goes) = (partition.position, partition.goes_to(tie));
            let window = &mut partition.windows[which];
            window.start = (goes && position.is_whole() && position != window.end)
                .then(|| core::mem::replace(&mut window.end, position));
        }
        for contact in self.contacts.iter_mut().filter(|contact| contact.tie == tie) {
            contact.push_from = Some(0).filter(|_| below.links.is_ready(contact.peer));
            below.links.wake(contact.peer);
        }
        true
    }

    /// Writes the next push for a follower, from the partition at or after `from`.
    pub(super) fn write_push(&self, tie: Tie, from: &mut Option<u64>, out: &mut [u8]) -> usize {
        let which = if tie == Tie::Bsc { NEAR } else { FAR };
        let rest = from.take().map(|from| &self.partitions[self.partitions.position(from)..]);
        let next =
            rest.into_iter().flatten().find_map(|it| Some((it.id, it.windows[which].start?)));
        next.map_or(0, |(id, start)| {
            *from = Some(u64::from(id) + 1);
            self.write_changes(id, start, start.cursor, out)
        })
    }

    pub(super) fn write_changes(
        &self,
        id: PartitionId,
        since: Position,
        floor: u64,
        out: &mut [u8],
    ) -> usize {
        // One that it has never been given would make a follower throw its own away.
        let is_sound =
            |it: &&Partition| it.position.is_whole() && (it.is_owned || it.position.term != 0);
        let Some(partition) = self.partitions.find(id).filter(is_sound) else {
            return encode(&Message::NotNow { partition: id }, out).unwrap_or(0);
        };
        let Position { term, head, .. } = partition.position;
        if !partition.includes(&since) || partition.past.purged > floor {
            return encode(&Message::Reload { partition: id, since, term, head }, out).unwrap_or(0);
        }
        let (mut page, mut to, mut buffer) = (Page::new(out), head, [0; OBJECT_BYTES_MAX]);
        for object in
            self.objects.after(&partition.list, since.cursor).map(|at| self.objects.get(at))
        {
            let is_needless = object.is_deleted() && object.number <= floor;
            if !is_needless && !page.push(&Update::of(&object, since.base, &mut buffer)) {
                to = object.number - 1;
                break;
            }
        }
        page.finish(&Message::Changes { partition: id, since, term, head, to })
    }

    /// The PEC, if it has come back with a new store while its site has a BSC. To follow it would
    /// be to throw away the copies from which the enterprise could be had back.
    pub(super) fn wiped_pec(&self, links: &Links) -> Option<PeerId> {
        let site = self.enterprise_site().filter(|_| self.is_controller())?;
        let pec = links.peer_named(site.psc.as_str()).filter(|pec| links.is_ready(*pec))?;
        let store = self
            .objects
            .find(site.id, Kind::Node.id_of(site.psc.as_str()))?
            .get(Property::STORE)
            .parse()
            .ok()?;
        let has_backup =
            || self.objects.objects_of(&site.list).any(|it| it.get(Property::ROLE) == "bsc");
        (links.name_of(store) != Some(&site.psc) && has_backup()).then_some(pec)
    }

    pub(super) fn take_changes(
        &mut self,
        peer: PeerId,
        message: &Message,
        updates: &[u8],
        below: &mut Below,
    ) -> Result<(), Error> {
        let (Message::Changes { partition: id, .. }
        | Message::Reload { partition: id, .. }
        | Message::NotNow { partition: id }) = *message
        else {
            return Ok(());
        };
        if let Message::Changes { head, .. } | Message::Reload { head, .. } = *message
            && head >= NUMBER_MAX
        {
            return Ok(());
        }
        if self.wiped_pec(below.links) == Some(peer) {
            return Ok(());
        }
        let Some(partition) = self.partitions.find_mut(id).filter(|it| it.source == Some(peer))
        else {
            return Ok(());
        };
        let own = partition.position;
        let is_behind = match *message {
            Message::Reload { since, term, head, .. } if since == own => {
                self.stage(&Record::Reloading { id, term, head }, below)?;
                head > 0
            }
            Message::Changes { since, term, head, to, .. } => {
                // A push may overlap what was asked for, and a frame may be taken in several goes.
                let overlaps = own.term == term
                    && own.head <= head
                    && since.base <= own.base
                    && since.cursor <= own.cursor;
                partition.latest = head;
                if since == own || overlaps {
                    let cursor = to.max(own.cursor).min(head);
                    self.advance(id, Position { term, head, ..own }, updates, cursor, below)?;
                }
                self.partitions.find(id).is_some_and(|it| it.position != Position::at(term, head))
            }
            Message::NotNow { .. } => false,
            _ => true,
        };
        self.partitions.find_mut(id).into_iter().for_each(|it| it.is_behind = is_behind);
        if let Some(contact) = self.contacts.find_mut(peer) {
            (contact.asked_until, contact.may_want) = (Deadline::NEVER, true);
        }
        self.gather(false, below.queues.now);
        Ok(())
    }

    /// Stages a page. Its head goes first, since what follows may be from as late as that.
    fn advance(
        &mut self,
        id: PartitionId,
        start: Position,
        updates: &[u8],
        to: u64,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.move_to(id, start, below)?;
        let mut cursor = start.cursor;
        for update in each::<Update>(updates) {
            let (number, old) = (update.number(), self.objects.position(id, update.id()));
            let old = old
                .map(|at| self.objects.get(at))
                .filter(|it| !update.is_whole() && !it.is_deleted());
            if !(cursor + 1..=to).contains(&number) {
                continue;
            }
            let merged = merge(old.as_ref(), update.fields.iter(), number);
            let (Ok(stored), true) = (merged, update.is_whole() || old.is_some()) else {
                return self.move_to(id, Position::ASTRAY, below);
            };
            let (kind, created) = old.map_or((update.form, number), |old| (old.kind, old.created));
            let stored = if update.is_delete() { &[] } else { &stored[..] };
            self.put(
                &Object { id: update.id(), partition: id, kind, number, created, stored },
                below,
            )?;
            cursor = number;
        }
        self.is_full = false;
        let whole = Position::at(start.term, start.head);
        self.move_to(
            id,
            if to == start.head { whole } else { Position { cursor: to, ..start } },
            below,
        )
    }

    fn move_to(
        &mut self,
        id: PartitionId,
        position: Position,
        below: &mut Below,
    ) -> Result<(), Error> {
        match self.partitions.find(id) {
            Some(it) if it.position != position => {
                self.stage(&Record::Moved { id, position }, below)
            }
            _ => Ok(()),
        }
    }
}
