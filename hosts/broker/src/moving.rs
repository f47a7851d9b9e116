//! Moving messages between queues, or discarding them, a turn's worth at a time.

use postroad_core::{Address, Cursor, Delivery, Error, MoveOutcome, Node, Reason, Revive};
use postroad_protocol::text::decode_cursor;
use postroad_protocol::{MessageFilter, MoveProgress, MoveRequest};

use crate::filter::Filter;
use crate::receive::{SEARCH_BYTES_MAX, search_cost};
use crate::{RequestError, resolve};

/// Moves some messages. A refusal is part of the reply, with what was moved before it.
pub fn move_messages(node: &mut Node, request: &MoveRequest) -> Result<MoveProgress, RequestError> {
    let fate = match &request.to {
        Some(to) => Fate::MoveTo(Box::new(resolve(node, to)?)),
        None => Fate::SendAgain,
    };
    run(node, request, fate)
}

/// Discards some messages. A refusal is part of the reply, with what was discarded before it.
pub fn discard(node: &mut Node, request: &MoveRequest) -> Result<MoveProgress, RequestError> {
    if request.whole_filter().is_empty() {
        return Err(RequestError::invalid("a discard needs a filter; a purge empties a queue"));
    }
    run(node, request, Fate::Discard)
}

/// What becomes of the messages that are wanted.
enum Fate {
    MoveTo(Box<Address>),
    SendAgain,
    Discard,
}

fn run(node: &mut Node, request: &MoveRequest, fate: Fate) -> Result<MoveProgress, RequestError> {
    let filter = Filter::new(node, request.whole_filter())?;
    let from = resolve(node, &request.from)?;
    let end = match &request.before {
        Some(text) => Some(
            decode_cursor(text).ok_or_else(|| RequestError::invalid("before is a queue's end"))?,
        ),
        None => None,
    };
    let mut progress = MoveProgress { cursor: request.cursor, ..MoveProgress::default() };
    match (Move { request, from, fate, filter, revive: revive(request), end })
        .step(node, &mut progress)
    {
        Ok(()) => {}
        Err(RequestError::StorageFailed) => return Err(RequestError::StorageFailed),
        Err(error) => {
            let refusal = error.into_refusal(|_| None);
            progress.refusal = Some((refusal.kind as u8, refusal.message));
        }
    }
    Ok(progress)
}

/// A request whose texts have been parsed.
struct Move<'r> {
    request: &'r MoveRequest,
    from: Address,
    fate: Fate,
    filter: Filter,
    revive: Revive,
    /// Messages beyond this came too late to be meant.
    end: Option<Cursor>,
}

/// Choosing a dead letter by its reason is asking for it. So is choosing one by its id, unless it has
/// expired, which an operator may not have noticed.
fn revive(request: &MoveRequest) -> Revive {
    let MessageFilter { id, reason, .. } = request.whole_filter();
    let mut revive = Revive::default();
    revive.expired = request.expired || matches!(reason, Some(Reason::Expired | Reason::Unreached));
    revive.possibly_unread = reason.is_some() || id.is_some();
    revive.restored = revive.possibly_unread;
    revive
}

impl Move<'_> {
    /// The queue that all the messages go to, if there is one.
    fn to(&self) -> Option<&Address> {
        match &self.fate {
            Fate::MoveTo(to) => Some(to),
            Fate::SendAgain | Fate::Discard => None,
        }
    }

    fn is_wanted(&self, node: &mut Node, message: &Delivery) -> Result<bool, Error> {
        Ok(self.end.is_none_or(|end| end.has_passed(message))
            && self.filter.passes(node, message)?)
    }

    /// Deals with one message that is wanted, or in a dry run says how that would go.
    fn take(&self, node: &mut Node, message: &Delivery) -> Result<MoveOutcome, Error> {
        let is_dry_run = self.request.dry_run;
        let is_discarded = match self.fate {
            Fate::Discard if is_dry_run => node.would_discard(message)?,
            Fate::Discard => node.discard(message)?,
            _ if is_dry_run => return node.would_move(message, self.to(), self.revive),
            _ => return node.move_or_skip(message, self.to(), self.revive),
        };
        Ok(if is_discarded { MoveOutcome::Moved } else { MoveOutcome::NotFree })
    }

    fn step(&self, node: &mut Node, progress: &mut MoveProgress) -> Result<(), RequestError> {
        let from = &self.from;
        if let Some(to) = self.to() {
            let is_circular = node.is_circular_move(from, to);
            if is_circular.map_err(|error| RequestError::for_queue(node, to, error))? {
                return Err(RequestError::invalid(format!(
                    "'{from}' and '{to}' are the same queue"
                )));
            }
        }
        let mut bytes_read = 0;
        while progress.examined < self.request.examine
            && progress.counts.moved < self.request.count
            && bytes_read < SEARCH_BYTES_MAX
        {
            let cursor_before = progress.cursor;
            let message = match node.retry_briefly(|node| node.browse(from, &mut progress.cursor)) {
                Ok(Some(Some(message))) => message,
                Ok(Some(None)) => {
                    progress.at_end = true;
                    break;
                }
                Ok(None) => break,
                Err(error) => return Err(RequestError::for_queue(node, from, error)),
            };
            bytes_read += search_cost(&message);
            if self.is_wanted(node, &message)? {
                let counts = &mut progress.counts;
                match node.retry_briefly(|node| self.take(node, &message)) {
                    Ok(Some(MoveOutcome::Moved)) => counts.moved += 1,
                    Ok(Some(MoveOutcome::Expired)) => counts.expired += 1,
                    Ok(Some(MoveOutcome::PossiblyUnread)) => counts.possibly_unread += 1,
                    Ok(Some(MoveOutcome::Restored)) => counts.restored += 1,
                    Ok(Some(_)) => counts.skipped += 1,
                    Ok(None) => {
                        progress.cursor = cursor_before;
                        break;
                    }
                    Err(error) => return Err(self.explain(node, &message, error)),
                }
            }
            progress.examined += 1;
        }
        Ok(())
    }

    /// Explains an error from the queue that `message` was to go to.
    fn explain(&self, node: &mut Node, message: &Delivery, error: Error) -> RequestError {
        let own_queue = match node.properties(message) {
            Ok(properties) => format!("{}/{}", properties.node, properties.queue).parse().ok(),
            Err(_) => None,
        };
        let address = self.to().or(own_queue.as_ref()).unwrap_or(&self.from);
        RequestError::for_queue(node, address, error)
    }
}
