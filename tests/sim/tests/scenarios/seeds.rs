//! A fixed share of the random runs. They must reach the corners, or passing them shows little.

use postroad_sim::{Plan, Tally, Work, run, run_enterprise, run_restores};

/// Runs seeds from zero, and checks that more than so many of them added to each of those counts.
#[track_caller]
fn check(count: u64, run: impl Fn(u64) -> Tally, reached: &[(&str, usize)]) {
    let announced = (0..count).inspect(|seed| println!("seed {seed}"));
    let tallies: Vec<_> = announced.map(&run).collect();
    let seeds = |name| tallies.iter().filter(|tally| tally.get(name) > 0).count();
    let missed = reached.iter().filter(|(name, least)| seeds(name) <= *least);
    assert_eq!(missed.map(|(name, _)| (name, seeds(name))).collect::<Vec<_>>(), []);
    for (seed, tally) in (0..5).zip(tallies) {
        assert_eq!(run(seed), tally, "a seed replays exactly");
    }
}

/// A long storm with one workload.
fn alone(work: Work, steps: usize) -> impl Fn(u64) -> Tally {
    move |seed| Plan { work, steps, fault_chance: 0.04 }.run(seed)
}

#[test]
fn every_feature_under_every_fault_drains_and_keeps_its_promises() {
    let reached = [
        ("runs with every feature", 300),
        ("runs with encrypted links", 30),
        ("nodes on disks", 300),
        ("nodes on flash", 100),
        ("messages", 400),
        ("messages sent as unique", 100),
        ("transactions", 300),
        ("express messages", 100),
        ("drops by a quota", 50),
        ("samples", 300),
        ("changes to public queues", 300),
        ("changes to users", 100),
        ("power cuts within a write, an erase or a sync", 400),
        ("power cuts in recovery", 300),
        ("stops for a failed sync or write", 100),
        ("checkpoints lost", 50),
        ("disks filled", 50),
        ("faults and mends of a link", 300),
        ("jumps of a clock", 50),
    ];
    check(500, run, &reached);
}

#[test]
fn random_faults_lose_and_repeat_nothing() {
    let reached = [
        ("restarts", 390),
        ("dead letters", 40),
        ("sends refused by a full store", 40),
        ("messages received in bulk", 100),
        ("messages acknowledged in bulk", 100),
    ];
    check(400, alone(Work::Traffic, 1500), &reached);
}

#[test]
fn random_faults_break_no_transaction_notice_journal_or_ledger() {
    let reached = [
        ("transactions", 190),
        ("transactions found committed after a restart", 20),
        ("jobs that failed too often", 20),
        ("notices", 190),
        ("drops by a quota", 100),
        ("drops seen in doubt", 20),
        ("express messages", 50),
    ];
    check(200, alone(Work::Jobs, 1200), &reached);
}

#[test]
fn random_faults_leave_every_sample_in_each_database_or_in_a_gap() {
    let reached = [
        ("runs in which no gap is allowed", 20),
        ("samples that became a gap", 20),
        ("writes refused by a full store", 4),
        ("restarts", 70),
    ];
    check(80, alone(Work::Samples, 700), &reached);
}

#[test]
fn random_restores_leave_every_message_delivered_or_counted() {
    let reached = [
        ("hubs restored", 150),
        ("relays restored", 50),
        ("runs in which all must be replayed", 50),
        ("messages that came again after a restore", 100),
        ("messages lost and counted", 40),
        ("messages held after a restore", 20),
        ("replaced hubs that stood down", 10),
        ("samples that became a gap", 10),
        ("gaps filled after a restore", 5),
    ];
    check(250, run_restores, &reached);
}

#[test]
fn random_faults_leave_every_controller_with_the_truth() {
    let reached = [
        ("reloads", 90),
        ("restores", 15),
        ("promotions", 15),
        ("changes to users", 90),
        ("changes whose owner was away", 50),
    ];
    check(100, run_enterprise, &reached);
}

#[test]
fn random_faults_leave_every_subscriber_with_every_publication_once_and_in_order() {
    let reached = [
        ("publications", 55),
        ("power cuts under a broker", 15),
        ("power cuts within a write, an erase or a sync", 20),
        ("connections cut", 20),
        ("repeats at QoS 1", 15),
        ("runs with more copies than one commit takes", 4),
    ];
    check(60, postroad_sim::mqtt::run_topics, &reached);
}
