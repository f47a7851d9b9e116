//! Putting a batch of messages in a client's output.

use postroad_core::{Delivery, Error, Node};
use postroad_protocol::wire;

use super::WaitingReceive;
use super::search::Lease;
use crate::{Durable, Message, Outputs, Recipient, SessionId};

/// A batch ends once its bodies and attributes come to this.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// The most that a batch can come to, since its last message may be of any size.
pub(super) const REPLY_BYTES_MAX: usize = BATCH_BYTES_MAX + wire::REQUEST_BYTES_MAX;
/// A batch is written in pieces of this size, so that the client reads one while the next is made.
const PIECE_BYTES: u64 = 60 * 1024;
/// A piece cannot go until the last commit is durable, which is asked once in so many messages.
const POLL_MESSAGES_MIN: u32 = 32;

/// A batch that is being made.
pub(super) struct Batch {
    session: SessionId,
    messages: u32,
    messages_max: u32,
    bytes: usize,
    /// The output's position when it was last flushed.
    flushed_position: u64,
    /// How many messages the batch had when the commit was last polled.
    polled_messages: u32,
}

impl Batch {
    /// Gives a receive the messages that there are for it, and returns how many that was. What is
    /// read and written is added to `turn_bytes`.
    pub fn fill(
        receive: &mut WaitingReceive,
        node: &mut Node,
        outputs: &mut impl Outputs,
        turn_bytes: &mut usize,
    ) -> Result<u32, Error> {
        let WaitingReceive { session, count, transaction, ref mut search, .. } = *receive;
        let mut batch = Self {
            session,
            messages: 0,
            messages_max: count,
            bytes: 0,
            flushed_position: outputs.position(session),
            polled_messages: 0,
        };
        let read_before = search.bytes_read;
        let mut sequential = if transaction.is_none() { search.unselective_lease() } else { None };
        while batch.has_room() {
            let is_first = batch.messages == 0;
            let delivery = match search.next(node, is_first) {
                Ok(Some(delivery)) => delivery,
                Err(error) if is_first || error == Error::Storage => return Err(error),
                // The client gets what there is so far, and meets any error at its next receive.
                Ok(None) | Err(_) => break,
            };
            batch.put(&mut Message::in_store(&delivery, node), outputs)?;
            if let Some(transaction) = transaction {
                node.retry(|node| node.enlist(transaction, &delivery.receipt()))?;
            }
            if let Some(lease) = sequential
                && batch.has_room()
                && !batch.put_following(node, &delivery, lease, outputs)?
            {
                // The queue's messages are scattered among those of other queues.
                sequential = None;
            }
            batch.flush_piece(node, outputs)?;
        }
        *turn_bytes += search.bytes_read - read_before + batch.bytes.min(BATCH_BYTES_MAX);
        Ok(batch.messages)
    }

    fn has_room(&self) -> bool {
        self.messages < self.messages_max && self.bytes < BATCH_BYTES_MAX
    }

    #[inline]
    fn put(&mut self, message: &mut Message, outputs: &mut impl Outputs) -> Result<(), Error> {
        outputs.put_message(self.session, Recipient::Receive, message)?;
        let delivery = message.delivery();
        self.messages += 1;
        self.bytes += (delivery.body_bytes() + delivery.attribute_bytes()) as usize;
        Ok(())
    }

    /// Adds up to a piece of the messages that are stored right after `last`, from one sequential
    /// read. Returns whether there may be more such messages.
    fn put_following(
        &mut self,
        node: &mut Node,
        last: &Delivery,
        lease: Lease,
        outputs: &mut impl Outputs,
    ) -> Result<bool, Error> {
        let count_max = self.messages_max - self.messages;
        let piece_end = outputs.position(self.session) + PIECE_BYTES;
        let mut put = Ok(());
        let read = node.receive_after(
            last,
            lease.consumer,
            Some(lease.duration_ms),
            count_max,
            &mut |delivery, properties, stored| {
                put = self.put(&mut Message::in_memory(delivery, properties, stored), outputs);
                put.is_ok() && self.has_room() && outputs.position(self.session) < piece_end
            },
        );
        put?;
        match read {
            Ok(count) => Ok(count > 0),
            Err(Error::Storage) => Err(Error::Storage),
            // The search for the next message deals with whatever ended the read.
            Err(_) => Ok(true),
        }
    }

    /// Has the host write a piece, if there is one and the commit before it is durable.
    fn flush_piece(&mut self, node: &mut Node, outputs: &mut impl Outputs) -> Result<(), Error> {
        let position = outputs.position(self.session);
        if position - self.flushed_position < PIECE_BYTES
            || self.messages < self.polled_messages + POLL_MESSAGES_MIN
        {
            return Ok(());
        }
        self.polled_messages = self.messages;
        if let Some(durable) = Durable::poll(node)? {
            outputs.flush(self.session, durable);
            self.flushed_position = position;
        }
        Ok(())
    }
}
