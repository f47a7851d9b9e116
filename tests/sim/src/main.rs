//! Runs seeds of the simulator: `postroad-sim [--keep-going] [--broker | --restores | --topics] [FIRST [COUNT]]`.
//!
//! Some seeds also run the broker and its clients. With `--broker` every seed does, and nothing else.
//! `--restores` does the same for the workload that restores machines from backups, and `--topics`
//! for the one with MQTT clients.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use postroad_sim::Tally;

/// A line of progress says where a run that is stopped can be taken up again.
const SEEDS_PER_REPORT: u64 = 1000;
/// A rare seed takes some seconds, and the machine may be busy.
const HUNG_SECONDS: u32 = 300;

static RUNNING: AtomicU64 = AtomicU64::new(0);

/// `flags` are those that a replay needs.
fn report_failure(flags: &str, seed: u64) {
    eprintln!(
        "seed {seed} failed; replay it with: cargo run --profile sim -p postroad-sim -- {flags}{seed}"
    );
}

/// Names a seed that never ends. It counts its own sleeps, so a suspended process is not accused.
fn watch(flags: &str) {
    let mut last = 0;
    let mut seconds = 0;
    while seconds < HUNG_SECONDS {
        std::thread::sleep(Duration::from_secs(1));
        let seed = RUNNING.load(Ordering::Relaxed);
        seconds = if seed == last { seconds + 1 } else { 0 };
        last = seed;
    }
    eprintln!("it has not ended in {HUNG_SECONDS} seconds");
    report_failure(flags, last);
    std::process::exit(1);
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).peekable();
    let keeps_going = arguments.next_if_eq("--keep-going").is_some();
    let only = arguments.next_if(|argument| argument.starts_with("--"));
    let (flags, run): (_, fn(u64) -> Tally) = match only.as_deref() {
        #[cfg(feature = "server")]
        Some("--broker") => ("--broker ", postroad_sim::run_broker),
        #[cfg(feature = "server")]
        Some("--restores") => ("--restores ", postroad_sim::run_restores),
        #[cfg(feature = "server")]
        Some("--topics") => ("--topics ", postroad_sim::mqtt::run_topics),
        Some(other) => panic!("this build has no {other}"),
        None => ("", postroad_sim::run),
    };
    let numbers: Result<Vec<u64>, _> = arguments.map(|text| text.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok([]) => (0, 1000),
        Ok([first]) => (*first, 1),
        Ok([first, count]) => (*first, *count),
        _ => {
            eprintln!(
                "usage: postroad-sim [--keep-going] [--broker | --restores | --topics] [FIRST_SEED [COUNT]]"
            );
            return ExitCode::from(2);
        }
    };
    std::thread::spawn(move || watch(flags));
    let mut total = Tally::default();
    let mut failed = 0;
    for done in 1..=count {
        let seed = first.wrapping_add(done - 1);
        RUNNING.store(seed, Ordering::Relaxed);
        match std::panic::catch_unwind(|| run(seed)) {
            Ok(tally) => total.absorb(&tally),
            Err(_) => {
                report_failure(flags, seed);
                failed += 1;
                if !keeps_going {
                    return ExitCode::FAILURE;
                }
            }
        }
        if done.is_multiple_of(SEEDS_PER_REPORT) || done == count {
            let cuts = total.get("power cuts") + total.get("power cuts under a broker");
            println!("seeds {first} to {seed}: {cuts} power cuts, {failed} failed");
        }
    }
    print!("{total}");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
