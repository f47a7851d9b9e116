//! Which of InfluxDB's buckets has points with plain names.
//!
//! The points of any other are named after their bucket, so that none overwrites another's. The
//! choice is in the log, ahead of the samples that depend on it, and so is in every backup.

use super::History;
use crate::full::FULL;

pub(super) type Name = heapless::String<128>;

impl History<'_> {
    pub fn main_bucket(&self) -> Option<&str> {
        FULL.then(|| self.main_bucket.as_str()).filter(|name| !name.is_empty())
    }

    pub(super) fn restore_main_bucket(&mut self, name: &str) {
        if FULL {
            *self.main_bucket = name.try_into().unwrap_or_default();
        }
    }

    #[cfg(feature = "full")]
    pub fn set_main_bucket(
        &mut self,
        name: &str,
        below: &mut super::Below,
    ) -> Result<(), crate::Error> {
        if name.is_empty() || name.len() > self.main_bucket.capacity() {
            return Err(crate::Error::Invalid(crate::Argument::Bucket));
        }
        below.queues.store.reserve(crate::store::OPERATION_BYTES)?;
        self.stage(below, &super::Record::MainBucket(name))
    }
}
