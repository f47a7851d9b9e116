//! A NOR flash that is as strict as the strictest real part.
//!
//! Programming a word twice between erases is a panic, even if the first attempt was cut short and
//! the word still reads as blank. A cut leaves arbitrary bits, and with ECC unreadable words.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use embedded_storage::nor_flash::{self, ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use fastrand::Rng;

use crate::Power;
use crate::machine::FLASH_SEGMENTS;
use crate::power::Supply;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Word {
    Erased,
    Programmed,
    /// An operation on it was cut short.
    Torn {
        readable: bool,
    },
}

/// What has been done to a flash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlashCounts {
    /// Calls that programmed.
    pub programs: u64,
    /// The bytes that they programmed.
    pub programmed_bytes: u64,
    /// Blocks erased.
    pub erases: u64,
    /// Calls that read.
    pub reads: u64,
    /// The bytes that they read.
    pub read_bytes: u64,
}

/// How a read goes wrong, while the flash itself is sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misread {
    /// The driver gives an error.
    Error(NorFlashErrorKind),
    /// The read succeeds, and one bit is wrong.
    WrongBit,
}

#[derive(Clone)]
struct State {
    /// The reads that go wrong, by their place in `counts`.
    misreads: Option<(Range<u64>, Misread)>,
    bytes: Vec<u8>,
    words: Vec<Word>,
    wear: Vec<u64>,
    counts: FlashCounts,
    ecc: bool,
    random: Rng,
}

/// A handle to a simulated part.
#[derive(Clone)]
pub struct Chip {
    state: Rc<RefCell<State>>,
    power: Power,
    /// The size of its write unit.
    pub write_bytes: usize,
    /// The size of its erase block.
    pub erase_bytes: usize,
}

impl Chip {
    /// An erased part. With `ecc`, torn words may fail to read.
    pub fn new(
        seed: u64,
        write_bytes: usize,
        erase_bytes: usize,
        blocks: usize,
        ecc: bool,
    ) -> Self {
        let capacity = erase_bytes * blocks;
        let state = State {
            misreads: None,
            bytes: vec![0xFF; capacity],
            words: vec![Word::Erased; capacity / write_bytes],
            wear: vec![0; blocks],
            counts: FlashCounts::default(),
            ecc,
            random: Rng::with_seed(seed),
        };
        Self {
            state: Rc::new(RefCell::new(state)),
            power: Power::default(),
            write_bytes,
            erase_bytes,
        }
    }

    /// The offsets of the bytes that are not erased.
    pub fn used_offsets(&self) -> Vec<usize> {
        let state = self.state.borrow();
        (0..state.bytes.len()).filter(|at| state.bytes[*at] != 0xFF).collect()
    }

    /// Lets one bit of a byte decay.
    pub fn flip(&self, at: usize) {
        self.state.borrow_mut().bytes[at] ^= 1 << (at % 8);
    }

