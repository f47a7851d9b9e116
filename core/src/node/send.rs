//! Sending messages.

use core::fmt::Write;

use heapless::String;

use super::Node;
use crate::full::FULL;
use crate::name::Host;
use crate::queue::{ADDRESS_BYTES_MAX, Envelope, Router, Target};
use crate::store::EXPRESS_LANE;
use crate::{Address, Argument, Attributes, Error, NodeName, Notify, SendOptions, Upload};

impl Node<'_> {
    /// Stages a message. Once committed, it reaches its queue exactly once and in order with
    /// others of its priority, or is accounted for. An express message needs no commit.
    pub fn send(
        &mut self,
        address: &Address,
        options: &SendOptions,
        body: &[u8],
    ) -> Result<(), Error> {
        if let Some(sequence) = options.sequence.filter(|_| !FULL || options.transaction.is_none())
            && self.queues.is_repeat(sequence)?
        {
            return self.queues.store.disk.healthy();
        }
        #[cfg(feature = "full")]
        if options.is_unique {
            return self.send_unique("", options.time_to_live_ms, address, options, body);
        }
        self.with_attributes(
            options,
            #[inline(always)]
            |node, prefix| {
                let mut found = NodeName::default();
                let (lane, envelope) =
                    node.address_message(address, &mut found, options, prefix)?;
                let (way, parts) = (node.links.way(lane, &node.queues), [prefix, body]);
                match options.transaction.filter(|_| FULL) {
                    Some(transaction) => {
                        node.queues.enqueue_in(transaction, lane, &envelope, parts, &way)
                    }
                    None => node.queues.enqueue(lane, &envelope, parts, options.sequence, &way),
                }
            },
        )
    }

    /// Apart, so that an ordinary send pays only for the test of one flag.
    #[cfg(feature = "full")]
    #[inline(never)]
    pub(super) fn send_unique(
        &mut self,
        user: &str,
        lifetime: Option<u64>,
        address: &Address,
        options: &SendOptions,
        body: &[u8],
    ) -> Result<(), Error> {
        self.tick();
        let mut found = NodeName::default();
        let origin =
            crate::queue::Origin { user, target: self.destination(address, &mut found), lifetime };
        let Some(record) = self.queues.check_unique(origin, options, body)? else { return Ok(()) };
        self.send(address, &SendOptions { is_unique: false, ..*options }, body)?;
        self.queues.stage_unique(&record)
    }

    /// Whether a [unique](SendOptions::is_unique) send with this id would be a repeat. It is true as
    /// soon as the send, or the commit of its transaction, is staged.
    #[cfg(feature = "full")]
    pub fn has_sent(&self, id: crate::MessageId) -> bool {
        self.queues.has_sent(id)
    }

    /// How far back the node remembers every [unique](SendOptions::is_unique) send, to the queue
    /// with this number or to any. `None` if it has forgotten none.
    #[cfg(feature = "full")]
    pub fn unique_reach_ms(&mut self, queue: Option<u32>) -> Option<u64> {
        self.tick();
        let queue = queue.and_then(|number| self.queues.queue(number).ok());
        let target = queue.map(|it| Target { node: it.node.as_str(), queue: it.name.as_str() });
        self.queues.unique_reach_ms(target)
    }

    /// Stages a dead letter for something of `origin`'s that is in no queue, such as samples that
    /// a database will never take.
    #[cfg(feature = "full")]
    #[doc(hidden)]
    pub fn add_dead_letter(
        &mut self,
        origin: &NodeName,
        attributes: &Attributes,
        body: &[u8],
    ) -> Result<(), Error> {
        self.tick();
        self.with_encoded(attributes, |node, prefix| {
            let queue = crate::QueueName::dead_letters();
            let target = Target { node: "", queue: queue.as_str() };
            let mut envelope = node.queues.new_envelope(target, None, node.wall());
            envelope.origin = origin.as_str();
            SendOptions::default().add_extras(&mut envelope, prefix.len());
            node.queues.add_dead_letter(&envelope, [prefix, body])
        })
    }

    /// A mark for [`last_sent_since`](Self::last_sent_since). Take it before the sends that it is
    /// for, in the same mount.
    #[cfg(feature = "full")]
    pub fn producer_mark(&self) -> u64 {
        self.queues.producer_mark()
    }

    /// Like [`last_sent`](Self::last_sent), but zero means that the producer has had nothing
    /// accepted since the `mark`, and `None` that the node may have forgotten.
    #[cfg(feature = "full")]
    pub fn last_sent_since(&self, producer: u64, mark: u64) -> Option<u64> {
        self.queues.last_sent_since(producer, mark)
    }

    /// The number of the producer's last accepted send, or zero if the node knows of none. A hub
    /// forgets the producer that sent longest ago when its table is full.
    pub fn last_sent(&self, producer: u64) -> u64 {
        self.queues.last_sent(producer)
    }

    /// Starts a message whose body comes in chunks. It takes its place in the queue when it is
    /// finished, and holds up no others meanwhile. It cannot be unique, or part of a transaction.
    pub fn begin_upload(
        &mut self,
        address: &Address,
        options: &SendOptions,
        body_bytes: u32,
    ) -> Result<Upload, Error> {
        if options.transaction.is_some() {
            return Err(Error::Invalid(Argument::UploadOptions));
        }
        #[cfg(feature = "full")]
        if options.is_unique {
            return Err(Error::Invalid(Argument::UploadOptions));
        }
        self.with_attributes(
            options,
            #[inline(always)]
            |node, prefix| {
                let mut found = NodeName::default();
                let (lane, envelope) =
                    node.address_message(address, &mut found, options, prefix)?;
                let (way, bytes) = (
                    node.links.way(lane, &node.queues),
                    body_bytes.saturating_add(prefix.len() as u32),
                );
                let mut upload =
                    node.queues.begin_upload(lane, &envelope, bytes, options.sequence, &way)?;
                node.write_upload(&mut upload, prefix).map(|()| upload)
            },
        )
    }

    /// Writes the next chunk of a body.
    pub fn write_upload(&mut self, upload: &mut Upload, chunk: &[u8]) -> Result<(), Error> {
        self.queues.store.write_draft(&mut upload.draft, chunk)
    }

    /// Stages a message whose body is all written. If this fails, try again or abandon it.
    pub fn finish_upload(&mut self, upload: &mut Upload) -> Result<(), Error> {
        let way = self.links.way(upload.lane, &self.queues);
        self.queues.finish_upload(upload, &way)?;
        self.links.nudge(upload.lane);
        Ok(())
    }

    /// Gives up an unfinished message.
    pub fn abandon_upload(&mut self, mut upload: Upload) {
        self.queues.store.end_draft(&mut upload.draft);
    }

    #[inline(always)]
    pub(super) fn destination<'t>(
        &self,
        address: &'t Address,
        found: &'t mut NodeName,
    ) -> Result<Target<'t>, Error> {
        if address.journal { Err(Error::WrongQueue) } else { self.target(address, found) }
    }

    fn address_message<'t>(
        &mut self,
        address: &'t Address,
        found: &'t mut NodeName,
        options: &SendOptions,
        attributes: &[u8],
    ) -> Result<(u32, Envelope<'t>), Error> {
        let target = self.destination(address, found)?;
        self.tick();
        let express = FULL
            && options.express
            && options.transaction.is_none()
            && self.queues.store.keeps_express();
        let offset = u32::from(options.priority.level()) | if express { EXPRESS_LANE } else { 0 };
        let lane = self.links.lane_for(target, offset, &mut self.queues)?;
        let mut envelope = self.queues.new_envelope(target, options.time_to_live_ms, self.wall());
        if FULL {
            options.add_extras(&mut envelope, attributes.len());
        }
        Ok((lane, envelope))
    }

    /// Calls `send` with the encoded attributes.
    #[inline(always)]
    fn with_attributes<T>(
        &mut self,
        options: &SendOptions,
        send: impl FnOnce(&mut Self, &[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !FULL {
            let is_plain = options.id.is_none()
                && options.attributes.is_none()
                && options.time_to_reach_queue_ms.is_none()
                && options.requests() == 0;
            return if is_plain { send(self, &[]) } else { Err(Error::Unsupported) };
        }
        match options.attributes {
            _ if options.notify != Notify::default()
                && options.attributes.is_none_or(|it| it.notify.is_empty()) =>
            {
                Err(Error::Attributes)
            }
            Some(attributes) => self.with_encoded(attributes, send),
            None => send(self, &[]),
        }
    }

    /// Apart, so that a message with no attributes does not pay for the buffer.
    #[inline(never)]
    fn with_encoded<T>(
        &mut self,
        attributes: &Attributes,
        send: impl FnOnce(&mut Self, &[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (reply_to, notify) =
            (self.in_full(attributes.reply_to)?, self.in_full(attributes.notify)?);
        if notify.starts_with("PRIVATE=") || notify.starts_with("PUBLIC=") {
            return Err(Error::Attributes);
        }
        let attributes =
            Attributes { reply_to: &reply_to, notify: &notify, notice: None, ..*attributes };
        // Most are short, and clearing the whole buffer would cost more than encoding them.
        let mut short = [0; 128];
        let mut buffer;
        let encoded = match attributes.encode(&mut short) {
            Ok(encoded) => encoded,
            Err(_) => {
                buffer = [0; Attributes::BYTES_MAX];
                attributes.encode(&mut buffer)?
            }
        };
        send(self, encoded)
    }

    /// An address, unless it is empty, in a form that means the same on every node.
    fn in_full(&self, text: &str) -> Result<String<ADDRESS_BYTES_MAX>, Error> {
        let mut full = String::new();
        if !text.is_empty() {
            let address = text.parse::<Address>().ok().filter(|address| !address.journal);
            let mut address = address.ok_or(Error::Attributes)?;
            if address.host == Host::Here {
                address.host = Host::Named(self.name().clone());
            }
            write!(full, "{address}").map_err(|_| Error::Attributes)?;
        }
        Ok(full)
    }
}
