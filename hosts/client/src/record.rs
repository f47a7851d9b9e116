//! Recording samples. They go to the node in writes, each of which is sent as a message is.

use std::collections::VecDeque;

use postroad_protocol::SampleEncoder;

use crate::{Client, Error, Pipeline, Sample, SendOptions, wire};

/// Enough that the node has the next write at hand while it syncs.
const WRITES_IN_FLIGHT: usize = 8;

/// Records many samples, in order, without waiting for each.
///
/// They are durable once [`flush`](Self::flush) returns. After an error, the first
/// [`accepted`](Self::accepted) are durable and the rest were not recorded, unless the error's kind
/// is [`ErrorKind::OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
pub struct Recorder<'c> {
    pipeline: Pipeline<'c>,
    encoder: SampleEncoder,
    /// How many samples there are in the first `settled` writes, and up to the end of each since.
    totals: VecDeque<u64>,
    settled: u64,
}

impl Recorder<'_> {
    /// Adds samples. It waits only if too many are in flight.
    pub async fn record(&mut self, mut samples: &[Sample<'_>]) -> Result<(), Error> {
        while !samples.is_empty() {
            let (count, write) = match self.encoder.encode(samples) {
                Ok(encoded) => encoded,
                Err(error) => return self.flush().await.and(Err(error.into())),
            };
            // The writes that an earlier error left unaccepted were given up.
            let in_flight = self.pipeline.in_flight();
            self.totals
                .truncate((self.pipeline.accepted() - self.settled) as usize + in_flight + 1);
            self.totals.push_back(self.totals.back().unwrap_or(&0) + count as u64);
            self.pipeline.send(write).await?;
            self.pipeline.drain(WRITES_IN_FLIGHT).await?;
            self.totals.drain(..(self.pipeline.accepted() - self.settled) as usize);
            self.settled = self.pipeline.accepted();
            samples = &samples[count..];
        }
        Ok(())
    }

    /// Waits until every sample is durable on the node.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.pipeline.flush().await
    }

    /// How many of its samples are known to be durable.
    pub fn accepted(&self) -> u64 {
        self.totals[(self.pipeline.accepted() - self.settled) as usize]
    }
}

impl Client {
    /// Records samples, and returns once they are durable on the node. Up to 16,384 with up to
    /// 256 KiB of names and text are one write, which is taken whole or not at all.
    pub async fn record(&mut self, samples: &[Sample<'_>]) -> Result<(), Error> {
        let mut recorder = self.recorder();
        recorder.record(samples).await?;
        recorder.flush().await
    }

    /// Starts recording many samples.
    pub fn recorder(&mut self) -> Recorder<'_> {
        Recorder {
            encoder: SampleEncoder::new(self.body_bytes_max),
            pipeline: self.pipeline(wire::HISTORY, &SendOptions::default()),
            totals: [0].into(),
            settled: 0,
        }
    }
}
