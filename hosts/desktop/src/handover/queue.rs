//! The node's end of a bridge, which is a client like any other.

use std::time::{Duration, Instant};

use postroad_client::wire::Request;
use postroad_client::{Client, Error, ErrorKind, Message, ReceiveOptions, SendOptions};

use super::carry::{Fate, Source, Trouble};
use crate::lobby::{Lobby, Origin};

/// A bridge that is idle checks its other end this often.
const WAIT: Duration = Duration::from_secs(3);

/// A message under a lease that lasts as long as the bridge's connection.
pub(super) struct Leased {
    pub message: Message,
    pub taken: Instant,
}

impl Leased {
    pub fn has_lapsed(&self) -> bool {
        self.message.time_to_live().is_some_and(|left| left <= self.taken.elapsed())
    }
}

pub(super) struct Queue {
    lobby: Lobby,
    address: String,
    most: usize,
    client: Option<Client>,
}

impl Queue {
    pub fn new(lobby: Lobby, address: &str, most: usize) -> Self {
        Self { lobby, address: address.to_owned(), most, client: None }
    }

    async fn client(&mut self) -> Result<&mut Client, Error> {
        let origin = Origin::own(format!("the bridge of {}", self.address));
        Ok(match &mut self.client {
            Some(client) => client,
            absent => absent.insert(self.lobby.enter(&origin, None).await?),
        })
    }

    /// Sends each message unless its key has been sent, and adds the fate of each durable one.
    pub async fn send(
        &mut self,
        messages: &[(&str, &[u8], &SendOptions)],
        fates: &mut Vec<Fate>,
    ) -> Result<(), Trouble> {
        let address = self.address.clone();
        let sending = async {
            let client = self.client().await?;
            if messages.is_empty() && !address.contains(['/', '=', '\\']) {
                client.queue(&address).await?;
            }
            let (sent, refusal) = client.send_each_once(&address, messages).await?;
            fates.extend(sent.iter().map(|_| Fate::Taken));
            refusal.map_or(Ok(()), Err)
        };
        sending.await.map_err(|error| {
            self.client = None;
            match error.kind() {
                ErrorKind::TooLarge | ErrorKind::Invalid | ErrorKind::Exists => {
                    Trouble::Restart(error.to_string())
                }
                _ => Trouble::Wait(error.to_string()),
            }
        })
    }
}

impl Source for Queue {
    type Item = Leased;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<Leased>, String> {
        let (mut options, address) = (ReceiveOptions::default(), self.address.clone());
        (options.count, options.lease) = (self.most, Duration::MAX);
        options.wait = Some(if may_wait { WAIT } else { Duration::ZERO });
        let messages = async { self.client().await?.receive(&address, &options).await }.await;
        let (messages, taken) = (messages.map_err(|error| error.to_string())?, Instant::now());
        Ok(messages.into_iter().map(|message| Leased { message, taken }).collect())
    }

    async fn acknowledge(&mut self, done: Vec<(Leased, Fate)>) -> Result<(), String> {
        // A receipt is good on any connection, and a take that was given up has closed the last.
        self.client.take_if(|client| !done.is_empty() && !client.is_connected());
        let mut receipts =
            [Request::Acknowledge, Request::Reject, Request::Release].map(|it| (it, Vec::new()));
        for (Leased { message, .. }, fate) in &done {
            let at = match fate {
                Fate::Taken => 0,
                Fate::Rejected(_) => 1,
                // The node expires it, rather than give it again.
                Fate::Lapsed => 2,
            };
            receipts[at].1.push(*message.receipt());
        }
        for (request, receipts) in receipts.iter().filter(|it| !it.1.is_empty()) {
            let settled = async { self.client().await?.settle(request, receipts).await }.await;
            settled.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.client = None;
    }
}
