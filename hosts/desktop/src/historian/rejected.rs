//! Samples that the database or a sink will never take become dead letters, as CSV.

use postroad_core::{Attributes, Error, Headers, Node};
use postroad_formats::CsvWriter;
use postroad_sql::{Database, DatabaseError, Owned, Rejection};

/// With no more text than this, a dead letter fits in a message even when it is escaped.
const LETTER_TEXT_BYTES_MAX: usize = 512 * 1024;
const CAUSE_BYTES_MAX: usize = 2000;

/// Samples of one source that were rejected for one cause, as the body of a dead letter.
pub(super) struct RejectedSamples {
    source: String,
    cause: String,
    samples: usize,
    body: Vec<u8>,
}

fn weight(sample: &Owned) -> usize {
    let sample = sample.sample();
    let text =
        if let postroad_core::history::Value::Text(text) = sample.value { text.len() } else { 0 };
    64 + sample.point.len() + text
}

/// Takes the database's rejections and those of sinks, and leaves a copy in its table `rejected`.
pub(super) fn collect(
    database: &mut dyn Database,
    mut rejections: Vec<Rejection>,
) -> Result<Vec<RejectedSamples>, DatabaseError> {
    let mut letters = Vec::new();
    rejections.extend(database.rejections().map(std::mem::take).unwrap_or_default());
    for Rejection { source, mut cause, samples } in rejections {
        cause.truncate(cause.floor_char_boundary(CAUSE_BYTES_MAX));
        let mut bytes = 0;
        let fits = |sample: &Owned, _: &Owned| {
            bytes += weight(sample);
            bytes < LETTER_TEXT_BYTES_MAX || std::mem::take(&mut bytes) == 0
        };
        for samples in samples.chunk_by(fits) {
            let mut body = Vec::new();
            let mut writer = CsvWriter::new(&mut body);
            samples.iter().try_for_each(|sample| writer.write(&sample.sample()))?;
            writer.flush().map(|()| drop(writer))?;
            database.reject(&source, &body, &cause)?;
            letters.push(RejectedSamples {
                source: source.clone(),
                cause: cause.clone(),
                samples: samples.len(),
                body,
            });
        }
    }
    if !letters.is_empty() {
        database.commit()?;
    }
    Ok(letters)
}

impl RejectedSamples {
    /// A store that has no room for the dead letter holds nothing up, since the database has a copy.
    pub fn make_dead_letter(&self, node: &mut Node) -> Result<(), Error> {
        let Self { source, cause, samples, body } = self;
        let mut attributes = Attributes::default();
        let headers = [("cause", &**cause)];
        attributes.label = "samples that a database rejected";
        attributes.headers = Headers::new(&headers);
        let origin = source.parse().unwrap_or_default();
        let place = match node.retry(|node| node.add_dead_letter(&origin, &attributes, body)) {
            Ok(()) => "a dead letter".to_owned(),
            Err(Error::Storage) => return Err(Error::Storage),
            Err(error) => format!("only in its table `rejected` ({error})"),
        };
        tracing::error!(
            "{samples} samples of {source} are rejected for good, and are {place}: {cause}"
        );
        Ok(())
    }
}
