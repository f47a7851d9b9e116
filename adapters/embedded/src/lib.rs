//! What a Postroad node needs from a microcontroller: [`FlashStorage`] over any NOR flash, and a
//! [`Line`] over any byte stream. No `std` and no allocator.
//!
//! # Features
//!
//! - `defmt`: errors implement `defmt::Format`.

#![no_std]
#![forbid(unsafe_code)]

mod flash;
mod line;

pub use flash::{FlashError, FlashStorage, Segment};
pub use line::{Line, LineError};
