//! Queues in vectors, to test each part of history with no node.

extern crate std;

use std::collections::BTreeMap;
use std::string::String;
use std::vec::Vec;

use super::packer::Packer;
use super::port::*;
use super::{Batch, Extent, Forward, Row, Sample, Series, Value};
use crate::deadline::Deadline;
use crate::format::encode;
use crate::format::history::{HEAD_BYTES_MAX, Head, HistoryRecord};
use crate::ids::LaneId;
use crate::{Error, NodeName, PeerId, Sequence};

/// Every destination shares one queue, whose lanes start here. The inbox's lanes start at zero.
pub const QUEUE: OutgoingQueue = OutgoingQueue { id: crate::ids::QueueId(60), is_connected: false };

struct Stored {
    arrival: Arrival,
    sender: String,
    body: Vec<u8>,
}

/// All that is added counts as committed at once.
#[derive(Default)]
pub struct FakePort {
    pub now: u64,
    pub clock_offset_ms: Option<u64>,
    pub is_connected: bool,
    pub is_relayed: bool,
    /// The node that the messages added from now on come from.
    pub sender: &'static str,
    name: NodeName,
    messages: BTreeMap<(u32, u64), Stored>,
    last_numbers: BTreeMap<u32, u64>,
    log: Vec<Vec<u8>>,
}

impl FakePort {
    /// The heads of the messages in a lane.
    pub fn heads(&self, lane: LaneId) -> Vec<Head<'_>> {
        let messages = self.messages.range((lane.0, 0)..(lane.0 + 1, 0));
        messages.map(|(_, stored)| Head::take(&mut &stored.body[..]).unwrap()).collect()
    }

    pub fn records(&self) -> impl Iterator<Item = HistoryRecord<'_>> {
        self.log.iter().map(|bytes| crate::format::take_record(&mut &bytes[..]).unwrap())
    }

    /// Puts a message in the inbox.
    pub fn receive(&mut self, lane: usize, head: &Head) {
        self.add(&Addition::to_inbox(lane, head, &[])).unwrap();
    }

    fn push(&mut self, lane: u32, stored: Stored) {
        let last = self.last_numbers.entry(lane).or_default();
        *last += 1;
        self.messages.insert((lane, *last), stored);
    }

    fn get(&self, message: &Message) -> &Stored {
        &self.messages[&(message.lane().0, message.number())]
    }
}

pub fn settings() -> Forward {
    Forward { to: "HEAD.OFFICE".parse().unwrap(), ..Forward::default() }
}

/// The head of a message with one sample.
pub fn head_at(time: i64) -> Head<'static> {
    Head { extent: Extent { from: time, to: time, samples: 1 }, ..Head::default() }
}

/// Samples at the times from zero up, which do not compress well.
pub fn samples(count: i64) -> Vec<Sample<'static>> {
    let noise = |time: i64| Value::Integer(time.wrapping_mul(0x1E37_79B9_7F4A_7C15).swap_bytes());
    (0..count).map(|time| Sample::new("point", time, noise(time))).collect()
}

pub fn packer() -> Packer<'static> {
    let rows = std::vec![Row::default(); 128].leak();
    let series = std::vec![Series::default(); 4].leak();
    Packer::new(Batch::new(rows, series, std::vec![0; 64].leak()), std::vec![0; 4096].leak())
}

#[rustfmt::skip]
impl Port for FakePort {
    type Delivery = (LaneId, u64);

