//! The queue that files come from and the folder that they go to, as one receiver has them.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::message::{self, Role, Transfer};
use super::staging::Staging;
use super::{FileReceiveOptions, cannot, off_thread};
use crate::{Client, Cursor, Error, Message, MessageId, ReceiveOptions};

pub(super) struct Inbox<'i, F> {
    pub client: &'i mut Client,
    pub queue: &'i str,
    pub into: &'i Path,
    pub options: &'i FileReceiveOptions,
    pub on_event: F,
    pub staging: Arc<Staging>,
}

impl<F> Inbox<'_, F> {
    /// Shows the next messages of files, and leases none.
    pub async fn next_batch(
        &mut self,
        cursor: &mut Cursor,
        count: usize,
        wait: Duration,
    ) -> Result<Vec<Message>, Error> {
        let filter = message::filter();
        let options = ReceiveOptions { count, wait: Some(wait), filter, ..Default::default() };
        self.client.show(self.queue, cursor, &options, true).await
    }

    /// Whether any of a transfer's parts is still in the queue.
    pub async fn has_parts_of(&mut self, transfer: &Transfer) -> Result<bool, Error> {
        let options = ReceiveOptions { filter: transfer.filter(), ..Default::default() };
        let mut cursor = Cursor::default();
        while let Some(message) = self.client.browse(self.queue, &mut cursor, &options).await?.pop()
        {
            if matches!(Role::of(&message), Some(Role::Part { .. })) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Staging) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let staging = self.staging.clone();
        let done = off_thread(move || work(&staging)).await;
        done.map_err(|cause| cannot("receive into", self.into, &cause))
    }

    /// Leases one message, unless another consumer has it or it is gone.
    pub async fn lease(&mut self, id: MessageId) -> Result<Option<Message>, Error> {
        let wait = Some(Duration::ZERO);
        let filter = message::filter();
        let options = ReceiveOptions { id: Some(id), wait, filter, ..Default::default() };
        Ok(self.client.receive(self.queue, &options).await?.pop())
    }
}
