//! What the node publishes with no client waiting: wills, and its own messages of Sparkplug.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use postroad_core::{Error, Node, Prepared, Row};
use postroad_protocol::ErrorKind;
use postroad_protocol::topics::Publication;

use super::publish::{self, Publisher};
use super::subscribers::SessionKey;
use super::{Publish, RETRY_MS, Topics, rows};
use crate::RequestError;
use crate::fleet::Sites;

const ANNOUNCEMENTS_PER_TURN: usize = 256;
/// Wills may take this much, or one part in this many of the store.
const WILLS_BYTES_MAX: u64 = 64 << 20;
const WILLS_SHARE: u64 = 16;
/// A will that is no larger is taken even past that, so that large ones keep out no ordinary client.
const SMALL_WILL_BYTES: u64 = 256;
/// The most wills that wait for a rule to have room.
const HELD_UP_MAX: usize = 20_000;

/// Counts a will's size among that of all wills, until it is dropped.
pub(super) struct WillCharge {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for WillCharge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub(super) struct Announcement {
    pub attributes: Vec<u8>,
    pub payload: Vec<u8>,
    pub time_to_live_ms: Option<u64>,
    /// The row that goes when this is published.
    pub row: Option<Row>,
    pub charge: Option<WillCharge>,
}

impl Announcement {
    pub fn new(node: &Node, message: &Publish) -> Result<Self, RequestError> {
        let Publish { publication, payload, time_to_live_ms } = message;
        let mut attributes = Vec::new();
        publish::encode_checked(node, publication, payload, &mut attributes)?;
        attributes.shrink_to_fit();
        Ok(Self {
            attributes,
            payload: payload.to_vec(),
            time_to_live_ms: *time_to_live_ms,
            row: None,
            charge: None,
        })
    }

    fn bytes(&self) -> u64 {
        (self.attributes.len() + self.payload.len()) as u64
    }
}

struct Due {
    announcement: Announcement,
    /// The session whose will this is.
    testator: Option<SessionKey>,
}

#[derive(Default)]
pub(super) struct Announcements {
    /// Those that have not been tried, which clients' publications wait for.
    fresh: VecDeque<Due>,
    /// Those that a rule has refused.
    held_up: Vec<Due>,
    cause: String,
    retry_ms: u64,
    will_bytes: Arc<AtomicU64>,
}

impl Announcements {
    /// Checks that there is room for a client's will, and counts it.
    pub fn admit_will(&self, node: &Node, message: &Publish) -> Result<Announcement, RequestError> {
        let will = Announcement::new(node, message)?;
        let bytes_max = WILLS_BYTES_MAX.min(node.space().1 / WILLS_SHARE);
        let fits = self.will_bytes.load(Ordering::Relaxed) + will.bytes() <= bytes_max;
        if (fits || will.bytes() <= SMALL_WILL_BYTES) && self.held_up.len() < HELD_UP_MAX {
            return Ok(self.count_will(will));
        }
        let cause = "the node has no room for another will of that size";
        Err(RequestError::refused(ErrorKind::Full, cause))
    }

    pub fn count_will(&self, mut will: Announcement) -> Announcement {
        self.will_bytes.fetch_add(will.bytes(), Ordering::Relaxed);
        will.charge = Some(WillCharge { total: self.will_bytes.clone(), bytes: will.bytes() });
        will
    }

    pub fn add(&mut self, announcement: Announcement) {
        self.fresh.push_back(Due { announcement, testator: None });
    }

    pub fn add_will(&mut self, announcement: Announcement, testator: SessionKey) {
        self.fresh.push_back(Due { announcement, testator: Some(testator) });
    }

    /// Gives up the will of a client that is back, which would now come after its news of that.
    pub fn cancel_held_up(&mut self, node: &mut Node, client: &SessionKey) -> Result<(), Error> {
        let mut wills = self.held_up.extract_if(.., |due| due.testator.as_ref() == Some(client));
        wills.try_for_each(|due| rows::tidy(node, due.announcement.row))
    }

    pub fn are_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    pub fn due_ms(&self) -> Option<u64> {
        if self.are_fresh() { Some(0) } else { self.held_up.first().map(|_| self.retry_ms) }
    }

    pub fn warning(&self) -> Option<String> {
        let count = Some(self.held_up.len()).filter(|count| *count > 0)?;
        Some(format!("wills that cannot be published yet: {count}; {}", self.cause))
    }
}

/// Publishes the announcements that are due.
pub(super) fn publish_due(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    now_ms: u64,
) -> Result<(), Error> {
    let Announcements { fresh, held_up, retry_ms, .. } = &mut topics.announcements;
    if *retry_ms <= now_ms && fresh.is_empty() {
        fresh.extend(held_up.drain(..));
    }
    for _ in 0..ANNOUNCEMENTS_PER_TURN {
        let Some(due) = topics.announcements.fresh.pop_front() else { break };
        let Announcement { attributes, payload, time_to_live_ms, row, .. } = &due.announcement;
        let Some(publication) = Publication::decode(attributes) else {
            rows::tidy(node, *row)?;
            continue;
        };
        let message =
            Prepared { body: payload, time_to_live_ms: *time_to_live_ms, ..node.prepare() };
        let seal = |node: &mut Node| rows::remove(node, *row);
        match publish::publish(topics, node, sites, &publication, &message, Publisher::Node, seal) {
            Ok(()) => {}
            Err(RequestError::Postponed) => {
                topics.announcements.fresh.push_front(due);
                break;
            }
            Err(error) => {
                let announcements = &mut topics.announcements;
                announcements.cause = error.unless_fatal()?.into_refusal(|_| None).message;
                announcements.retry_ms = now_ms + RETRY_MS;
                announcements.held_up.push(due);
            }
        }
    }
    Ok(())
}
