//! Keeping the directory's entries for this node and its public queues true.
//!
//! The node's queues are the truth, and nothing records what has been registered but a digest on the
//! node's entry. When that is not the digest of what the node has, it sends all again, a range of
//! queue numbers at a time. What was lost, restored or deleted at either end therefore does not
//! matter.
//!
//! # Invariants
//!
//! - At most one page is on its way.
//! - Until the last page, the entry has a digest that nothing else has.

use super::Refusal;
use super::object::{FieldBuffer, Fields, OBJECT_BYTES_MAX, PartitionId, Property, stir};
use super::port::{Port, PublicQueue};
use super::requests::{Purpose, Requests};
use crate::Error;
use crate::format::directory::{MESSAGE_BYTES, Operation, Registration};
use crate::format::encode;

const ALL_QUEUES: (u32, u32) = (0, u32::MAX);
/// What a registration takes besides its two runs of properties, with a path of the longest.
const ASK_BYTES: usize = 96;

pub(super) fn hash(seed: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(seed, |hash, byte| stir(hash, (*byte).into()))
}

fn public_queues(from: u32, port: &dyn Port) -> impl Iterator<Item = PublicQueue<'_>> {
    let next = |last: &PublicQueue| port.next_public_queue(u64::from(last.number) + 1);
    core::iter::successors(port.next_public_queue(from.into()), next)
}

fn queue_fields<'b>(queue: &PublicQueue, buffer: &'b mut FieldBuffer) -> Fields<'b> {
    let properties = [
        (Property::NAME, queue.name),
        (Property::LABEL, queue.label),
        (Property::TYPE, queue.queue_type),
    ];
    Fields::new(properties, buffer).unwrap_or_default()
}

/// Sums up a node's properties and its public queues.
fn digest(node: Fields, port: &dyn Port) -> u64 {
    let mut buffer = [0; OBJECT_BYTES_MAX];
    public_queues(0, port).fold(hash(0, node.0), |sum, queue| {
        let [high, low] = queue.id.0;
        hash(stir(stir(sum, high), low), queue_fields(&queue, &mut buffer).0)
    })
}

/// How much of this node the directory has.
#[derive(Default)]
pub(super) struct Registrar {
    /// The digest that the directory has, as far as this node knows.
    registered: Option<u64>,
    /// The lowest and highest numbers of the queues that have yet to be sent.
    unsent: Option<(u32, u32)>,
    /// The digest that the page on its way will leave.
    sending: Option<u64>,
    /// Why the last registration or enrolment was refused.
    pub refusal: Option<Refusal>,
}

impl Registrar {
    pub fn is_registered(&self) -> bool {
        self.registered.is_some() && self.unsent.is_none() && self.sending.is_none()
    }

    /// Compares the digest that the directory has with the one that it should have.
    pub fn check(&mut self, registered: u64, node: Fields, port: &dyn Port) {
        if self.sending.is_some() || self.unsent.is_some() {
            return;
        }
        if registered == digest(node, port) {
            self.registered = Some(registered);
        } else {
            self.registered = None;
            self.unsent = Some(ALL_QUEUES);
        }
    }

    /// Takes in the queues that have changed, and says whether a page can be sent now.
    pub fn has_page_to_send(&mut self, port: &mut dyn Port) -> bool {
        if let Some((low, high)) = port.take_changed_queues() {
            let (old_low, old_high) = self.unsent.unwrap_or((low, high));
            let is_rest_known = self.registered.is_some() || self.sending.is_some();
            self.unsent = Some(if is_rest_known {
                (old_low.min(low), old_high.max(high))
            } else {
                ALL_QUEUES
            });
        }
        self.unsent.is_some() && self.sending.is_none()
    }

    /// Sends the next page to the owner of a site.
    pub fn send_page(
        &mut self,
        site: PartitionId,
        node: Fields,
        requests: &mut Requests,
        port: &dyn Port,
    ) -> Result<(), Error> {
        debug_assert!(self.sending.is_none(), "at most one page is on its way");
        let Some((first, high)) = self.unsent else { return Ok(()) };
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let mut page = [0; MESSAGE_BYTES];
        let page = &mut page[..MESSAGE_BYTES - ASK_BYTES - node.0.len()];
        let mut length = 0;
        let mut last = high;
        for queue in public_queues(first, port).take_while(|queue| queue.number <= high) {
            let entry = (queue.id, queue_fields(&queue, &mut buffer));
            let Some(more) = encode(&entry, &mut page[length..]) else {
                last = queue.number - 1;
                break;
            };
            length += more;
        }
        let is_last = last == high;
        let digest = if is_last {
            digest(node, port)
        } else {
            stir(port.epoch(), requests.last_ticket().into())
        };
        let page = Registration {
            node,
            expected: self.registered,
            digest,
            numbers: (first, last),
            queues: &page[..length],
        };
        requests.ask(site, Operation::Register(page), Purpose::Register, port.now())?;
        self.sending = Some(digest);
        self.unsent = if is_last { None } else { Some((last + 1, high)) };
        Ok(())
    }

    /// Takes the owner's answer to the page that was on its way.
    pub fn take_answer(&mut self, result: Result<(), Refusal>) {
        let Some(digest) = self.sending.take() else { return };
        self.registered = None;
        self.refusal = None;
        match result {
            Ok(()) => self.registered = Some(digest),
            Err(Refusal::Stale) => self.unsent = Some(ALL_QUEUES),
            // Any other refusal would only come again, so the next try waits for the next round.
            Err(refusal) => {
                self.refusal = Some(refusal);
                self.unsent = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, requests};
    use super::*;

    /// Answers each page with `result` until no more are due, or ten have gone. Counts the pages.
    fn send_all(
        registrar: &mut Registrar,
        result: Result<(), Refusal>,
        port: &mut FakePort,
    ) -> usize {
        let mut pages = 0;
        while pages < 10 && registrar.has_page_to_send(port) {
            registrar.send_page(PartitionId(1), Fields::default(), &mut requests(), port).unwrap();
            assert!(!registrar.has_page_to_send(port));
            registrar.take_answer(result);
            pages += 1;
        }
        pages
    }

    #[test]
    fn a_wrong_digest_has_all_queues_sent_in_pages_that_leave_the_right_one() {
        let port = &mut FakePort::new("M.HQ");
        port.public_queues = 200;
        let mut registrar = Registrar::default();
        registrar.check(0, Fields::default(), port);
        assert!(send_all(&mut registrar, Ok(()), port) > 1);
        assert!(registrar.is_registered());
        assert_eq!(registrar.registered, Some(digest(Fields::default(), port)));
    }

    #[test]
    fn only_a_stale_page_is_tried_again_at_once() {
        for (refusal, pages) in [(Refusal::Full, 1), (Refusal::Stale, 10)] {
            let port = &mut FakePort::new("M.HQ");
            let mut registrar = Registrar::default();
            registrar.check(1, Fields::default(), port);
            assert_eq!(send_all(&mut registrar, Err(refusal), port), pages);
        }
    }
}
