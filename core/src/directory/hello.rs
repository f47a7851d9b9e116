//! Hellos: how a follower finds that it missed the last change, how a deposed PSC is fenced, and how
//! a PSC finds that all have seen its deletes.

use heapless::Vec;

use super::contact::{CUT_OFF_MAX, Tie};
use super::message::{Ids, Mark, Message, Page, each};
use super::object::{PartitionId, stir};
use super::partition::{Claim, NodeAddress, Partition, Position, Purge};
use super::{Directory, Record};
use crate::deadline::Deadline;
use crate::link::Below;
use crate::{Error, PeerId};

impl Directory<'_> {
    /// Does what is done once in each hello interval.
    pub(super) fn begin_round(&mut self, below: &mut Below) {
        let now = below.queues.now;
        (self.round, self.round_at) =
            (self.round + 1, Deadline::after(now, Some(self.settings.hello_ms)));
        for partition in self.partitions.iter_mut().filter(|it| it.list.deletes > 0) {
            let purge = Purge { through: partition.position.base, round: self.round, since: now };
            partition.purge.get_or_insert(purge);
        }
        (self.chores.purge, self.chores.tidy) = (true, true);
        self.say_hello(below);
        self.rejoin(below);
    }

    pub(super) fn say_hello(&mut self, below: &mut Below) {
        for contact in self.contacts.iter_mut().filter(|contact| contact.tie != Tie::Upstream) {
            contact.hello_from = Some(0);
            below.links.wake(contact.peer);
        }
    }

    /// The sites whose PSCs this one has no session with.
    pub(super) fn cut_off(&self, below: &Below) -> impl Iterator<Item = PartitionId> {
        let is_cut_off =
            |it: &&super::Contact| it.tie == Tie::Psc && !below.links.is_ready(it.peer);
        self.contacts.iter().filter(is_cut_off).map(|contact| contact.site)
    }

    /// Tells the others if that has changed, so that any PSC's status can name the pair.
    pub(super) fn report_cut_off(&mut self, below: &mut Below) {
        let digest =
            self.cut_off(below).take(CUT_OFF_MAX).fold(0, |hash, id| stir(hash, id.into()));
        if core::mem::replace(&mut self.cut_off_reported, digest) != digest {
            self.say_hello(below);
        }
    }

    /// Writes a hello with the marks of the partitions at or after `from`, as many as fit.
    pub(super) fn write_hello(
        &self,
        peer: PeerId,
        from: &mut Option<u64>,
        out: &mut [u8],
        below: &Below,
    ) -> usize {
        let (Some(start), Some(site)) = (from.take(), self.site().filter(|_| self.is_psc)) else {
            return 0;
        };
        let (tie, seen) =
            self.contacts.find(peer).map_or((Tie::Psc, 0), |it| (it.tie, it.seen_round));
        let (mut page, mut round) = (Page::new(out), 0);
        let is_sound =
            |it: &&Partition| it.position.is_whole() && (it.is_owned || it.position.term != 0);
        let rest = self.partitions[self.partitions.position(start)..].iter();
        for partition in rest.filter(|it| it.goes_to(tie)).filter(is_sound) {
            if !page.push(&(partition.id, partition.position.term, partition.position.head)) {
                *from = Some(partition.id.into());
                break;
            }
            if partition.purge.is_some_and(|purge| purge.round > seen) {
                round = self.round;
            }
        }
        let mut buffer = [0; 4 * CUT_OFF_MAX];
        let cut_off = Ids::new(self.cut_off(below).map(|id| id.0), &mut buffer);
        page.finish(&Message::Hello { site: site.id, reign: site.reign, round, cut_off })
    }

    pub(super) fn take_hello(
        &mut self,
        peer: PeerId,
        message: &Message,
        marks: &[u8],
        below: &mut Below,
    ) -> Result<(), Error> {
        let Message::Hello { site, reign, round, cut_off } = *message else { return Ok(()) };
        let sender = below.links.peer(peer)?.name.clone();
        let Some(known) = self.partitions.find(site) else {
            // It will find from the answer that the enterprise has forgotten it, and enrol again.
            if self.is_pec() {
                self.parcels.serve(peer, message, below);
            }
            return Ok(());
        };
        if known.claim().rank() > (reign, sender.as_str()) {
            self.tell_claim(peer, site, below);
            return Ok(());
        }
        if !self.controls(peer, site, below) {
            below.links.note_trouble(peer, crate::Trouble::MayNotWrite, 0, below.queues.now);
            return Ok(());
        }
        if known.claim().rank() < (reign, sender.as_str()) {
            let site = known.site.clone();
            self.consider(Claim { site: &site, psc: sender.as_str(), reign, address: "" }, below)?;
            self.survey(below)?;
        }
        // It may be calling a PSC that has been replaced.
        for lost in cut_off
            .iter()
            .take(CUT_OFF_MAX)
            .map(PartitionId)
            .filter(|_| self.is_psc)
            .collect::<Vec<_, CUT_OFF_MAX>>()
        {
            if self.cut_off(below).all(|id| id != lost) {
                self.tell_claim(peer, lost, below);
            }
        }
        let mut lacks_nothing = true;
        for (id, term, head) in each::<Mark>(marks) {
            let partition = self.partitions.find_mut(id).filter(|it| it.source == Some(peer));
            lacks_nothing &= partition.is_some_and(|partition| {
                partition.latest = head;
                partition.is_behind = partition.position != Position::at(term, head);
                !partition.is_behind
            });
        }
        if let Some(contact) = self.contacts.find_mut(peer) {
            (contact.may_want, contact.cut_off) =
                (true, cut_off.iter().take(CUT_OFF_MAX).map(PartitionId).collect());
            let wait_ms = self.settings.hello_ms + self.settings.retry_ms();
            contact.hello_by = Deadline::after(below.queues.now, Some(wait_ms));
            self.ask_again_at.tighten(contact.hello_by);
        }
        if round != 0 && lacks_nothing {
            self.parcels.send(peer, &Message::Seen { round }, below);
        }
        Ok(())
    }

    fn tell_claim(&mut self, peer: PeerId, site: PartitionId, below: &mut Below) {
        let Some(known) = self.partitions.find(site) else { return };
        let Claim { reign, address, .. } = self.claim_to_pass_on(known);
        let address = NodeAddress::try_from(address).unwrap_or_default();
        let claim = Claim { site: &known.site, psc: known.psc.as_str(), reign, address: &address };
        self.parcels.send(peer, &Message::Claim(claim), below);
    }

    pub(super) fn take_hail(&mut self, peer: PeerId, below: &mut Below) {
        if let Some(site) = self.identity.site.filter(|_| !self.is_psc) {
            self.tell_claim(peer, site, below);
        }
        let follower = self.contacts.find_mut(peer).filter(|it| it.tie != Tie::Upstream);
        follower.into_iter().for_each(|follower| follower.hello_from = Some(0));
    }

    pub(super) fn take_seen(&mut self, peer: PeerId, round: u32) {
        if let Some(contact) = self.contacts.find_mut(peer).filter(|_| round <= self.round) {
            (contact.seen_round, self.chores.purge) = (round, true);
        }
    }

    /// Drops the records of deletes that all followers have seen or that have waited too long, or
    /// with `all` every one. Says whether there were any.
    pub(super) fn purge(&mut self, all: bool, below: &mut Below) -> Result<bool, Error> {
        let objects = self.objects.count;
        for at in 0..self.partitions.len() {
            let partition = &self.partitions[at];
            let is_done = |purge: &Purge| {
                let mut followers = self.contacts.iter().filter(|it| partition.goes_to(it.tie));
                followers.all(|follower| follower.seen_round >= purge.round)
                    || below.queues.now - purge.since >= self.settings.purge_ms
            };
            let forced = (all && partition.list.deletes > 0).then_some(partition.position.base);
            let Some(mut through) = forced.or(partition.purge.filter(is_done).map(|it| it.through))
            else {
                continue;
            };
            if partition.is_owned && partition.is_in_ldap {
                through = through.min(partition.past.exported.unwrap_or(0));
            }
            if through > partition.past.purged {
                self.stage(&Record::Purged { id: partition.id, through }, below)?;
            }
            self.partitions[at].purge = None;
        }
        Ok(self.objects.count < objects)
    }
}
