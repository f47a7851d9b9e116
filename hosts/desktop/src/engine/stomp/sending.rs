//! SEND, and transactions.

use std::time::{Duration, SystemTime};

use postroad_client::wire::{self, Request};
use postroad_client::{ErrorKind, MessageId, SendOptions};
use postroad_core::{Consumer, Error, Transaction};
use postroad_formats::stomp::Frame;

use super::answers::Answer;
use super::message::{PRIORITIES_ABOVE_OURS, mark_bytes};
use super::{Call, PREFIX, Stomp};
use crate::engine::Engine;
use crate::engine::fault::Fault;
use crate::properties;

const TRANSACTIONS_MAX: usize = 16;
/// The longest name of a transaction or of a subscription.
pub(super) const NAME_BYTES_MAX: usize = 255;

pub(in crate::engine) struct Open {
    name: String,
    transaction: Transaction,
    has_sent: bool,
    pub(super) answers: Vec<Answer>,
}

impl Open {
    pub(super) fn has_answer_for(&self, subscription: u64) -> bool {
        self.answers.iter().any(|it| it.subscription == subscription)
    }
}

fn options_in(frame: &Frame) -> Result<SendOptions, String> {
    let mut options = SendOptions::default();
    // NMS marks each message so, and leaves out a priority of 4, which is its default.
    if frame.header("NMSXDeliveryMode").is_some() {
        properties::set(&mut options, "priority", "4")?;
    }
    for (at, (name, value)) in frame.headers.iter().enumerate() {
        let ms = || {
            value
                .parse()
                .map(Duration::from_millis)
                .map_err(|_| format!("{name} is a number of milliseconds"))
        };
        match &**name {
            "destination" | "receipt" | "transaction" | "content-length" | "idempotency-key" => {}
            // A receipt means durable, whatever a client's library sends by default.
            "persistent" => {}
            _ if frame.headers[..at].iter().any(|it| it.0 == *name) => {}
            // As ActiveMQ and RabbitMQ have them.
            "expires" if ms()?.is_zero() => {}
            "expires" => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                options.time_to_live = Some(ms()?.saturating_sub(now));
            }
            "expiration" => options.time_to_live = Some(ms()?),
            "priority" if PRIORITIES_ABOVE_OURS.contains(&&**value) => {
                properties::set(&mut options, name, "7")?;
                options.headers.push((name.to_string(), value.to_string()));
            }
            "priority" => {
                properties::set(&mut options, name, value).map_err(|_| "priority is 0 to 9")?;
            }
            "reply-to" | "notify" => {
                properties::set(&mut options, name, value.strip_prefix(PREFIX).unwrap_or(value))?;
            }
            _ if properties::set(&mut options, name, value)? => {}
            _ => options.headers.push((name.to_string(), value.to_string())),
        }
    }
    Ok(options)
}

impl Call<'_> {
    fn find_transaction(&self, name: &str) -> Result<usize, Fault> {
        let at = self.stomp.transactions.iter().position(|it| it.name == name);
        at.ok_or_else(|| Fault::invalid(format!("no transaction '{name:.60}' is open")))
    }

    /// The place among the connection's transactions of the one that the frame is part of.
    pub(super) fn transaction(&self) -> Result<Option<usize>, Fault> {
        self.frame.header("transaction").map(|it| self.find_transaction(it)).transpose()
    }
}

impl Engine<'_, '_> {
    pub(super) fn stomp_send(&mut self, call: &mut Call) -> Result<MessageId, Fault> {
        let (address, options) = (call.address()?, options_in(call.frame).map_err(Fault::invalid)?);
        if address == wire::HISTORY {
            return Err(Fault::invalid("samples are written over HTTP, in line protocol"));
        }
        let (target, attributes) =
            options.target(address).map_err(|error| Fault::invalid(error.to_string()))?;
        let attributes = mark_bytes(call.frame, attributes, self.node.body_bytes_max() as usize)?;
        self.permit(call, &Request::Target(target), &attributes)?;
        let transaction = call.transaction()?.map(|at| {
            let open = &mut call.stomp.transactions[at];
            open.has_sent = true;
            open.transaction
        });
        let (session, body) = (&mut call.stomp.session, call.frame.body);
        session.sending.aim(&self.node, &target, &attributes);
        match call.frame.header("idempotency-key") {
            Some(key) => {
                let key = (session.user.as_ref(), key);
                let expires = call.frame.header("expires").and_then(|it| it.parse().ok());
                session.sending.expires_ms = expires.filter(|ms| *ms != 0);
                session.sending.send_once(&mut self.node, key, body, transaction).map(|it| it.id)
            }
            None => session.sending.stage(&mut self.node, body, None, transaction),
        }
    }

    pub(super) fn stomp_begin(&mut self, call: &mut Call) -> Result<(), Fault> {
        // NMS never ends the transaction of a session that it closes, so the oldest idle one gives way.
        let all = &mut call.stomp.transactions;
        if all.len() == TRANSACTIONS_MAX
            && call.stomp.has_nms_unsubscribed
            && let Some(at) = all.iter().position(|it| !it.has_sent && it.answers.is_empty())
        {
            self.node.abort_transaction(all.remove(at).transaction);
        }
        let (name, held) = (call.need("transaction")?, call.stomp.transactions.len());
        if name.len() > NAME_BYTES_MAX || call.find_transaction(name).is_ok() {
            return Err(Fault::invalid(
                "a transaction's name is at most 255 bytes, and is not in use",
            ));
        }
        if held == TRANSACTIONS_MAX {
            let cause =
                format!("the connection is at its limit of {TRANSACTIONS_MAX} transactions");
            return Err(Fault::Refused(ErrorKind::Full, cause));
        }
        self.allow_transaction(call.stomp.session.user.as_ref(), held)?;
        let transaction = self.node.retry(|node| node.begin_transaction(call.consumer))?;
        call.stomp.transactions.push(Open {
            name: name.to_owned(),
            transaction,
            has_sent: false,
            answers: Vec::new(),
        });
        Ok(())
    }

    pub(super) fn stomp_end(&mut self, call: &mut Call) -> Result<(), Fault> {
        let at = call.find_transaction(call.need("transaction")?)?;
        let open = call.stomp.transactions.remove(at);
        if call.frame.command == "ABORT" {
            self.stomp_abort(call.stomp, call.consumer, open);
            return Ok(());
        }
        let Open { mut transaction, answers, .. } = open;
        let mut result = Ok(());
        for Answer { held, subscription, is_ack } in answers {
            call.stomp.remember(subscription, held.receipt);
            if !is_ack {
                self.node.release(call.consumer, &held.receipt);
            } else if result.is_ok() {
                result = self.node.retry(|node| node.enlist(transaction, &held.receipt));
            }
        }
        let result = result.and_then(|()| {
            self.node.retry_briefly(|node| node.commit_transaction(&mut transaction, None))
        });
        if result == Ok(None) {
            call.stomp.transactions.push(Open { transaction, answers: Vec::new(), ..open });
            call.is_postponed = true;
            return Ok(());
        }
        // What has been decided is finished in the background, whatever held it up.
        if transaction.is_committed() && result != Err(Error::Storage) {
            return Ok(());
        }
        self.node.abort_transaction(transaction);
        Ok(result.map(drop)?)
    }

    pub(super) fn stomp_abort(&mut self, stomp: &mut Stomp, consumer: Consumer, open: Open) {
        self.node.abort_transaction(open.transaction);
        stomp.hold_again(open.answers).iter().for_each(|it| self.node.release(consumer, it));
    }
}
