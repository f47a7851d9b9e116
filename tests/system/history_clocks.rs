//! History on nodes whose clocks are wrong, in SQLite and in PostgreSQL.

use crate::history::{HUB, WELL};
use crate::postgres;
use crate::support::{Node, eventually, postroad};

const RETENTION: [&str; 2] = ["--set", "HISTORY_RETENTION=365d"];
const STARTS: [fn(&str, &[&str]) -> Node; 2] = [Node::start, postgres::start];

/// A file with one sample from each of these numbers of days ago.
fn days_ago(days: &[i64]) -> String {
    let now = jiff::Timestamp::now().as_second();
    let row =
        |days| format!("{},1.5\n", jiff::Timestamp::from_second(now - days * 86_400).unwrap());
    "time,flow\n".to_owned() + &days.iter().map(row).collect::<String>()
}

fn count(node: &Node) -> usize {
    node.export(&[]).lines().count() - 1
}

fn is_lagging(node: &Node) -> bool {
    node.run(&["status"]).contains("hours behind the clock")
}

fn restart_at(node: &mut Node, offset: &str) {
    node.kill();
    node.set_clock(offset);
    node.restart();
}

#[test]
fn a_start_years_ahead_deletes_only_what_was_due_even_if_retention_is_new() {
    for start in STARTS {
        let mut node = start(WELL, &[]);
        node.import(&days_ago(&[400, 300, 0]));
        assert_eq!(count(&node), 3);
        node.arguments.extend(RETENTION.map(String::from));
        for more in 0..2 {
            restart_at(&mut node, "+5y");
            eventually("it says that retention lags", || is_lagging(&node));
            eventually("the oldest goes", || node.log().contains("retention deleted 1 sample"));
            assert_eq!(count(&node), 2 + more);
            // This write has a version from the wrong clock.
            node.import(&days_ago(&[10 + more as i64]));
            assert_eq!(count(&node), 3 + more);
        }
        node.import(&days_ago(&[366]));
        assert_eq!(count(&node), 5);
        restart_at(&mut node, "+0");
        eventually("retention works as before", || count(&node) == 4);
        assert!(!is_lagging(&node));
    }
}

#[test]
fn a_new_hub_whose_clock_is_years_ahead_keeps_its_sites_fresh_samples() {
    for start in STARTS {
        let mut hub = start(HUB, &RETENTION);
        restart_at(&mut hub, "+5y");
        let flags = ["--peer", &hub.as_peer(), "--forward", HUB, "--set", "FORWARDING_INTERVAL=0s"];
        let well = Node::start(WELL, &flags);
        well.import(&days_ago(&[400, 300, 0]));
        eventually("the oldest goes", || hub.log().contains("retention deleted 1 sample"));
        assert_eq!(count(&hub), 2);
        restart_at(&mut hub, "+5y");
        eventually("it says that retention lags", || is_lagging(&hub));
        assert_eq!(count(&hub), 2);
    }
}

#[test]
fn after_a_restore_a_sites_latest_write_beats_one_made_while_its_clock_was_ahead() {
    for start in STARTS {
        let hub = start(HUB, &[]);
        // A site's database in PostgreSQL is not restored, and so is ahead of its store too.
        let flags = ["--peer", &hub.as_peer(), "--forward", HUB, "--set", "FORWARDING_INTERVAL=0s"];
        let mut well = start(WELL, &flags);
        let write = |well: &Node, value: &str| {
            well.import(&format!("time,flow\n2024-05-31T12:00:00Z,{value}\n"));
            assert!(well.export(&[]).contains(value));
            hub.catches_up_with(well);
        };
        write(&well, "1.5");
        let backup = well.beside("backup");
        well.run(&["backup", &backup]);
        restart_at(&mut well, "+5y");
        write(&well, "2.5");
        well.kill();
        std::fs::remove_dir_all(well.folder()).unwrap();
        assert!(postroad(&["restore", &backup]).arg(well.folder()).status().unwrap().success());
        restart_at(&mut well, "+0");
        write(&well, "3.5");
        write(&well, "4.5");
    }
}
