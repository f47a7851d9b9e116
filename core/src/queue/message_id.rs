//! The id that a message keeps for life.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Argument, Error};

/// Identifies a message for life, on every node that it passes through.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct MessageId {
    /// The client that sent the message, or the mount of the node that first accepted it.
    pub(crate) epoch: u64,
    pub(crate) serial: u64,
}

impl MessageId {
    /// An id for a sender to give: `source` is drawn at random once, and `serial` counts up.
    pub const fn new(source: u64, serial: u64) -> Self {
        Self { epoch: source, serial }
    }

    /// The id that the same sender gives next.
    #[must_use]
    pub const fn next(self) -> Self {
        Self { serial: self.serial.wrapping_add(1), ..self }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}-{}", self.epoch, self.serial)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (epoch, serial) = text.split_once('-').ok_or(Error::Invalid(Argument::MessageId))?;
        let parts = u64::from_str_radix(epoch, 16).ok().zip(serial.parse().ok());
        parts
            .map(|(epoch, serial)| Self { epoch, serial })
            .ok_or(Error::Invalid(Argument::MessageId))
    }
}
