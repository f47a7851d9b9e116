//! A node's queues and messages.

use super::Node;
use crate::name::Host;
use crate::queue::{Envelope, Target};
use crate::{
    Address, Consumer, Delivery, Error, Limit, NodeName, Properties, QueueName, QueueOptions,
    QueueStatus, Receipt, SendOptions, Upload, WallTime,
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
    /// `found` is room for the name of a node that the address gives by GUID.
    fn target<'t>(
        &self,
        address: &'t Address,
        found: &'t mut NodeName,
    ) -> Result<Target<'t>, Error> {
        let node = match &address.host {
            Host::Named(name) if name != self.name() => name.as_str(),
            Host::Guid(_) if !crate::HUB => return Err(Error::UnknownNode),
            Host::Guid(guid) if *guid != self.guid() => {
                found.clone_from(self.links.name_of(*guid).ok_or(Error::UnknownNode)?);
                found.as_str()
            }
            _ => "",
        };
        Ok(Target { node, queue: address.queue.as_str() })
    }

    /// The number of the queue at `address`, or of the outgoing queue that holds its messages.
    pub fn queue_number(&mut self, address: &Address) -> Result<u32, Error> {
        let mut found = NodeName::default();
        self.queues.look_up(self.target(address, &mut found)?)
    }

    /// The least queue number above `after`. Start from zero to list all, outgoing ones included.
    pub fn next_queue(&self, after: u32) -> Option<u32> {
        let queues = &self.queues.tables.queues;
        queues.get(queues.position(u64::from(after) + 1)).map(|queue| queue.number)
    }

    /// Describes the queue that has this number.
    pub fn queue_status(&mut self, number: u32) -> Result<QueueStatus<'_>, Error> {
        self.tick();
        self.queues.queue(number)?;
        self.queues.status(number)
    }

    /// Stages a new local queue.
    pub fn create_queue(&mut self, name: &QueueName, options: QueueOptions) -> Result<(), Error> {
        if !name.is_ordinary() {
            return Err(Error::WrongQueue);
        }
        loop {
            match self.queues.create(Target { node: "", queue: name.as_str() }, options) {
                Err(Error::Limit(Limit::Queues))
                    if crate::HUB && self.links.retire_idle_queue(&mut self.queues)? => {}
                result => return result.map(|_| ()),
            }
        }
    }

    /// Stages new properties for a local queue.
    pub fn configure_queue(
        &mut self,
        address: &Address,
        options: QueueOptions,
    ) -> Result<(), Error> {
        let number = self.queue_number(address)?;
        self.queues.configure(number, options)
    }

    /// Stages the removal of a queue's messages, and returns how many there were. For a remote
    /// queue those are the ones waiting here, of which the ones in flight may still arrive.
    pub fn purge_queue(&mut self, address: &Address) -> Result<u64, Error> {
        let number = self.queue_number(address)?;
        self.queues.purge(number, false)
    }

    /// Stages the removal of a local queue and its messages, and returns how many there were.
    pub fn delete_queue(&mut self, address: &Address) -> Result<u64, Error> {
        let number = self.queue_number(address)?;
        self.queues.ordinary(number)?;
        self.queues.purge(number, true)
    }

    /// Stages a message. Once committed, it reaches its queue exactly once and in order with
    /// others of its priority, or becomes a dead letter.
    pub fn send(
        &mut self,
        address: &Address,
        options: &SendOptions,
        body: &[u8],
    ) -> Result<(), Error> {
        if let Some(sequence) = options.sequence
            && self.queues.is_repeat(sequence)?
        {
            return self.queues.store.disk.healthy();
        }
        let mut found = NodeName::default();
        let (lane, envelope) = self.address_message(self.target(address, &mut found)?, options)?;
        self.queues.enqueue(lane, &envelope, body, options.sequence)
    }

    /// The number of the producer's last accepted send, or zero if the node knows of none.
    pub fn last_sent(&self, producer: u64) -> u64 {
        self.queues.last_sent(producer)
    }

    /// Starts a message whose body comes in chunks. It takes its place in the queue when it is
    /// finished, and holds up no others meanwhile.
    pub fn begin_upload(
        &mut self,
        address: &Address,
        options: &SendOptions,
        body_bytes: u32,
    ) -> Result<Upload, Error> {
        let mut found = NodeName::default();
        let (lane, envelope) = self.address_message(self.target(address, &mut found)?, options)?;
        self.queues.begin_upload(lane, &envelope, body_bytes, options.sequence)
    }

    /// Writes the next chunk of a body.
    pub fn write_upload(&mut self, upload: &mut Upload, chunk: &[u8]) -> Result<(), Error> {
        self.queues.store.write_draft(&mut upload.draft, chunk)
    }

    /// Stages a message whose body is all written. If this fails, try again or abandon it.
    pub fn finish_upload(&mut self, upload: &mut Upload) -> Result<(), Error> {
        self.queues.finish_upload(upload)?;
        self.links.nudge(upload.lane);
        Ok(())
    }

    /// Gives up an unfinished message.
    pub fn abandon_upload(&mut self, mut upload: Upload) {
        self.queues.store.end_draft(&mut upload.draft);
    }

    fn address_message<'t>(
        &mut self,
        target: Target<'t>,
        options: &SendOptions,
    ) -> Result<(u32, Envelope<'t>), Error> {
        self.tick();
        let lane = self.links.lane_for(target, options.priority, &mut self.queues)?;
        let sent = match self.clock.wall() {
            WallTime::Trusted(wall) | WallTime::Untrusted(wall) => Some(wall),
            WallTime::Unknown => None,
        };
        Ok((lane, self.queues.new_envelope(target, options, sent)))
    }

    /// Whether the address is local, or its node is a peer or has a route through one. If not, messages still
    /// wait for that node to connect, but the name may be a mistake.
    pub fn knows_way_to(&self, address: &Address) -> bool {
        address.node().is_none_or(|node| {
            node == self.name()
                || self.links.next_hop(node).is_some_and(|hop| self.links.is_direct(hop))
        })
    }

    /// Leases the first message of the highest priority that nobody else has. It is offered again
    /// if it is released, if `lease_ms` pass, or after a restart.
    pub fn receive(
        &mut self,
        address: &Address,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        self.tick();
        let mut found = NodeName::default();
        let target = Some(self.target(address, &mut found)?).filter(Target::is_local);
        let number = self.queues.look_up(target.ok_or(Error::WrongQueue)?)?;
        self.queues.receive(number, consumer, lease_ms)
    }

    /// Changes whenever a message may have become receivable, so that a host with waiting
    /// consumers need try [`receive`](Self::receive) only then.
    pub fn arrivals(&self) -> u64 {
        self.queues.arrivals
    }

    /// Copies the body from `offset` into `buffer`, and returns how many bytes that was.
    pub fn read_body(
        &mut self,
        delivery: &Delivery,
        offset: u32,
        buffer: &mut [u8],
    ) -> Result<usize, Error> {
        self.queues.read_body(delivery, offset, buffer)
    }

    /// The body as an [`embedded_io::Read`].
    pub fn body<'n>(&'n mut self, delivery: &'n Delivery) -> Body<'n, 'a> {
        Body { node: self, delivery, offset: 0 }
    }

    /// Where a received message came from and was going.
    pub fn properties(&mut self, delivery: &Delivery) -> Result<Properties<'_>, Error> {
        self.queues.properties(delivery)
    }

    /// Stages the removal of a received message. If it is gone already, that is no error.
    pub fn acknowledge(&mut self, receipt: &Receipt) -> Result<(), Error> {
        self.queues.acknowledge(receipt)
    }

    /// Puts a received message back in its place, if `consumer` still has it.
    pub fn release(&mut self, consumer: Consumer, receipt: &Receipt) {
        self.queues.release(consumer, receipt);
    }

    /// Puts back all that a consumer has, as when it has died.
    pub fn release_all(&mut self, consumer: Consumer) {
        self.queues.release_all(consumer);
    }
}
