//! A well pad's appliance: it queues readings in flash, forwards them over a UART, and obeys
//! commands from a queue. No `std` and no allocator.
//!
//! `bin/appliance.rs` runs it in a plain loop, and `bin/embassy.rs` in Embassy tasks. Only
//! [`board`] knows the hardware.

#![no_std]

pub mod board;
pub mod interrupt;
mod memory_routines;
mod modem;
mod stack;

use defmt::{info, unwrap, warn};
use postroad_core::{
    Address, Clock, Config, Consumer, Error, FRAME_BYTES_MIN, LinkOptions, Memory, Node, NodeName,
    QueueName, QueueOptions, Route, SendOptions, Sequence, slot,
};
use postroad_embedded::{FlashStorage, Line, LineError, Segment};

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
/// How many parts the flash is cut into. It must not change once a device holds data.
pub const SEGMENTS: usize = 32;

/// All the memory that the node and its line use, whatever the backlog.
pub struct Resources {
    log_buffer: [u8; 512],
    write_buffer: [u8; 128],
    read_buffer: [u8; 320],
    line_buffers: [[u8; FRAME_BYTES_MIN]; 2],
    tables: Tables,
}

struct Tables {
    routes: [Route; 1],
    files: [slot::File; SEGMENTS - 4],
    /// Dead letters, commands, readings, and one to spare.
    queues: [slot::Queue; 4],
    lanes: [slot::Lane; 6],
    marks: [slot::Mark; 8],
    leases: [slot::Lease; 1],
    producers: [slot::Producer; 1],
    peers: [slot::Peer; 2],
    links: [slot::Link; 1],
    outbound: [slot::Outbound; 2],
    inbound: [slot::Inbound; 4],
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            log_buffer: [0; 512],
            write_buffer: [0; 128],
            read_buffer: [0; 320],
            line_buffers: [[0; FRAME_BYTES_MIN]; 2],
            tables: Tables {
                routes: [Route::default()],
                files: [Default::default(); _],
                queues: core::array::from_fn(|_| Default::default()),
                lanes: [Default::default(); _],
                marks: [Default::default(); _],
                leases: [Default::default(); _],
                producers: [Default::default(); _],
                peers: core::array::from_fn(|_| Default::default()),
                links: [Default::default()],
                outbound: [Default::default(); _],
                inbound: [Default::default(); _],
            },
        }
    }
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

/// The node's storage on the board's flash.
pub fn storage(
    flash: board::Flash,
    segments: &mut [Segment; SEGMENTS],
) -> FlashStorage<'_, board::Flash> {
    unwrap!(FlashStorage::new(flash, segments))
}

/// The application, with its node.
pub struct Appliance<'a> {
    node: Node<'a>,
    line: Line<'a>,
    uart: board::Uart,
    modem: Modem,
}

impl<'a> Appliance<'a> {
    /// Mounts the store, which recovers whatever a power cut left.
    pub fn new(
        storage: &'a mut FlashStorage<board::Flash>,
        uart: board::Uart,
        resources: &'a mut Resources,
    ) -> Self {
        let Resources {
            log_buffer,
            write_buffer,
            read_buffer,
            line_buffers: [input, output],
            tables,
        } = resources;
        let mut memory = Memory::default();
        (memory.log_buffer, memory.write_buffer, memory.read_buffer) =
            (log_buffer, write_buffer, read_buffer);
        (memory.files, memory.lanes, memory.marks) =
            (&mut tables.files, &mut tables.lanes, &mut tables.marks);
        (memory.queues, memory.leases, memory.producers) =
            (&mut tables.queues, &mut tables.leases, &mut tables.producers);
        (memory.peers, memory.links) = (&mut tables.peers, &mut tables.links);
        (memory.outbound, memory.inbound) = (&mut tables.outbound, &mut tables.inbound);

        tables.routes[0] = Route { to: None, via: node(GATEWAY) };
        let mut config = Config::default();
        (config.name, config.routes) = (Some(node(NAME)), &tables.routes);
        Self {
            node: unwrap!(Node::mount(storage, &Uptime, &mut board::random, memory, &config)),
            line: unwrap!(Line::new(input, output, LinkOptions::default())),
            uart,
            modem: Modem::Asleep(0),
        }
    }

    /// Makes the queue of commands if this is the first start, and calls the gateway.
    pub fn start(&mut self) -> Result<(), Error> {
        // A command with a time to live must not be obeyed after a power cut of unknown length.
        let (name, mut options) = (queue(COMMANDS), QueueOptions::default());
        // With a quota, commands cannot take the flash that readings need.
        (options.expire_at_restart, options.quota_bytes) = (true, Some(16 * 1024));
        match self.node.retry(|node| node.create_queue(&name, options)) {
            Ok(()) | Err(Error::QueueExists) => self.node.commit()?,
            Err(error) => return Err(error),
        }
        self.modem = Modem::call(&mut self.node, &mut self.line)?;
        Ok(())
    }

    /// Queues a reading. Once this has logged it, it will reach the hub.
    pub fn record(&mut self, pressure: u32) -> Result<(), Error> {
        let (to, number) =
            (Address::at(node(HUB), queue(READINGS)), self.node.last_sent(PRODUCER) + 1);
        let (mut body, mut options) = (heapless::String::<48>::new(), SendOptions::default());
        unwrap!(ufmt::uwrite!(body, "reading={} pressure={}", number as u32, pressure).ok());
        options.sequence = Some(Sequence { producer: PRODUCER, number });
        match self.node.retry(|node| node.send(&to, &options, body.as_bytes())) {
            Ok(()) => {
                self.node.commit()?;
                info!("queued reading {=u64}", number);
            }
            Err(Error::StoreFull) => warn!("the flash is full, so a reading was not taken"),
            Err(error) => return Err(error),
        }
        stack::log_peak();
        Ok(())
    }

    /// Does a little of everything else. Returns false when it may sleep until an interrupt.
    pub fn turn(&mut self) -> Result<bool, Error> {
        self.modem.step(&mut self.node, &mut self.line)?;
        let moved = match self.line.poll(&mut self.node, &mut self.uart) {
            Err(LineError::Node(error)) => return Err(error),
            // A port's error costs only bytes, which the link sends again.
            result => result.unwrap_or(true),
        };
        let worked = self.node.work()?;
        while let Some(event) = self.node.next_event() {
            info!("{}", event);
        }
        Ok(moved || worked || self.obey()?)
    }

    /// Carries out one command, if there is one. After a power cut it may come again.
    fn obey(&mut self) -> Result<bool, Error> {
        let queue = Address::local(queue(COMMANDS));
        let Some(command) = self.node.retry(|node| node.receive(&queue, Consumer(0), None))? else {
            return Ok(false);
        };
        let mut start = [0; 32];
        let length = self.node.read_body(&command, 0, &mut start)?;
        info!("command of {=u32} bytes: {=[u8]:a}", command.body_bytes(), start[..length]);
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
