//! Keeping long jobs in bounded steps.
//!
//! One call may have to go through millions of messages: to purge a queue, to remove a peer, or to
//! get past those that have expired. Each such message is charged to a budget. When that runs out
//! the call is *postponed*: it is `Busy`, and carries on when it is made again.

use crate::Error;

/// How many messages a step goes through, which takes some milliseconds.
pub(super) const MESSAGES_PER_STEP: u32 = 4096;
/// How many bytes of messages a step reads or copies, which takes about as long.
pub(super) const BYTES_PER_STEP: u64 = 4 << 20;
/// What each later call still gets once the budget has run out, so that a long job holds up no
/// short one.
const MESSAGES_MIN: u32 = 16;

pub(crate) struct Budget {
    messages_left: u32,
    has_run_out: bool,
    /// The last `Busy` was for a long job, and not for a commit or for housekeeping.
    pub is_postponed: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { messages_left: MESSAGES_PER_STEP, has_run_out: false, is_postponed: false }
    }
}

impl Budget {
    /// Charges for one message, before anything is done to it.
    pub fn spend(&mut self) -> Result<(), Error> {
        if self.messages_left == 0 {
            self.messages_left = MESSAGES_MIN;
            self.has_run_out = true;
            return Err(self.postpone());
        }
        self.messages_left -= 1;
        Ok(())
    }

    /// The error for a call that must wait for a long job.
    pub fn postpone(&mut self) -> Error {
        self.is_postponed = true;
        Error::Busy
    }

    /// Starts a new step, and says whether a job was waiting for one.
    pub fn renew(&mut self) -> bool {
        self.messages_left = MESSAGES_PER_STEP;
        core::mem::take(&mut self.has_run_out)
    }
}

/// What one step of housekeeping has gone through, where it reads or copies whole messages.
#[derive(Default)]
pub(crate) struct Step {
    messages: u32,
    bytes: u64,
}

impl Step {
    pub fn count(&mut self, bytes: u32) {
        self.messages += 1;
        self.bytes += u64::from(bytes);
    }

    pub fn is_over(&self) -> bool {
        self.messages >= MESSAGES_PER_STEP || self.bytes >= BYTES_PER_STEP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spend_all(budget: &mut Budget) -> u32 {
        core::iter::from_fn(|| budget.spend().ok()).count() as u32
    }

    #[test]
    fn a_long_job_is_postponed_and_leaves_a_little_for_the_next_caller() {
        let mut budget = Budget::default();
        assert!(!budget.renew());
        assert_eq!(spend_all(&mut budget), MESSAGES_PER_STEP);
        assert!(budget.is_postponed);
        assert_eq!(spend_all(&mut budget), MESSAGES_MIN);
        assert!(budget.renew());
        assert_eq!(spend_all(&mut budget), MESSAGES_PER_STEP);
    }
}
