//! A client's sends, and its transaction.

use bytes::BytesMut;
use postroad_client::wire::{self, Response, Target};
use postroad_client::{ErrorKind, Sent};
use postroad_core::history::RecordOptions;
use postroad_core::{
    Address, Attributes, Consumer, Error, MessageId, Node, Priority, Receipt, SendOptions,
    Sequence, Transaction,
};

use postroad_std::system_random;

use super::fault::{Fault, resolve};
use super::gate::User;

const KEY_BYTES_MAX: usize = 255;

pub(super) struct Sending {
    /// Where the sends go, or why they cannot. With `None` they are samples.
    target: Result<Option<(Address, SendOptions<'static>)>, Fault>,
    attributes: Vec<u8>,
    /// The time of day that the target's time to live was worked out from, if it was.
    pub expires_ms: Option<u64>,
    /// `None` if the client has not said, or one was refused and the rest are to be ignored.
    pub next: Option<Sequence>,
    pub next_id: MessageId,
    /// The last send with a key was refused.
    pub has_refused_once: bool,
    /// Sends that are staged and not yet answered.
    accepted: u32,
    /// The client's transaction, or why it was aborted.
    transaction: Option<Result<Transaction, Fault>>,
}

impl Default for Sending {
    fn default() -> Self {
        let target = Err(Fault::invalid("the send has no address"));
        Self {
            target,
            attributes: Vec::new(),
            expires_ms: None,
            next: None,
            next_id: MessageId::new(system_random(), 1),
            has_refused_once: false,
            accepted: 0,
            transaction: None,
        }
    }
}

impl Sending {
    pub fn answer(&mut self, output: &mut BytesMut) {
        if self.accepted > 0 {
            wire::put(
                output,
                &Response::Accepted { count: std::mem::take(&mut self.accepted) },
                &[],
            );
        }
    }

    pub fn aim(&mut self, node: &Node, target: &Target, attributes: &[u8]) {
        attributes.clone_into(&mut self.attributes);
        if target.address == wire::HISTORY {
            self.target = Ok(None);
            return;
        }
        self.target = resolve(node, target.address).and_then(|address| {
            let mut options = SendOptions::default();
            options.priority = Priority::new(target.priority)
                .ok_or_else(|| Fault::invalid("a priority is 0 to 7"))?;
            options.time_to_live_ms = target.time_to_live_ms;
            options.time_to_reach_queue_ms = target.time_to_reach_queue_ms;
            (options.discard_expired, options.express) = (target.discard_expired, target.express);
            (options.journal, options.notify) = (target.journal, target.notify);
            Ok(Some((address, options)))
        });
    }

    /// Has the sends that follow refused.
    pub fn forbid(&mut self, fault: Fault) {
        self.target = Err(fault);
    }

    pub fn send(
        &mut self,
        node: &mut Node,
        body: &[u8],
        output: &mut BytesMut,
    ) -> Result<(), Error> {
        match (&self.transaction, self.next) {
            (Some(Err(_)), _) | (None, None) => {}
            (&Some(Ok(transaction)), _) => {
                if let Err(fault) = self.stage(node, body, None, Some(transaction)) {
                    self.doom(node, fault)?;
                }
            }
            (None, Some(next)) => match self.stage(
                node,
                body,
                Some(next).filter(|it| it.producer != wire::UNNUMBERED),
                None,
            ) {
                Ok(_) => {
                    self.next = Some(Sequence { number: next.number.saturating_add(1), ..next });
                    self.accepted += 1;
                }
                Err(fault) => {
                    self.next = None;
                    self.answer(output);
                    fault.tell(output)?;
                }
            },
        }
        Ok(())
    }

    /// Stages a message unless the user has sent one to that queue with that key.
    pub fn send_once(
        &mut self,
        node: &mut Node,
        (user, key): (Option<&User>, &str),
        body: &[u8],
        transaction: Option<Transaction>,
    ) -> Result<Sent, Fault> {
        let target = self.target.as_ref().map_err(Fault::clone)?.as_ref();
        let unfit = || {
            Fault::invalid(
                "an idempotency key is 1 to 255 bytes, and is not for an express message",
            )
        };
        let (address, options) = target.filter(|it| !it.1.express).ok_or_else(unfit)?;
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
            return Err(unfit());
        }
        let (mut sent, mut options) = (Sent::default(), *options);
        options.is_unique = true;
        options.transaction = transaction;
        let key = (user.map_or("", |it| &it.name), key);
        (sent.id, sent.is_repeat) = self.put(node, address, options, |node, options| {
            node.send_with_key(key, address, options, self.expires_ms, body)
        })?;
        Ok(sent)
    }

