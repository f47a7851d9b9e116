//! Finding the way to other nodes: whom the host should dial, and who is reached through a PSC.
//!
//! A peer or a route in the configuration comes first. A node that has an address is never tried
//! through its PSC while it is down, since later messages could then overtake those that wait there.

use super::Directory;
use super::contact::Tie;
use super::object::{Filter, Kind, Object, Property};
use super::request::Purpose;
use crate::deadline::Deadline;
use crate::link::{Below, Standing};
use crate::{Error, Guid, NodeName, PeerId};

impl Directory<'_> {
    /// The object that has this id. Of a node that is in two sites, it is the entry made later.
    pub fn object(&self, id: Guid) -> Option<Object<'_>> {
        let all = self.objects.with_id(id).map(|at| self.objects.get(at));
        all.filter(|it| !it.is_deleted())
            .max_by_key(|it| (it.number_in(Property::JOINED), it.partition))
    }

    pub fn address_of(&self, node: &str) -> Option<&str> {
        // A PSC's own word on where it is comes only over a link to it, so the PEC's goes first.
        let claimed =
            self.partitions.iter().find(|it| it.psc.as_str() == node).map(|it| it.address.as_str());
        let registered = self.object(Kind::Node.id_of(node)).map(|it| it.get(Property::ADDRESS));
        [claimed, registered].into_iter().flatten().find(|address| !address.is_empty())
    }

    /// The PSC of a node's site, as far as that is known here.
    fn psc_of<'d>(&'d self, node: &Object) -> Option<&'d str> {
        let filter = Filter {
            kind: Some(Kind::Site),
            controllers_of: Some(node.partition),
            ..Filter::default()
        };
        let cached = || self.objects.objects_of(&self.cache).find(|it| filter.matches(it));
        let known = self.partitions.find(node.partition).map(|site| site.psc.as_str());
        known.or_else(|| cached().map(|site| site.get(Property::PSC))).filter(|psc| !psc.is_empty())
    }

    pub(super) fn steer(&mut self, below: &mut Below) -> Result<(), Error> {
        let psc = self.site().and_then(|site| below.links.peer_named(site.psc.as_str()));
        let has_psc = psc.is_some_and(|psc| below.links.is_ready(psc)) && !self.member.doubts_psc;
        let (mut is_rerouted, mut next) = (false, below.links.peers.first().map(|peer| peer.id()));
        below.links.review(below.queues.now, |node| self.listed_key(node)?.ok(), Standing::Listed);
        while let Some(peer) = next {
            self.keep_key_fresh(peer, below);
            let tie = self.contacts.find(peer).map(|contact| contact.tie);
            let is_standing = tie.is_some_and(|tie| tie != Tie::Upstream || Some(peer) == psc);
            let is_needed = is_standing || tie.is_some() && !has_psc && !self.is_psc;
            below.links.set_standing(peer, is_standing, below.queues.now);
            let has_mail = below.links.is_left_to_directory(peer, below.queues);
            let via = if has_mail { self.way_to(peer, below)? } else { None };
            let lead = below.links.lead_mut(peer);
            lead.is_wanted = is_needed || has_mail && via.is_none();
            lead.is_psc = Some(peer) == psc;
            is_rerouted |= core::mem::replace(&mut lead.via, via) != via;
            let peers = &below.links.peers;
            next = peers.get(peers.position(u64::from(peer) + 1)).map(|peer| peer.id());
        }
        self.calls_changed = self.calls_changed.wrapping_add(1);
        if is_rerouted {
            below.links.reroute(below.queues);
        }
        // The PSCs that messages now go through are dialled in the next pass.
        self.chores.steer = is_rerouted;
        Ok(())
    }

    /// The PSC to go through for a node that cannot be dialled. A member asks about one that it has
    /// no way to, or whose way is not working.
    fn way_to(&mut self, peer: PeerId, below: &mut Below) -> Result<Option<PeerId>, Error> {
        let id = Kind::Node.id_of(below.links.peer(peer)?.name.as_str());
        let hidden = self.object(id).filter(|node| node.get(Property::ADDRESS).is_empty());
        let psc = hidden.and_then(|node| self.psc_of(&node)?.parse::<NodeName>().ok());
        let site = hidden.map(|node| node.partition);
        let via = psc.filter(|psc| *psc != below.queues.tables.name);
        let via = via.map(|psc| below.links.ensure_peer(&psc, below.queues)).transpose()?;
        let via = via.filter(|via| *via != peer);

        let (now, is_working) = (below.queues.now, below.links.is_ready(via.unwrap_or(peer)));
        let lead = below.links.lead_mut(peer);
        if self.is_controller() || is_working && via.is_none() {
            return Ok(via);
        }
        let (is_news, pause_ms) =
            (site.is_some() && via.is_none() && !lead.is_hidden, self.settings.retry_ms());
        lead.is_hidden = site.is_some();
        if is_news || lead.look_up_at <= now {
            lead.look_up_at = now + if is_working { self.settings.hello_ms } else { pause_ms };
            let controllers =
                site.map(|site| Filter { controllers_of: Some(site), ..Filter::default() });
            for filter in
                [Some(Filter { id: Some(id), ..Filter::default() }), controllers].iter().flatten()
            {
                // With no room, it is asked next time.
                let _ = self.look_up(filter, Purpose::Cache, below);
            }
        }
        self.steer_at.tighten(Deadline::at(below.links.lead_mut(peer).look_up_at));
        Ok(via)
    }
}
