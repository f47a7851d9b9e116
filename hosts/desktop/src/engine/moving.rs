//! Moving messages for a client, a turn's worth at a time.

use postroad_client::wire::{Progress, Selector};
use postroad_core::{Address, Cursor, Delivery, Error, MoveOutcome, Node, Reason, Revive};

use super::fault::Fault;
use super::waiting::{SEARCH_BYTES_MAX, cost, is_selected};

/// What is left of a client's move.
pub(super) struct Move {
    pub from: Address,
    /// With `None` each message goes back to its own queue.
    pub to: Option<Address>,
    pub selector: Selector,
    pub reason: Option<Reason>,
    /// What lies beyond this came too late to be meant.
    pub before: Option<Cursor>,
    /// Whether those whose time has run out are wanted.
    pub expired: bool,
    /// The most to look at.
    pub examine: u64,
    /// The most to move.
    pub count: u64,
}

impl Move {
    /// Moves some messages from `cursor` on. A refusal is part of the answer, with what came before.
    pub fn step(&self, node: &mut Node, cursor: Cursor) -> Result<Progress, Fault> {
        let mut progress = Progress { cursor, ..Progress::default() };
        match self.move_some(node, &mut progress) {
            Err(Fault::Refused(kind, message)) => progress.refusal = Some((kind as u8, message)),
            result => result?,
        }
        Ok(progress)
    }

    /// Choosing a dead letter by its reason is asking for it. So is choosing one by its id, unless
    /// it has expired, which an operator may not have noticed.
    fn revive(&self) -> Revive {
        let mut revive = Revive::default();
        revive.expired =
            self.expired || matches!(self.reason, Some(Reason::Expired | Reason::Unreached));
        revive.possibly_unread = self.reason.is_some() || self.selector.id.is_some();
        revive
    }

    fn move_some(&self, node: &mut Node, progress: &mut Progress) -> Result<(), Fault> {
        let (from, to) = (&self.from, self.to.as_ref());
        if let Some(to) = to
            && node.is_circular_move(from, to).map_err(|error| Fault::about(node, to, error))?
        {
            return Err(Fault::invalid(format!("'{from}' and '{to}' are the same queue")));
        }
        let mut bytes_read = 0;
        while progress.examined < self.examine
            && progress.moved < self.count
            && bytes_read < SEARCH_BYTES_MAX
        {
            let before = progress.cursor;
            let next = node.retry_briefly(|node| node.browse(from, &mut progress.cursor));
            let Some(next) = next.map_err(|error| Fault::about(node, from, error))? else { break };
            let Some(message) = next else {
                progress.at_end = true;
                break;
            };
            bytes_read += cost(&message);
            if self.reason.is_none_or(|reason| message.reason() == Some(reason))
                && self.before.is_none_or(|end| end.has_passed(&message))
                && is_selected(node, &self.selector, &message)?
            {
                let moved =
                    node.retry_briefly(|node| node.move_or_skip(&message, to, self.revive()));
                match moved.map_err(|error| self.refusal(node, &message, error))? {
                    Some(MoveOutcome::Moved) => progress.moved += 1,
                    Some(MoveOutcome::Expired) => progress.expired += 1,
                    Some(MoveOutcome::PossiblyUnread) => progress.possibly_unread += 1,
                    Some(_) => progress.skipped += 1,
                    None => {
                        progress.cursor = before;
                        break;
                    }
                }
            }
            progress.examined += 1;
        }
        Ok(())
    }

    /// Explains an error from the queue that `message` was to go to.
    fn refusal(&self, node: &mut Node, message: &Delivery, error: Error) -> Fault {
        let own = node.properties(message).map(|it| format!("{}/{}", it.node, it.queue));
        let own = own.ok().and_then(|address| address.parse().ok());
        Fault::about(node, self.to.as_ref().or(own.as_ref()).unwrap_or(&self.from), error)
    }
}
