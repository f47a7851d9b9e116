//! Killing `postroad backup --update` at each step that changes its folder.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use super::{attempt_to_serve, lines, names_in, restore, update};
use crate::support::{Node, assert_fails, eventually, postroad, readings, text};

const SETTLED: [&str; 7] =
    ["Storage", "backup.json", "backup.lock", "history.db", "node.key", "tls.crt", "tls.key"];

/// Builds the library that kills a process, and returns its path.
fn build_killer(node: &Node) -> String {
    let [source, library] = ["kill.c", "kill.so"].map(|name| node.beside(name));
    fs::write(&source, include_str!("kill.c")).unwrap();
    let built = Command::new("cc").args(["-shared", "-fPIC", "-o", &library, &source]).status();
    assert!(built.unwrap().success());
    library
}

/// Runs an update, and says whether it was killed at that step or ended before it.
fn is_killed_at(step: usize, node: &Node, backup: &str, killer: &str) -> bool {
    let mut command = node.command(&["backup", backup, "--update"]);
    let output = command.env("LD_PRELOAD", killer).env("KILL_AT_STEP", step.to_string()).output();
    let output = output.unwrap();
    assert!(output.status.success() || output.status.signal() == Some(9), "{output:?}");
    !output.status.success()
}

/// Copies a folder cheaply. An update that wrote to a file in place would spoil the original.
fn link_copy(from: &str, to: &str) {
    assert!(Command::new("cp").args(["-al", from, to]).status().unwrap().success());
}

/// The path and the size of each file in a folder. A step that only syncs changes neither.
fn listing(folder: &str) -> String {
    let found = Command::new("find").args([folder, "-type", "f", "-printf", "%P %s\n"]).output();
    text(&found.unwrap().stdout)
}

/// How many messages and samples a node has.
fn holdings(node: &Node) -> (u64, usize) {
    assert_eq!(node.status()["damage"], serde_json::json!([]));
    (node.queue("q")["messages"].as_u64().unwrap(), node.export(&[]).lines().count() - 1)
}

#[test]
fn an_update_that_is_killed_at_any_step_leaves_the_old_backup_or_the_new() {
    let node = Node::with_queue(&[]);
    let killer = build_killer(&node);
    node.send_lines("q", &lines('a', 4500));
    node.import(&readings(0..10));
    let old = holdings(&node);
    let original = node.beside("original");
    update(&node, &original);
    node.receive("q", 4400);
    eventually("a file has gone", || !node.files().contains(&"p0000001.mq".to_owned()));
    node.run(&["queue", "create", "newer"]);
    node.import(&readings(10..20));
    let new = holdings(&node);

    let mut outcomes = Vec::new();
    let mut seen = BTreeSet::new();
    for step in 1.. {
        let mut standby = Node::new("FIELD.WELL7", &[]);
        let backup = standby.beside("backup");
        link_copy(&original, &backup);
        if !is_killed_at(step, &node, &backup, &killer) {
            break;
        }
        if !seen.insert(listing(&backup)) {
            continue;
        }
        let mut restored = restore(&backup);
        restored.restart();
        outcomes.push(holdings(&restored));

        let copied = Command::new("cp").args(["-a", &backup]).arg(standby.folder()).status();
        assert!(copied.unwrap().success());
        standby.restart();
        assert_eq!(outcomes.last(), Some(&holdings(&standby)), "step {step}");

        update(&node, &backup);
        assert_eq!(names_in(&backup), SETTLED, "step {step}");
        restore(&backup);
        assert!(!Path::new(&backup).join("Storage/p0000001.mq").exists(), "step {step}");
    }
    assert!(outcomes.len() > 12, "{}", outcomes.len());
    outcomes.dedup();
    assert_eq!(outcomes, [old, new]);
}

#[test]
fn a_first_backup_that_is_killed_at_any_step_is_whole_or_refused_and_the_next_succeeds() {
    let node = Node::with_queue(&[]);
    let killer = build_killer(&node);
    node.import(&readings(0..10));
    node.export(&[]);
    let mut outcomes = BTreeSet::new();
    let mut seen = BTreeSet::new();
    for step in 1.. {
        let scratch = tempfile::tempdir().unwrap();
        let [backup, dir] = ["backup", "node"].map(|name| scratch.path().join(name));
        let backup = backup.to_str().unwrap();
        if !is_killed_at(step, &node, backup, &killer) {
            break;
        }
        if !seen.insert(listing(backup)) {
            continue;
        }
        let restored = postroad(&["restore", backup]).arg(dir).output().unwrap();
        outcomes.insert(restored.status.success());
        if !restored.status.success() {
            assert!(text(&restored.stderr).contains("is not a whole backup"), "{restored:?}");
            assert_fails(attempt_to_serve(backup), 1, "is not a whole backup");
        }
        update(&node, backup);
        assert_eq!(names_in(backup), SETTLED, "step {step}");
    }
    assert_eq!(outcomes.len(), 2);
}
