//! A connection or a serial line between two machines.

use std::collections::VecDeque;

use fastrand::Rng;
use postroad_core::{Error, LinkId, LinkOptions};

use crate::Machine;

/// A kind of frame that no node knows.
pub(crate) const UNKNOWN_FRAME: u8 = 100;

/// A machine's side of a wire.
#[derive(Default)]
struct End {
    /// The link, and which start of the machine it belongs to.
    link: Option<(LinkId, u64)>,
    /// Bytes on their way here, with their times of arrival.
    arriving: VecDeque<(u64, Vec<u8>)>,
    input: Vec<u8>,
}

/// Joins two machines. The first dials. A noisy one is a serial line, which is never hung up.
pub struct Wire {
    /// The machines, by their place in the world.
    pub machines: [usize; 2],
    /// What both hosts tell their nodes about it.
    pub options: LinkOptions,
    /// What the answerer's host says instead, if that differs.
    pub answerer_options: Option<LinkOptions>,
    /// How long bytes take to cross.
    pub latency_ms: u64,
    /// The size of the buffer that each end transmits from in each step, and so the bandwidth.
    pub buffer_bytes: usize,
    /// A bottleneck, before which any number of bytes can queue, as they do in sockets and modems.
    pub bytes_per_second: Option<u64>,
    /// While it is unplugged, nothing connects.
    pub plugged: bool,
    /// For each end, whether what it transmits vanishes.
    pub swallows: [bool; 2],
    /// The chance that a byte is dropped, flipped or followed by an invented one.
    pub noise: f64,
    /// Breaks the connection once this many more frames have been transmitted.
    pub cut_after_frames: Option<u64>,
    /// How many bytes each end has transmitted.
    pub transmitted: [u64; 2],
    /// How many bytes the noise has spoiled.
    pub spoiled: u64,
    /// If it is `Some`, each write of the first machine is added to it.
    pub capture: Option<Vec<Vec<u8>>>,
    /// The first machine reports its backlog as a device does: only a count, and never unasked.
    pub is_from_device: bool,
    /// How many of the second machine's pings it has yet to answer.
    pings: u64,
    ends: [End; 2],
    dial_at: u64,
    /// The connection is closing, and this end has yet to hear of it.
    hung_up: bool,
}

impl Wire {
    /// A clean, quick connection.
    pub fn new(dialler: usize, answerer: usize) -> Self {
        Self {
            machines: [dialler, answerer],
            options: LinkOptions::default(),
            answerer_options: None,
            latency_ms: 1,
            buffer_bytes: 128 * 1024,
            bytes_per_second: None,
            plugged: true,
            swallows: [false; 2],
            noise: 0.0,
            cut_after_frames: None,
            transmitted: [0; 2],
            spoiled: 0,
            capture: None,
            is_from_device: false,
            pings: 0,
            ends: Default::default(),
            dial_at: 0,
            hung_up: false,
        }
    }

    /// A serial line, with a microcontroller's buffers and quick timers.
    pub fn serial(one: usize, other: usize) -> Self {
        let mut wire = Self::new(one, other);
        wire.options.noisy = true;
        wire.options.frame_bytes = 512;
        wire.options.window_bytes = 1024;
        wire.options.timeout_ms = 1000;
        wire.options.keep_alive_ms = 2000;
        wire.buffer_bytes = 512;
        wire
    }

    /// Breaks the connection, losing all that is in flight.
    pub fn cut(&mut self) {
        self.ends.iter_mut().for_each(|end| end.arriving.clear());
        self.hung_up = !self.options.noisy;
    }

    /// Has the second machine receive bytes that the first did not transmit.
    pub fn inject(&mut self, bytes: &[u8]) {
        self.ends[1].arriving.push_back((0, bytes.to_vec()));
    }

    fn link(&self, side: usize, machines: &[Machine]) -> Option<LinkId> {
        let machine = &machines[self.machines[side]];
        let (link, start) = self.ends[side].link?;
        if machine.is_running() && machine.starts == start { Some(link) } else { None }
    }

    fn close(&mut self, side: usize, machines: &mut [Machine]) {
        if let Some(link) = self.link(side, machines) {
            machines[self.machines[side]].with(|node| node.close_link(link));
        }
        self.ends[side] = End::default();
    }

    fn open(&mut self, side: usize, machines: &mut [Machine], options: LinkOptions) {
        let machine = &mut machines[self.machines[side]];
        let link =
            machine.with(|node| node.open_link(options)).expect("there is room for the link");
        self.ends[side] = End { link: Some((link, machine.starts)), ..End::default() };
    }

    /// Opens and closes links as the hosts and their systems would.
    pub(crate) fn maintain(&mut self, machines: &mut [Machine], now: u64) {
        for side in 0..2 {
            let mine = self.link(side, machines);
            let theirs = self.link(1 - side, machines);
            // An end hears that the other has gone once it has had what was sent before.
            let orphaned =
                theirs.is_none() && self.ends[side].arriving.is_empty() && !self.swallows[1 - side];
            let failed = mine.is_some_and(|link| {
                machines[self.machines[side]].with(|node| node.link_failure(link)).is_some()
            });
            if !self.plugged || !self.options.noisy && (orphaned || failed || self.hung_up) {
                self.close(side, machines);
            } else if self.options.noisy
                && mine.is_none()
                && machines[self.machines[side]].is_running()
            {
                self.open(side, machines, self.options);
            }
        }
        self.hung_up = false;
        let [dialler, answerer] = self.machines;
        if self.options.noisy
            || self.link(0, machines).is_some()
            || !machines[dialler].is_running()
            || now < self.dial_at
        {
            return;
        }
        let name = machines[answerer].config.name.clone().expect("machines have names");
        let Ok(peer) = machines[dialler].with(|node| node.add_peer(&name)) else { return };
        if machines[dialler].with(|node| node.is_connected(peer)) {
            return;
        }
        self.dial_at = now + u64::from(machines[dialler].with(|node| node.redial_ms(peer)));
        if self.plugged && machines[answerer].is_running() {
            self.close(1, machines);
            let mut options = self.options;
            options.expect = Some(peer);
            self.open(0, machines, options);
            self.open(1, machines, self.answerer_options.unwrap_or(self.options));
        }
    }

