//! The appliance in Embassy tasks. One task owns the node, and others reach it through a channel.

#![no_std]
#![no_main]

use defmt::unwrap;
use embassy_executor::Spawner;
use embassy_futures::yield_now;
use embassy_sync::blocking_mutex::raw::ThreadModeRawMutex;
use embassy_sync::channel::Channel;
use postroad_firmware::{Appliance, READING_INTERVAL_MS, board, interrupt};

/// A reading here is not durable yet. It is once the node's task has recorded it.
static READINGS: Channel<ThreadModeRawMutex, u32, 4> = Channel::new();

#[embassy_executor::task]
async fn sensor() {
    loop {
        READINGS.send(board::measure()).await;
        let next_reading = board::milliseconds() + READING_INTERVAL_MS;
        while board::milliseconds() < next_reading {
            interrupt::next(1).await;
        }
    }
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let (flash, uart) = board::init();
    let mut appliance = Appliance::new(flash, uart);
    unwrap!(appliance.start());
    spawner.spawn(unwrap!(sensor().ok()));

    loop {
        if let Ok(pressure) = READINGS.try_receive() {
            unwrap!(appliance.record(pressure));
        }
        // A turn blocks only on flash, and the other tasks run between turns.
        if unwrap!(appliance.turn()) {
            yield_now().await;
        } else {
            interrupt::next(0).await;
        }
    }
}
