//! Putting samples into writes, each of which is sent to [`wire::HISTORY`] as a message is.

use postroad_core::Error;
use postroad_core::history::{
    BATCH_TEXT_BYTES_MAX, Batch, Row, SAMPLES_MAX, Sample, Series, Value,
};

use crate::{ErrorKind, Refusal, wire};

/// What the node adds to a write.
const HEAD_BYTES: usize = 256;
/// The most that a sample takes in a write, its name and text aside.
const SAMPLE_BYTES_MAX: usize = 36;

/// Makes writes of samples, and keeps its memory from each to the next.
pub struct SampleEncoder {
    write_bytes_max: usize,
    rows: Vec<Row>,
    series: Vec<Series>,
    text: Vec<u8>,
    write: Vec<u8>,
}

fn text_bytes(sample: &Sample) -> usize {
    let value_bytes = if let Value::Text(text) = sample.value { text.len() } else { 0 };
    sample.point.len() + 2 + value_bytes
}

impl SampleEncoder {
    /// An encoder for a node whose largest message has this size.
    pub fn new(body_bytes_max: usize) -> Self {
        Self {
            write_bytes_max: body_bytes_max.saturating_sub(HEAD_BYTES),
            rows: Vec::new(),
            series: Vec::new(),
            text: Vec::new(),
            write: Vec::new(),
        }
    }

    /// Encodes as many of the first samples as one write takes. Returns how many, and the write.
    pub fn encode(&mut self, samples: &[Sample]) -> Result<(usize, &[u8]), Refusal> {
        let mut samples = &samples[..samples.len().min(SAMPLES_MAX)];
        let text_bytes = samples.iter().map(text_bytes).sum::<usize>().min(BATCH_TEXT_BYTES_MAX);
        self.rows.resize(samples.len(), Row::default());
        self.series.resize(samples.len(), Series::default());
        self.text.resize(text_bytes, 0);
        let most = text_bytes + SAMPLE_BYTES_MAX * samples.len();
        self.write.resize(most.min(self.write_bytes_max), 0);
        let mut batch = Batch::new(&mut self.rows, &mut self.series, &mut self.text);
        loop {
            let count = samples.iter().take_while(|sample| batch.push(sample).is_ok()).count();
            if count == 0 {
                return Err(Refusal::new(ErrorKind::Invalid, wire::SAMPLE_LIMITS));
            }
            match batch.encode(&mut self.write) {
                Ok(length) => return Ok((count, &self.write[..length])),
                Err(Error::TooLarge) if count > 1 => samples = &samples[..count / 2],
                Err(Error::TooLarge) => {
                    let message = "a sample is larger than the node's MESSAGE_SIZE_MAX allows";
                    return Err(Refusal::new(ErrorKind::TooLarge, message));
                }
                Err(error) => return Err(Refusal::new(ErrorKind::Invalid, error.to_string())),
            }
            batch.clear();
        }
    }
}
