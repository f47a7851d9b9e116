//! One fault at a time, staged exactly, and a share of the random seeds.

mod damage;
mod flash;
mod line;
mod links;
mod power;
mod queues;
mod relaying;
mod space;
mod time;

use postroad_core::{Damage, Event};
use postroad_sim::{Chip, Disk, Hardware, Machine, Workflow};

const DEAD_LETTERS: &str = "system$;deadletter";

/// A body that says which message it is.
fn body(number: usize, bytes: usize) -> Vec<u8> {
    format!("{number:08}").bytes().cycle().take(bytes).collect()
}

fn bodies(numbers: std::ops::Range<usize>, bytes: usize) -> Vec<Vec<u8>> {
    numbers.map(|number| body(number, bytes)).collect()
}

/// A running machine that has the queue `q`.
fn machine(hardware: Hardware) -> Machine {
    let mut machine = Machine::new("FIELD.WELL", hardware, 1);
    machine.start().unwrap();
    machine.create("q").unwrap();
    machine
}

fn disk(file_bytes: u32, files: u32) -> Hardware {
    Hardware::Disk(Disk::new(1, file_bytes, files))
}

fn smallest_flash() -> Hardware {
    Hardware::Flash(Chip::new(1, 4, 4096, 16, true))
}

/// Sends messages in as few commits as may be.
fn send_all(machine: &mut Machine, to: &str, bodies: &[Vec<u8>]) {
    let to = postroad_sim::address(to);
    for body in bodies {
        machine.with(|node| node.retry(|node| node.send(&to, &Default::default(), body))).unwrap();
    }
    machine.with(|node| node.commit()).unwrap();
}

fn damage_reports(machine: &Machine) -> Vec<Damage> {
    let damage =
        |event: &Event| if let Event::Damage(damage) = event { Some(*damage) } else { None };
    machine.events.iter().filter_map(damage).collect()
}

#[test]
fn random_faults_lose_and_repeat_nothing() {
    let outcomes: Vec<_> = (0..400)
        .map(|seed| {
            println!("seed {seed}");
            postroad_sim::run(seed)
        })
        .collect();
    // The seeds must reach the corners, or passing them shows little.
    assert!(outcomes.iter().map(|outcome| outcome.restarts).sum::<u64>() > 4000);
    assert!(outcomes.iter().filter(|outcome| outcome.dead_letters > 0).count() > 40);
    assert!(outcomes.iter().filter(|outcome| outcome.store_full > 0).count() > 40);
}

#[test]
fn random_faults_break_no_transaction_notice_journal_or_ledger() {
    let outcomes: Vec<_> = (0..200)
        .map(|seed| {
            println!("seed {seed}");
            postroad_sim::run_workflow(seed)
        })
        .collect();
    let seeds =
        |reached: fn(&Workflow) -> u64| outcomes.iter().filter(|it| reached(it) > 0).count();
    assert!(seeds(|it| it.committed) > 190 && seeds(|it| it.committed_unseen) > 20);
    assert!(seeds(|it| it.dead_letters) > 20 && seeds(|it| it.notices) > 190);
    assert!(
        seeds(|it| it.dropped) > 100 && seeds(|it| it.doubts) > 20 && seeds(|it| it.express) > 50
    );
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(postroad_sim::run(seed), postroad_sim::run(seed));
        assert_eq!(postroad_sim::run_workflow(seed), postroad_sim::run_workflow(seed));
    }
}
