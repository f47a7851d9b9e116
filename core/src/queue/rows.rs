//! Rows: what the host keeps of its topics, such as subscriptions and retained publications.
//!
//! A row is a message of a lane that no queue has. So the store commits, checks and compacts it with
//! the messages, and a backup has it. The host reads all the rows at a mount, and keeps their index.

use super::Queues;
use super::publishing::Prepared;
use crate::Error;
use crate::format::envelope::{Envelope, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::ids::LaneId;
use crate::store::{Location, Store};

/// A table of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowTable {
    /// Sessions, subscriptions, wills and the like.
    State,
    /// Retained publications.
    Retained,
}

impl RowTable {
    pub(crate) fn lane(self) -> LaneId {
        match self {
            Self::State => LaneId::TOPIC_STATE,
            Self::Retained => LaneId::RETAINED,
        }
    }

    /// The next whole row after this one, or the first. A damaged row is removed and reported.
    pub(crate) fn next(self, store: &mut Store, after: Option<&Row>) -> Result<Option<Row>, Error> {
        let mut from = after.map_or(0, |row| row.number() + 1);
        while let Some(location) = store.find_staged(self.lane(), from)? {
            if store.load(&location)? {
                return Ok(Some(Row(location)));
            }
            from = location.key().number + 1;
        }
        Ok(None)
    }
}

/// Names a row, and says where it last was.
#[derive(Clone, Copy, Debug)]
pub struct Row(pub(crate) Location);

/// What a row holds.
#[derive(Clone, Copy, Debug)]
pub struct RowContents<'b> {
    /// What the row was given, with what is left of its time to live.
    pub message: Prepared<'b>,
    /// How long ago the row was added, less each time that the node was off for over a minute.
    pub age_ms: u64,
}

impl Row {
    /// The row's number in its table. A later row has a higher one.
    pub fn number(&self) -> u64 {
        self.0.key().number
    }

    /// The size of the buffer that the row is read into.
    pub fn bytes(&self) -> usize {
        ENVELOPE_BYTES_MAX + self.0.body_bytes() as usize
    }

    /// The room that the row takes in its file.
    pub fn stored_bytes(&self) -> u64 {
        self.0.stored_bytes().into()
    }

    /// Finds the row again if a compaction has moved it, and says whether it is still there.
    fn locate(&mut self, store: &mut Store) -> Result<bool, Error> {
        if store.is_current(&self.0.footprint) {
            return Ok(store.is_live(self.0.key()));
        }
        let found = store.find_exact(self.0.key())?;
        self.0 = found.unwrap_or(self.0);
        Ok(found.is_some())
    }

    /// Reads the row. If it is damaged it is removed and reported, and the call is [`Error::Gone`].
    pub(crate) fn read<'b>(
        &mut self,
        queues: &Queues,
        store: &mut Store,
        buffer: &'b mut [u8],
    ) -> Result<RowContents<'b>, Error> {
        if !self.locate(store)? || !store.load(&self.0)? {
            return Err(Error::Gone);
        }
        let (envelope, stored) =
            buffer[..self.bytes()].split_first_chunk_mut().ok_or(Error::Gone)?;
        let Envelope { prefix, sent_ms, origin, .. } =
            Envelope::decode(store.copy_envelope(&self.0, envelope)?)?;
        store.read_body(&self.0, 0, stored)?;
        let extras = prefix.extras();
        let (attributes, body) = stored.split_at(stored.len().min(extras.attribute_bytes as usize));
        let message = Prepared {
            id: prefix.id,
            origin,
            sent_ms,
            time_to_live_ms: prefix.deadline(&queues.timeline).remaining(queues.now),
            may_be_repeat: extras.requests.has(Requests::REPEAT),
            attributes,
            body,
        };
        Ok(RowContents {
            message,
            age_ms: queues.timeline.age_without_leaps(prefix.arrived, queues.now),
        })
    }

    /// Stages the row's removal.
    pub(crate) fn remove(mut self, store: &mut Store) -> Result<(), Error> {
        if self.locate(store)? {
            store.remove(&self.0.footprint, Disposition::Delivered)?;
        }
        Ok(())
    }
}
