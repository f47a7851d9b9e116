//! What must be true of the messages, written as plainly as possible.
//!
//! A flow is one producer's messages to one queue at one priority. Each message's body says which
//! it is, and the model panics at the first delivery that breaks the promise.

#![allow(missing_docs, reason = "the names say it")]

use std::collections::BTreeMap;

use fastrand::Rng;
use postroad_core::{MessageId, Reason};

/// What has been seen of one message.
struct Seen {
    id: MessageId,
    /// The machine that offered it, and why it was a dead letter there, if it was.
    place: (usize, Option<Reason>),
    /// Whether the acknowledgement is known to be durable.
    removed: bool,
}

pub struct Flow {
    pub from: usize,
    pub to: usize,
    pub queue: &'static str,
    pub priority: u8,
    pub time_to_live_ms: Option<u64>,
    pub body_bytes_max: usize,
    /// Whether sends are made safe to repeat by their ids, and not by a sequence.
    pub is_unique: bool,
    /// When each message was first given to the node.
    pub offered_at: BTreeMap<u64, u64>,
    /// The last message that was given to the node, and the last known to be durable there.
    pub offered: u64,
    pub accepted: u64,
    /// Messages up to this one were in a queue that was purged, or may have been.
    pub purged: u64,
    seen: BTreeMap<u64, Seen>,
    last_delivered: u64,
}

impl Flow {
    pub fn new(from: usize, to: usize, queue: &'static str) -> Self {
        let seen = BTreeMap::new();
        Self {
            from,
            to,
            queue,
            priority: 3,
            time_to_live_ms: None,
            body_bytes_max: 100,
            is_unique: false,
            offered_at: BTreeMap::new(),
            offered: 0,
            accepted: 0,
            purged: 0,
            seen,
            last_delivered: 0,
        }
    }
}

/// A queue that no machine has.
pub const MISSING_QUEUE: &str = "missing";

#[derive(Default)]
pub struct Model {
    pub flows: Vec<Flow>,
}

impl Model {
    pub fn body(&self, flow: usize, number: u64) -> Vec<u8> {
        let mut random = Rng::with_seed((flow as u64) << 32 | number);
        let mut body = vec![0; 9 + random.usize(..self.flows[flow].body_bytes_max)];
        random.fill(&mut body);
        body[0] = flow as u8;
        body[1..9].copy_from_slice(&number.to_le_bytes());
        body
    }

    /// Checks a delivery from `queue` on machine `at`, and says which message it is.
    pub fn delivered(
        &mut self,
        at: usize,
        queue: &str,
        id: MessageId,
        reason: Option<Reason>,
        body: &[u8],
    ) -> (usize, u64) {
        let index = usize::from(body[0]);
        let number = u64::from_le_bytes(body[1..9].try_into().expect("8 bytes"));
        assert!(body == self.body(index, number), "flow {index} message {number} has wrong bytes");
        let flow = &mut self.flows[index];
        assert!(number <= flow.offered, "flow {index} message {number} was never sent");
        match reason {
            None => assert_eq!((at, queue), (flow.to, flow.queue), "flow {index} went astray"),
            Some(Reason::Expired) => {
                assert!(flow.time_to_live_ms.is_some(), "flow {index} expired")
            }
            Some(Reason::UnknownQueue) => assert_eq!(flow.queue, MISSING_QUEUE),
            Some(other) => panic!("flow {index} message {number} is a dead letter: {other}"),
        }
        if let Some(seen) = flow.seen.get_mut(&number) {
            assert_eq!(seen.id, id, "flow {index} message {number} was stored twice");
            assert!(
                !seen.removed,
                "flow {index} message {number} came back after it was acknowledged"
            );
            // A message may expire where it lies, but it is never in two places.
            let expired_here = seen.place.0 == at && reason == Some(Reason::Expired);
            assert!(
                seen.place == (at, reason) || expired_here,
                "flow {index} message {number} is in two places"
            );
            seen.place = (at, reason);
            return (index, number);
        }
        flow.seen.insert(number, Seen { id, place: (at, reason), removed: false });
        if reason.is_none() {
            assert!(number > flow.last_delivered, "flow {index} message {number} is out of order");
            let may_skip = flow.time_to_live_ms.is_some() || number - 1 <= flow.purged;
            assert!(
                may_skip || number == flow.last_delivered + 1,
                "flow {index} skipped to message {number}"
            );
            flow.last_delivered = number;
        }
        (index, number)
    }

    /// Checks that a message which has expired by `now` had all its time.
    pub fn expired(&self, (index, number): (usize, u64), now: u64) {
        let flow = &self.flows[index];
        let due = flow.offered_at[&number] + flow.time_to_live_ms.expect("it has expired");
        assert!(now >= due, "flow {index} message {number} expired {} ms early", due - now);
    }

    pub fn removed(&mut self, (flow, number): (usize, u64)) {
        self.flows[flow].seen.get_mut(&number).expect("it was delivered").removed = true;
    }

    /// An accepted message that has not been seen, and was not purged.
    pub fn first_missing(&self) -> Option<(usize, u64)> {
        self.flows.iter().enumerate().find_map(|(index, flow)| {
            (flow.purged + 1..=flow.accepted)
                .find(|number| !flow.seen.contains_key(number))
                .map(|number| (index, number))
        })
    }
}
