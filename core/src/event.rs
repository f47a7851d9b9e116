//! What a node tells its host to log.

use heapless::Deque;

use crate::{ClockChange, Damage, LinkError, PeerId, Reset, Trouble};

/// Something that the host should log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names and types say")]
pub enum Event {
    /// The store found damage.
    Damage(Damage),
    /// The node last stopped while it wrote a checkpoint. The one before served, and nothing is amiss.
    CheckpointUnfinished,
    /// The time of day is not what it was expected to be.
    Clock(ClockChange),
    /// A session with the peer has begun.
    #[non_exhaustive]
    PeerUp { peer: PeerId },
    /// The peer's session ended, or could not begin. Within one outage this event comes again only
    /// for a new reason.
    #[non_exhaustive]
    PeerDown { peer: PeerId, error: LinkError },
    /// The peer came up with a backlog either way, and both have drained or are keeping up. This
    /// event needs the `full` feature.
    #[non_exhaustive]
    PeerCaughtUp { peer: PeerId },
    /// This node turned a session away.
    #[non_exhaustive]
    PeerRefused { peer: Option<PeerId>, error: LinkError },
    /// The peer's store is not the one it was. If it is an older copy, it is sent what it lacks.
    #[non_exhaustive]
    PeerReset { peer: PeerId, reset: Reset },
    /// A restored peer has [lost](crate::PeerStatus::lost) messages that cannot be sent again.
    #[non_exhaustive]
    MessagesLost { peer: PeerId },
    /// The peer says that this node has [missed](crate::PeerStatus::missed) messages for good.
    #[non_exhaustive]
    MessagesMissed { peer: PeerId },
    /// The peer has met a restored copy of this store, so this node is now
    /// [superseded](crate::Node::is_superseded).
    #[non_exhaustive]
    Superseded { peer: PeerId },
    /// The peer has begun to refuse messages.
    #[non_exhaustive]
    PeerTrouble { peer: PeerId, trouble: Trouble },
    /// This mount took new settings for a queue, or a new queue, from an `Lqs` file.
    #[non_exhaustive]
    QueueEdited { queue: u32 },
}

/// The events that the host has yet to take. When they pile up, the latest are kept.
#[derive(Default)]
pub(crate) struct Events(Deque<Event, 8>);

impl Events {
    pub fn report(&mut self, event: Event) {
        if self.0.is_full() {
            self.take();
        }
        let _ = self.0.push_back(event);
    }

    pub fn take(&mut self) -> Option<Event> {
        self.0.pop_front()
    }
}
