//! Hellos: how a follower finds that it missed the last change, how a deposed PSC is fenced, and how
//! a PSC finds that all followers have seen its deletes.
//!
//! # Invariants
//!
//! - Only a PSC says hello.
//! - Records of deletes go once every follower has lacked nothing in a later round, or once they
//!   have waited too long.
//! - No follower is believed to have seen a round that has not begun.

use super::Settings;
use super::contacts::{CUT_OFF_MAX, Contacts, PeerRole};
use super::object::{PartitionId, stir};
use super::outbox::Outbox;
use super::page::{Page, each};
use super::partition::Purge;
use super::port::{Peers, Port};
use super::replica::Replica;
use super::replicator::FAR;
use super::trust;
use crate::deadline::Deadline;
use crate::format::directory::{Claim, DirectoryMessage, Hello, Ids, PartitionHead, Position};
use crate::{Error, PeerId, Trouble};

/// The rounds of hellos that this node sends.
#[derive(Default)]
pub(super) struct Hellos {
    round: u32,
    round_at: Deadline,
    /// The digest of the unreachable sites that the last hellos named.
    cut_off_reported: u64,
    report_at: Deadline,
    /// Some records of deletes may no longer be needed.
    pub needs_purge: bool,
}

impl Hellos {
    /// Has the first round begin at once.
    pub fn start(&mut self) {
        self.round_at = Deadline::at(0);
    }

    pub fn deadline(&self) -> Deadline {
        self.round_at.min(self.report_at)
    }

    /// Begins a round if the hello interval has passed, and says whether it had.
    pub fn begin_round_if_due(
        &mut self,
        settings: &Settings,
        replica: &mut Replica,
        contacts: &mut Contacts,
        port: &mut dyn Port,
    ) -> bool {
        let now = port.now();
        if !self.round_at.is_due(now) {
            return false;
        }
        self.round += 1;
        self.round_at = Deadline::after(now, Some(settings.hello_ms));
        for partition in replica.partitions.iter_mut().filter(|row| row.list.deletes > 0) {
            let purge = Purge { through: partition.position.base, round: self.round, since: now };
            partition.purge.get_or_insert(purge);
        }
        self.needs_purge = true;
        contacts.say_hello(port);
        true
    }

    /// Notes that sessions have come or gone, which is reported after a while.
    pub fn note_sessions_changed(&mut self, settings: &Settings, now: u64) {
        self.report_at.tighten(Deadline::after(now, Some(settings.gather_ms[FAR])));
    }

    /// Tells the followers if the unreachable sites have changed, so that any PSC's status can name
    /// the pair. Says whether the timer was due.
    pub fn report_cut_off_if_due(&mut self, contacts: &mut Contacts, port: &mut dyn Port) -> bool {
        if !self.report_at.fire(port.now()) {
            return false;
        }
        let sites = contacts.cut_off(port.peers()).take(CUT_OFF_MAX);
        let digest = sites.fold(0, |hash, site| stir(hash, site.into()));
        if digest != self.cut_off_reported {
            self.cut_off_reported = digest;
            contacts.say_hello(port);
        }
        true
    }

    /// Writes a hello with the heads of the partitions from `from` on. Returns its length, and the
    /// partition to go on from if they did not all fit.
    pub fn write(
        &self,
        peer: PeerId,
        from: u64,
        replica: &Replica,
        contacts: &Contacts,
        peers: &dyn Peers,
        out: &mut [u8],
    ) -> (usize, Option<u64>) {
        let site = match replica.site() {
            Some(site) if replica.is_psc() => site,
            _ => return (0, None),
        };
        let contact = contacts.find(peer);
        let role = contact.map_or(PeerRole::Psc, |contact| contact.role);
        let seen_round = contact.map_or(0, |contact| contact.seen_round);
        let mut page = Page::new(out);
        let mut round = 0;
        let mut next = None;
        let rest = &replica.partitions
            [replica.partitions.partition_point(|row| u64::from(row.id) < from)..];
        for partition in rest.iter().filter(|row| row.goes_to(role) && row.is_servable()) {
            let Position { term, head, .. } = partition.position;
            if !page.push(&PartitionHead { id: partition.id, term, head }) {
                next = Some(partition.id.into());
                break;
            }
            if partition.purge.is_some_and(|purge| purge.round > seen_round) {
                round = self.round;
            }
        }
        let mut buffer = [0; 4 * CUT_OFF_MAX];
        let cut_off = Ids::new(contacts.cut_off(peers).map(|site| site.0), &mut buffer);
        let hello = Hello { site: site.id, reign: site.reign, round, cut_off };
        (page.finish(&DirectoryMessage::Hello(hello)), next)
    }

    pub fn take_seen(&mut self, peer: PeerId, round: u32, contacts: &mut Contacts) {
        if round <= self.round
            && let Some(contact) = contacts.find_mut(peer)
        {
            contact.seen_round = round;
            self.needs_purge = true;
        }
    }

    /// Drops the records of deletes that all followers have seen or that have waited too long.
    pub fn purge(
        &self,
        settings: &Settings,
        replica: &mut Replica,
        contacts: &Contacts,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        for at in 0..replica.partitions.len() {
            let partition = &replica.partitions[at];
            let Some(purge) = partition.purge else { continue };
            debug_assert!(purge.round <= self.round, "a purge waits for a round that has begun");
            let mut followers = contacts.iter().filter(|contact| partition.goes_to(contact.role));
            if followers.all(|follower| follower.seen_round >= purge.round)
                || port.now() - purge.since >= settings.purge_ms
            {
                replica.purge(at, purge.through, port)?;
            }
        }
        Ok(())
    }
}

