//! A history database in memory, which follows a node as a host's would.
//!
//! It stands for storage of its own: it outlives its machine's power cuts, position and all.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use postroad_core::history::{Cause, Entry, Extent, Position, Sample, Value};
use postroad_core::{Error, Node, NodeName};

use crate::BatchMemory;

/// A [`Value`] that owns its text. A float is held as its bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Held {
    Float(u64),
    Integer(i64),
    Boolean(bool),
    Text(String),
}

/// A [`Sample`] that owns its name and value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "see Sample")]
pub struct Reading {
    pub point: String,
    pub time: i64,
    pub value: Held,
    pub quality: u32,
}

impl Reading {
    /// A reading of good quality.
    pub fn new(point: &str, time: i64, value: Held) -> Self {
        Self { point: point.into(), time, value, quality: 0 }
    }

    /// A copy of a sample.
    pub fn of(Sample { point, time, value, quality }: Sample) -> Self {
        let value = match value {
            Value::Float(value) => Held::Float(value.to_bits()),
            Value::Integer(value) => Held::Integer(value),
            Value::Boolean(value) => Held::Boolean(value),
            Value::Text(text) => Held::Text(text.into()),
            _ => unreachable!("this version has no other kind of value"),
        };
        Self { point: point.into(), time, value, quality }
    }

    /// The reverse.
    pub fn sample(&self) -> Sample<'_> {
        let value = match &self.value {
            Held::Float(bits) => Value::Float(f64::from_bits(*bits)),
            Held::Integer(value) => Value::Integer(*value),
            Held::Boolean(value) => Value::Boolean(*value),
            Held::Text(text) => Value::Text(text),
        };
        Sample { point: &self.point, time: self.time, value, quality: self.quality }
    }
}

/// A gap that a database has been told of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see Entry::Gap")]
pub struct Gap {
    pub source: String,
    pub destination: String,
    pub extent: Extent,
    pub cause: Cause,
    pub version: u64,
    /// All of its range has been sent again.
    pub is_filled: bool,
}

impl Gap {
    /// Whether a time is in its range.
    pub fn covers(&self, time: i64) -> bool {
        (self.extent.from..=self.extent.to).contains(&time)
    }
}

/// A request that is being served.
#[derive(Clone)]
struct Refill {
    destination: NodeName,
    range: Extent,
    /// The versions of the gaps that it has still to settle.
    gaps: Vec<u64>,
    /// What is still to be sent, by source and version.
    left: BTreeMap<(NodeName, u64), Vec<Reading>>,
}

/// Samples and their versions, by time and point.
type Samples = BTreeMap<(i64, String), (u64, Reading)>;

/// All that a node has recorded or been sent.
#[derive(Clone, Default)]
pub struct Database {
    /// The gaps, in the order that the database heard of them.
    pub gaps: Vec<Gap>,
    /// The times and the size of each message of samples, in order and with any repeats.
    pub messages: Vec<(Extent, usize)>,
    /// How far it has got.
    pub position: Position,
    /// While it is stalled, it follows nothing.
    pub is_stalled: bool,
    dated: BTreeMap<String, Samples>,
    /// By source and boot, as are the offsets that date them.
    undated: BTreeMap<(String, u64), Samples>,
    clocks: BTreeMap<(String, u64), i64>,
    /// The highest version of the node's own samples.
    own_version: u64,
    refills: VecDeque<Refill>,
    /// The source and id of each reset that has been applied.
    resets: BTreeSet<(String, u64)>,
    /// Each deletion's source, point, times and version. The model has no patterns but whole names.
    deletions: Vec<(String, String, Extent, u64)>,
}

thread_local! {
    static BATCH: RefCell<BatchMemory> = RefCell::default();
}

fn put(samples: &mut Samples, version: u64, reading: Reading) {
    let key = (reading.time, reading.point.clone());
    if samples.get(&key).is_none_or(|(held, _)| *held <= version) {
        samples.insert(key, (version, reading));
    }
}

fn parse(name: &str) -> NodeName {
    name.parse().expect("the core has checked it")
}

impl Database {
    /// The dated samples of one source, by time and then point.
    pub fn readings(&self, source: &str) -> Vec<Reading> {
        let samples = self.dated.get(source).into_iter().flat_map(Samples::values);
        samples.map(|(_, reading)| reading.clone()).collect()
    }

    /// A source's samples that still have only their uptime.
    pub fn undated(&self, source: &str) -> Vec<Reading> {
        let boots = self.undated.iter().filter(|((name, _), _)| name == source);
        boots
            .flat_map(|(_, samples)| samples.values().map(|(_, reading)| reading.clone()))
            .collect()
    }

    /// What it has of a source's point at one time.
    pub fn get(&self, source: &str, point: &str, time: i64) -> Option<&Reading> {
        Some(&self.dated.get(source)?.get(&(time, point.into()))?.1)
    }

    /// How many samples have come, repeats included.
    pub fn received(&self) -> u64 {
        self.messages.iter().map(|(extent, _)| extent.samples).sum()
    }

    /// Whether it has all that the node has, and has served every request.
    pub fn is_idle(&self, node: &mut Node) -> bool {
        let end = node.history_end();
        self.refills.is_empty() && node.history_followed().has_reached(&end)
    }

