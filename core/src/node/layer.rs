//! What the node asks of the layers that a build may lack: access, history, the directory, and
//! `Lqs` files.
//!
//! Each method's default is what a node does without that layer, and [`Absent`] has only defaults.

use core::fmt::Arguments;

use serde::Serialize;

use super::frames::{self, Port};
use super::{Config, Memory, Node};
use crate::deadline::Deadline;
use crate::format::frame::Data;
use crate::ids::QueueId;
use crate::link::replay::SampleTimes;
use crate::link::{Front, Grounds};
use crate::queue::Catalogue;
use crate::queue::history::Purpose;
use crate::store::{Recovered, Snapshot, Store};
use crate::{Error, LinkError, LinkId, LinkOptions, NodeName, PeerId, Trouble};

/// Stands for a layer whose feature is off.
#[derive(Default)]
#[allow(dead_code, reason = "a build may have every feature")]
pub(super) struct Absent;

/// A layer that keeps records in the store, and may have housekeeping to do.
#[allow(unused_variables, reason = "the defaults need few of their arguments")]
pub(super) trait Layer<'a> {
    /// Makes the layer, from its share of the memory.
    fn assemble(memory: &mut Memory<'a>) -> Self;

    /// Takes one of the layer's records off the front of `bytes`, and applies it.
    fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        Err(Error::Unsupported)
    }

    /// Takes one of the layer's records off the front of `bytes`, and says what it did.
    fn narrate(bytes: &mut &[u8], say: &mut dyn FnMut(Arguments)) -> Result<(), Error> {
        Err(Error::Unsupported)
    }

    /// Writes the records that rebuild the layer's tables.
    fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        Ok(())
    }

    /// Completes the layer's tables after recovery. The mount's checkpoints make that durable.
    fn start(node: &mut Node<'a>, config: &Config<'a>, recovered: &Recovered) -> Result<(), Error> {
        Ok(())
    }

    /// Why the layer could not take these settings while it runs, if it could not.
    fn check_config(node: &mut Node<'a>, config: &Config) -> Result<(), Error> {
        Ok(())
    }

    /// Takes the settings that can change while the node runs, which have been checked.
    fn reconfigure(node: &mut Node<'a>, config: &Config) -> Result<(), Error> {
        Ok(())
    }

    /// Notes that the host has changed the routes, or the peers that it knows how to reach.
    fn note_new_routes(node: &mut Node<'a>) {}

    /// Does one bounded step of housekeeping, and says whether there was any.
    fn work(node: &mut Node<'a>) -> Result<bool, Error> {
        Ok(false)
    }

    /// When [`Layer::work`] next has something to do.
    fn deadline(&self) -> Deadline {
        Deadline::NEVER
    }
}

impl<'a> Layer<'a> for Absent {
    fn assemble(_: &mut Memory<'a>) -> Self {
        Self
    }
}

/// Encrypting links, and checking who peers are and what they may send.
#[allow(unused_variables, reason = "the defaults need few of their arguments")]
pub(super) trait LinkSecurity {
    /// Checks that a link with these options can be secured.
    fn check_link(&self, options: &LinkOptions) -> Result<(), Error> {
        Ok(())
    }

    /// Deals with any encryption at the front of a link's input.
    fn unseal(node: &mut Node, link: LinkId, bytes: &mut [u8]) -> Front {
        Front::Frames { length: bytes.len(), is_complete: false }
    }

    /// Fills `out` with what a link has to send, and returns how many bytes that is.
    fn transmit(
        node: &mut Node,
        link: LinkId,
        out: &mut [u8],
        port: &mut Port,
    ) -> Result<usize, Error> {
        frames::write_frames(node, link, out, port)
    }

    /// The invitation's secret that follows the fields of this side's hello, if there is one.
    fn invitation(node: &Node, link: LinkId) -> Option<impl Serialize + use<Self>> {
        None::<()>
    }

    /// Why the node whose hello ends in `tail` may have a session, or why it may not. Nothing has
    /// been changed if the outer result is [`Error::Busy`].
    fn authenticate_peer(
        node: &mut Node,
        link: LinkId,
        name: &NodeName,
        tail: &[u8],
    ) -> Result<Result<Grounds, LinkError>, Error> {
        Ok(Ok(Grounds::TrustedLink))
    }

    /// Notes that a peer has admitted this node.
    fn note_admitted(node: &mut Node, peer: PeerId) -> Result<(), Error> {
        Ok(())
    }

    /// Why a peer may not send the message that starts with `chunk`, if it may not.
    fn denial(
        node: &mut Node,
        link: LinkId,
        peer: PeerId,
        data: &Data,
        chunk: &[u8],
    ) -> Option<Trouble> {
        None
    }
}

impl LinkSecurity for Absent {}

/// What history does when something is done to a peer, or a peer sends history.
#[allow(unused_variables, reason = "the defaults need few of their arguments")]
pub(super) trait Forwarding {
    /// Purges each destination whose messages wait for a peer, which may be `leaving` for good.
    fn purge_destinations(node: &mut Node, peer: PeerId, leaving: bool) -> Result<(), Error> {
        Ok(())
    }

    /// The times of the samples that a message of history concerns, given how it starts.
    fn sample_times(start: &[u8]) -> Option<SampleTimes> {
        None
    }

    /// How many samples have been dropped that their destinations have not been told of.
    fn dropped_samples(&self) -> u64 {
        0
    }

    /// The running time at which a sample was last recorded in this mount.
    fn recorded_at(&self) -> Option<u64> {
        None
    }

    /// About the time of day of the last write of samples, in any mount that had a trusted clock.
    fn last_written_ms(&self) -> Option<u64> {
        None
    }

    /// Whether this node forwards history to that one.
    fn is_destination(&self, node: &NodeName) -> bool {
        false
    }

    /// What the message of history that starts so is for, and the source that it names.
    fn purpose<'b>(&self, origin: &str, start: &'b [u8], is_local: bool) -> (Purpose, &'b str) {
        (Purpose::Write, "")
    }
}

impl Forwarding for Absent {}

/// The directory's messages, which take one frame each, and are never stored or relayed.
#[allow(unused_variables, reason = "the defaults need few of their arguments")]
pub(super) trait DirectoryTraffic {
    /// Acts on a peer's message. After [`Error::Busy`] the same message comes again.
    fn take_message(node: &mut Node, peer: PeerId, bytes: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    /// Writes the frames that are due to a peer, and returns how many bytes they take.
    fn write_frames(node: &mut Node, link: LinkId, peer: PeerId, out: &mut [u8]) -> usize {
        0
    }

    /// Whether the directory lists a node.
    fn lists(&self, node: &NodeName) -> bool {
        false
    }
}

impl DirectoryTraffic for Absent {}

/// Each queue's settings as a file of text.
#[allow(unused_variables, reason = "the defaults need few of their arguments")]
pub(super) trait QueueFiles: Default {
    /// Takes in what people have changed while the node was stopped.
    fn read_all(&mut self, catalogue: &mut Catalogue, store: &mut Store, recovered: &Recovered) {}

    /// Brings the files up to date with what has been committed.
    fn write_changed(&self, catalogue: &mut Catalogue, store: &mut Store) {}

    /// The next queue that its file changed at this mount.
    fn take_edited(&mut self, catalogue: &mut Catalogue) -> Option<QueueId> {
        None
    }
}

impl QueueFiles for Absent {}
