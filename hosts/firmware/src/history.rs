//! Recording samples, which the node compresses and forwards to the hub.
//!
//! The device has no time of day, so samples carry its uptime. The node dates them once a gateway has
//! told it the time.

use core::mem::MaybeUninit;

use defmt::{info, unwrap, warn};
use postroad_core::history::{
    Batch, Destination, Forward, RecordOptions, Row, Sample, Series, Value,
};
use postroad_core::{Config, Error, Memory, Sequence, slot};

use crate::{Appliance, HUB, READING_INTERVAL_MS, board, fill, lend, node};

/// Scans are numbered as this producer's writes, so the node remembers the last across restarts.
const PRODUCER: u64 = 2;
/// The interval is short so that a test sees many messages. On a cellular link it would be minutes.
const INTERVAL_MS: u64 = 1000;
/// Beyond this many messages the oldest make way, as a gap. So many of the largest messages take
/// half of the flash.
const BACKLOG_MAX: u64 = 400;
const MESSAGE_BYTES: usize = 1024;

/// Names the hub as the destination of samples.
pub(crate) fn configure(config: &mut Config<'static>) {
    lend! { destinations: [Forward; 1], }
    let hub = &mut destinations[0];
    hub.to = node(HUB);
    hub.interval_ms = Some(INTERVAL_MS);
    hub.backlog_max = Some(BACKLOG_MAX);
    config.forward = destinations;
}

/// Adds history's memory. A message holds as many samples as there are rows, so more rows compress
/// better.
pub(crate) fn lend_memory(memory: &mut Memory<'static>) {
    lend! {
        rows: [Row; 256],
        series: [Series; 16],
        text: [u8; 256],
        buffer: [u8; MESSAGE_BYTES],
        destinations: [Destination; 2],
        spans: [slot::Span; 8],
    }
    memory.history.batch = Batch::new(rows, series, text);
    memory.spans = spans;
    memory.history.buffer = buffer;
    memory.history.destinations = destinations;
}

/// Runs the appliance, with its readings as samples.
pub fn record_history() -> ! {
    let (flash, uart) = board::init();
    let mut appliance = Appliance::new(flash, uart);
    unwrap!(appliance.start());

    let mut next_scan = 0;
    loop {
        if board::milliseconds() >= next_scan {
            next_scan = board::milliseconds() + READING_INTERVAL_MS;
            unwrap!(appliance.scan(board::measure()));
        }
        if !unwrap!(appliance.turn()) {
            cortex_m::asm::wfi();
        }
    }
}

impl Appliance {
    /// Records one scan of the points. A scan that is logged reaches the hub or is in a gap.
    pub fn scan(&mut self, pressure_kpa: u32) -> Result<(), Error> {
        let number = self.node.last_sent(PRODUCER) + 1;
        let mut options = RecordOptions::default();
        options.uptime = true;
        options.sequence = Some(Sequence { producer: PRODUCER, number });
        let uptime = board::milliseconds().cast_signed() * 1_000_000;
        let samples = [
            Sample::new("scan", uptime, Value::Integer(number.cast_signed())),
            Sample::new("pressure", uptime, Value::Float(f64::from(pressure_kpa) / 1000.0)),
            Sample::new("valve", uptime, Value::Boolean(pressure_kpa < 38_250)),
        ];
        match self.node.retry(|node| node.record(&samples, &options)) {
            Ok(()) => {
                self.node.commit()?;
                info!("recorded scan {=u64}", number);
            }
            Err(Error::StoreFull) => warn!("the flash is full, so a scan was not taken"),
            Err(error) => return Err(error),
        }
        crate::stack::log_peak();
        Ok(())
    }
}
