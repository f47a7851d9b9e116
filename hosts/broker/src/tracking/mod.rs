//! Answering what has become of a message.
//!
//! An [`Inquiry`] reads the node's tracking log backward to the start of the message's record, and
//! then forward through that [`record`]. A message that has no record is looked for in the node's
//! queues by a [`search`]. All of that goes a turn's worth at a time.

mod copy;
mod record;
mod search;

use std::ops::Range;

use postroad_core::{MessageId, Milestone, Node, Reason, TRACKING_MS, TrackingEntry};
use postroad_protocol::{ErrorKind, TrackingInfo};

use crate::RequestError;
use crate::authentication::Identity;
use record::Record;
use search::Search;

/// How many entries of the log are read in one turn, which takes some milliseconds.
const ENTRIES_PER_TURN: u64 = 8192;

enum Phase {
    /// The record starts before `end`. `has_copy` says that this node has queued a copy since.
    FindingStart {
        end: u64,
        has_copy: bool,
    },
    Reading {
        from: u64,
        record: Record,
    },
    Searching(Box<Search>),
}

/// One client's question about one message.
pub(crate) struct Inquiry {
    pub id: MessageId,
    phase: Phase,
}

/// Whether an entry says that this node has taken a copy of the message from its sender.
fn is_new_copy(entry: &TrackingEntry, id: MessageId) -> bool {
    use Milestone::{Arrived, Failed, Queued};
    let is_first_word = matches!(entry.milestone, Queued | Arrived | Failed(Reason::Quota));
    entry.id == id && entry.copy.is_some() && is_first_word
}

fn read(
    node: &mut Node,
    numbers: Range<u64>,
    mut visit: impl FnMut(&TrackingEntry),
) -> Result<(), RequestError> {
    Ok(node.retry(|node| node.read_tracking(numbers.clone(), &mut visit))?)
}

impl Inquiry {
    pub fn new(node: &Node, id: MessageId) -> Self {
        Self {
            id,
            phase: Phase::FindingStart { end: node.tracking_numbers().end, has_copy: false },
        }
    }

    /// Does one turn's work, and is [`RequestError::Postponed`] until there is an answer.
    pub fn step(
        &mut self,
        node: &mut Node,
        asker: &Identity,
    ) -> Result<TrackingInfo, RequestError> {
        let id = self.id;
        let mut info = TrackingInfo::default();
        info.id = id.to_string();
        let mut is_complete = true;
        match &mut self.phase {
            &mut Phase::FindingStart { end, has_copy } => {
                self.phase = find_start(node, id, end, has_copy)?;
                return Err(RequestError::Postponed);
            }
            Phase::Reading { from, record } => {
                let numbers = node.tracking_numbers();
                if *from < numbers.start {
                    // The log has let go of the record meanwhile.
                    self.phase = Phase::Searching(Box::default());
                    return Err(RequestError::Postponed);
                }
                let end = numbers.end.min(*from + ENTRIES_PER_TURN);
                read(node, *from..end, |entry| record.take(entry))?;
                *from = end;
                if end < node.tracking_numbers().end {
                    return Err(RequestError::Postponed);
                }
                record.describe(node, asker, &mut info);
            }
            Phase::Searching(search) => {
                is_complete = search.step(node, asker, id)?;
                info.destinations = search.take_found();
            }
        }
        if info.destinations.is_empty() {
            return Err(not_found(id, asker, is_complete));
        }
        info.destinations.sort_by(|one, other| one.address.cmp(&other.address));
        Ok(info)
    }
}

/// Looks through the entries just before `end` for the latest send of the message that committed.
fn find_start(
    node: &mut Node,
    id: MessageId,
    end: u64,
    has_later_copy: bool,
) -> Result<Phase, RequestError> {
    let first = node.tracking_numbers().start;
    let start = end.saturating_sub(ENTRIES_PER_TURN).max(first);
    let mut latest = None;
    let mut latest_committed = None;
    let mut has_copy = has_later_copy;
    read(node, start..end, |entry| match entry.milestone {
        Milestone::Sent { copies } if entry.id == id && entry.reporter.is_empty() => {
            latest = Some((entry.number, copies));
        }
        _ if is_new_copy(entry, id) => {
            latest_committed = latest;
            has_copy = true;
        }
        _ => {}
    })?;
    let found = if has_later_copy { latest } else { latest_committed };
    Ok(match found {
        Some((from, copies)) => Phase::Reading { from, record: Record::new(id, copies) },
        None if start > first => Phase::FindingStart { end: start, has_copy },
        None => Phase::Searching(Box::default()),
    })
}

fn not_found(id: MessageId, asker: &Identity, has_searched_all: bool) -> RequestError {
    let days = TRACKING_MS / (24 * 3600 * 1000);
    let user = asker.user_name();
    let seen = match asker.remote_caller() {
        Some(caller) => format!(" that {caller} may see"),
        None if user.is_empty() => String::new(),
        None => format!(" that user {user} may see"),
    };
    let queues = if has_searched_all { "its queues" } else { "the first 1 GiB of its queues" };
    let cause = format!(
        "this node has no record of a message {id}{seen}, and the message is not in {queues}. It \
         may have been received or passed on. A message's own node keeps a record for up to {days} \
         days, if it was sent to many or with --track"
    );
    RequestError::refused(ErrorKind::NotFound, cause)
}
