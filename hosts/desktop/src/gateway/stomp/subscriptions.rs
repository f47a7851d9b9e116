//! SUBSCRIBE, UNSUBSCRIBE, ACK and NACK.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use postroad_broker::{
    AckMode, Answer, DeliveryName, DeliveryTag, Outcome, RequestError, Subscribe, SubscriptionId,
};
use postroad_formats::stomp::Frame;
use postroad_protocol::text::decode_receipt;
use postroad_protocol::topics::SESSION_PREFIX;

use super::Version;
use super::headers::{self, Destination, NAME_BYTES_MAX, QUEUE_PREFIX, required};
use super::transactions::Transactions;
use crate::gateway::Context;

/// What a subscription's MESSAGE frames need to know of it.
pub(super) struct Subscription {
    /// The client's name for the subscription.
    pub name: String,
    pub source: Source,
    /// The client is Apache.NMS.Stomp, or presents itself as that does.
    pub is_nms: bool,
}

/// Where a subscription's messages come from.
pub(super) enum Source {
    /// The queue of this destination.
    Queue(String),
    /// A session that subscribes to topics. It ends with the subscription, unless the client named it.
    Topics { session: String, is_durable: bool },
}

/// The name that the client has for a session that outlasts it, as Artemis or ActiveMQ takes that.
fn durable_name<'f>(frame: &'f Frame) -> Option<&'f str> {
    frame.header("durable-subscription-name").or(frame.header("activemq.subscriptionName"))
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_id: HashMap<SubscriptionId, Subscription>,
    hasher: RandomState,
}

impl Subscriptions {
    /// A name always gives the same id, so STOMP 1.1 can answer for a subscription that has ended.
    fn id_of(&self, name: &str) -> SubscriptionId {
        SubscriptionId(self.hasher.hash_one(name))
    }

    /// A subscription that the broker has.
    pub fn get(&self, id: SubscriptionId) -> &Subscription {
        &self.by_id[&id]
    }

    pub fn subscribe(
        &mut self,
        frame: &Frame,
        version: Version,
        context: &mut Context,
    ) -> Result<(), RequestError> {
        let invalid = |cause| Err(RequestError::invalid(cause));
        let name = required(frame, "id")?;
        let destination = headers::destination(frame)?;
        let id = self.id_of(name);
        let mut ack = match frame.header("ack") {
            None | Some("auto") => AckMode::Auto,
            Some("client") => AckMode::Cumulative,
            Some("client-individual") => AckMode::Individual,
            Some(_) => return invalid("ack is auto, client or client-individual"),
        };
        let prefetch = frame.header("prefetch-count").or(frame.header("activemq.prefetchSize"));
        let prefetch = match prefetch.map(str::parse) {
            None => None,
            Some(Ok(0)) => Some(usize::MAX),
            Some(Ok(count)) => Some(count),
            Some(Err(_)) => return invalid("prefetch-count is a number of messages"),
        };
        if frame.header("selector").is_some_and(|selector| !selector.is_empty()) {
            return invalid("selectors are not supported; use a queue for each kind");
        }
        if frame.header("browser").is_some_and(|browser| browser.eq_ignore_ascii_case("true")) {
            return invalid("a subscription cannot browse; use HTTP or `postroad browse`");
        }
        if name.len() > NAME_BYTES_MAX || self.by_id.contains_key(&id) {
            return invalid("a subscription's id is at most 255 bytes, and is not in use");
        }
        let (queue, source) = match destination {
            Destination::Queue(queue) => {
                (queue.to_owned(), Source::Queue(format!("{QUEUE_PREFIX}{queue}")))
            }
            Destination::Topic(filter) => {
                let named = durable_name(frame);
                let session = context.stage.open_subscription(
                    context.session,
                    named,
                    &[filter.to_owned()],
                )?;
                if named.is_none() && ack == AckMode::Auto {
                    ack = AckMode::None;
                }
                (
                    format!("{SESSION_PREFIX}{session}"),
                    Source::Topics { session, is_durable: named.is_some() },
                )
            }
        };
        let queue = &queue;
        let answers_by_id = version == Version::V1_1;
        context
            .stage
            .subscribe(context.session, &Subscribe { id, queue, ack, prefetch, answers_by_id })?;
        let subscription = Subscription {
            name: name.to_owned(),
            source,
            is_nms: frame.header("activemq.maximumPendingMessageLimit").is_some(),
        };
        self.by_id.insert(id, subscription);
        Ok(())
    }

    pub fn unsubscribe(
        &mut self,
        frame: &Frame,
        transactions: &mut Transactions,
        context: &mut Context,
    ) -> Result<(), RequestError> {
        let name = required(frame, "id")?;
        let id = self.id_of(name);
        let Some(ended) = self.by_id.remove(&id) else {
            return Err(RequestError::invalid(format!("there is no subscription '{name:.60}'")));
        };
        context.stage.unsubscribe(context.session, id);
        if ended.is_nms {
            transactions.end_nms_session(id, context);
        }
        if let Source::Topics { session, is_durable } = &ended.source
            && (!is_durable || durable_name(frame) == Some(session))
        {
            context.stage.delete_session(context.session, None, session)?;
        }
        Ok(())
    }

    /// Acts on an ACK or a NACK.
    pub fn answer(
        &self,
        frame: &Frame,
        version: Version,
        transactions: &Transactions,
        context: &mut Context,
    ) -> Result<(), RequestError> {
        let delivery = self.delivery_name(frame, version)?;
        let transaction = transactions.of_frame(frame)?;
        let outcome = match (frame.command, frame.header("requeue")) {
            ("ACK", _) => Outcome::Acknowledge,
            (_, Some("false")) if transaction.is_some() => {
                return Err(RequestError::invalid("requeue:false cannot be in a transaction"));
            }
            (_, Some("false")) => Outcome::Reject,
            _ => Outcome::Release,
        };
        let explanation = frame.header("explanation").unwrap_or_default();
        context
            .stage
            .answer(context.session, &Answer { delivery, outcome, explanation, transaction })
    }

    fn delivery_name(&self, frame: &Frame, version: Version) -> Result<DeliveryName, RequestError> {
        let name = match version {
            Version::V1_1 => {
                let subscription = self.id_of(required(frame, "subscription")?);
                let id = required(frame, "message-id")?.parse().ok();
                id.map(|id| DeliveryName::MessageId(subscription, id))
            }
            Version::V1_2 => decode_receipt(required(frame, "id")?)
                .map(|(receipt, number)| DeliveryName::Tag(DeliveryTag { receipt, number })),
        };
        name.ok_or_else(|| {
            RequestError::invalid(
                "no such message is unacknowledged; in STOMP 1.2, id is the MESSAGE's ack header",
            )
        })
    }
}
