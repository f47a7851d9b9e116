//! What the code that reads or writes a frame is given.

use super::session::Session;
use super::{Link, LinkId, Links, Peer, PeerId};
use crate::format::frame::Frame;
use crate::queue::Queues;
use crate::store::Store;

/// The layers, and the session with an admitted peer that a frame belongs to.
pub(crate) struct Context<'c, 'a> {
    pub links: &'c mut Links<'a>,
    pub queues: &'c mut Queues<'a>,
    pub store: &'c mut Store<'a>,
    pub link: LinkId,
    pub peer: PeerId,
}

impl Context<'_, '_> {
    pub(super) fn now(&self) -> u64 {
        self.queues.now
    }

    pub(super) fn link(&mut self) -> &mut Link {
        &mut self.links.table[self.link]
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.link().session
    }

    pub(super) fn peer(&mut self) -> &mut Peer {
        self.links.peers.in_session(self.peer)
    }

    /// The id of this mount of this node's store.
    pub(super) fn own_epoch(&self) -> u64 {
        self.store.identity().epoch().id
    }

    /// Counts a frame that has been acted on. `frame` is `None` if it is of another layer or of a
    /// later version, and `tail` is what follows its fields. The frame took `window_bytes` of the window.
    #[inline]
    pub fn finish_reading(&mut self, frame: Option<&Frame>, tail: &[u8], window_bytes: usize) {
        let Links { table, peers, optional, .. } = self.links;
        let link = &mut table[self.link];
        if let Some(health) = &mut optional.health {
            health.note_frame(link, peers.in_session(self.peer), frame, tail, self.queues.now);
        }
        link.session.count_received(window_bytes);
    }
}
