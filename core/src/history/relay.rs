//! Passing on what arrived from other nodes, and this node's notes.
//!
//! Samples go on as they came, under a head that adds the node that they came from. They never go
//! to a node that they have been through, so a cycle does not circulate them.

use super::backlog::lane;
use super::batch::hash;
use super::inbox::{ARRIVED, Addition, MESSAGES_PER_STEP};
use super::message::{HEAD_BYTES_MAX, Head, PATH_MAX, kind};
use super::{Below, Cause, Extent, History};
use crate::queue::Envelope;
use crate::store::Place;
use crate::{Error, NodeName};

impl History<'_> {
    /// Moves a destination's cursor over some messages, and says whether there were any.
    pub(super) fn relay(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        let (arrived, mut any) = (below.inbox(ARRIVED), false);
        for _ in 0..if below.queues.store.disk.on_files() { MESSAGES_PER_STEP } else { 1 } {
            let mut progress = self.destinations[at].progress;
            let end = below.end().0[ARRIVED];
            let next = below.next(arrived, progress.position[ARRIVED])?;
            // If damage has taken the last, the cursor must still reach the end.
            if next.is_none()
                && (progress.position[ARRIVED] >= end || below.queues.store.has_staged())
            {
                break;
            }
            progress.position[ARRIVED] =
                next.as_ref().map_or(end, |place| place.label().number + 1);
            below.reserve()?;
            if let Some(place) = &next {
                self.pass_on(at, place, progress.position[ARRIVED] == end, below)?;
            }
            self.advance(at, progress, below)?;
            any = true;
        }
        Ok(any)
    }

    fn pass_on(
        &mut self,
        at: usize,
        place: &Place,
        is_last: bool,
        below: &mut Below,
    ) -> Result<(), Error> {
        let origin = Envelope::decode(below.queues.store.envelope(place))?.origin;
        let sender: NodeName = origin.parse().unwrap_or_default();
        let (sender, to) = (sender.as_str(), self.destinations[at].settings.to.clone());
        let (mut start, mut path) = ([0; HEAD_BYTES_MAX], [0; 4 * PATH_MAX]);
        let Some(mut head) = below.read(place, &mut start)?.0 else { return Ok(()) };
        let payload = below.read(place, self.buffer)?.1;
        let end = place.footprint.body_bytes as usize;
        let span = end - payload.map_or(0, <[u8]>::len)..end;

        let is_for_it = match head.kind {
            kind::REQUEST => false,
            _ if head.has_visited(&to) => false,
            _ if sender.is_empty() => {
                head.kind == kind::CLOCK || payload == Some(to.as_str().as_bytes())
            }
            _ => sender != to.as_str(),
        };
        if !is_for_it {
            return Ok(());
        }
        let (length, mut fits) = (head.path.len() + 4, payload.is_some());
        if head.source.is_empty() {
            head.source = sender;
        } else if let Some(longer) = path.get_mut(..length) {
            longer[..length - 4].copy_from_slice(head.path);
            longer[length - 4..].copy_from_slice(&hash(sender.as_bytes()).to_le_bytes());
            head.path = longer;
        } else {
            fits = false;
        }
        let result = match head.has_samples() {
            _ if !fits => Err(Error::TooLarge),
            true => self.queue(at, &head, span, is_last, None, below),
            false => below.add(&Addition::new(to.as_str(), lane::NOTES, &head, &self.buffer[span])),
        };
        match result {
            Err(Error::TooLarge) if head.has_samples() => {
                below.reserve()?;
                self.cover(at, Cause::Other as usize, &head.extent, below)
            }
            Err(Error::TooLarge) => below.reserve(),
            result => result,
        }
    }

    /// Stages a request to this node's own database, behind the gaps that it should settle.
    pub fn resend(
        &mut self,
        to: &NodeName,
        extent: Extent,
        below: &mut Below,
    ) -> Result<(), Error> {
        if let Ok(at) = self.find(to) {
            while self.report_gaps(at, true, below)? {}
        }
        self.note(Head { kind: kind::REQUEST, extent, ..Head::default() }, to.as_str(), below)
    }
}

impl Below<'_, '_> {
    pub fn request(&mut self, from: &NodeName, extent: Extent) -> Result<(), Error> {
        let head = Head { kind: kind::REQUEST, extent, ..Head::default() };
        self.add(&Addition::new(from.as_str(), lane::NOTES, &head, &[]))
    }

    pub fn end_refill(&mut self, to: &NodeName, extent: Extent, version: u64) -> Result<(), Error> {
        let head = Head { kind: kind::FILLED, extent, version, ..Head::default() };
        self.add(&Addition::new(to.as_str(), lane::REFILL, &head, to.as_str().as_bytes()))
    }
}
