//! Moving and discarding the messages that pass a filter.

use postroad_protocol::{Command, Discarded, MoveRequest};

use crate::wire::Selector;
use crate::{Client, Error, MessageFilter, MessageId, Moved, Reason};

/// Which messages to move. The default is all that are there now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MoveOptions {
    /// No more than this many.
    pub count: Option<u64>,
    /// Only the message with this id, or its copies if it was sent to many.
    pub id: Option<MessageId>,
    /// Only messages with this correlation id.
    pub correlation_id: Option<String>,
    /// Only dead letters with this reason. They are sent again even if they would otherwise stay.
    pub reason: Option<Reason>,
    /// Only messages that pass this. The three fields above take the place of its own, if they are set.
    pub filter: MessageFilter,
    /// Also move the messages whose time has run out, which then no longer expire.
    pub expired: bool,
    /// Only the dead letters that there were when [`QueueInfo::end`](crate::QueueInfo::end) was this.
    pub before: Option<String>,
    /// Count what would move if every quota had room, and move nothing.
    pub dry_run: bool,
}

/// Which messages to discard.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiscardOptions {
    /// Only messages that pass this. The node refuses a filter that has no condition.
    pub filter: MessageFilter,
    /// No more than this many.
    pub count: Option<u64>,
    /// Count what would be discarded, and discard nothing.
    pub dry_run: bool,
}

impl Client {
    /// Moves messages to the tail of another queue, or with `None` sends each again to where it was
    /// last sent or moved. Each moves atomically, and keeps its id and what is left of its time. An
    /// error says how many moved.
    pub async fn move_messages(
        &mut self,
        from: &str,
        to: Option<&str>,
        options: &MoveOptions,
    ) -> Result<Moved, Error> {
        let selector = Selector { id: options.id, correlation_id: options.correlation_id.clone() };
        let mut filter = options.filter.clone().with_selector(selector);
        filter.reason = options.reason.or(filter.reason);
        let request = MoveRequest {
            to: to.map(str::to_owned),
            expired: options.expired,
            before: options.before.clone(),
            dry_run: options.dry_run,
            ..MoveRequest::new(from, filter, options.count)
        };
        self.go_through(request, Command::Move).await
    }

    /// Throws messages away, which the queue's ledger counts as purged. An error says how many went.
    pub async fn discard(
        &mut self,
        queue: &str,
        options: &DiscardOptions,
    ) -> Result<Discarded, Error> {
        let mut request = MoveRequest::new(queue, options.filter.clone(), options.count);
        request.dry_run = options.dry_run;
        self.go_through(request, Command::Discard).await.map(Discarded::from)
    }

    /// Has the node go through a queue, a step at a time.
    async fn go_through(
        &mut self,
        mut request: MoveRequest,
        command: fn(Box<MoveRequest>) -> Command,
    ) -> Result<Moved, Error> {
        // Messages that come back meanwhile must not go round again.
        request.examine = self.queue(&request.from).await?.messages;
        let mut total = Moved::default();
        loop {
            let step = self.command(command(request.clone().into()), request.dry_run).await;
            if request.advance(step.map_err(Error::into_refusal), &mut total)?.is_break() {
                return Ok(total);
            }
        }
    }
}
