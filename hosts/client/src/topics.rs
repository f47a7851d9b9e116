//! Publishing to topics, and subscribing to them.

use std::time::Duration;

use postroad_protocol::Command;
use postroad_protocol::topics::SESSION_PREFIX;

use crate::{Client, Error, MessageId, Pipeline, SendOptions, SessionInfo, wire};

/// How to publish.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// The node keeps the publication for later subscribers. An empty one clears what it has kept.
    pub retain: bool,
    /// How long the publication may wait for a subscriber.
    pub time_to_live: Option<Duration>,
    /// What the publication is about. MQTT calls this correlation data.
    pub correlation_id: String,
    /// Names and values. To MQTT they are user properties, but for `content-type` and `response-topic`.
    pub headers: Vec<(String, String)>,
}

impl PublishOptions {
    fn for_send(&self, topic: &str) -> SendOptions {
        let mut options = SendOptions::default();
        options.time_to_live = self.time_to_live;
        options.correlation_id.clone_from(&self.correlation_id);
        options.headers.clone_from(&self.headers);
        options.for_topic(topic, self.retain)
    }
}

/// A session that subscribes to topics. Its messages are [received](Client::receive) and acknowledged as
/// those of any queue are.
#[derive(Clone, Debug)]
pub struct Subscription {
    address: String,
}

impl Subscription {
    /// The address to receive from.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The session's name.
    pub fn session(&self) -> &str {
        &self.address[SESSION_PREFIX.len()..]
    }
}

fn owned(filters: &[&str]) -> Vec<String> {
    filters.iter().map(|filter| (*filter).to_owned()).collect()
}

impl Client {
    /// Publishes once, even if the connection is lost midway. When this returns, the publication is
    /// durable for every persistent session and every rule that it matches.
    pub async fn publish(&mut self, topic: &str, payload: &[u8]) -> Result<MessageId, Error> {
        self.publish_with(topic, payload, &PublishOptions::default()).await
    }

    /// Like [`publish`](Self::publish), with options.
    pub async fn publish_with(
        &mut self,
        topic: &str,
        payload: &[u8],
        options: &PublishOptions,
    ) -> Result<MessageId, Error> {
        self.send_with(wire::TOPICS, payload, &options.for_send(topic)).await
    }

    /// Publishes many payloads to one topic, with many in flight.
    pub fn publisher(&mut self, topic: &str, options: &PublishOptions) -> Pipeline<'_> {
        self.pipeline(wire::TOPICS, &options.for_send(topic))
    }

    /// Subscribes for as long as this connection lasts. Once that is lost, a receive is
    /// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound), so that no gap goes unnoticed.
    pub async fn subscribe(&mut self, filters: &[&str]) -> Result<Subscription, Error> {
        self.open_subscription(None, filters).await
    }

    /// Subscribes the user's session of this name, which is made if it is new. It gathers messages until
    /// it is deleted, whether or not anyone is connected. Clients that name the same one share them.
    pub async fn subscribe_as(
        &mut self,
        session: &str,
        filters: &[&str],
    ) -> Result<Subscription, Error> {
        self.open_subscription(Some(session.to_owned()), filters).await
    }

    async fn open_subscription(
        &mut self,
        session: Option<String>,
        filters: &[&str],
    ) -> Result<Subscription, Error> {
        let name: String =
            self.command(Command::Subscribe { session, filters: owned(filters) }, true).await?;
        Ok(Subscription { address: format!("{SESSION_PREFIX}{name}") })
    }

    /// Ends some subscriptions of a session, which keeps the messages that it has.
    pub async fn unsubscribe(&mut self, session: &str, filters: &[&str]) -> Result<(), Error> {
        self.command(
            Command::Unsubscribe { session: session.to_owned(), filters: owned(filters) },
            true,
        )
        .await
    }

    /// The user's own sessions, or all of them for one that may read the status.
    pub async fn sessions(&mut self) -> Result<Vec<SessionInfo>, Error> {
        self.command(Command::Sessions, true).await
    }

    /// Ends a session, and returns how many messages it had. It is the caller's own unless `user` says
    /// whose, which needs the permission `admin`.
    pub async fn delete_session(
        &mut self,
        session: &str,
        user: Option<&str>,
    ) -> Result<u64, Error> {
        let command =
            Command::DeleteSession { session: session.to_owned(), user: user.map(str::to_owned) };
        self.command(command, false).await
    }
}
