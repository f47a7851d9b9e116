//! A well pad's appliance: it queues readings in flash, forwards them over a UART, and obeys
//! commands from a queue. No `std` and no allocator.
//!
//! `bin/appliance.rs` runs it in a plain loop, and `bin/embassy.rs` in Embassy tasks.
//! `bin/historian.rs` forwards samples instead, and `bin/sealed.rs` encrypts them too. Only
//! [`board`] knows the hardware.

#![no_std]

pub mod board;
#[cfg(feature = "history")]
mod history;
pub mod interrupt;

#[cfg(feature = "keys")]
mod keys;
mod modem;
mod stack;

use core::mem::MaybeUninit;

use defmt::{info, unwrap, warn};
use postroad_core::{
    Address, Clock, Config, Consumer, Error, FRAME_BYTES_MIN, LinkOptions, Memory, Node, NodeName,
    QueueName, QueueOptions, Route, SendOptions, Sequence, slot,
};
use postroad_embedded::{FlashStorage, Line, LineError, Segment};

#[cfg(feature = "history")]
pub use history::record_history;
use modem::Modem;

/// How often to take a reading.
pub const READING_INTERVAL_MS: u64 = 50;

const NAME: &str = "FIELD.WELL7";
const GATEWAY: &str = "FIELD.GATE";
const HUB: &str = "HQ.HUB";
const READINGS: &str = "readings";
const COMMANDS: &str = "commands";
/// Readings are numbered as this producer's sends, so the node remembers the last across restarts.
const PRODUCER: u64 = 1;
/// How many parts the flash is cut into. The number must not change once a device holds data.
const SEGMENTS: usize = 32;
/// Enough small messages to be worth compacting a segment for.
const DISCARDS_PER_REFUSAL: usize = 64;

/// The size of each of the line's buffers.
const LINE_BYTES: usize = cfg_select! {
    feature = "keys" => FRAME_BYTES_MIN + postroad_core::RECORD_BYTES,
    _ => FRAME_BYTES_MIN,
};

const HISTORY: usize = cfg!(feature = "history") as usize;

/// Binds each name to a static array of its rows, to be lent for good. Each use may run only once.
macro_rules! lend {
    ($($name:ident: [$row:ty; $count:expr],)*) => {
        let ($($name,)*) = {
            struct Arrays {
                $($name: [MaybeUninit<$row>; $count],)*
            }
            let arrays = cortex_m::singleton!(: MaybeUninit<Arrays> = MaybeUninit::uninit()).unwrap();
            // SAFETY: every field is an array of `MaybeUninit`, which needs no initial value.
            let arrays = unsafe { arrays.assume_init_mut() };
            ($(fill(&mut arrays.$name),)*)
        };
    };
}

#[cfg(any(feature = "history", feature = "keys"))]
use lend;

/// A [`Memory`] with static tables of these rows. It may run only once.
macro_rules! static_memory {
    ($($field:ident: [$row:ty; $count:expr],)*) => {{
        lend! { $($field: [$row; $count],)* }
        let mut memory = Memory::default();
        $(memory.$field = $field;)*
        memory
    }};
}

/// Fills rows where they lie, so that no table is ever on the stack.
fn fill<T: Default>(rows: &'static mut [MaybeUninit<T>]) -> &'static mut [T] {
    for row in rows.iter_mut() {
        row.write(T::default());
    }
    // SAFETY: every row has just been written.
    unsafe { rows.assume_init_mut() }
}

/// All the memory that the node uses, whatever the backlog.
#[inline(never)]
fn memory() -> Memory<'static> {
    #[allow(unused_mut, reason = "only history adds to the memory")]
    let mut memory = static_memory! {
        log_buffer: [u8; 512],
        write_buffer: [u8; 64],
        read_buffer: [u8; 320],
        // The log and the checkpoints take four segments, and the rest are message files.
        files: [slot::File; SEGMENTS - 4],
        // Dead letters, commands, and the readings' outgoing queue.
        // History has one queue here and one for the hub.
        queues: [slot::Queue; 3 + 2 * HISTORY],
        // Commands may come at any of the eight priorities. History has two here and three outgoing.
        lanes: [slot::Lane; 10 + 5 * HISTORY],
        inbound: [slot::Inbound; 8],
        marks: [slot::Mark; 6],
        leases: [slot::Lease; 1],
        producers: [slot::Producer; 1 + HISTORY],
        peers: [slot::Peer; 2],
        links: [slot::Link; 1],
        outbound: [slot::Outbound; 2 + 3 * HISTORY],
    };
    #[cfg(feature = "history")]
    history::lend_memory(&mut memory);
    memory
}

fn node(name: &str) -> NodeName {
    unwrap!(name.parse())
}

fn queue(name: &str) -> QueueName {
    unwrap!(name.parse())
}

/// The device has no time of day, which the node does without.
struct Uptime;

impl Clock for Uptime {
    fn monotonic_ms(&self) -> u64 {
        board::milliseconds()
    }
}

