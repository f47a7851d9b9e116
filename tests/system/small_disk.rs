//! History on a disk that fills: a real tmpfs, which takes root or `sudo` to mount.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::history::{HUB, WELL};
use crate::support::{Node, assert_fails, eventually, readings, second, text};

/// Half of this is the reserve.
const DISK_MIB: u64 = 160;
const MIB: u64 = 1 << 20;
/// A file of this many rows of text is about 6 MiB, in the store and in the database.
const ROWS: usize = 2000;

/// What `id` prints with this flag.
pub fn id(flag: &str) -> String {
    text(&Command::new("id").arg(flag).output().unwrap().stdout).trim().to_owned()
}

pub fn as_root(program: &str) -> Command {
    let mut command = Command::new(if id("-u") == "0" { "env" } else { "sudo" });
    command.arg(program);
    command
}

struct Mount(PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = as_root("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn on_small_disk(name: &str, flags: &[&str]) -> Node {
    let mut node = Node::new(name, flags);
    fs::create_dir(node.folder()).unwrap();
    let options = format!("size={DISK_MIB}m,mode=700,uid={}", id("-u"));
    let mut mount = as_root("mount");
    mount.args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(node.folder());
    assert!(mount.status().unwrap().success(), "this test must be able to mount a tmpfs");
    node.companion = Some(Box::new(Mount(node.folder())));
    node.restart();
    node
}

/// The file of a round. Its long texts fill a database quickly, and compress to almost nothing.
fn bulky(round: usize) -> String {
    let value = "x".repeat(3000);
    let row = |number| format!("{},{value}\n", second(number));
    "time,state\n".to_owned() + &(round * ROWS..(round + 1) * ROWS).map(row).collect::<String>()
}

fn free_mib(node: &Node) -> u64 {
    node.status()["disk_bytes_free"].as_u64().unwrap() / MIB
}

fn samples(node: &Node) -> usize {
    let points: Vec<serde_json::Value> =
        serde_json::from_str(&node.run(&["history", "points", "--json"])).unwrap();
    points.iter().map(|point| point["samples"].as_u64().unwrap() as usize).sum()
}

fn site(hub: &Node) -> Node {
    let flags = ["--peer", &hub.as_peer(), "--forward", HUB, "--set", "FORWARDING_INTERVAL=0s"];
    on_small_disk(WELL, &flags)
}

#[test]
fn a_site_whose_database_is_full_goes_on_forwarding_and_sending_and_records_what_it_missed() {
    let hub = Node::start(HUB, &[]);
    hub.run(&["queue", "create", "alarms"]);
    let mut well = site(&hub);
    let rounds = 30;
    let mut was_warned = false;
    for round in 0..rounds {
        well.import(&bulky(round));
        eventually("it is forwarded", || samples(&hub) == (round + 1) * ROWS);
        samples(&well);
        let health = well.attempt(&["health"]);
        was_warned |= health.status.success() && text(&health.stdout).contains("left to grow into");
    }
    assert!(was_warned);
    assert!(text(&well.attempt(&["health"]).stdout).contains("the database of history is full"));
    assert!(free_mib(&well) > 40, "{}", well.status());
    well.run(&["send", "HQ.HUB/alarms", "fire"]);
    assert_eq!(hub.receive("alarms", 1), "fire\n");
    let backup = well.attempt(&["backup", &well.beside("backup")]);
    assert_fails(backup, 1, "MiB free on its disk");

    // With room, the database takes samples again, and all that it lacks lies in its gaps.
    well.kill();
    let mut grow = as_root("mount");
    assert!(grow.args(["-o", "remount,size=400m"]).arg(well.folder()).status().unwrap().success());
    well.restart();
    well.import(&bulky(rounds));
    let exported = well.export(&[]);
    let gaps = well.gaps();
    let held: Vec<_> = exported.lines().map(|line| line.split(',').nth(1).unwrap()).collect();
    assert!(held.len() < rounds * ROWS && held.contains(&&*second(rounds * ROWS)));
    for time in (0..rounds * ROWS).map(second) {
        let is_missed = gaps
            .iter()
            .any(|[from, to, cause]| cause == "database" && (from..=to).contains(&&time));
        assert!(is_missed || held[1..].binary_search(&&*time).is_ok(), "{time} in {gaps:?}");
    }
    eventually("all is well", || well.status()["healthy"] == true);
    assert!(hub.gaps().is_empty());
}

#[test]
fn a_full_database_with_no_destination_refuses_writers_and_sites_until_retention_makes_room() {
    let mut hub = on_small_disk(HUB, &[]);
    hub.run(&["queue", "create", "q"]);
    let refusal = (0..40).find_map(|round| {
        let output = hub.feed(&["history", "import", "-"], bulky(round).as_bytes());
        samples(&hub);
        if output.status.success() { None } else { Some(output) }
    });
    assert_fails(refusal.unwrap(), 1, "the database of history is full");
    let export = hub.attempt(&["history", "export", "--to", &second(0)]);
    assert!(text(&export.stderr).contains("may lack the latest samples"), "{export:?}");

    let flags = ["--peer", &hub.as_peer(), "--forward", HUB, "--set", "FORWARDING_INTERVAL=0s"];
    let well = Node::start(WELL, &flags);
    well.import("time,flow\n2200-01-01T00:00:00Z,1.5\n");
    eventually("the site is refused", || !well.status()["peers"][0]["last_error"].is_null());
    well.run(&["send", "HQ.HUB/q", "alarm"]);
    assert_eq!(hub.receive("q", 1), "alarm\n");
    assert_eq!(well.status()["forwarding"][0]["messages"], 1);

    // Something else now takes every byte that is left.
    hub.stop();
    let mut filler = File::create(hub.folder().join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    hub.arguments.extend(["--set", "HISTORY_RETENTION=10s"].map(String::from));
    hub.restart();
    eventually("retention gives the room back", || free_mib(&hub) > 30);
    assert!(hub.log().contains("retention deleted"), "{}", hub.log());
    hub.run(&["send", "q", "after"]);
    fs::remove_file(hub.folder().join("filler")).unwrap();
    drop(filler);
    eventually("the site's sample arrives", || hub.export(&["--point", "flow"]).contains("2200-"));
    eventually("writers are taken", || {
        hub.feed(&["history", "import", "-"], readings(0..1).as_bytes()).status.success()
    });
}

#[test]
fn samples_that_wait_for_an_unusable_database_leave_room_for_messages() {
    let hub = Node::start(HUB, &[]);
    hub.run(&["queue", "create", "alarms"]);
    let well = site(&hub);
    fs::write(well.folder().join("history.db"), "No database. ".repeat(50)).unwrap();
    for round in 0..30 {
        well.import(&bulky(round));
        eventually("it is forwarded", || samples(&hub) == (round + 1) * ROWS);
        eventually("there is room", || free_mib(&well) > 60);
    }
    well.run(&["send", "HQ.HUB/alarms", "fire"]);
    assert_eq!(hub.receive("alarms", 1), "fire\n");
    fs::remove_file(well.folder().join("history.db")).unwrap();
    eventually("it works again", || well.status()["database_error"].is_null());
    eventually("it has the gap", || well.gaps().iter().any(|gap| gap[0] == second(0)));
}

#[test]
fn a_refusal_says_whether_the_disk_or_the_store_is_full() {
    let small_store = Node::start(WELL, &["--set", "STORE_SIZE=8MiB"]);
    let lines = ("x".repeat(MIB as usize) + "\n").repeat(DISK_MIB as usize);
    for (node, cause) in
        [(small_store, "it is at STORE_SIZE"), (on_small_disk(WELL, &[]), "disk has no space, and")]
    {
        node.run(&["queue", "create", "q"]);
        let output = node.feed(&["send", "q", "--lines", "-"], lines.as_bytes());
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn samples_that_took_the_databases_room_while_they_waited_still_reach_it() {
    let node = on_small_disk(WELL, &["--set", "HISTORY_RETENTION=10s"]);
    let database = node.folder().join("history.db");
    fs::write(&database, "No database. ".repeat(50)).unwrap();
    let refusal = (0..40).find_map(|round| {
        let output = node.feed(&["history", "import", "-"], bulky(round).as_bytes());
        // The query is answered once the database has been tried again.
        node.attempt(&["history", "points"]);
        if output.status.success() { None } else { Some(output) }
    });
    assert_fails(refusal.unwrap(), 1, "the database of history is unusable");
    fs::remove_file(database).unwrap();
    eventually("the store lets go", || node.status()["ledger"]["queued"] == 0);
    eventually("all is well", || node.status()["healthy"] == true);
}
