//! What each fuzz target does with an input, and the valid inputs that it starts from.
//!
//! Each public module is a target. A target's `check` panics if a promise is broken, and its `seeds` are
//! made by real nodes and writers, so they follow the formats as those change.

mod caller;
#[cfg(feature = "history")]
pub mod codec;
#[cfg(feature = "server")]
pub mod csv;
#[cfg(feature = "server")]
pub mod directory;
#[cfg(all(test, feature = "server"))]
mod findings;
pub mod flash;
mod image;
mod input;
#[cfg(feature = "server")]
pub mod line_protocol;
pub mod link;
#[cfg(feature = "server")]
pub mod mqtt;
pub mod operations;
mod seal;
#[cfg(feature = "server")]
pub mod stomp;
#[cfg(feature = "server")]
pub mod store;
#[cfg(feature = "server")]
pub mod text;

use std::path::PathBuf;
use std::{env, fs};

fn arguments() -> impl Iterator<Item = PathBuf> {
    env::args_os().skip(1).map(PathBuf::from)
}

/// Writes seeds into the corpus, which is the first folder among libFuzzer's arguments.
pub fn write_seeds(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = arguments().find(|path| path.is_dir()) else { return };
    // Builds share a corpus, so a device is also sent what only a server says.
    let build = if cfg!(feature = "server") { "server" } else { "device" };
    for (number, seed) in seeds().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{build}-{number}")), seed)
            .expect("the corpus is writable");
    }
}

/// Checks the files that are the program's arguments.
pub fn replay(check: fn(&[u8])) {
    arguments().for_each(|path| check(&fs::read(path).expect("the argument is a file")));
}

/// Makes a module a program: a fuzzer in a build for fuzzing, and otherwise one that replays files.
#[macro_export]
macro_rules! target {
    ($module:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds($crate::$module::seeds),
            |input: &[u8]| $crate::$module::check(input)
        );

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::replay($crate::$module::check);
        }
    };
}