    fn now(&self) -> u64 { self.now }
    fn own_name(&self) -> &NodeName { &self.name }
    fn clock_offset_ms(&self) -> Option<u64> { self.clock_offset_ms }
    fn undoubted_clock_offset_ms(&self) -> Option<u64> { self.clock_offset_ms }
    fn end_of_lifetime(&self, start: u64, ms: u64) -> Deadline { Deadline::at(start + ms) }
    fn mounts(&self) -> u32 { 1 }
    fn epoch(&self) -> u64 { 77 }
    fn commits(&self) -> u64 { 0 }
    fn is_on_files(&self) -> bool { true }
    fn can_queue_in_memory(&self) -> bool { true }
    fn capacity_bytes(&self) -> u64 { 1 << 30 }
    fn body_bytes_max(&self) -> u32 { 1 << 20 }
    fn has_staged(&self) -> bool { false }
    fn has_housekeeping(&self) -> bool { false }
    fn reserve(&self) -> Result<(), Error> { Ok(()) }
    fn spend_budget(&mut self) -> Result<(), Error> { Ok(()) }
    fn is_repeat(&self, _: Option<Sequence>) -> Result<bool, Error> { Ok(false) }
    fn await_transactions(&mut self) -> Result<(), Error> { Ok(()) }
    fn inbox_lane(&self, which: usize) -> Option<LaneId> { Some(LaneId(which as u32)) }
    fn outgoing_totals(&mut self, _: &NodeName) -> Result<QueueTotals, Error> { Ok(QueueTotals::default()) }
    fn find_staged(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error> { self.find(lane, from) }
    fn load(&mut self, _: &Message) -> Result<bool, Error> { Ok(true) }
    fn load_if_intact(&mut self, _: &Message) -> Result<bool, Error> { Ok(true) }
    fn is_queued(&self, message: &Message) -> bool { self.messages.contains_key(&(message.lane().0, message.number())) }
    fn arrival(&self, message: &Message) -> Result<Arrival, Error> { Ok(self.get(message).arrival) }
    fn sender(&self, message: &Message) -> Result<&str, Error> { Ok(&self.get(message).sender) }
    fn delivery(&self, message: &Message) -> Result<(LaneId, u64), Error> { Ok((message.lane(), message.number())) }
    fn make_lane(&mut self, _: &NodeName, priority: Priority) -> Result<LaneId, Error> { Ok(QUEUE.lane(priority)) }
    fn next_hop(&mut self, _: &NodeName) -> Option<PeerId> { None }
    fn is_relayed(&mut self, _: &NodeName) -> bool { self.is_relayed }
    fn quota_bytes_toward(&self, _: &NodeName) -> Option<u64> { None }
    fn next_reset(&mut self) -> Option<PeerReset> { None }
    fn end_reset(&mut self, _: PeerId) {}
    fn next_lost(&mut self) -> Option<super::port::LostSamples> { None }
    fn end_lost(&mut self, _: LaneId) {}
    fn set_destinations(&mut self, _: Option<&NodeName>, _: Option<&NodeName>) {}
    fn set_database_stalled(&mut self, _: bool) {}

    fn log(&mut self, record: &HistoryRecord) {
        let mut bytes = [0; 256];
        let length = encode(record, &mut bytes).unwrap();
        self.log.push(bytes[..length].to_vec());
    }

    fn outgoing_queue(&mut self, _: &NodeName) -> Option<OutgoingQueue> {
        Some(OutgoingQueue { is_connected: self.is_connected, ..QUEUE })
    }

    fn lane_state(&self, lane: LaneId) -> LaneState {
        let held = self.messages.range((lane.0, 0)..(lane.0 + 1, 0));
        LaneState {
            messages: held.clone().count() as u64,
            body_bytes: held.clone().map(|(_, stored)| stored.body.len() as u64).sum(),
            start: 1,
            first_untransmitted: 1,
            end: self.last_numbers.get(&lane.0).map_or(0, |last| last + 1),
            has_unoffered: held.count() > 0,
        }
    }

    fn add(&mut self, addition: &Addition) -> Result<(), Error> {
        let first_lane = if addition.to.is_empty() { 0 } else { QUEUE.id.first_lane().0 };
        let time = addition.queued_at.unwrap_or(self.now);
        let arrival = Arrival { time, serial: self.last_numbers.values().sum() };
        let body = [addition.head.encode(&mut [0; HEAD_BYTES_MAX]), addition.payload].concat();
        self.push(first_lane + addition.class.index() as u32, Stored { arrival, sender: self.sender.into(), body });
        Ok(())
    }

    fn find(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error> {
        let first = self.messages.range((lane.0, from)..(lane.0 + 1, 0)).next();
        Ok(first.map(|(key, stored)| Message::fake(lane, key.1, stored.body.len() as u32)))
    }

    fn read_body(&mut self, message: &Message, offset: u32, into: &mut [u8]) -> Result<(), Error> {
        into.copy_from_slice(&self.get(message).body[offset as usize..][..into.len()]);
        Ok(())
    }

    fn remove(&mut self, message: &Message, _: Removal) -> Result<(), Error> {
        self.messages.remove(&(message.lane().0, message.number())).unwrap();
        Ok(())
    }

    fn move_to(&mut self, message: &Message, lane: LaneId) -> Result<(), Error> {
        let stored = self.messages.remove(&(message.lane().0, message.number())).unwrap();
        self.push(lane.0, stored);
        Ok(())
    }
}
