//! A small node on the storage in RAM, and the calls that tests make of it.

extern crate std;

use std::boxed::Box;
use std::cell::Cell;
use std::string::String;
use std::vec::Vec;

use super::{FLASH, RamStorage, name, rows};
use crate::{
    Account, Address, Clock, Config, Consumer, Cursor, Delivery, Error, FullMemory, Memory, Node,
    Priority, QueueName, QueueOptions, Reason, SendOptions, Transaction,
};

pub(crate) const NODE: &str = "HQ.HUB";
pub(crate) const PEER: &str = "FIELD.WELL7";
/// The queue that every mounted node has.
pub(crate) const QUEUE: &str = "orders";
pub(crate) const CONSUMER: Consumer = Consumer(1);

std::thread_local! {
    static NOW_MS: Cell<u64> = const { Cell::new(0) };
    static LAST_RANDOM: Cell<u64> = const { Cell::new(0) };
}

/// A clock that only [`advance_clock`] moves. Each test's thread has its own.
struct ManualClock;

impl Clock for ManualClock {
    fn monotonic_ms(&self) -> u64 {
        NOW_MS.get()
    }
}

pub(crate) fn advance_clock(ms: u64) {
    NOW_MS.set(NOW_MS.get() + ms);
}

/// A number that this thread has not been given before.
pub(super) fn random() -> u64 {
    LAST_RANDOM.set(LAST_RANDOM.get() + 1);
    LAST_RANDOM.get()
}

pub(crate) fn node_memory<'a>() -> Memory<'a> {
    let express_bytes = 2 * FLASH.message_file_bytes as usize;
    Memory {
        log_buffer: rows(FLASH.log_buffer_bytes()),
        write_buffer: rows(64),
        read_buffer: rows(512),
        files: rows(FullMemory::files(&FLASH, express_bytes)),
        lanes: rows(16),
        marks: rows(16),
        queues: rows(8),
        leases: rows(4),
        producers: rows(2),
        peers: rows(4),
        links: rows(4),
        outbound: rows(4),
        inbound: rows(1),
        full: FullMemory {
            express_buffer: rows(64),
            express: rows(express_bytes),
            attempts: rows(4),
            transactions: rows(4),
            enlisted: rows(4),
            ..FullMemory::default()
        },
        ..Memory::default()
    }
}

pub(crate) fn try_mount<'a>(
    storage: &'a mut RamStorage,
    memory: Memory<'a>,
    config: &Config<'a>,
) -> Result<Node<'a>, Error> {
    Node::mount(storage, &ManualClock, &mut random, memory, config)
}

/// Mounts a node that is called [`NODE`], and has the queue [`QUEUE`].
pub(crate) fn mount_node<'a>(storage: &'a mut RamStorage, config: Config<'a>) -> Node<'a> {
    let config = Config { name: Some(name(NODE)), ..config };
    let mut node = try_mount(storage, node_memory(), &config).unwrap();
    if node.queue_number(&local(QUEUE)).is_err() {
        create_queue(&mut node, QUEUE);
    }
    node
}

/// A node for a test that never restarts it.
pub(crate) fn new_node() -> Node<'static> {
    mount_node(Box::leak(Box::default()), Config::default())
}

pub(crate) fn local(queue: &str) -> Address {
    Address::local(queue.parse().unwrap())
}

/// The queue [`QUEUE`] of the node [`PEER`].
pub(crate) fn remote() -> Address {
    Address::at(name(PEER), QUEUE.parse().unwrap())
}

pub(crate) fn at_priority(level: u8) -> SendOptions<'static> {
    SendOptions { priority: Priority::new(level).unwrap(), ..SendOptions::default() }
}

pub(crate) fn within(transaction: Transaction) -> SendOptions<'static> {
    SendOptions { transaction: Some(transaction), ..SendOptions::default() }
}

/// Commits, and does all the housekeeping that is due.
pub(crate) fn run(node: &mut Node) {
    for _ in 0..1000 {
        if !node.work().unwrap() {
            return;
        }
    }
    panic!("the node never runs out of work");
}

/// Makes a call until it is no longer busy, and then [runs](run) the node.
pub(crate) fn call<'a, T>(
    node: &mut Node<'a>,
    operation: impl FnMut(&mut Node<'a>) -> Result<T, Error>,
) -> Result<T, Error> {
    let result = node.retry(operation);
    run(node);
    result
}

pub(crate) fn create_queue(node: &mut Node, queue: &str) {
    call(node, |node| node.create_queue(&queue.parse().unwrap(), QueueOptions::default())).unwrap();
}

pub(crate) fn configure_queue(node: &mut Node, queue: &str, options: QueueOptions) {
    call(node, |node| node.configure_queue(&local(queue), options)).unwrap();
}

pub(crate) fn try_send(
    node: &mut Node,
    to: &Address,
    options: SendOptions,
    body: &str,
) -> Result<(), Error> {
    call(node, |node| node.send(to, &options, body.as_bytes()))
}

/// Sends messages that have the default options.
pub(crate) fn send(node: &mut Node, to: &Address, bodies: &[&str]) {
    for body in bodies {
        try_send(node, to, SendOptions::default(), body).unwrap();
    }
}

/// Leases the first message of [`QUEUE`] to [`CONSUMER`].
pub(crate) fn receive(node: &mut Node) -> Delivery {
    call(node, |node| node.receive(&local(QUEUE), CONSUMER, None)).unwrap().unwrap()
}

fn browse(node: &mut Node, queue: &Address) -> Vec<Delivery> {
    let mut cursor = Cursor::default();
    core::iter::from_fn(|| node.retry(|node| node.browse(queue, &mut cursor)).unwrap()).collect()
}

/// The bodies of a queue's messages, in the order of delivery.
pub(crate) fn bodies(node: &mut Node, queue: &Address) -> Vec<String> {
    let mut bodies = Vec::new();
    for message in browse(node, queue) {
        let mut body = std::vec![0; message.body_bytes() as usize];
        node.read_body(&message, 0, &mut body).unwrap();
        bodies.push(String::from_utf8(body).unwrap());
    }
    bodies
}

/// The reason of each dead letter.
pub(crate) fn dead_letters(node: &mut Node) -> Vec<Reason> {
    let letters = browse(node, &Address::local(QueueName::dead_letters()));
    letters.iter().map(|letter| letter.reason().unwrap()).collect()
}

pub(crate) fn account(node: &mut Node, queue: &Address) -> Account {
    let number = node.queue_number(queue).unwrap();
    node.queue_status(number).unwrap().account
}