    /// Stages a message or a write of samples, and returns the id that a message has.
    pub fn stage(
        &mut self,
        node: &mut Node,
        body: &[u8],
        sequence: Option<Sequence>,
        transaction: Option<Transaction>,
    ) -> Result<MessageId, Fault> {
        let id = self.next_id;
        let Some((address, options)) = self.target.as_ref().map_err(Fault::clone)? else {
            if transaction.is_some() {
                return Err(Fault::invalid("samples cannot be part of a transaction"));
            }
            let mut options = RecordOptions::default();
            options.sequence = sequence;
            return node
                .retry(|node| node.record_encoded(body, &options))
                .map(|()| id)
                .map_err(|error| Fault::recording(node, error));
        };
        let mut options = *options;
        (options.id, options.sequence, options.transaction) = (Some(id), sequence, transaction);
        self.next_id = id.next();
        self.put(node, address, options, |node, options| node.send(address, options, body))
            .map(|()| id)
    }

    fn put<T>(
        &self,
        node: &mut Node,
        address: &Address,
        options: SendOptions,
        send: impl Fn(&mut Node, &SendOptions) -> Result<T, Error>,
    ) -> Result<T, Fault> {
        let attributes =
            (!self.attributes.is_empty()).then(|| Attributes::decode(&self.attributes));
        let mut options = options;
        options.attributes = attributes.as_ref();
        node.retry(|node| send(node, &options)).map_err(|error| match error {
            Error::InTransaction if options.is_unique => {
                let cause = "an open transaction has sent with that idempotency key; try again";
                Fault::Refused(ErrorKind::Full, format!("{address}: {cause}"))
            }
            _ => Fault::about(node, address, error),
        })
    }

    pub fn open(&mut self, node: &mut Node, consumer: Consumer) -> Result<(), Error> {
        self.abort(node);
        match node.retry(|node| node.begin_transaction(consumer)) {
            Ok(transaction) => self.transaction = Some(Ok(transaction)),
            Err(error) => self.doom(node, error.into())?,
        }
        Ok(())
    }

    /// The open transaction, if there is one, or why it was aborted.
    pub fn transaction(&self) -> Result<Option<Transaction>, Fault> {
        self.transaction.clone().transpose()
    }

    /// Acknowledges messages, now or at the transaction's commit.
    pub fn acknowledge(&self, node: &mut Node, mut receipts: &[Receipt]) -> Result<(), Fault> {
        while let [first, ..] = receipts {
            let done = match self.transaction()? {
                Some(transaction) => node.retry(|node| node.enlist(transaction, first)).map(|()| 1),
                None => node.retry(|node| node.acknowledge_first(receipts)),
            };
            receipts = &receipts[done?..];
        }
        Ok(())
    }

    pub fn commit(&mut self, node: &mut Node, sequence: Sequence) -> Result<(), Fault> {
        let mut transaction = self.transaction.take().unwrap_or(Err(Error::Aborted.into()))?;
        let result =
            node.retry_briefly(|node| node.commit_transaction(&mut transaction, Some(sequence)));
        let Some(result) = result.transpose() else {
            self.transaction = Some(Ok(transaction));
            return Err(Fault::Postponed);
        };
        match result {
            Err(Error::Storage) => Err(Error::Storage.into()),
            // What has been decided is finished in the background, whatever held it up.
            _ if transaction.is_committed() => Ok(()),
            _ => {
                node.abort_transaction(transaction);
                Ok(result?)
            }
        }
    }

    pub fn abort(&mut self, node: &mut Node) {
        if let Some(Ok(transaction)) = self.transaction.take() {
            node.abort_transaction(transaction);
        }
    }

    /// Aborts the transaction, and keeps the cause for the client's next question.
    pub fn doom(&mut self, node: &mut Node, fault: Fault) -> Result<(), Error> {
        if let Fault::Fatal(error) = fault {
            return Err(error);
        }
        self.abort(node);
        self.transaction = Some(Err(fault));
        Ok(())
    }
}
