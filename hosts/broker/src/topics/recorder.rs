//! Turning publications into samples, for the rules that record them.
//!
//! A payload that cannot be read, in whole or in part, becomes a dead letter too. A resend offers
//! that to the rule again, and to no subscriber.

use std::collections::HashMap;

use postroad_core::history::RecordOptions;
use postroad_core::{Error, Node, Prepared, Reservation};
use postroad_formats::payload::{self, PayloadFormat, Readings};
use postroad_protocol::SampleEncoder;
use postroad_protocol::topics::{Publication, TopicsInfo};

use super::WARNING_MS;
use super::announcements::Announcements;
use super::sparkplug::{Observation, Sparkplug};
use crate::RequestError;

/// How many topics have the time of their last arrival remembered.
const ARRIVALS_MAX: usize = 4096;
/// The most of a cause that a dead letter keeps.
const CAUSE_BYTES_MAX: usize = 250;
/// What a dead letter's attributes may have beyond the publication's, and a write beyond its samples.
const EXTRA_BYTES: usize = 320;

/// What is to be staged for one publication.
#[derive(Default)]
pub(super) struct Recording {
    writes: Vec<Vec<u8>>,
    /// Why some of the payload could not be read.
    fault: Option<String>,
    sparkplug: Option<Observation>,
}

fn write(node: &mut Node, encoded: &[u8]) -> Result<(), RequestError> {
    let written = node.retry(|node| node.record_encoded(encoded, &RecordOptions::default()));
    written.map_err(|error| RequestError::for_samples(node, error))
}

impl Recording {
    pub fn add_to(&self, wanted: &mut Reservation, message: &Prepared) {
        if let Some(write) = self.writes.last() {
            wanted.add(write.len() + EXTRA_BYTES);
        }
        let is_birth = self.sparkplug.as_ref().is_some_and(Observation::is_birth);
        for _ in 0..usize::from(self.fault.is_some()) + usize::from(is_birth) {
            wanted.add(message.bytes() + EXTRA_BYTES);
        }
    }

    /// Stages the first writes of a payload that has too many samples for one. A sample that is
    /// recorded twice is kept once, so these need not be in the publication's commit.
    pub fn stage_all_but_last(&self, node: &mut Node) -> Result<(), RequestError> {
        self.writes.iter().rev().skip(1).rev().try_for_each(|encoded| write(node, encoded))
    }
}

#[derive(Default)]
pub(super) struct Recorder {
    pub sparkplug: Sparkplug,
    /// The time that each topic's last publication was given, in nanoseconds.
    arrivals: HashMap<Box<str>, i64>,
    /// How many of those were left when the old ones were last forgotten.
    arrivals_kept: usize,
    unreadable: u64,
    /// When a payload last could not be read, with its topic and the cause.
    last_fault: Option<(u64, String)>,
}

impl Recorder {
    /// The time of samples that have none of their own: when their first node took them. Two of one
    /// topic in one millisecond are a nanosecond apart, or the second would replace the first.
    fn arrival_ns(&mut self, topic: &str, sent_ms: u64) -> i64 {
        let time_ns = i64::try_from(sent_ms).unwrap_or(i64::MAX).saturating_mul(1_000_000);
        if let Some(last_ns) = self.arrivals.get_mut(topic) {
            let is_same_ms =
                last_ns.checked_sub(time_ns).is_some_and(|ns| (0..999_999).contains(&ns));
            *last_ns = if is_same_ms { last_ns.saturating_add(1) } else { time_ns };
            return *last_ns;
        }
        if self.arrivals.len() >= ARRIVALS_MAX.max(2 * self.arrivals_kept) {
            self.arrivals
                .retain(|_, last_ns| *last_ns >= time_ns && *last_ns - time_ns < 1_000_000);
            self.arrivals_kept = self.arrivals.len();
        }
        self.arrivals.insert(topic.into(), time_ns);
        time_ns
    }

    /// Reads a publication's payload. Nothing is staged.
    pub fn read(
        &mut self,
        node: &mut Node,
        format: &PayloadFormat,
        publication: &Publication,
        message: &Prepared,
    ) -> Result<Recording, RequestError> {
        let mut recording = Recording::default();
        let topic = publication.topic;
        let payload = message.body;
        // An empty payload clears a retained value, and says nothing of a measurement.
        if payload.is_empty() {
            return Ok(recording);
        }
        let sent_ms = message.sent_ms.or_else(|| node.prepare().sent_ms).unwrap_or(0);
        let mut readings = Readings::new(self.arrival_ns(topic, sent_ms));
        match format {
            PayloadFormat::Number => payload::read_number(topic, payload, &mut readings),
            PayloadFormat::Json(times) => payload::read_json(topic, payload, times, &mut readings),
            PayloadFormat::LineProtocol => payload::read_lines(payload, &mut readings),
            PayloadFormat::Sparkplug { .. } => {
                recording.sparkplug =
                    self.sparkplug.read(node, publication, payload, &mut readings)?;
            }
        }
        recording.fault = readings.fault().map(str::to_owned);
        let mut encoder = SampleEncoder::new(node.body_bytes_max() as usize);
        let samples = readings.samples();
        let mut rest = &samples[..];
        while !rest.is_empty() {
            let (count, encoded) = encoder.encode(rest)?;
            recording.writes.push(encoded.to_vec());
            rest = &rest[count..];
        }
        Ok(recording)
    }

    /// Stages a recording, in room that has been reserved. If it is refused, nothing has been staged.
    pub fn stage(
        &mut self,
        node: &mut Node,
        recording: Recording,
        publication: &Publication,
        message: &Prepared,
        announcements: &mut Announcements,
    ) -> Result<(), RequestError> {
        if let Some(encoded) = recording.writes.last() {
            write(node, encoded)?;
        }
        if let Some(cause) = recording.fault {
            self.keep(
                node,
                &cause[..cause.floor_char_boundary(CAUSE_BYTES_MAX)],
                publication,
                message,
            )?;
        }
        if let Some(observation) = recording.sparkplug {
            self.sparkplug.stage(node, observation, message, announcements)?;
        }
        Ok(())
    }

    fn keep(
        &mut self,
        node: &mut Node,
        cause: &str,
        publication: &Publication,
        message: &Prepared,
    ) -> Result<(), Error> {
        let kept =
            Publication { explanation: cause, is_only_for_history: true, ..publication.clone() };
        let mut attributes = Vec::new();
        kept.encode(&mut attributes)?;
        node.copy_to_dead_letters(&Prepared {
            attributes: &attributes,
            time_to_live_ms: None,
            ..*message
        })?;
        self.unreadable += 1;
        self.last_fault =
            Some((node.running_ms(), format!("{:.100?}: {cause}", publication.topic)));
        Ok(())
    }

    /// Adds the figures to a status, and returns a warning if a payload lately could not be read.
    pub fn describe(&self, info: &mut TopicsInfo, now_ms: u64) -> Option<String> {
        info.unreadable = self.unreadable;
        info.rebirths = self.sparkplug.rebirths();
        let (_, last) =
            self.last_fault.as_ref().filter(|(at_ms, _)| now_ms - at_ms < WARNING_MS)?;
        Some(format!(
            "payloads that could not be read as samples, and are dead letters: {}; the last was of {last}",
            self.unreadable
        ))
    }
}
