//! Hellos: agreeing on a session, and deciding whether to have it.
//!
//! Each side sends a nonce, and the session stands once each has heard its own echoed. The rule is
//! the same for both, so it does not matter who called, or whether the other has just restarted.

use super::frame::{FRAME_BYTES_MAX, FRAME_BYTES_MIN, Hello};
use super::{LinkError, LinkId, Links, PeerId, Record, Trouble};
use crate::full::{FULL, Full};
use crate::queue::Queues;
use crate::store::OPERATION_BYTES;
use crate::{Encoding, Error, Event, NodeName};

impl<'a> Links<'a> {
    #[cfg_attr(not(feature = "keys"), expect(unused_variables, reason = "they are for keys"))]
    pub(super) fn take_hello(
        &mut self,
        id: LinkId,
        hello: &Hello,
        tail: &[u8],
        queues: &mut Queues<'a>,
        rider: &mut impl super::Rider,
    ) -> Result<(), Error> {
        let name: NodeName = hello.name.parse().map_err(|_| Error::Malformed(Encoding::Frame))?;
        if hello.version == 0
            || hello.nonce == 0
            || (hello.terms.frame_bytes as usize) < FRAME_BYTES_MIN
        {
            return Err(Error::Malformed(Encoding::Frame));
        }
        queues.store.reserve(OPERATION_BYTES)?;
        if hello.nonce != self.session(id).theirs {
            self.end_session(id, None, queues.now);
            let session = self.session(id);
            (session.theirs, session.hello_due) = (hello.nonce, true);
        }
        let link = self.link(id);
        if hello.echo != link.nonce || link.session.confirmed {
            return Ok(());
        }
        // Before anything is changed, since taking an invitation may have to wait.
        #[cfg(feature = "keys")]
        let standing = self.authenticate(id, &name, tail, queues, rider)?;
        let session = self.session(id);
        (session.confirmed, session.epoch, session.terms) =
            (true, hello.lineage.epoch().id, hello.terms);
        session.terms.frame_bytes = session.terms.frame_bytes.min(FRAME_BYTES_MAX as u32);
        #[cfg(feature = "keys")]
        match standing {
            Ok(standing) => session.standing = standing,
            Err(error) => {
                session.goodbye = Some(error);
                self.note_refusal(id, Some(&name), error);
                return Ok(());
            }
        }
        match self.admit(id, &name, hello, queues) {
            Ok(peer) => self.attach(id, peer, hello, queues),
            Err(error) => {
                if error != LinkError::Duplicate {
                    let expected = self.link(id).options.and_then(|options| options.expect);
                    let peer = expected.or(self.peer_named(name.as_str()));
                    let trouble = Trouble::Link(error);
                    let is_news = match peer.and_then(|peer| self.peers.find_mut(peer)) {
                        Some(entry) => entry.note(trouble, 0, queues.now),
                        None => self.stranger.replace(trouble) != Some(trouble),
                    };
                    if is_news {
                        self.report(Event::PeerRefused { peer, error });
                    }
                }
                self.session(id).goodbye = Some(error);
                Ok(())
            }
        }
    }

    fn admit(
        &mut self,
        id: LinkId,
        name: &NodeName,
        hello: &Hello,
        queues: &mut Queues,
    ) -> Result<PeerId, LinkError> {
        let expected = self.link(id).options.and_then(|options| options.expect);
        if *name == queues.tables.name {
            return Err(LinkError::SameName);
        }
        if expected.is_some() && expected != self.peer_named(name.as_str()) {
            return Err(LinkError::WrongNode);
        }
        let peer = self.ensure_peer(name, queues).map_err(|_| LinkError::TooManyPeers)?;
        let nonce_at = self.link(id).nonce_at;
        let entry = self.peers.find(peer).ok_or(LinkError::TooManyPeers)?;
        let Some(seen) = entry.seen else { return Ok(peer) };
        let same_mount = seen.epoch.id == hello.lineage.epoch().id;
        let is_reset = !same_mount && hello.lineage.reset_since(&seen).is_some();
        if is_reset && nonce_at < entry.met_before {
            // A hello from before the peer restarted may have been overtaken on another link. A store
            // that really has been restored greets again, and is reported then.
            return Err(LinkError::Duplicate);
        }
        let Some(old) = entry.link else { return Ok(peer) };
        if is_reset {
            // If the first has in fact stopped, its link times out and the second gets in.
            return Err(LinkError::Clone);
        }
        // When both dial at once, both keep the call that the lesser name made.
        let old_was_ours = self.link(old).options.is_some_and(|options| options.expect.is_some());
        if same_mount
            && old_was_ours != expected.is_some()
            && old_was_ours == (queues.tables.name < *name)
        {
            return Err(LinkError::Duplicate);
        }
        self.fail(old, LinkError::Duplicate, queues.now);
        Ok(peer)
    }

    fn attach(
        &mut self,
        id: LinkId,
        peer: PeerId,
        hello: &Hello,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let entry = self.peers.find_mut(peer).ok_or(Error::Malformed(Encoding::Frame))?;
        let (before, seen) = (entry.seen, hello.lineage.sighting());
        let reset = before.and_then(|before| hello.lineage.reset_since(&before));
        entry.link = Some(id);
        if before.is_none_or(|before| before.epoch.id != seen.epoch.id) {
            entry.reset = reset.or(entry.reset);
            entry.restarted = Full::new(|| true);
            entry.met_before = queues.now + 1;
            // Bytes on one link keep their order, so a later hello on this one is not late.
            self.link(id).nonce_at = queues.now + 1;
            self.drop_partial(peer, queues);
            self.stage(queues, &Record::Met { peer, name: hello.name, seen })?;
            if let Some(reset) = reset {
                self.report(Event::PeerReset { peer, reset });
                #[cfg(feature = "history")]
                if FULL {
                    self.begin_reset(peer, hello.time_ms);
                }
            }
        }
        self.take_time(hello.time_ms, queues.now);
        if before.is_none() {
            self.reroute(queues);
        }
        let link = self.link(id);
        (link.session.peer, link.session.announce_from) = (Some(peer), Some(0));
        if FULL {
            self.begin_watch(id, peer, queues.now);
        }
        Ok(())
    }
}
