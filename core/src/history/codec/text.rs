//! Names and text values.
//!
//! Each byte is guessed from earlier text: at first the string before, and after a miss the last
//! place where the same three bytes were seen. So `WELL7.PUMP2.RPM` costs little after
//! `WELL7.PUMP1.RPM`. A byte that is not the guess has bit models of its own.

use super::range::{BitModel, Coder};
use crate::history::batch::{Batch, END, NO_ROOM, string};
use crate::{Encoding, Error};

const SEEN: usize = 256;
/// What bytes are expected to be like before any has been seen.
const PRIMER: &[u8] = b"pressure_temperature.flow_rate,level=status value.count_total input \
    TANK1.PUMP2_SPEED-AIO CFLRHVG/0123456789 by_gwhzkxjd_min_max\xFF\xFF\xFF\xFF\xFF\xFF";
/// What [`Text::holds`] starts as.
const HOLDS: [[BitModel; 4]; 6] = [
    [BitModel::leaning(20, 0); 4],
    [BitModel::leaning(50, 0); 4],
    [BitModel::leaning(65, 0); 4],
    [BitModel::leaning(80, 1); 4],
    [BitModel::leaning(88, 2); 4],
    [BitModel::leaning(60, 0); 4],
];

pub(super) struct Text {
    /// Where the byte after each hash of three bytes was, or zero.
    seen: [u32; SEEN],
    /// Whether the guess holds, by how many in a row have and whether it is a letter, a digit, an
    /// end or something else.
    holds: [[BitModel; 4]; 6],
    bytes: [BitModel; 256],
    primed: bool,
}

impl Text {
    pub fn new() -> Self {
        Self { seen: [0; SEEN], holds: HOLDS, bytes: [BitModel::EVEN; 256], primed: false }
    }

    fn prime(&mut self) {
        for byte in PRIMER {
            for shift in (0..8).rev() {
                self.bytes[(usize::from(*byte) | 256) >> (shift + 1)].learn(byte >> shift & 1 != 0);
            }
        }
    }

    /// Codes the string at `start`, which may be `like` an earlier one, and returns where it is.
    pub fn code<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        start: u32,
        mut like: Option<u32>,
        bytes_max: usize,
    ) -> Result<u32, Error> {
        if !core::mem::replace(&mut self.primed, true) {
            self.prime();
        }
        let start = if C::WRITES { start } else { batch.text_bytes };
        let mut streak = None;
        let mut context = 0_u32;
        for at in start..=start + bytes_max as u32 {
            let actual = *batch.text.get(at as usize).ok_or(NO_ROOM)?;
            let guess = like.map(|like| batch.text[like as usize]);
            let held = guess.filter(|guess| {
                let class = match *guess {
                    b'0'..=b'9' => 1,
                    END => 2,
                    letter => 3 * usize::from(!letter.is_ascii_alphabetic()),
                };
                let row = streak
                    .map_or(5, |streak: u32| [0, 1, 2, 2, 3, 3, 3, 3, 4][streak.min(8) as usize]);
                coder.bit(&mut self.holds[row][class], actual == *guess)
            });
            let byte = held.unwrap_or_else(|| coder.symbol(&mut self.bytes, actual.into()) as u8);
            batch.text[at as usize] = byte;
            if byte == END {
                if !C::WRITES {
                    batch.text_bytes = at + 1;
                    str::from_utf8(string(batch.text, start))
                        .map_err(|_| Error::Malformed(Encoding::Samples))?;
                }
                return Ok(start);
            }
            // A changed digit is most likely in the middle of what is otherwise the same.
            let is_numbered =
                byte.is_ascii_digit() && guess.is_some_and(|guess| guess.is_ascii_digit());
            let mut run =
                if held.is_some() { streak.unwrap_or(1) + 1 } else { 2 * u32::from(is_numbered) };
            like = if guess == Some(END) { None } else { like.map(|like| like + 1) };
            context = context << 8 | u32::from(byte);
            let slot = &mut self.seen[((context << 8).wrapping_mul(0x9E37_79B1) >> 24) as usize];
            let before = core::mem::replace(slot, at + 1);
            if run < 2 && before != 0 && batch.text[before as usize - 1] == byte {
                like = Some(before);
                run = 1;
            }
            streak = Some(run);
        }
        Err(Error::Malformed(Encoding::Samples))
    }
}