    /// Changes what it holds, with no wear and none of its rules.
    pub fn overwrite(&self, at: usize, bytes: &[u8]) {
        self.state.borrow_mut().bytes[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Has the word that holds this byte fail every read until it is erased, as at an ECC fault.
    pub fn make_unreadable(&self, at: usize) {
        self.state.borrow_mut().words[at / self.write_bytes] = Word::Torn { readable: false };
    }

    /// Has these reads go wrong, counting from the next as zero.
    pub fn misread(&self, reads: Range<u64>, how: Misread) {
        let done = self.counts().reads;
        self.state.borrow_mut().misreads = Some((done + reads.start..done + reads.end, how));
    }

    /// Where each slot starts, when a [`Machine`](crate::Machine) uses the part.
    pub fn slot_starts(&self) -> Vec<usize> {
        let blocks = self.state.borrow().wear.len();
        let each = blocks.div_ceil(FLASH_SEGMENTS);
        (0..blocks / each).map(|slot| slot * each * self.erase_bytes).collect()
    }

    /// All that it holds.
    pub fn bytes(&self) -> Vec<u8> {
        self.state.borrow().bytes.clone()
    }

    /// The flash's power supply.
    pub fn power(&self) -> &Power {
        &self.power
    }

    /// Another part with the same contents.
    pub fn copy(&self) -> Self {
        Self {
            state: Rc::new(RefCell::new(self.state.borrow().clone())),
            power: Power::default(),
            ..*self
        }
    }

    /// What has been done to it.
    pub fn counts(&self) -> FlashCounts {
        self.state.borrow().counts
    }

    /// How many times each block has been erased.
    pub fn wear(&self) -> Vec<u64> {
        self.state.borrow().wear.clone()
    }

    /// Leaves the words of `range` as a cut does, having reached `intended` in some.
    fn tear(&self, range: Range<usize>, intended: impl Fn(usize) -> u8) {
        let State { bytes, words, random, ecc, .. } = &mut *self.state.borrow_mut();
        let done = random.usize(range.start..=range.end);
        let style = random.u8(..4);
        for start in range.step_by(self.write_bytes) {
            let mut changed = false;
            for (at, old) in (start..).zip(&mut bytes[start..start + self.write_bytes]) {
                let byte = match style {
                    0 => *old,
                    1 if at < done => intended(at),
                    1 => *old,
                    2 if at < done => intended(at),
                    _ => random.u8(..),
                };
                changed |= byte != intended(at);
                *old = byte;
            }
            words[start / self.write_bytes] =
                Word::Torn { readable: !(*ecc && changed && random.bool()) };
        }
    }
}

/// A [`Chip`] as a driver shows it, with its units in the type. Reads go by whole words.
#[derive(Clone)]
pub struct Flash<const WRITE: usize, const ERASE: usize>(pub Chip);

impl<const WRITE: usize, const ERASE: usize> ErrorType for Flash<WRITE, ERASE> {
    type Error = NorFlashErrorKind;
}

impl<const WRITE: usize, const ERASE: usize> ReadNorFlash for Flash<WRITE, ERASE> {
    const READ_SIZE: usize = if WRITE == 8 { 8 } else { 1 };

    fn read(&mut self, offset: u32, buffer: &mut [u8]) -> Result<(), NorFlashErrorKind> {
        nor_flash::check_read(self, offset, buffer.len()).expect("a legal read");
        let state = &mut *self.0.state.borrow_mut();
        let start = offset as usize;
        let unit = self.0.write_bytes;
        let misread = state
            .misreads
            .as_ref()
            .filter(|misreads| misreads.0.contains(&state.counts.reads))
            .map(|misreads| misreads.1);
        state.counts.reads += 1;
        state.counts.read_bytes += buffer.len() as u64;
        if let Some(Misread::Error(kind)) = misread {
            return Err(kind);
        }
        if state.words[start / unit..(start + buffer.len()).div_ceil(unit)]
            .contains(&Word::Torn { readable: false })
        {
            return Err(NorFlashErrorKind::Other);
        }
        buffer.copy_from_slice(&state.bytes[start..][..buffer.len()]);
        if misread.is_some() && !buffer.is_empty() {
            buffer[state.random.usize(..buffer.len())] ^= 1 << state.random.u8(..8);
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.state.borrow().bytes.len()
    }
}

impl<const WRITE: usize, const ERASE: usize> NorFlash for Flash<WRITE, ERASE> {
    const WRITE_SIZE: usize = WRITE;
    const ERASE_SIZE: usize = ERASE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), NorFlashErrorKind> {
        nor_flash::check_erase(self, from, to).expect("a legal erase");
        let from = from as usize;
        let to = to as usize;
        match self.0.power.draw() {
            Supply::On => {}
            Supply::Failing => {
                self.0.tear(from..to, |_| 0xFF);
                return Err(NorFlashErrorKind::Other);
            }
            Supply::Off => return Err(NorFlashErrorKind::Other),
        }
        let state = &mut *self.0.state.borrow_mut();
        state.bytes[from..to].fill(0xFF);
        state.words[from / WRITE..to / WRITE].fill(Word::Erased);
        state.wear[from / ERASE..to / ERASE].iter_mut().for_each(|erases| *erases += 1);
        state.counts.erases += ((to - from) / ERASE) as u64;
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), NorFlashErrorKind> {
        nor_flash::check_write(self, offset, bytes.len()).expect("a legal write");
        let start = offset as usize;
        let end = offset as usize + bytes.len();
        let supply = self.0.power.draw();
        if supply == Supply::Off {
            return Err(NorFlashErrorKind::Other);
        }
        let fresh = self.0.state.borrow().words[start / WRITE..end / WRITE]
            .iter()
            .all(|word| *word == Word::Erased);
        assert!(fresh, "a word in {start:#x}..{end:#x} was programmed without an erase");
        if supply == Supply::Failing {
            self.0.tear(start..end, |at| bytes[at - start]);
            return Err(NorFlashErrorKind::Other);
        }
        let state = &mut *self.0.state.borrow_mut();
        state.bytes[start..end].copy_from_slice(bytes);
        state.words[start / WRITE..end / WRITE].fill(Word::Programmed);
        state.counts.programs += 1;
        state.counts.programmed_bytes += bytes.len() as u64;
        Ok(())
    }
}
