//! Real nodes whose clocks are wrong, and are then put right.

use crate::support::{Node, eventually};

const DEAD_LETTERS: &str = "system$;deadletter";
const HOUR_MS: u64 = 3_600_000;

#[test]
fn one_start_five_years_ahead_discards_nothing_and_leaves_no_age_wrong() {
    let mut hub = Node::start("HQ.HUB", &[]);
    let mut well = Node::with_queue(&["--peer", &hub.as_peer(), "--set", "HEALTH_SILENCE=1h"]);
    eventually("they meet", || well.status()["peers"][0]["state"] == "up");
    hub.kill();
    eventually("they part", || well.status()["peers"][0]["state"] == "down");
    well.run(&["send", "q", "brief", "--ttl", "1d", "--discard-expired"]);
    well.run(&["send", "q", "lasting"]);
    well.run(&["send", "HQ.HUB/q", "waiting"]);

    for is_running in [false, true] {
        // A node that is running would see a step, and no leap.
        well.kill();
        well.set_clock("+5y");
        well.restart();
        eventually("the leap expires it", || well.queue("q")["messages"] == 1);
        assert_eq!(well.queue(DEAD_LETTERS)["messages"], 1);
        assert_eq!(well.status()["healthy"], false);
        well.set_clock("+0");
        if !is_running {
            well.restart();
        }
        eventually("it is healthy again", || well.status()["healthy"] == true);
        let queue = well.queue("q");
        let peer = &well.status()["peers"][0];
        for age in [&queue["oldest_ms"], &peer["oldest_ms"], &peer["silent_ms"]] {
            assert!(age.as_u64().unwrap() < HOUR_MS, "{queue} {peer}");
        }
    }
    assert_eq!(well.receive(DEAD_LETTERS, 1), "brief\n");
    assert!(well.log().contains("the clock says that this node was off for 1825 days"));
}

#[test]
fn a_clock_stepped_while_the_node_is_idle_expires_nothing_after_a_kill() {
    let mut node = Node::new("FIELD.WELL7", &[]);
    node.set_clock("-2d");
    node.restart();
    node.run(&["queue", "create", "q"]);
    node.run(&["send", "q", "fresh", "--ttl", "1d"]);
    node.set_clock("+0");
    // No client wakes it.
    eventually("it notices", || node.log().contains("the clock was set forward"));
    node.restart();
    assert_eq!(node.run(&["receive", "q", "--all"]), "fresh\n");
}

#[test]
fn a_start_two_days_behind_does_not_make_the_next_a_leap() {
    let mut node = Node::with_queue(&[]);
    node.run(&["send", "q", "before", "--ttl", "1d"]);
    node.kill();
    node.set_clock("-2d");
    node.restart();
    node.run(&["send", "q", "during", "--ttl", "1d"]);
    node.stop();
    node.set_clock("+0");
    node.restart();
    assert_eq!(node.run(&["receive", "q", "--all"]), "before\nduring\n");
    assert!(node.log().contains("earlier than when this node last ran"));
}
