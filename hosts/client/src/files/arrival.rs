//! What a receiver knows of one transfer, and when it gives that transfer up.

use std::time::{Duration, SystemTime};

use super::message::Description;
use crate::{Message, MessageId};

/// How long a transfer that lacks some of its messages waits for them. They may be dead letters
/// that an operator will send again.
pub(super) const REPAIR_TIME: Duration = Duration::from_secs(7 * 86_400);

/// Why a receiver has left some of a transfer's messages in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("its first message is not in the queue")]
    NoStart,
    #[error("some of its parts are not in the queue")]
    Gap,
    #[error("a receiver with another folder has begun it")]
    Elsewhere,
    #[error("the folder's disk has no room for it")]
    NoRoom,
}

#[derive(Default)]
pub(super) struct Arrival {
    /// What the transfer's start says.
    pub description: Option<Description>,
    /// The transfer's start, and any repeats of it.
    pub starts: Vec<Message>,
    /// The id of the transfer's end, if that has come.
    pub end: Option<MessageId>,
    /// A part has been taken since the end was met.
    pub has_part_after_end: bool,
    /// How much of the file this folder has, if it has the first part.
    pub staged_bytes: Option<u64>,
    /// The parts that follow on from what is on disk, with their offsets.
    pub unwritten: Vec<(u64, Message)>,
    /// The first reason for which a message of the transfer was left in the queue.
    pub obstacle: Option<Obstacle>,
    /// When the transfer was last seen to move.
    moved_at: Option<SystemTime>,
}

impl Arrival {
    pub fn note_movement(&mut self, time: Option<SystemTime>) {
        self.moved_at = self.moved_at.max(time);
    }

    pub fn meet(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
    }

    /// The sender's name for the file, if that is known.
    pub fn name(&self) -> &str {
        self.description.as_ref().map_or("a file", |description| &description.name)
    }

    /// The message that becomes the transfer's dead letter. A sender tracks a file by its end.
    pub fn representative(&self) -> Option<MessageId> {
        self.end.or(self.starts.first().map(Message::id))
    }

    /// Whether the parts that came after the end have made the file whole.
    pub fn is_whole_after_end(&self) -> bool {
        let bytes = self.description.as_ref().map(|description| description.bytes);
        self.has_part_after_end && self.staged_bytes >= bytes
    }

    /// Whether all that the transfer lacks may still be on its way from the sender.
    pub fn awaits_sender(&self) -> bool {
        matches!(self.obstacle, None | Some(Obstacle::Gap))
    }

    /// Why the transfer should be given up, if it has not moved for too long.
    pub fn overdue(&self, now: SystemTime, abandon_after: Duration) -> Option<String> {
        let limit = match (self.obstacle, self.staged_bytes) {
            (Some(Obstacle::NoRoom), _) => return None,
            (Some(Obstacle::NoStart | Obstacle::Gap), _) => abandon_after.min(REPAIR_TIME),
            // The receiver that has the file's beginning knows better, so it decides first.
            (Some(Obstacle::Elsewhere), _) | (None, None) => abandon_after.saturating_mul(2),
            (None, Some(_)) => abandon_after,
        };
        if now.duration_since(self.moved_at?).ok()? < limit {
            return None;
        }
        Some(match self.obstacle {
            Some(obstacle) => format!("{obstacle}, and it has waited too long"),
            None => "its sender never finished it".to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FileReceiveOptions;

    #[test]
    fn by_default_a_file_waits_twelve_weeks_for_its_sender_and_one_for_a_repair() {
        let is_overdue = |obstacle, weeks: u32| {
            let mut arrival = Arrival { obstacle, staged_bytes: Some(1), ..Arrival::default() };
            arrival.note_movement(Some(SystemTime::UNIX_EPOCH));
            let now = SystemTime::UNIX_EPOCH + weeks * Duration::from_secs(7 * 86_400);
            arrival.overdue(now, FileReceiveOptions::default().abandon_after).is_some()
        };
        assert!(!is_overdue(None, 12) && is_overdue(None, 13));
        assert!(!is_overdue(Some(Obstacle::Gap), 0) && is_overdue(Some(Obstacle::Gap), 1));
        assert!(!is_overdue(Some(Obstacle::Elsewhere), 25));
        assert!(!is_overdue(Some(Obstacle::NoRoom), 500));
    }
}
