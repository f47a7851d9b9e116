//! The order in which a file's destinations are served, and waiting for room.
//!
//! Each destination has a [`Feed`] of its own, so one that has no room holds up no other. The end is
//! one tracked message to them all, and fixes which they are. It is sent once some have all their
//! parts and the rest have no room, so the last parts of those come after it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::feed::Feed;
use super::message::Role;
use super::plan::Plan;
use super::source::{SendError, Source};
use super::{SendProgress, SendStage};
use crate::{Client, Error, ErrorKind};

/// The first and the longest pause before a node that had no room is asked again.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// Destinations that are down are served once the others have had no room for this long.
const HEAD_START: Duration = Duration::from_secs(2);

/// Which destinations are served, and until when. Each phase is also over when they are complete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Those that are up. Parts for the others stay in the store, and could leave no room for these.
    Connected,
    /// All, until the end can be sent.
    BeforeEnd,
    /// All that still lack parts.
    AfterEnd,
}

/// A send that is under way.
pub(super) struct Sending<'s, F> {
    pub client: &'s mut Client,
    pub plan: Plan,
    pub source: Source,
    pub feeds: Vec<Feed>,
    /// Whether the node knows of tracking, as one of the first release does not.
    pub is_tracked: bool,
    pub has_sent_end: bool,
    pub wait: Option<Duration>,
    pub on_progress: F,
    /// When the send began, or the node last accepted something.
    pub moved_at: Instant,
}

impl<F: FnMut(SendProgress)> Sending<'_, F> {
    /// How much of the file the node has, on average for a destination.
    pub fn done_bytes(&self) -> u64 {
        let each = self.feeds.iter().map(|feed| self.plan.bytes_in(feed.accepted));
        let mean = each.sum::<u64>().checked_div(self.feeds.len() as u64);
        mean.unwrap_or(self.plan.description.bytes)
    }

    fn report(&mut self, stage: SendStage) {
        let done_bytes = self.done_bytes();
        let bytes = self.plan.description.bytes;
        let id = self.has_sent_end.then(|| self.plan.id());
        (self.on_progress)(SendProgress { stage, done_bytes, bytes, id });
    }

    /// Sends all that the node lacks of the round.
    pub async fn run(&mut self) -> Result<(), SendError> {
        self.report(SendStage::Sending);
        if !self.has_sent_end {
            if self.feeds.iter().any(|feed| feed.is_down) {
                self.serve(Phase::Connected).await?;
            }
            self.serve(Phase::BeforeEnd).await?;
            self.check_hash().await?;
            self.send_end().await?;
        }
        self.serve(Phase::AfterEnd).await
    }

    fn has_waited_enough(&self) -> bool {
        self.wait.is_some_and(|wait| self.moved_at.elapsed() >= wait)
    }

    /// Whether a phase is over, though some destinations have no room.
    fn may_leave(&self, phase: Phase) -> bool {
        match phase {
            Phase::Connected => self.has_waited_enough() || self.moved_at.elapsed() >= HEAD_START,
            Phase::BeforeEnd => {
                self.feeds.iter().all(Feed::is_begun)
                    && self.feeds.iter().any(|feed| feed.is_complete(&self.plan))
            }
            Phase::AfterEnd => false,
        }
    }

    /// Gives each destination a batch in turn, until the phase is over.
    async fn serve(&mut self, phase: Phase) -> Result<(), SendError> {
        loop {
            let mut has_moved = false;
            let mut refusal = None;
            for at in 0..self.feeds.len() {
                let feed = &mut self.feeds[at];
                if feed.is_complete(&self.plan) || feed.is_down && phase == Phase::Connected {
                    continue;
                }
                let accepted_before = feed.accepted;
                let refused = feed.send_batch(self.client, &self.plan, &mut self.source).await?;
                refusal = refusal.or(refused);
                if feed.accepted > accepted_before {
                    has_moved = true;
                    self.moved_at = Instant::now();
                    self.report(SendStage::Sending);
                }
            }
            match refusal {
                _ if has_moved => {}
                Some(refusal) if !self.may_leave(phase) => self.wait_for_room(refusal).await?,
                _ => return Ok(()),
            }
        }
    }

    async fn wait_for_room(&mut self, refusal: Error) -> Result<(), Error> {
        if !self.has_waited_enough() {
            self.report(SendStage::Waiting(&refusal));
            sleep(self.moved_at.elapsed().clamp(PAUSE_MIN, PAUSE_MAX)).await;
            return Ok(());
        }
        if !self.has_sent_end {
            return Err(refusal);
        }
        let lacking = self.feeds.iter().filter(|feed| !feed.is_complete(&self.plan)).count();
        let message = format!(
            "{refusal}; the file is accepted as {} for all its destinations but {lacking}",
            self.plan.id()
        );
        Err(Error::new(ErrorKind::Full, message))
    }

    /// Notices a change that the file's size and time do not show.
    async fn check_hash(&mut self) -> Result<(), SendError> {
        let note_offset = hashing(&mut self.on_progress, self.plan.description.bytes);
        let is_same = self.source.finish_hash(note_offset).await? == self.plan.description.sha256;
        if is_same { Ok(()) } else { Err(SendError::Changed) }
    }

    async fn send_end(&mut self) -> Result<(), Error> {
        let plan = &self.plan;
        let ending = plan.ending();
        let id = Some(plan.id());
        let addresses = Vec::from_iter(self.feeds.iter().map(|feed| &*feed.address)).join(",");
        let mut options = plan.options(Role::End);
        options.track = self.is_tracked;
        let body = plan.description.encode();
        let end = [(options, &body[..])];
        self.moved_at = Instant::now();
        loop {
            match self.client.send_numbered(&addresses, ending, id, &end).await.1 {
                Ok(()) => break,
                Err(refusal) if refusal.kind() == ErrorKind::Full => {
                    self.wait_for_room(refusal).await?
                }
                Err(error) => return Err(error),
            }
        }
        self.has_sent_end = true;
        Ok(())
    }

    /// Closes the round, and tells each destination that has only some of it why it gets no more.
    pub async fn close(&mut self, cause: &str) -> Result<(), Error> {
        let options = self.plan.options(Role::Cancel);
        // Only a transaction may skip a producer's number, or use one with no message.
        let mut transaction = self.client.transaction().await?;
        for feed in &self.feeds {
            if feed.is_begun() && !(self.has_sent_end && feed.is_complete(&self.plan)) {
                transaction.send_with(&feed.address, cause.as_bytes(), &options).await?;
            }
        }
        transaction.commit_as(self.plan.closing()).await
    }
}

/// Reports how far the hashing of a file of `bytes` has got.
pub(super) fn hashing(on_progress: &mut impl FnMut(SendProgress), bytes: u64) -> impl FnMut(u64) {
    move |done_bytes| {
        on_progress(SendProgress { stage: SendStage::Hashing, done_bytes, bytes, id: None })
    }
}
