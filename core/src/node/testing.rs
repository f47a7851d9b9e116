//! A way beneath the node, for the unit tests of its layers.

use super::Node;
use crate::deadline::Deadline;
use crate::format::envelope::Note;
use crate::ids::LaneId;
use crate::link::Links;
use crate::store::{NewMessage, Store};

pub(crate) struct Layers<'n, 'a> {
    pub store: &'n mut Store<'a>,
    pub links: &'n mut Links<'a>,
}

impl<'a> Node<'a> {
    pub(crate) fn layers(&mut self) -> Layers<'_, 'a> {
        Layers { store: &mut self.store, links: &mut self.links }
    }

    /// Stages a message that passes its checksum, whatever its `envelope` holds.
    pub(crate) fn forge(&mut self, lane: LaneId, envelope: &[u8]) {
        let deadline = Deadline::NEVER;
        let message = NewMessage { lane, note: Note::NONE, envelope, deadline, is_outgoing: false };
        self.retry(|node| node.store.append(&message, &[], &[])).unwrap();
    }
}
