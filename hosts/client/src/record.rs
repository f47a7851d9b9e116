//! Recording samples. They go to the node in writes, each of which is sent as a message is.

use std::collections::VecDeque;

use postroad_core::history::{BATCH_TEXT_BYTES_MAX, Batch, Row, SAMPLES_MAX, Series};

use crate::{Client, Error, ErrorKind, Pipeline, Sample, SendOptions, Value, wire};

/// Enough that the node has the next write at hand while it syncs.
const WRITES_IN_FLIGHT: usize = 8;
/// What the node adds to a write.
const HEAD_BYTES: usize = 256;
/// The most that a sample takes in a write, its name and text aside.
const SAMPLE_BYTES_MAX: usize = 36;

/// Records many samples, in order, without waiting for each.
///
/// They are durable once [`flush`](Self::flush) returns. After an error, the first
/// [`accepted`](Self::accepted) are durable and the rest were not recorded, unless the error's kind
/// is [`ErrorKind::OutcomeUnknown`].
pub struct Recorder<'c> {
    pipeline: Pipeline<'c>,
    write_bytes_max: usize,
    /// How many samples there are in the first `settled` writes, and up to the end of each since.
    totals: VecDeque<u64>,
    settled: u64,
    rows: Vec<Row>,
    series: Vec<Series>,
    text: Vec<u8>,
    encoded: Vec<u8>,
}

impl Recorder<'_> {
    /// Adds samples. It waits only if too many are in flight.
    pub async fn record(&mut self, mut samples: &[Sample<'_>]) -> Result<(), Error> {
        while !samples.is_empty() {
            let (count, length) = match self.encode(samples) {
                Ok(encoded) => encoded,
                Err(error) => return self.flush().await.and(Err(error)),
            };
            // Those that an earlier error left unaccepted were given up.
            let in_flight = self.pipeline.in_flight();
            self.totals
                .truncate((self.pipeline.accepted() - self.settled) as usize + in_flight + 1);
            self.totals.push_back(self.totals.back().unwrap_or(&0) + count as u64);
            self.pipeline.send(&self.encoded[..length]).await?;
            self.pipeline.drain(WRITES_IN_FLIGHT).await?;
            self.totals.drain(..(self.pipeline.accepted() - self.settled) as usize);
            self.settled = self.pipeline.accepted();
            samples = &samples[count..];
        }
        Ok(())
    }

    /// Encodes as many of the first samples as one write takes. Returns how many, and their size.
    fn encode(&mut self, samples: &[Sample]) -> Result<(usize, usize), Error> {
        let mut samples = &samples[..samples.len().min(SAMPLES_MAX)];
        let text_bytes = |sample: &Sample| {
            sample.point.len()
                + 2
                + if let Value::Text(text) = sample.value { text.len() } else { 0 }
        };
        let text_bytes = samples.iter().map(text_bytes).sum::<usize>().min(BATCH_TEXT_BYTES_MAX);
        self.rows.resize(samples.len(), Row::default());
        self.series.resize(samples.len(), Series::default());
        self.text.resize(text_bytes, 0);
        let most = text_bytes + SAMPLE_BYTES_MAX * samples.len();
        self.encoded.resize(most.min(self.write_bytes_max), 0);
        let mut batch = Batch::new(&mut self.rows, &mut self.series, &mut self.text);
        loop {
            let count = samples.iter().take_while(|sample| batch.push(sample).is_ok()).count();
            match batch.encode(&mut self.encoded) {
                _ if count == 0 => return Err(Error::new(ErrorKind::Invalid, wire::SAMPLE_LIMITS)),
                Ok(length) => return Ok((count, length)),
                Err(_) if count > 1 => samples = &samples[..count / 2],
                Err(_) => {
                    let message = "a sample is larger than the node's MESSAGE_SIZE_MAX allows";
                    return Err(Error::new(ErrorKind::TooLarge, message));
                }
            }
            batch.clear();
        }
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
            write_bytes_max: self.body_bytes_max.saturating_sub(HEAD_BYTES),
            pipeline: self.pipeline(wire::HISTORY, &SendOptions::default()),
            totals: [0].into(),
            settled: 0,
            rows: Vec::new(),
            series: Vec::new(),
            text: Vec::new(),
            encoded: Vec::new(),
        }
    }
}
