//! Receiving, browsing and moving messages.

use super::Node;
use crate::ids::QueueId;
use crate::queue::receive::{self, LeaseRequest};
use crate::queue::{Demand, Return, batch, browse, moving};
use crate::{
    Address, Attributes, Consumer, Cursor, Delivery, Error, MoveOutcome, NodeName, Properties,
    Receipt, Revive,
};

/// The body of a received message, as a byte stream.
pub struct Body<'n, 'a> {
    node: &'n mut Node<'a>,
    delivery: &'n Delivery,
    offset: u32,
}

impl embedded_io::ErrorType for Body<'_, '_> {
    type Error = Error;
}

impl embedded_io::Read for Body<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let length = self.node.read_body(self.delivery, self.offset, buffer)?;
        self.offset += length as u32;
        Ok(length)
    }
}

impl<'a> Node<'a> {
    /// Leases the first message of the highest priority that nobody else has. The message is offered
    /// again if it is released, if `lease_ms` pass, or after a restart.
    #[inline]
    pub fn receive(
        &mut self,
        address: &Address,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        self.lease_first(address, &LeaseRequest { consumer, lease_ms, demand: Demand::Asked })
    }

    /// Like [`receive`](Self::receive), for a message that the consumer may never look at: one after
    /// the first of a batch, or one that is pushed to it. If the consumer dies, that does not count
    /// toward the queue's limit on deliveries the first time. Under such a limit a message that has
    /// failed goes by itself, so there may be none for this consumer until it has answered for what
    /// it holds.
    #[inline]
    pub fn prefetch(
        &mut self,
        address: &Address,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        self.lease_first(address, &LeaseRequest { consumer, lease_ms, demand: Demand::Prefetched })
    }

    fn lease_first(
        &mut self,
        address: &Address,
        request: &LeaseRequest,
    ) -> Result<Option<Delivery>, Error> {
        self.check_serving()?;
        self.tick();
        let queue = self.local_queue(address)?;
        receive::receive(&mut self.queues, &mut self.store, queue, request)
    }

    /// Prefetches up to `most` more from the queue of the message that was `last` received, as far as
    /// they are stored next to it, which costs far less for each. `take` is given each with its
    /// encoded attributes followed by its body, and says whether to go on. Returns how many there
    /// were. If that is none, [`prefetch`](Self::prefetch) may still find some.
    #[doc(hidden)]
    pub fn receive_after(
        &mut self,
        last: &Delivery,
        consumer: Consumer,
        lease_ms: Option<u64>,
        most: u32,
        take: &mut dyn FnMut(&Delivery, &Properties, &[u8]) -> bool,
    ) -> Result<u32, Error> {
        self.check_serving()?;
        self.tick();
        let request = LeaseRequest { consumer, lease_ms, demand: Demand::Prefetched };
        batch::receive_after(&mut self.queues, &mut self.store, last, &request, most, take)
    }

    /// The cursor that has passed all that the queue of this number holds now, and nothing that
    /// comes later.
    pub fn queue_end(&self, queue: u32) -> Cursor {
        Cursor::end_of(&self.store, QueueId(queue))
    }

    /// Shows the next message of any queue, in the order of delivery, and moves `cursor` past it.
    /// Nothing is leased, so read the body before doing anything else. For a remote address these
    /// are the messages that wait here.
    pub fn browse(
        &mut self,
        address: &Address,
        cursor: &mut Cursor,
    ) -> Result<Option<Delivery>, Error> {
        self.tick();
        let queue = self.any_queue(address)?;
        browse::browse(&mut self.queues, &mut self.store, queue, cursor)
    }

    /// Leases a message that was browsed, if it is still there and free.
    pub fn claim(
        &mut self,
        browsed: &Delivery,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        self.check_serving()?;
        self.tick();
        let request = LeaseRequest { consumer, lease_ms, demand: Demand::Asked };
        browse::claim(&mut self.queues, &mut self.store, browsed, &request)
    }

    /// [Claims](Self::claim) a message as one that is [prefetched](Self::prefetch).
    #[doc(hidden)]
    pub fn claim_ahead(
        &mut self,
        browsed: &Delivery,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        self.check_serving()?;
        self.tick();
        let request = LeaseRequest { consumer, lease_ms, demand: Demand::Prefetched };
        browse::claim(&mut self.queues, &mut self.store, browsed, &request)
    }

    /// Stages the move of a browsed message to the tail of another queue, or with `None` of the one
    /// that it was last sent or moved to. The message keeps its id, and what is left of its time. A
    /// quota refuses it, whatever the quota's policy.
    ///
    /// Returns false if the message is gone, is out with a consumer or a peer, or needs
    /// [reviving](Self::move_or_revive).
    pub fn move_message(
        &mut self,
        browsed: &Delivery,
        to: Option<&Address>,
    ) -> Result<bool, Error> {
        Ok(self.move_or_revive(browsed, to, Revive::default())? == MoveOutcome::Moved)
    }