/// Says whether a hello is from its site's PSC, and stages the sender's claim if that is news. A
/// sender that has been deposed or forgotten is told so.
pub(super) fn check_sender(
    peer: PeerId,
    hello: &Hello,
    replica: &mut Replica,
    outbox: &mut Outbox,
    port: &mut dyn Port,
) -> Result<bool, Error> {
    let sender = port.peers().name(peer)?.clone();
    let Some(known) = replica.partitions.find(hello.site) else {
        // The sender will find from the answer that the enterprise has forgotten it, and enrol again.
        if replica.is_pec() {
            outbox.answer_later(peer, &DirectoryMessage::Hello(*hello), port);
        }
        return Ok(false);
    };
    let site = known.site.clone();
    let claim = Claim { site: &site, psc: sender.as_str(), reign: hello.reign, address: "" };
    if known.claim().rank() > claim.rank() {
        tell_claim(peer, hello.site, replica, outbox, port);
        return Ok(false);
    }
    if !trust::controls(peer, hello.site, replica, port.peers()) {
        port.report(peer, Trouble::MayNotWrite);
        return Ok(false);
    }
    replica.consider(claim, port)?;
    Ok(true)
}

/// Notes which partitions a hello shows to be behind, and says whether this node lacks nothing.
pub(super) fn take_heads(peer: PeerId, heads: &[u8], replica: &mut Replica) -> bool {
    let mut lacks_nothing = true;
    for PartitionHead { id, term, head } in each(heads) {
        match replica.partitions.find_mut(id) {
            Some(partition) if partition.source == Some(peer) => {
                partition.latest = head;
                partition.is_behind = partition.position != Position::at(term, head);
                lacks_nothing &= !partition.is_behind;
            }
            _ => lacks_nothing = false,
        }
    }
    lacks_nothing
}

/// Notes the sites that a peer cannot reach. The peer may be calling a PSC that has been replaced,
/// so a PSC tells it the claims of those that this node does reach.
pub(super) fn take_cut_off(
    peer: PeerId,
    sites: Ids,
    replica: &Replica,
    contacts: &mut Contacts,
    outbox: &mut Outbox,
    port: &mut dyn Port,
) {
    let sites = || sites.iter().take(CUT_OFF_MAX).map(PartitionId);
    for site in sites() {
        if replica.is_psc() && contacts.cut_off(port.peers()).all(|other| other != site) {
            tell_claim(peer, site, replica, outbox, port);
        }
    }
    if let Some(contact) = contacts.find_mut(peer) {
        contact.cut_off = sites().collect();
    }
}

/// Answers a peer that expected a hello: with a hello, or with the name of the real PSC.
pub(super) fn take_hail(
    peer: PeerId,
    replica: &Replica,
    contacts: &mut Contacts,
    outbox: &mut Outbox,
    port: &mut dyn Port,
) {
    if !replica.is_psc()
        && let Some(site) = replica.identity.site
    {
        tell_claim(peer, site, replica, outbox, port);
    }
    if let Some(follower) = contacts.find_mut(peer).filter(|contact| contact.is_follower()) {
        follower.hello_from = Some(0);
    }
}

fn tell_claim(
    peer: PeerId,
    site: PartitionId,
    replica: &Replica,
    outbox: &mut Outbox,
    port: &mut dyn Port,
) {
    let Some(known) = replica.partitions.find(site) else { return };
    let mut claim = replica.claim_to_pass_on(known);
    // An address from another owner's object may be too long for a claim.
    if claim.address.len() > crate::access::ADDRESS_BYTES_MAX {
        claim.address = "";
    }
    outbox.send(peer, &DirectoryMessage::Claim(claim), port);
}

#[cfg(test)]
mod tests {
    use super::super::fake::{Site, claim, contacts, outbox, sent};
    use super::*;

    #[test]
    fn a_record_of_a_delete_waits_until_the_follower_has_seen_its_round() {
        let mut site = Site::new();
        let ann = site.add_user("ann");
        site.writer(PartitionId::ENTERPRISE).delete(ann).unwrap();
        let Site { replica, port, .. } = &mut site;
        replica.consider(claim("SHOP", "A.SHOP", 1), port).unwrap();
        let mut contacts = contacts(replica, port);
        let settings = Settings::default();
        let mut hellos = Hellos::default();
        hellos.start();
        assert!(hellos.begin_round_if_due(&settings, replica, &mut contacts, port));
        for (seen_round, deletes) in [(0, 1), (2, 1), (1, 0)] {
            hellos.take_seen(port.peer("A.SHOP"), seen_round, &mut contacts);
            hellos.purge(&settings, replica, &contacts, port).unwrap();
            assert_eq!(replica.partitions[0].list.deletes, deletes);
        }
    }

    #[test]
    fn a_deposed_psc_that_says_hello_is_told_of_its_successor() {
        let Site { replica, port, .. } = &mut Site::new();
        replica.consider(claim("SHOP", "B.SHOP", 2), port).unwrap();
        let deposed = port.peer("A.SHOP");
        let mut outbox = outbox();
        let hello = Hello {
            site: PartitionId::of_site("SHOP"),
            reign: 1,
            round: 0,
            cut_off: Ids::default(),
        };
        assert_eq!(check_sender(deposed, &hello, replica, &mut outbox, port), Ok(false));
        assert!(matches!(
            sent(&mut outbox, deposed),
            Some(DirectoryMessage::Claim(Claim { psc: "B.SHOP", .. }))
        ));
    }
}