    /// Gives one end's node what has arrived for it.
    pub(crate) fn deliver(
        &mut self,
        side: usize,
        machines: &mut [Machine],
        now: u64,
    ) -> Result<(), Error> {
        let link = self.link(side, machines);
        let end = &mut self.ends[side];
        while let Some((_, bytes)) = end.arriving.pop_front_if(|(at, _)| *at <= now) {
            if link.is_some() {
                end.input.extend(bytes.iter());
            }
        }
        let Some(link) = link else { return Ok(()) };
        loop {
            let used = machines[self.machines[side]]
                .turn(|node| node.link_receive(link, &mut end.input))?;
            end.input.drain(..used);
            if used == 0 {
                return Ok(());
            }
        }
    }

    /// Takes what one end's node has to transmit.
    pub(crate) fn collect(
        &mut self,
        side: usize,
        machines: &mut [Machine],
        now: u64,
        random: &mut Rng,
    ) -> Result<(), Error> {
        let Some(link) = self.link(side, machines) else { return Ok(()) };
        let mut bytes = machines[self.machines[side]].turn(|node| {
            BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(self.buffer_bytes), 0);
                node.link_transmit(link, &mut buffer[..self.buffer_bytes])
                    .map(|length| buffer[..length].to_vec())
            })
        })?;
        if self.is_from_device {
            self.imitate_device(side, &mut bytes);
        }
        self.transmitted[side] += bytes.len() as u64;
        if let Some(capture) = &mut self.capture
            && side == 0
            && !bytes.is_empty()
        {
            capture.push(bytes.clone());
        }
        if let Some(kept) = self.bytes_before_cut(&bytes) {
            // What came before the cut arrives, and nothing is heard in return.
            bytes.truncate(kept);
            let other = &mut self.ends[1 - side];
            other.input.extend(other.arriving.drain(..).flat_map(|(_, bytes)| bytes).chain(bytes));
            self.cut();
            return self.deliver(1 - side, machines, now);
        }
        if self.noise > 0.0 {
            bytes = self.spoil(&bytes, random);
        }
        if !bytes.is_empty() && !self.swallows[side] {
            let arriving = &mut self.ends[1 - side].arriving;
            // A piece is what the bottleneck passes in 10 ms.
            let (piece_bytes, piece_ms) =
                self.bytes_per_second.map_or((usize::MAX, 0), |rate| (rate as usize / 100, 10));
            for piece in bytes.chunks(piece_bytes) {
                let at = arriving.back().map_or(0, |(at, _)| *at).max(now + self.latency_ms);
                arriving.push_back((
                    at + piece_ms * piece.len() as u64 / piece_bytes as u64,
                    piece.to_vec(),
                ));
            }
        }
        Ok(())
    }

    /// Makes the details of reports unreadable, and a pong that is not an answer a frame to skip.
    fn imitate_device(&mut self, side: usize, mut bytes: &mut [u8]) {
        const READY: u8 = 3;
        const PING: u8 = 11;
        const PONG: u8 = 12;
        while let [_, low, high, ..] = *bytes {
            let length = usize::from(u16::from_le_bytes([low, high]));
            let (frame, rest) = bytes.split_at_mut(length + 8);
            self.pings += u64::from((side, frame[4]) == (1, PING));
            alter_frame(frame, |payload| {
                if side == 0 && matches!(payload, [READY, 0, _, ..] | [PING | PONG, _, ..]) {
                    payload[length - 1] = 2;
                }
                match (side, payload[0], self.pings) {
                    (0, PONG, 0) => payload[0] = UNKNOWN_FRAME,
                    (0, PONG, _) => self.pings -= 1,
                    _ => {}
                }
            });
            bytes = rest;
        }
    }

    /// Counts off the frames in `bytes`, and says how many bytes precede the cut if it comes now.
    fn bytes_before_cut(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut offset = 0;
        while offset < bytes.len() {
            self.cut_after_frames = self.cut_after_frames?.checked_sub(1);
            if self.cut_after_frames.is_none() {
                return Some(offset);
            }
            offset += 8 + usize::from(u16::from_le_bytes([bytes[offset + 1], bytes[offset + 2]]));
        }
        None
    }

    fn spoil(&mut self, bytes: &[u8], random: &mut Rng) -> Vec<u8> {
        let mut spoiled = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            if random.f64() >= self.noise {
                spoiled.push(byte);
                continue;
            }
            self.spoiled += 1;
            match random.u8(..3) {
                0 => {}
                1 => spoiled.push(byte ^ 1 << random.u8(..8)),
                _ => spoiled.extend([byte, random.u8(..)]),
            }
        }
        spoiled
    }
}

/// Changes a frame's payload. A CRC is linear, so it can be mended without its seed.
pub(crate) fn alter_frame(frame: &mut [u8], change: impl FnOnce(&mut [u8])) {
    let (payload, check) = frame[4..].split_last_chunk_mut::<4>().expect("it is a whole frame");
    let before = crc32c::crc32c(payload);
    change(payload);
    *check = (u32::from_le_bytes(*check) ^ before ^ crc32c::crc32c(payload)).to_le_bytes();
}

thread_local! {
    static BUFFER: std::cell::RefCell<Vec<u8>> = const { std::cell::RefCell::new(Vec::new()) };
}
