//! How long to wait before trying again, and the random numbers for that and for nonces.

use crate::checksum::mix;

/// The first wait before dialling again, or before offering a refused message again.
const WAIT_MS_MIN: u32 = 50;

#[derive(Default)]
pub(crate) struct Backoff {
    /// The state of the generator. Its numbers need to differ, and need not be secret.
    pub seed: u32,
    pub wait_ms_max: u32,
}

impl Backoff {
    /// A number that is never zero.
    pub(super) fn random(&mut self) -> u32 {
        self.seed = self.seed.wrapping_add(1);
        mix(self.seed, 1).max(1)
    }

    /// A wait that doubles with `failures` up to the cap. Up to half is taken off at random, so that
    /// sites which lost the hub together do not all call back together.
    pub fn wait_ms(&mut self, failures: u8) -> u32 {
        let ceiling = WAIT_MS_MIN.saturating_mul(1 << failures.min(24)).min(self.wait_ms_max);
        ceiling - self.random() % (ceiling / 2 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_doubles_up_to_the_cap_and_is_at_least_half_of_that() {
        let mut backoff = Backoff { seed: 7, wait_ms_max: 1000 };
        for (failures, ceiling) in [(0, 50), (1, 100), (4, 800), (5, 1000), (255, 1000)] {
            let waits = [(); 50].map(|()| backoff.wait_ms(failures));
            assert!(waits.iter().all(|wait| (ceiling / 2..=ceiling).contains(wait)));
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
