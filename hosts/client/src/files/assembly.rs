//! Putting files together from their messages.
//!
//! Most messages are acknowledged without ever being leased, so that a crash is no failed delivery.
//! Only a file's first part and its end are leased, so that one receiver begins the file and one
//! delivers it. What cannot be taken stays in the queue.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tokio::time::Instant;

use super::abandon::abandon;
use super::arrival::{Arrival, Obstacle};
use super::inbox::Inbox;
use super::message::{Description, Role, Transfer};
use super::staging::Staging;
use super::{FileEvent, ReceivedFile};
use crate::{Error, Message, MessageId};

pub(super) struct Assembly<'a, F> {
    pub inbox: Inbox<'a, F>,
    /// The transfers that the present pass has met.
    pub arrivals: BTreeMap<Transfer, Arrival>,
    /// When the call began, or last took a part.
    pub moved_at: Instant,
}

impl<F: FnMut(FileEvent)> Assembly<'_, F> {
    fn arrival(&mut self, transfer: &Transfer) -> &mut Arrival {
        self.arrivals.entry(transfer.clone()).or_default()
    }

    async fn abandon(&mut self, transfer: &Transfer, cause: &str) -> Result<(), Error> {
        let arrival = self.arrivals.remove(transfer).unwrap_or_default();
        abandon(&mut self.inbox, transfer, arrival, cause).await
    }

    /// Takes the next message of a pass, and returns the file that this has delivered, if any.
    pub async fn take(&mut self, message: Message) -> Result<Option<ReceivedFile>, Error> {
        let transfer = Transfer::of(&message);
        self.arrival(&transfer).note_movement(message.arrived());
        let description = || serde_json::from_slice::<Description>(message.body()).ok();
        match Role::of(&message) {
            Some(Role::Part { offset }) => self.take_part(&transfer, offset, message).await?,
            Some(Role::Start) if let Some(description) = description() => {
                self.take_start(&transfer, description, message).await?;
            }
            Some(Role::End) if let Some(description) = description() => {
                return self.take_end(&transfer, description, message).await;
            }
            Some(Role::Cancel) => {
                self.abandon(&transfer, &String::from_utf8_lossy(message.body())).await?;
            }
            Some(Role::Start | Role::End) | None => {
                self.arrival(&transfer).end = Some(message.id());
                self.abandon(&transfer, "one of its messages is malformed").await?;
            }
        }
        Ok(None)
    }

    async fn take_start(
        &mut self,
        transfer: &Transfer,
        description: Description,
        message: Message,
    ) -> Result<(), Error> {
        self.arrival(transfer).starts.push(message);
        if self.arrival(transfer).description.is_some() {
            return Ok(());
        }
        let key = transfer.key();
        let bytes = description.bytes;
        let find = move |staging: &Staging| {
            let found = staging.find(&key)?;
            let lacking_bytes = bytes.saturating_sub(found.map_or(0, |(staged, _)| staged));
            Ok((found, lacking_bytes == 0 || staging.has_room_for(lacking_bytes)?))
        };
        let (found, has_room) = self.inbox.on_disk(find).await?;
        let arrival = self.arrival(transfer);
        arrival.description = Some(description);
        if let Some((staged_bytes, grew_at)) = found {
            arrival.staged_bytes = Some(staged_bytes);
            arrival.note_movement(Some(grew_at));
        }
        if !has_room {
            arrival.obstacle = Some(Obstacle::NoRoom);
        }
        Ok(())
    }

    async fn take_part(
        &mut self,
        transfer: &Transfer,
        offset: u64,
        message: Message,
    ) -> Result<(), Error> {
        let arrival = self.arrival(transfer);
        let Some(Description { bytes, .. }) = arrival.description else {
            arrival.meet(Obstacle::NoStart);
            return Ok(());
        };
        let end = offset.saturating_add(message.body().len() as u64);
        if end > bytes {
            return self.abandon(transfer, "one of its parts lies beyond its end").await;
        }
        let taken = match arrival.staged_bytes {
            _ if arrival.obstacle == Some(Obstacle::NoRoom) => Err(Obstacle::NoRoom),
            Some(staged_bytes) if offset <= staged_bytes => Ok(message),
            Some(_) => Err(Obstacle::Gap),
            None if offset == 0 => self.inbox.lease(message.id()).await?.ok_or(Obstacle::Elsewhere),
            None => Err(Obstacle::Elsewhere),
        };
        let arrival = self.arrival(transfer);
        match taken {
            Ok(message) => {
                arrival.staged_bytes = arrival.staged_bytes.max(Some(end));
                arrival.has_part_after_end |= arrival.end.is_some();
                arrival.unwritten.push((offset, message));
            }
            Err(obstacle) => arrival.meet(obstacle),
        }
        Ok(())
    }

    /// Makes the parts that have been taken durable, and then removes them from the queue.
    pub async fn write_parts(&mut self) -> Result<(), Error> {
        let mut unwritten = Vec::new();
        for (transfer, arrival) in &mut self.arrivals {
            if !arrival.unwritten.is_empty() {
                unwritten.push((transfer.clone(), std::mem::take(&mut arrival.unwritten)));
            }
        }
        for (transfer, parts) in unwritten {
            let key = transfer.key();
            let write = move |staging: &Staging| {
                staging.write(&key, parts.iter().map(|(offset, part)| (*offset, part.body())))?;
                Ok(parts.into_iter().map(|(_, part)| part).collect::<Vec<_>>())
            };
            let written = self.inbox.on_disk(write).await?;
            self.inbox.client.acknowledge(&written).await?;
            self.moved_at = Instant::now();
            if let Some(Arrival {
                description: Some(Description { name, bytes, .. }),
                staged_bytes: Some(done_bytes),
                ..
            }) = self.arrivals.get(&transfer)
            {
                (self.inbox.on_event)(FileEvent::Progress {
                    name,
                    done_bytes: *done_bytes,
                    bytes: *bytes,
                });
            }
        }
        Ok(())
    }

    async fn take_end(
        &mut self,
        transfer: &Transfer,
        description: Description,
        message: Message,
    ) -> Result<Option<ReceivedFile>, Error> {
        self.write_parts().await?;
        let id = message.id();
        self.arrival(transfer).end = Some(id);
        let key = transfer.key();
        let delivered =
            self.inbox.on_disk(move |staging| staging.delivered_as(&key, &id.to_string()));
        let path = match delivered.await? {
            Some(path) => path,
            None => match self.deliver(transfer, &description, id).await? {
                Some(path) => path,
                None => return Ok(None),
            },
        };
        // The end goes last, since only it can tell the next receiver that the file was delivered.
        let mut last = self.arrivals.remove(transfer).unwrap_or_default().starts;
        last.push(message);
        self.inbox.client.acknowledge(&last).await?;
        let key = transfer.key();
        self.inbox.on_disk(move |staging| staging.remove(&key)).await?;
        let Description { name, bytes, sha256 } = description;
        Ok(Some(ReceivedFile { id, path, name, bytes, sha256, sender: transfer.sender.clone() }))
    }

    /// Checks a file whose end has this id and moves it into place, if this folder has all of it.
    async fn deliver(
        &mut self,
        transfer: &Transfer,
        description: &Description,
        id: MessageId,
    ) -> Result<Option<PathBuf>, Error> {
        let arrival = self.arrival(transfer);
        if arrival.staged_bytes.is_none_or(|staged_bytes| staged_bytes < description.bytes) {
            arrival.meet(match (&arrival.description, arrival.staged_bytes) {
                (None, _) => Obstacle::NoStart,
                (Some(_), None) => Obstacle::Elsewhere,
                (Some(_), Some(_)) => Obstacle::Gap,
            });
            return Ok(None);
        }
        let key = transfer.key();
        if self.inbox.on_disk(move |staging| staging.hash(&key)).await? != description.sha256 {
            // After a power cut, the parts that follow an early end may have to be written again.
            if self.inbox.has_parts_of(transfer).await? {
                self.arrival(transfer).meet(Obstacle::Gap);
            } else {
                self.abandon(transfer, "its SHA-256 is not the one that its sender gave").await?;
            }
            return Ok(None);
        }
        if self.inbox.lease(id).await?.is_none() {
            self.arrival(transfer).meet(Obstacle::Elsewhere);
            return Ok(None);
        }
        let key = transfer.key();
        let name = description.name.clone();
        let replaces = self.inbox.options.replace;
        let deliver =
            move |staging: &Staging| staging.deliver(&key, &id.to_string(), &name, replaces);
        self.inbox.on_disk(deliver).await.map(Some)
    }
}
