//! Accounting for what a destination has queued in memory, which a stop may save to a file and a
//! crash takes. The `full` feature adds this part, with the memory that it is about.
//!
//! # Invariants
//!
//! - A saved file holds all that is queued in memory, or its token has been voided.
//! - What a mount had in memory is loaded by the next mount, or becomes a gap.

use super::Cause;
use super::gaps::Gaps;
use super::port::Port;
use crate::Error;
use crate::format::history::HistoryRecord;

pub(super) struct Volatile {
    destination: u32,
    /// Unless the token is zero, the saved file that has this token has not been loaded.
    saved_token: u64,
    /// What was in memory at the last mount has not been loaded, nor made a gap.
    is_lost: bool,
}

impl Volatile {
    pub fn new(destination: u32) -> Self {
        Self { destination, saved_token: 0, is_lost: false }
    }

    /// Notes, after a mount, whether anything was in memory.
    pub fn resume(&mut self, gaps: &Gaps) {
        self.is_lost = gaps.in_memory().samples > 0;
    }

    /// Makes a gap of what a crash took from memory, and forgets what has left memory in good order.
    /// Says whether there was either.
    pub fn account(
        &mut self,
        has_messages: bool,
        gaps: &mut Gaps,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        if self.is_lost {
            self.void_saved(gaps, port)?;
            return Ok(true);
        }
        if has_messages || gaps.in_memory().samples == 0 {
            return Ok(false);
        }
        port.reserve()?;
        gaps.clear_in_memory(port);
        Ok(true)
    }

    /// Voids any saved file, since it does not hold what is queued from now on, and makes a gap of
    /// what the last mount had in memory and this one has not loaded.
    pub fn void_saved(&mut self, gaps: &mut Gaps, port: &mut impl Port) -> Result<(), Error> {
        if !self.is_lost && self.saved_token == 0 {
            return Ok(());
        }
        port.reserve()?;
        if self.is_lost {
            gaps.add(Cause::Crash, &gaps.in_memory(), port);
            gaps.clear_in_memory(port);
            self.is_lost = false;
        }
        self.stage_saved_token(0, port);
        Ok(())
    }

    pub fn saved_token(&self) -> u64 {
        self.saved_token
    }

    pub fn restore_saved_token(&mut self, token: u64) {
        self.saved_token = token;
    }

    pub fn record(&self) -> HistoryRecord<'static> {
        HistoryRecord::Saved { id: self.destination, token: self.saved_token }
    }

    /// Stages the token of the file that may be loaded, or zero for none. Room has been reserved.
    pub fn stage_saved_token(&mut self, token: u64, port: &mut impl Port) {
        self.saved_token = token;
        port.log(&self.record());
    }

    /// The token of the saved file that has yet to be loaded, if there is such a file.
    pub fn awaited_token(&self) -> Option<u64> {
        if self.is_lost && self.saved_token != 0 { Some(self.saved_token) } else { None }
    }

    /// Notes that all of the saved file has been queued again, so nothing was lost.
    pub fn finish_loading(&mut self) {
        self.is_lost = false;
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at};
    use super::*;

    #[test]
    fn a_saved_file_is_awaited_until_housekeeping_makes_a_gap_of_it() {
        let mut port = FakePort::default();
        let mut gaps = Gaps::new(1);
        let mut volatile = Volatile::new(1);
        gaps.add_in_memory(&head_at(4).extent, &mut port);
        volatile.stage_saved_token(9, &mut port);
        assert_eq!(volatile.awaited_token(), None);

        volatile.resume(&gaps);
        assert_eq!(volatile.awaited_token(), Some(9));
        assert_eq!(volatile.account(false, &mut gaps, &mut port), Ok(true));
        assert_eq!(volatile.awaited_token(), None);
        assert_eq!(gaps.first(), Some((Cause::Crash, head_at(4).extent)));
        assert_eq!(volatile.account(false, &mut gaps, &mut port), Ok(false));
    }
}