/// The application, with its node.
pub struct Appliance {
    node: &'static mut Node<'static>,
    line: Line<'static>,
    uart: board::Uart,
    modem: Modem,
}

impl Appliance {
    /// Mounts the store, which recovers whatever a power cut left.
    // Mounting takes several KiB of stack, which must not stay under the main loop.
    #[inline(never)]
    pub fn new(flash: board::Flash, uart: board::Uart) -> Self {
        lend! {
            segments: [Segment; SEGMENTS],
            routes: [Route; 1],
            input: [u8; LINE_BYTES],
            output: [u8; LINE_BYTES],
        }
        let storage = unwrap!(FlashStorage::new(flash, segments));
        let storage = cortex_m::singleton!(: FlashStorage<board::Flash> = storage).unwrap();
        // With no `to`, the route is for every node.
        routes[0].via = node(GATEWAY);
        let mut config = Config::default();
        config.name = Some(node(NAME));
        config.routes = routes;
        #[cfg(feature = "history")]
        history::configure(&mut config);
        #[cfg(feature = "keys")]
        keys::provide(&mut config.keys);
        let mounted =
            cortex_m::singleton!(: MaybeUninit<Result<Node, Error>> = MaybeUninit::uninit())
                .unwrap();
        let mounted =
            mounted.write(Node::mount(storage, &Uptime, &mut board::random, memory(), &config));
        Self {
            node: unwrap!(mounted.as_mut().map_err(|error| *error)),
            line: unwrap!(Line::new(input, output, LinkOptions::default())),
            uart,
            modem: Modem::Asleep(0),
        }
    }

    /// Makes the queue of commands if this is the first start, and calls the gateway.
    pub fn start(&mut self) -> Result<(), Error> {
        let name = queue(COMMANDS);
        let mut options = QueueOptions::default();
        // A command with a time to live must not be obeyed after a power cut of unknown length.
        options.expire_at_restart = true;
        // With a quota, commands cannot take the flash that readings need.
        options.quota.bytes = Some(16 * 1024);
        match self.node.retry(|node| node.create_queue(&name, options)) {
            // After damage the queue may have been made again without its properties.
            Err(Error::QueueExists) => {
                let queue = Address::local(name);
                self.node.retry(|node| node.configure_queue(&queue, options))?;
            }
            result => result?,
        }
        self.node.commit()?;
        self.modem = Modem::call(self.node, &mut self.line)?;
        Ok(())
    }

    /// Queues a reading. A reading that is logged as queued reaches the hub or is a dead letter.
    pub fn record(&mut self, pressure: u32) -> Result<(), Error> {
        let to = Address::at(node(HUB), queue(READINGS));
        let number = self.node.last_sent(PRODUCER) + 1;
        let mut body = heapless::String::<48>::new();
        unwrap!(ufmt::uwrite!(body, "reading={} pressure={}", number as u32, pressure).ok());
        let mut options = SendOptions::default();
        options.sequence = Some(Sequence { producer: PRODUCER, number });
        match self.node.retry(|node| node.send(&to, &options, body.as_bytes())) {
            Ok(()) => {
                self.node.commit()?;
                info!("queued reading {=u64}", number);
            }
            Err(Error::StoreFull) => {
                warn!("the flash is full, so a reading was not taken");
                // Dead letters are kept for a technician until their room is needed.
                for _ in 0..DISCARDS_PER_REFUSAL {
                    self.take(QueueName::dead_letters())?;
                }
            }
            Err(error) => return Err(error),
        }
        stack::log_peak();
        Ok(())
    }

    /// Does a little of everything else. Returns false when the device may sleep until an interrupt.
    pub fn turn(&mut self) -> Result<bool, Error> {
        self.modem.step(self.node, &mut self.line)?;
        let moved = match self.line.poll(self.node, &mut self.uart) {
            Err(LineError::Node(error)) => return Err(error),
            // A port's error costs only bytes, which the link sends again.
            result => result.unwrap_or(true),
        };
        let worked = self.node.work()?;
        while let Some(event) = self.node.next_event() {
            info!("{}", event);
        }
        Ok(moved || worked || self.take(queue(COMMANDS))?)
    }

    /// Carries out one command or discards one dead letter, if the queue has any.
    fn take(&mut self, queue: QueueName) -> Result<bool, Error> {
        let queue = Address::local(queue);
        let Some(command) = self.node.retry(|node| node.receive(&queue, Consumer(0), None))? else {
            return Ok(false);
        };
        let mut start = [0; 32];
        let length = self.node.read_body(&command, 0, &mut start)?;
        match command.reason() {
            None => {
                info!("command of {=u32} bytes: {=[u8]:a}", command.body_bytes(), start[..length])
            }
            Some(reason) => warn!("discarded {=[u8]:a}: {}", start[..length], reason),
        }
        self.node.retry(|node| node.acknowledge(&command.receipt()))?;
        self.node.commit().map(|()| true)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    defmt::error!("panicked");
    board::reset()
}

#[defmt::panic_handler]
fn defmt_panic() -> ! {
    board::reset()
}
