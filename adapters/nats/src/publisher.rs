//! Publishing to a stream.

use std::error::Error as _;
use std::time::SystemTime;

use async_nats::Subject;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;

use crate::connection::Connection;
use crate::published::{Published, SIGNATURE, Search};
use crate::{Endpoint, Error, Headers};

/// A message for a stream.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// Within its duplicate window, the stream keeps one message for each id.
    pub id: String,
    /// Tells a message that is published again by mistake from one that is sent again on purpose.
    pub number: u64,
    /// The message's headers.
    pub headers: Headers,
    /// The message's body.
    pub body: Bytes,
}

/// What a stream has said of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The stream has the message, from this attempt or an earlier one.
    Stored,
    /// The stream will never take the message, for this reason.
    Rejected(String),
}

/// Publishes to one subject.
pub struct Publisher {
    connection: Connection,
    endpoint: Endpoint,
    subject: Subject,
    signature: String,
}

/// Tells a final answer from an error after which the message must be published again.
fn verdict_of(answer: Result<PublishAck, PublishError>) -> Result<Verdict, Error> {
    let error = match answer {
        // A cluster gives no sequence for a repeat whose first copy is not committed, and may be lost.
        Ok(PublishAck { sequence: 0, .. }) => {
            return Err(Error::new("an earlier copy is in doubt"));
        }
        Ok(_) => return Ok(Verdict::Stored),
        Err(error) => error,
    };
    let said = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    match (error.kind(), said.map(jetstream::Error::error_code)) {
        (PublishErrorKind::MaxPayloadExceeded, _)
        | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM))
        | (_, Some(ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM)) => {
            Ok(Verdict::Rejected(error.to_string()))
        }
        _ => Err(Error::new(error)),
    }
}

impl Publisher {
    /// Connects, and [checks](Self::check). `signature` tells its messages from other publishers'.
    pub async fn connect(endpoint: &Endpoint, signature: &str) -> Result<Self, Error> {
        let connection = Connection::open(endpoint).await?;
        let subject = endpoint.subject.as_str().into();
        let publisher = Self {
            connection,
            endpoint: endpoint.clone(),
            subject,
            signature: signature.to_owned(),
        };
        publisher.check().await?;
        Ok(publisher)
    }

    /// Checks that the stream is there, and can tell a repeat.
    pub async fn check(&self) -> Result<(), Error> {
        let stream = self.connection.stream(&self.endpoint).await?;
        let config = &stream.cached_info().config;
        let Endpoint { subject, stream, .. } = &self.endpoint;
        if stream.is_some()
            && self.connection.guard(self.connection.stream_with(subject)).await? != config.name
        {
            return Err(Error(format!("{subject} is not a subject of the stream {}", config.name)));
        }
        if config.no_ack || config.duplicate_window.is_zero() {
            let cause = "must acknowledge messages, and have a duplicate window";
            return Err(Error(format!("the stream {} {cause}", config.name)));
        }
        Ok(())
    }

    /// Finds out which of the publisher's latest messages the stream has. The messages in doubt were
    /// all published after `since`, if that is known.
    pub async fn read_back(
        &self,
        published: &mut Published,
        since: Option<SystemTime>,
    ) -> Result<(), Error> {
        let stream = &self.connection.stream(&self.endpoint).await?;
        let search = Search { stream, subject: &self.subject, signature: &self.signature };
        let found = self.connection.guard(search.update(published, since)).await;
        found.map_err(|error| Error(format!("cannot read back what was published: {error}")))
    }

    /// Publishes the messages in order, and adds each verdict as it comes. After an error, the
    /// messages that have no verdict may or may not be stored.
    pub async fn publish(
        &self,
        messages: impl Iterator<Item = Outgoing>,
        verdicts: &mut Vec<Verdict>,
    ) -> Result<(), Error> {
        let work = async {
            let mut answers = Vec::new();
            for Outgoing { id, number, headers: Headers(mut headers), body } in messages {
                headers.insert(NATS_MESSAGE_ID, id);
                headers.insert(SIGNATURE, format!("{}-{number}", self.signature));
                let context = &self.connection.context;
                let subject = self.subject.clone();
                match context.publish_with_headers(subject, headers, body).await {
                    Ok(answer) => answers.push(Ok(answer)),
                    Err(error) => answers.push(Err(verdict_of(Err(error))?)),
                }
            }
            for answer in answers {
                verdicts.push(match answer {
                    Ok(answer) => verdict_of(answer.await)?,
                    Err(verdict) => verdict,
                });
            }
            Ok(())
        };
        self.connection.guard(work).await
    }
}
