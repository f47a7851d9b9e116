//! The node's end of a bridge, which is a client like any other.

use std::time::{Duration, Instant};

use postroad_broker::Settlement;
use postroad_core::GiveUp;
use postroad_protocol::wire::ReceiveMode;
use postroad_protocol::{ErrorKind, MessageFilter, Refusal};

use super::pump::{Outcome, SinkError, Source};
use crate::budget::Budget;
use crate::in_process::{Client, Connector, Incoming, Outgoing, Receive};
use crate::reactor::Origin;

/// A bridge that is idle checks its other end this often.
const WAIT: Duration = Duration::from_secs(3);

/// A message under a lease that lasts as long as the bridge's session.
pub(super) struct Leased {
    pub message: Incoming,
    pub taken_at: Instant,
}

impl Leased {
    pub fn has_expired(&self) -> bool {
        let time_to_live = self.message.header().time_to_live_ms.map(Duration::from_millis);
        time_to_live.is_some_and(|left| left <= self.taken_at.elapsed())
    }
}

pub(super) struct Queue {
    connector: Connector,
    address: String,
    batch_max: usize,
    client: Option<Client>,
}

impl Queue {
    pub fn new(connector: Connector, address: &str, batch_max: usize) -> Self {
        Self { connector, address: address.to_owned(), batch_max, client: None }
    }

    async fn client(&mut self) -> Result<&mut Client, Refusal> {
        if let Some(ref mut client) = self.client {
            return Ok(client);
        }
        let mut origin = Origin::new(format!("the bridge of {}", self.address), true);
        origin.channel.is_internal = true;
        // The pump holds only a few batches, so they need no other bound.
        let budget = Budget::new(usize::MAX);
        Ok(self.client.insert(self.connector.connect(origin, None, budget).await?))
    }

    /// Sends each message unless its key has been sent, and adds the outcome of each durable one.
    pub async fn send(
        &mut self,
        messages: Vec<Outgoing>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let address = self.address.clone();
        let mut sent = Vec::new();
        let sending = async {
            let client = self.client().await?;
            if messages.is_empty() && !address.contains(['/', '=', '\\', ';']) {
                client.queue(&address).await?;
            }
            client.send_each(&address, messages, &mut sent).await
        };
        let result = sending.await;
        outcomes.extend(sent.iter().map(|_| Outcome::Taken));
        let Err(Refusal { kind, message }) = result else { return Ok(()) };
        self.client = None;
        match kind {
            ErrorKind::TooLarge | ErrorKind::Invalid | ErrorKind::Exists => {
                Err(SinkError::Permanent(message))
            }
            _ => Err(SinkError::Transient(message)),
        }
    }
}

impl Source for Queue {
    type Item = Leased;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<Leased>, String> {
        let receive = Receive {
            queue: self.address.clone(),
            count: self.batch_max,
            wait: if may_wait { WAIT } else { Duration::ZERO },
            filter: MessageFilter::default(),
            mode: ReceiveMode::Lease { lease_ms: u64::MAX },
        };
        let client = self.client().await.map_err(|refusal| refusal.message)?;
        let batch = client.receive(receive).await.map_err(|refusal| refusal.message)?;
        let taken_at = Instant::now();
        Ok(batch.messages.into_iter().map(|message| Leased { message, taken_at }).collect())
    }

    async fn acknowledge(&mut self, done: Vec<(Leased, Outcome)>) -> Result<(), String> {
        if done.is_empty() {
            return Ok(());
        }
        let mut taken = Vec::new();
        let mut rejected = Vec::new();
        let mut expired = Vec::new();
        for (Leased { message, .. }, outcome) in &done {
            match outcome {
                Outcome::Taken => taken.push(message.receipt),
                Outcome::Rejected(cause) | Outcome::Skipped(cause) => {
                    rejected.push((message.receipt, cause.clone()))
                }
                Outcome::Expired => expired.push(message.receipt),
            }
        }
        // A receipt is good in any session, and a take that was given up has closed the last.
        self.client.take_if(|client| !client.is_connected());
        let settling = async {
            let client = self.client().await?;
            client.settle(Settlement::Acknowledge(None), taken).await?;
            for (receipt, explanation) in rejected {
                let reject = Settlement::GiveUp { holder: None, how: GiveUp::Reject, explanation };
                match client.settle(reject, vec![receipt]).await {
                    // The lease went with the last session, so the message is offered again.
                    Err(refusal) if refusal.kind == ErrorKind::NotFound => {}
                    settled => settled?,
                }
            }
            // The node expires a message that is released too late, rather than give it again.
            client.settle(Settlement::Release, expired).await
        };
        settling.await.map_err(|refusal| refusal.message)
    }

    fn reset(&mut self) {
        self.client = None;
    }
}
