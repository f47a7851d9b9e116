//! What a node and its operator do after a store has been restored or wiped.

use super::{Config, Node};
use crate::feature::require;
use crate::link::replay::{incarnation, losses, resend, standing};
use crate::store::RecordedTime;
use crate::{Error, NodeName, PeerId, ReplayProgress};

/// What a node keeps of the messages that it has delivered to peers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ReplayStatus {
    /// The room that the kept files and their log take.
    pub bytes: u64,
    /// How long ago the earliest delivery was that the node could repeat, in milliseconds.
    pub reach_ms: Option<u64>,
    /// The latest delivery was not kept, since the store or its disk is short of room.
    pub lacks_room: bool,
}

impl<'a> Node<'a> {
    /// Begins an incarnation if the host says that the store has been restored. `backed_up` is the
    /// time that the store had recorded. The mount's checkpoints make the outcome durable.
    pub(super) fn note_restore(
        &mut self,
        config: &Config,
        backed_up: RecordedTime,
    ) -> Result<(), Error> {
        let Some(restore_id) = config.restore_id else { return Ok(()) };
        let now_ms = self.wall_time().unwrap_or(0);
        let own = require(&mut self.links.optional.incarnation)?;
        if own.is_new_restore(restore_id) {
            let backup_ms =
                backed_up.anchor.map(|anchor| anchor.wrapping_add(backed_up.running_ms));
            own.begin_restored(restore_id, backup_ms.unwrap_or(0), now_ms);
            incarnation::inherit(&mut self.links, &self.queues, &mut self.store);
        }
        Ok(())
    }

    /// Is [`Error::Superseded`] if the node must neither take nor hand out messages.
    #[inline]
    pub(super) fn check_serving(&self) -> Result<(), Error> {
        if self.is_superseded() { Err(Error::Superseded) } else { Ok(()) }
    }

    /// Whether a peer has said that a restored copy of this store has taken its place. The node
    /// then has no sessions, and refuses to send, record or receive, until it is
    /// [reinstated](Self::reinstate). Its queues can still be browsed.
    #[inline]
    pub fn is_superseded(&self) -> bool {
        self.links.optional.incarnation.as_ref().is_some_and(|own| own.is_superseded())
    }

    /// The number of the store's incarnation. It is zero until the first restore, and from then on
    /// is the time of the last one in milliseconds since 1970, unless a clock was behind.
    pub fn incarnation(&self) -> u64 {
        self.links.optional.incarnation.as_ref().map_or(0, |own| own.stamp().number)
    }

    /// Makes this store the latest incarnation, durably, as if it had just been restored. Its peers
    /// then send it what it lacks, and refuse the copy that had taken its place.
    pub fn reinstate(&mut self) -> Result<(), Error> {
        self.commit()?;
        self.read_clocks();
        incarnation::reinstate(&mut self.links, &self.queues, &mut self.store)?;
        self.checkpoint()
    }

    /// Stages that the next incarnation of a peer to connect is admitted, even a superseded one.
    pub fn accept_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        standing::accept_any(&mut self.links, &mut self.store, peer)
    }

    /// Stages that a peer's [`lost`](crate::PeerStatus::lost) and [`missed`](crate::PeerStatus::missed)
    /// messages have been seen. Those that this node missed are cleared at the peer too.
    pub fn clear_losses(&mut self, peer: PeerId) -> Result<(), Error> {
        losses::clear(&mut self.links, &mut self.store, peer)
    }

    /// Stages copies of the kept messages that were delivered to a node since a time of day, in
    /// milliseconds since 1970. They have the same ids, and are flagged as possible repeats. After
    /// an error, a call with the same `progress` carries on.
    pub fn replay_to(
        &mut self,
        node: &NodeName,
        since_ms: u64,
        progress: &mut ReplayProgress,
    ) -> Result<(), Error> {
        self.check_serving()?;
        self.read_clocks();
        let Self { links, queues, store, .. } = self;
        resend::copy_delivered(links, queues, store, (node, since_ms), progress)
    }

    /// What the node keeps of the messages that it has delivered to peers.
    pub fn replay_status(&mut self) -> Result<ReplayStatus, Error> {
        self.tick();
        let Some(log) = &self.links.optional.delivery_log else {
            return Ok(ReplayStatus::default());
        };
        let reach_ms = log.reach(&mut self.store)?.map(|at| self.queues.now.saturating_sub(at));
        Ok(ReplayStatus { bytes: log.bytes(&mut self.store), reach_ms, lacks_room: log.lacks_room })
    }
}
