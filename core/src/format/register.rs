//! The records of registers: the numbers that a host keeps for its topics.

use serde::{Deserialize, Serialize};

use super::{LogRecord, section};

/// Room for one number that the host keeps under a key of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Register {
    pub(crate) key: u64,
    pub(crate) value: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum RegisterRecord {
    Set(Register),
    Cleared { key: u64 },
}

impl LogRecord for RegisterRecord {
    const SECTION: u8 = section::REGISTER;
}
