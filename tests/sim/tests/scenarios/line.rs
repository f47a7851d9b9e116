//! The embedded link driver.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;

use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use postroad_core::LinkOptions;
use postroad_embedded::Line;
use postroad_sim::{Machine, World};

use crate::{bodies, send_all, smallest_flash};

/// How many bytes the port's driver holds.
const FIFO_BYTES: usize = 16;

type Fifo = Rc<RefCell<VecDeque<u8>>>;

/// A UART that panics where a real one would block.
struct Port {
    inward: Fifo,
    outward: Fifo,
}

impl ErrorType for Port {
    type Error = Infallible;
}

impl ReadReady for Port {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.inward.borrow().is_empty())
    }
}

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        assert!(self.read_ready()?, "this read would block");
        Ok(std::io::Read::read(&mut *self.inward.borrow_mut(), buffer).unwrap())
    }
}

impl WriteReady for Port {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.outward.borrow().len() < FIFO_BYTES)
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        assert!(self.write_ready()?, "this write would block");
        let taken = bytes.len().min(FIFO_BYTES - self.outward.borrow().len());
        self.outward.borrow_mut().extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        panic!("a flush may block");
    }
}

fn round(machine: &mut Machine, line: &mut Line, port: &mut Port) {
    machine.wait(1);
    machine.turn(|node| line.poll(node, port)).unwrap();
    machine.turn(|node| node.work()).unwrap();
}

#[test]
fn a_dead_line_never_blocks_and_a_modem_can_connect_drain_and_sleep() {
    let mut world = World::new(1);
    ["FIELD.WELL", "HQ.HUB"]
        .into_iter()
        .for_each(|name| world.add(name, smallest_flash()).start().unwrap());
    let [well, hub] = &mut world.machines[..] else { unreachable!() };
    hub.create("q").unwrap();
    let [a, b, c, d] = &mut [[0; 384]; 4];
    let mut near = Line::new(a, b, LinkOptions::default()).unwrap();
    let mut far = Line::new(c, d, LinkOptions::default()).unwrap();
    let up = Fifo::default();
    let down = Fifo::default();
    let mut near_port = Port { inward: down.clone(), outward: up.clone() };
    let mut far_port = Port { inward: up, outward: down };

    // Nobody is at the far end, so the port fills and stays full.
    well.with(|node| near.up(node)).unwrap();
    send_all(well, "HQ.HUB/q", &bodies(0..10, 500));
    (0..60_000).for_each(|_| round(well, &mut near, &mut near_port));
    well.with(|node| near.down(node));

    hub.with(|node| far.up(node)).unwrap();
    for call in 1..=3 {
        assert!(well.with(|node| near.has_outgoing(node)));
        well.with(|node| near.up(node)).unwrap();
        let drained = (0..60_000).any(|_| {
            round(well, &mut near, &mut near_port);
            round(hub, &mut far, &mut far_port);
            well.with(|node| !near.has_outgoing(node))
        });
        assert!(drained && well.with(|node| near.peer(node)).is_some());
        well.with(|node| near.down(node));
        well.settle().unwrap();
        assert_eq!(well.with(|node| node.idle_ms()), None, "nothing need wake it");
        assert_eq!(hub.drain("q"), bodies(10 * (call - 1)..10 * call, 500));
        send_all(well, "HQ.HUB/q", &bodies(10 * call..10 * (call + 1), 500));
    }
}