    /// Takes all that is committed, and serves a little of the first request.
    pub(crate) fn follow(&mut self, node: &mut Node) -> Result<(), Error> {
        if self.is_stalled {
            return Ok(());
        }
        match self.take_entries(node).and_then(|()| self.refill(node)) {
            Err(Error::Busy | Error::StoreFull | Error::PeerFull) => Ok(()),
            result => result,
        }
    }

    fn take_entries(&mut self, node: &mut Node) -> Result<(), Error> {
        while let Some(delivery) = node.next_history(&mut self.position)? {
            let mut body = vec![0; delivery.body_bytes() as usize];
            let sender = node.read_body(&delivery, 0, &mut body).and_then(|_| {
                node.properties(&delivery).map(|properties| properties.origin.to_owned())
            });
            self.apply(&body, &sender.expect("it has just been read"), node.name().as_str());
        }
        if node.history_followed() != self.position {
            node.follow_history(self.position)?;
        }
        Ok(())
    }

    fn apply(&mut self, body: &[u8], sender: &str, own: &str) {
        let (entry, extent, readings) = BATCH.with_borrow_mut(|memory| {
            let mut batch = memory.lend();
            let entry = Entry::read(body, sender, &mut batch).expect("a node wrote it");
            (entry, batch.extent(), batch.samples().map(Reading::of).collect::<Vec<_>>())
        });
        match entry {
            Entry::Samples { source, version, boot, .. } => {
                self.messages.push((extent, body.len()));
                if source == own {
                    self.own_version = self.own_version.max(version);
                }
                let samples = match boot {
                    Some(boot) => self.undated.entry((source.into(), boot)).or_default(),
                    None => self.dated.entry(source.into()).or_default(),
                };
                readings.into_iter().for_each(|reading| put(samples, version, reading));
            }
            Entry::Clock { source, boot, offset, .. } => {
                self.clocks.insert((source.into(), boot), offset);
            }
            Entry::Gap { source, destination, extent, cause, version, .. } => {
                if !self.gaps.iter().any(|gap| gap.source == source && gap.version == version) {
                    let source = source.into();
                    let destination = destination.into();
                    let is_filled = false;
                    self.gaps.push(Gap { source, destination, extent, cause, version, is_filled });
                }
            }
            Entry::Filled { source, destination, extent, version, .. } => {
                self.settle(source, destination, extent, version)
            }
            Entry::Request { destination, extent, .. } => self.plan(own, destination, extent),
            Entry::Reset { source, id, version, .. } => {
                if self.resets.insert((source.into(), id)) {
                    let held = self.dated.get_mut(source).into_iter().flat_map(Samples::values_mut);
                    held.filter(|(held, _)| *held > version).for_each(|(held, _)| *held = 0);
                }
            }
            Entry::Delete { source, pattern, extent, version, .. } => {
                self.deletions.push((source.into(), pattern.into(), extent, version));
            }
            other => panic!("the model does not know {other:?}"),
        }
        for (source, point, extent, deleted) in &self.deletions {
            let times = extent.from..=extent.to;
            self.dated.entry(source.clone()).or_default().retain(|(time, name), (version, _)| {
                *version > *deleted || name != point || !times.contains(time)
            });
        }
        for (boot, offset) in &self.clocks {
            for (version, reading) in self.undated.remove(boot).unwrap_or_default().into_values() {
                let reading = Reading { time: reading.time + offset, ..reading };
                put(self.dated.entry(boot.0.clone()).or_default(), version, reading);
            }
        }
    }

    fn settle(&mut self, source: &str, destination: &str, range: Extent, version: u64) {
        for gap in &mut self.gaps {
            gap.is_filled |= (&*gap.source, &*gap.destination) == (source, destination)
                && gap.version == version
                && range.from <= gap.extent.from
                && gap.extent.to <= range.to;
        }
    }

    fn plan(&mut self, own: &str, destination: &str, range: Extent) {
        let mut left = BTreeMap::<_, Vec<_>>::new();
        for (source, samples) in self.dated.iter().filter(|(source, _)| *source != destination) {
            let wanted =
                |(_, reading): &&(u64, Reading)| (range.from..=range.to).contains(&reading.time);
            for (version, reading) in samples.values().filter(wanted) {
                let version = if source == own { self.own_version } else { *version };
                left.entry((parse(source), version)).or_default().push(reading.clone());
            }
        }
        let is_its = |gap: &&Gap| gap.source == own && gap.destination == destination;
        let gaps = self.gaps.iter().filter(is_its).map(|gap| gap.version).collect();
        self.refills.push_back(Refill { destination: parse(destination), range, gaps, left });
    }

    fn refill(&mut self, node: &mut Node) -> Result<(), Error> {
        let Some(Refill { destination, range, gaps, left }) = self.refills.front_mut() else {
            return Ok(());
        };
        if let Some(mut first) = left.first_entry() {
            let (source, version) = first.key();
            let readings = first.get();
            let samples: Vec<_> = readings.iter().map(Reading::sample).collect();
            let sent = node.retry(|node| {
                node.refill_history(destination, (source, *version), &samples, &[])
            })?;
            node.commit()?;
            first.get_mut().drain(..sent);
            if first.get().is_empty() {
                first.remove();
            }
            return Ok(());
        }
        let Some(&version) = gaps.last() else {
            self.refills.pop_front();
            return Ok(());
        };
        node.retry(|node| node.end_refill(destination, *range, version))?;
        node.commit()?;
        gaps.pop();
        let destination = destination.clone();
        let range = *range;
        self.settle(node.name().as_str(), destination.as_str(), range, version);
        Ok(())
    }
}
