//! What a nearly full flash costs in erases.

use postroad_core::Error;

use crate::{body, device};

#[test]
fn large_sends_that_are_refused_cost_no_erases() {
    let erases = |with_large: bool| {
        let mut machine = device(16);
        let mut count = 0;
        while machine.send("q", &body(count, 100)).is_ok() {
            count += 1;
        }
        let before = machine.chip().counts().erases;
        for _ in 0..1000 {
            machine.take("q").and_then(|_| machine.settle()).unwrap();
            if with_large && machine.send("q", &body(0, 3000)) != Err(Error::StoreFull) {
                break;
            }
            count += usize::from(machine.send("q", &body(count, 100)).is_ok());
        }
        (count, machine.chip().counts().erases - before)
    };
    let alone = erases(false);
    let among_large = erases(true);
    println!("{alone:?} {among_large:?}");
    assert!(among_large.0 + 10 >= alone.0, "{among_large:?} against {alone:?}");
    assert!(among_large.1 <= alone.1 + alone.1 / 10, "{among_large:?} against {alone:?}");
}
