//! Recording samples, with the next write being made while the node syncs the last.

use bytes::Bytes;
use postroad_core::history::Sample;
use postroad_protocol::{Refusal, SampleEncoder, SendOptions, wire};

use super::client::{Channels, REPLY_TIMEOUT, in_doubt};
use super::{Client, Outgoing, Reply, Request};

const WRITES_IN_FLIGHT_MAX: usize = 8;

/// Records many samples. They are durable once [`finish`](Self::finish) returns. After an error, any
/// of them may have been recorded. Dropping an unfinished recorder closes its client's session.
pub(crate) struct Recorder<'c> {
    client: &'c mut Client,
    channels: Channels,
    encoder: SampleEncoder,
    writes_in_flight: usize,
}

impl<'c> Recorder<'c> {
    pub(super) fn new(client: &'c mut Client) -> Result<Self, Refusal> {
        let channels = client.take_channels()?;
        let encoder = SampleEncoder::new(client.body_bytes_max());
        Ok(Self { client, channels, encoder, writes_in_flight: 0 })
    }

    /// Adds samples, and waits only if too many writes are in flight.
    pub async fn record(&mut self, mut samples: &[Sample<'_>]) -> Result<(), Refusal> {
        while !samples.is_empty() {
            let (count, write) = self.encoder.encode(samples)?;
            let body = Bytes::copy_from_slice(write);
            let messages = vec![Outgoing { body, options: SendOptions::default(), key: None }];
            self.channels.submit(Request::Send { address: wire::HISTORY.to_owned(), messages });
            self.writes_in_flight += 1;
            self.wait_for_writes(WRITES_IN_FLIGHT_MAX).await?;
            samples = &samples[count..];
        }
        Ok(())
    }

    /// Waits until every sample is durable.
    pub async fn finish(mut self) -> Result<(), Refusal> {
        self.wait_for_writes(0).await?;
        self.client.channels = Some(self.channels);
        Ok(())
    }

    async fn wait_for_writes(&mut self, in_flight_max: usize) -> Result<(), Refusal> {
        while self.writes_in_flight > in_flight_max {
            let reply = self.channels.next_reply(REPLY_TIMEOUT).await.map_err(in_doubt)?;
            if let Reply::Sent { refusal: Some(refusal), .. } = reply {
                return Err(refusal);
            }
            self.writes_in_flight -= 1;
        }
        Ok(())
    }
}
