//! Real core nodes on simulated disks, flash, wires and clocks, all driven by one seed.
//!
//! [`run`] mixes every feature and fault at random, and checks the result against plain models. The
//! tests of this crate use the same parts to stage one fault at a time.

mod database;
mod disk;
mod enterprise;
mod flash;
mod jobs;
mod keys;
mod listing;
mod machine;
mod mesh;
mod model;
mod power;
mod publishers;
mod recorder;
mod run;
mod samples;
mod storm;
mod tally;
mod traffic;
mod wire;
mod world;

pub use database::{Database, Gap, Held, Reading};
pub use disk::Disk;
pub use enterprise::run_enterprise;
pub use flash::{Chip, Flash, FlashCounts};
pub use listing::Listing;
pub use machine::{Hardware, Machine, address};
pub use mesh::{Mesh, Sent, Topic};
pub use model::{Flow, Model};
pub use power::Power;
pub use run::{Plan, Work, run};
pub use tally::Tally;
pub use traffic::upload;
pub use wire::Wire;
pub use world::World;
