//! The directory's traffic, from real nodes in the simulator, beside what MSMQ 1.0 documented.

use postroad_core::directory::Role;
use postroad_sim::{Mesh, Sent, Topic};

use crate::verdict;

const HOUR_MS: u64 = 3_600_000;
const HELLOS_AN_HOUR: usize = 3;
const QUEUES: usize = 100;
/// MSMQ's sizes: a hello from a PSC and from the PEC, and what one to a BSC takes for each PSC.
const HELLO_BYTES: usize = 170;
const PEC_HELLO_BYTES: usize = 220;
const MARK_BYTES: usize = 50;
/// The only size that it gives for an object is a user's.
const OBJECT_BYTES: usize = 1024;

fn row(name: &str, ours: usize, theirs: usize) -> bool {
    println!("{name:48}{ours:>12}{theirs:>12}{:>8.3}", ours as f64 / theirs as f64);
    ours <= theirs
}

fn bytes(mesh: &Mesh, chosen: impl Fn(&Sent) -> bool) -> impl Iterator<Item = usize> {
    mesh.sent.iter().filter(move |sent| chosen(sent)).map(|sent| sent.bytes)
}

fn measure(sites: usize) -> bool {
    let mut mesh = Mesh::with_sites(1, sites, QUEUES);
    let last = sites - 1;
    let backup = mesh.add("S1.BSC", Role::Bsc, Some(1), false);
    mesh.run_for(60_000);
    mesh.converge(60_000);
    mesh.sent.clear();
    mesh.run_for(HOUR_MS);
    let hello = |from, to| {
        bytes(&mesh, |sent| (sent.topic, sent.from, sent.to) == (Topic::HELLO, from, to))
            .max()
            .unwrap_or(usize::MAX)
    };
    let to_backup = HELLO_BYTES + MARK_BYTES * sites;
    let round = last * (PEC_HELLO_BYTES + last * HELLO_BYTES) + to_backup;
    println!(
        "{:48}{:>12}{:>12}{:>8}",
        format!("{sites} sites of {QUEUES} queues, in bytes"),
        "Postroad",
        "MSMQ",
        "ratio"
    );
    let mut met = row("a hello between PSCs", hello(1, 2), HELLO_BYTES)
        & row("a hello from the PEC", hello(0, 1), PEC_HELLO_BYTES)
        & row("a hello to a BSC", hello(1, backup), to_backup)
        & row("an idle hour, all links", bytes(&mesh, |_| true).sum(), HELLOS_AN_HOUR * round);

    let mut catch_up = |name, at, objects, prepare: &dyn Fn(&mut Mesh)| {
        prepare(&mut mesh);
        mesh.sent.clear();
        mesh.heal();
        mesh.run_for(60_000);
        mesh.converge(HOUR_MS);
        met &= row(
            name,
            bytes(&mesh, |sent| sent.from == at || sent.to == at).sum(),
            objects * OBJECT_BYTES,
        );
    };
    catch_up("a PSC that missed 10 new queues at each site", last, 10 * last, &|mesh| {
        mesh.crash(last);
        for (at, number) in (0..last).flat_map(|at| (0..10).map(move |number| (at, number))) {
            mesh.publish(at, &format!("new{number}"), "made while it was away")
                .expect("there is room");
        }
        mesh.run_for(60_000);
    });
    catch_up("a new BSC", backup + 1, sites * (QUEUES + 2) + 10 * last, &|mesh| {
        mesh.add("S2.BSC", Role::Bsc, Some(2), false);
    });
    met
}

pub fn run() -> bool {
    let met = measure(10) & measure(100);
    println!("No more than MSMQ: {}", verdict(met));
    met
}