    /// Like [`move_message`](Self::move_message), but it also takes what `revive` asks for, and says
    /// why a message stays.
    pub fn move_or_revive(
        &mut self,
        browsed: &Delivery,
        to: Option<&Address>,
        revive: Revive,
    ) -> Result<MoveOutcome, Error> {
        self.check_serving()?;
        self.tick();
        let mut found = NodeName::default();
        let to = to.map(|address| self.destination(address, &mut found)).transpose()?;
        moving::transfer(&mut self.queues, &mut self.store, &mut self.links, browsed, to, revive)
    }

    /// [Moves](Self::move_or_revive) one message of many. Where each goes back to its own queue, a
    /// message that its queue can never take stays, as if it were not free, and holds up no others.
    #[doc(hidden)]
    pub fn move_or_skip(
        &mut self,
        browsed: &Delivery,
        to: Option<&Address>,
        revive: Revive,
    ) -> Result<MoveOutcome, Error> {
        moving::skip_if_homeless(self.move_or_revive(browsed, to, revive), to.is_none())
    }

    /// Whether `to` is a queue of this node that `from` names too, so that moving all of its
    /// messages would never end. An error is about `to`.
    #[doc(hidden)]
    pub fn is_circular_move(&mut self, from: &Address, to: &Address) -> Result<bool, Error> {
        if to.node().is_some_and(|name| name != self.name()) {
            return Ok(false);
        }
        let queue = self.any_queue(to)?;
        Ok(self.any_queue(from) == Ok(queue))
    }

    /// Changes whenever a message may have become receivable, so that a host with waiting
    /// consumers need try [`receive`](Self::receive) only then.
    pub fn arrivals(&self) -> u64 {
        self.queues.arrivals
    }

    /// Copies the body from `offset` into `buffer`, and returns how many bytes that was.
    // If this were inlined, a device's own crate would get a second copy of the store's reading.
    pub fn read_body(
        &mut self,
        delivery: &Delivery,
        offset: u32,
        buffer: &mut [u8],
    ) -> Result<usize, Error> {
        receive::read_body(&mut self.store, delivery, offset, buffer)
    }

    /// The body as an [`embedded_io::Read`].
    pub fn body<'n>(&'n mut self, delivery: &'n Delivery) -> Body<'n, 'a> {
        Body { node: self, delivery, offset: 0 }
    }

    /// Where a received message came from and was going.
    #[inline]
    pub fn properties(&mut self, delivery: &Delivery) -> Result<Properties<'_>, Error> {
        receive::read_properties(&self.queues, &mut self.store, delivery)
    }

    /// A message's label and the like. `buffer` must hold [`Delivery::attribute_bytes`].
    pub fn attributes<'b>(
        &mut self,
        delivery: &Delivery,
        buffer: &'b mut [u8],
    ) -> Result<Attributes<'b>, Error> {
        receive::read_attributes(&mut self.store, delivery, buffer)
    }

    /// Stages the removal of a received message. If the message is gone already, that is no error.
    pub fn acknowledge(&mut self, receipt: &Receipt) -> Result<(), Error> {
        receive::acknowledge(&mut self.queues, &mut self.store, receipt)
    }

    /// Acknowledges the first receipt, and as many that follow as cost next to nothing more. Returns
    /// how many that was.
    #[doc(hidden)]
    pub fn acknowledge_first(&mut self, receipts: &[Receipt]) -> Result<usize, Error> {
        batch::acknowledge_first(&mut self.queues, &mut self.store, receipts)
    }

    /// Stages that a received message is a dead letter, since whoever it was for will never take
    /// it. This does nothing once the lease has ended.
    pub fn reject(&mut self, receipt: &Receipt) -> Result<(), Error> {
        receive::reject(&mut self.queues, &mut self.store, receipt)
    }

    /// Puts a received message back in its place, if `consumer` still has it. That counts as a
    /// failed delivery.
    pub fn release(&mut self, consumer: Consumer, receipt: &Receipt) {
        receive::put_back(&mut self.queues, &mut self.store, consumer, receipt, Return::Released);
    }

    /// Puts back a message that `consumer` has given no answer for, as when it unsubscribes. Unlike
    /// a release, that is not held against a message that was [prefetched](Self::prefetch).
    pub fn abandon(&mut self, consumer: Consumer, receipt: &Receipt) {
        receive::put_back(&mut self.queues, &mut self.store, consumer, receipt, Return::Abandoned);
    }

    /// Puts back a message that the host knows never reached `consumer`. That is no delivery at all.
    #[doc(hidden)]
    pub fn return_unread(&mut self, consumer: Consumer, receipt: &Receipt) {
        receive::put_back(&mut self.queues, &mut self.store, consumer, receipt, Return::Unread);
    }

    /// Puts back all that a consumer has, and aborts its transactions, as when it has died.
    pub fn release_all(&mut self, consumer: Consumer) {
        receive::release_all(&mut self.queues, &mut self.store, consumer);
    }
}
