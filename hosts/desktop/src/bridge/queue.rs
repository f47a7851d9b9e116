//! The node's end of a bridge, which is a client like any other.

use std::time::{Duration, Instant};

use postroad_client::wire::Request;
use postroad_client::{Client, Error, ErrorKind, Message, ReceiveOptions, SendOptions};

use super::pump::{Outcome, SinkError, Source};
use crate::reactor::{InProcessConnector, Origin};

/// A bridge that is idle checks its other end this often.
const WAIT: Duration = Duration::from_secs(3);

/// A message under a lease that lasts as long as the bridge's connection.
pub(super) struct Leased {
    pub message: Message,
    pub taken_at: Instant,
}

impl Leased {
    pub fn has_expired(&self) -> bool {
        self.message.time_to_live().is_some_and(|left| left <= self.taken_at.elapsed())
    }
}

pub(super) struct Queue {
    connector: InProcessConnector,
    address: String,
    batch_max: usize,
    client: Option<Client>,
}

impl Queue {
    pub fn new(connector: InProcessConnector, address: &str, batch_max: usize) -> Self {
        Self { connector, address: address.to_owned(), batch_max, client: None }
    }

    async fn client(&mut self) -> Result<&mut Client, Error> {
        let mut origin = Origin::new(format!("the bridge of {}", self.address), true);
        origin.channel.is_internal = true;
        Ok(match &mut self.client {
            Some(client) => client,
            absent => absent.insert(self.connector.connect(&origin, None).await?),
        })
    }

    /// Sends each message unless its key has been sent, and adds the outcome of each durable one.
    pub async fn send(
        &mut self,
        messages: &[(&str, &[u8], &SendOptions)],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let address = self.address.clone();
        let sending = async {
            let client = self.client().await?;
            if messages.is_empty() && !address.contains(['/', '=', '\\']) {
                client.queue(&address).await?;
            }
            let (sent, refusal) = client.send_each_once(&address, messages).await?;
            outcomes.extend(sent.iter().map(|_| Outcome::Taken));
            refusal.map_or(Ok(()), Err)
        };
        sending.await.map_err(|error| {
            self.client = None;
            match error.kind() {
                ErrorKind::TooLarge | ErrorKind::Invalid | ErrorKind::Exists => {
                    SinkError::Permanent(error.to_string())
                }
                _ => SinkError::Transient(error.to_string()),
            }
        })
    }
}

impl Source for Queue {
    type Item = Leased;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<Leased>, String> {
        let mut options = ReceiveOptions::default();
        let address = self.address.clone();
        options.count = self.batch_max;
        options.lease = Duration::MAX;
        options.wait = Some(if may_wait { WAIT } else { Duration::ZERO });
        let messages = async { self.client().await?.receive(&address, &options).await }.await;
        let messages = messages.map_err(|error| error.to_string())?;
        let taken_at = Instant::now();
        Ok(messages.into_iter().map(|message| Leased { message, taken_at }).collect())
    }

    async fn acknowledge(&mut self, done: Vec<(Leased, Outcome)>) -> Result<(), String> {
        // A receipt is good on any connection, and a take that was given up has closed the last.
        self.client.take_if(|client| !done.is_empty() && !client.is_connected());
        let mut taken = Vec::new();
        let mut rejected = Vec::new();
        let mut expired = Vec::new();
        for (Leased { message, .. }, outcome) in &done {
            match outcome {
                Outcome::Taken => taken.push(*message.receipt()),
                Outcome::Rejected(_) => rejected.push(*message.receipt()),
                Outcome::Expired => expired.push(*message.receipt()),
            }
        }
        // The node expires a message that is released too late, rather than give it again.
        let requests = [
            (Request::Acknowledge, taken),
            (Request::Reject, rejected),
            (Request::Release, expired),
        ];
        for (request, receipts) in requests.iter().filter(|(_, receipts)| !receipts.is_empty()) {
            let settled = async { self.client().await?.settle(request, receipts).await }.await;
            settled.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.client = None;
    }
}
