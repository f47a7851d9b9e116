//! ACK and NACK.
//!
//! A subscription holds what it has been given in the order of delivery, since with `ack:client` an
//! answer is also for all before it. An answer in a transaction takes effect at the COMMIT. An ABORT
//! forgets the answer, and the message is held again in its old place and is not sent again. So it
//! is in ActiveMQ and RabbitMQ, whose clients redeliver to the program themselves.
//!
//! A message's `ack` header is its receipt and the number of the delivery. So an ACK is good
//! whatever has happened to the lease or the subscription, and a late one covers no other message.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use postroad_client::wire::Request;
use postroad_core::{Error, MessageId, Receipt};

use super::subscriptions::Mode;
use super::{Call, Stomp};
use crate::engine::Engine;
use crate::engine::fault::Fault;
use crate::words::{read_receipt, spell_receipt};

/// How many of its last messages a client of STOMP 1.1 can answer again.
const RECENT_MAX: usize = 1024;

/// A message that a subscription has been given.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub receipt: Receipt,
    /// Counts the deliveries on the connection.
    pub number: u64,
}

impl Held {
    pub fn ack_header(&self) -> String {
        spell_receipt(&self.receipt.to_bytes(), self.number as u32)
    }
}

/// An ACK or a NACK of one message, which waits for its transaction to end.
pub(super) struct Answer {
    pub held: Held,
    /// The key of its subscription.
    pub subscription: u64,
    pub is_ack: bool,
}

/// The receipts of messages that are no longer held. STOMP 1.1 names a message only by its id.
#[derive(Default)]
pub(super) struct Recent {
    hasher: RandomState,
    /// Each with the key of its subscription.
    receipts: VecDeque<(u64, Receipt)>,
}

impl Recent {
    /// A small stand-in for a subscription's id.
    pub fn key(&self, subscription: &str) -> u64 {
        self.hasher.hash_one(subscription)
    }
}

/// The message that a frame names.
enum Named {
    /// In this subscription, at this place.
    Held(usize, usize),
    /// Among the answers of this transaction, at this place.
    Answered(usize, usize),
    /// A delivery that is over.
    Past(Receipt),
}

impl Stomp {
    pub(super) fn remember(&mut self, subscription: u64, receipt: Receipt) {
        if self.version == "1.1" {
            let receipts = &mut self.recent.receipts;
            if receipts.len() == RECENT_MAX {
                receipts.pop_front();
            }
            receipts.push_back((subscription, receipt));
        }
    }

    /// Finds the delivery that `is_it` picks by its subscription's key and itself.
    fn find(&self, is_it: impl Fn(u64, &Held) -> bool) -> Option<Named> {
        let held = self.subscriptions.iter().enumerate().find_map(|(at, it)| {
            Some(Named::Held(at, it.held.iter().position(|held| is_it(it.key, held))?))
        });
        held.or_else(|| {
            self.transactions.iter().enumerate().find_map(|(at, open)| {
                let place = open.answers.iter().rposition(|it| is_it(it.subscription, &it.held));
                Some(Named::Answered(at, place?))
            })
        })
    }

    /// Gives back to their subscriptions the messages whose answers were aborted. Returns those
    /// whose subscriptions have ended.
    pub(super) fn hold_again(&mut self, answers: Vec<Answer>) -> Vec<Receipt> {
        let mut left = Vec::new();
        for Answer { held, subscription, .. } in answers.into_iter().rev() {
            // A later subscription may have the same id.
            let mut all = self.subscriptions.iter_mut();
            match all.find(|it| it.key == subscription && it.first_number <= held.number) {
                Some(it) => {
                    let place = it.held.partition_point(|other| other.number < held.number);
                    it.held.insert(place, held);
                }
                None => left.push(held.receipt),
            }
        }
        left
    }
}

impl Call<'_> {
    fn named(&self) -> Result<Named, Fault> {
        let stomp = &*self.stomp;
        let named = if stomp.version == "1.1" {
            let key = stomp.recent.key(self.need("subscription")?);
            self.need("message-id")?.parse().ok().and_then(|id: MessageId| {
                stomp.find(|its, held| its == key && held.receipt.id() == id).or_else(|| {
                    let mut recent = stomp.recent.receipts.iter().rev();
                    recent.find(|it| it.0 == key && it.1.id() == id).map(|it| Named::Past(it.1))
                })
            })
        } else {
            read_receipt(self.need("id")?).map(|(bytes, number)| {
                let receipt = Receipt::from_bytes(&bytes);
                let found =
                    stomp.find(|_, held| held.number as u32 == number && held.receipt == receipt);
                found.unwrap_or(Named::Past(receipt))
            })
        };
        named.ok_or_else(|| {
            Fault::invalid(
                "no such message is unacknowledged; in STOMP 1.2, id is the MESSAGE's ack header",
            )
        })
    }
}

impl Engine<'_, '_> {
    pub(super) fn settle(&mut self, call: &mut Call) -> Result<(), Fault> {
        let (named, transaction) = (call.named()?, call.transaction()?);
        let is_ack = call.frame.command == "ACK";
        let is_final = !is_ack && call.frame.header("requeue") == Some("false");
        if is_final && transaction.is_some() {
            return Err(Fault::invalid("requeue:false cannot be in a transaction"));
        }
        let receipt = match named {
            Named::Held(at, place) => call.stomp.subscriptions[at].held[place].receipt,
            Named::Answered(at, place) => call.stomp.transactions[at].answers[place].held.receipt,
            Named::Past(receipt) => receipt,
        };
        // All that one answer covers are of one queue.
        self.permit(call, &Request::Acknowledge, &receipt.to_bytes())?;
        let stomp = &mut *call.stomp;
        let (subscription, covered): (_, Vec<_>) = match named {
            Named::Held(at, place) => {
                let it = &mut stomp.subscriptions[at];
                let first = if it.mode == Mode::Cumulative { 0 } else { place };
                (it.key, it.held.drain(first..=place).collect())
            }
            Named::Answered(at, place) if transaction == Some(at) => {
                // NMS acknowledges again as it commits. Of two answers that differ, the later counts.
                stomp.transactions[at].answers[place].is_ack = is_ack;
                return Ok(());
            }
            Named::Answered(..) => {
                return Err(Fault::invalid("an open transaction has answered that message"));
            }
            Named::Past(_) if is_ack && transaction.is_some() => return Err(Error::Gone.into()),
            Named::Past(_) if is_ack => {
                return Ok(self.node.retry(|node| node.acknowledge(&receipt))?);
            }
            // The message may be out again, even with this client, and that delivery is another.
            Named::Past(_) => return Ok(()),
        };
        for held in covered {
            let receipt = &held.receipt;
            match transaction {
                Some(at) => {
                    stomp.transactions[at].answers.push(Answer { held, subscription, is_ack });
                    continue;
                }
                None if is_ack => self.node.retry(|node| node.acknowledge(receipt))?,
                None if is_final => self.node.retry(|node| node.reject(receipt))?,
                None => self.node.release(call.consumer, receipt),
            }
            stomp.remember(subscription, *receipt);
        }
        Ok(())
    }
}
