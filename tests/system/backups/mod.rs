//! Updating a backup, restoring it, and starting a node on it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod kills;
mod proxy;
mod restoring;
mod updating;

use std::fs;
use std::path::Path;
use std::process::Output;

use serde_json::Value;

use crate::support::{Node, postroad, text};

/// Lines of 1,000 bytes, of which about 4,000 fill a message file.
fn lines(letter: char, count: usize) -> String {
    (0..count).map(|number| format!("{letter}{number:0998}\n")).collect()
}

#[track_caller]
fn report(output: Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn update(node: &Node, backup: &str) -> Value {
    report(node.attempt(&["backup", backup, "--update", "--json"]))
}

/// A node that has not started, whose folder has been restored from a backup.
#[track_caller]
fn restore(backup: &str) -> Node {
    let node = Node::new("FIELD.WELL7", &[]);
    report(postroad(&["restore", "--json", backup]).arg(node.folder()).output().unwrap());
    node
}

/// A running node that has been restored from a backup, and has found no damage.
#[track_caller]
fn start_restored(backup: &str) -> Node {
    let mut node = restore(backup);
    node.restart();
    assert_eq!(node.status()["damage"], serde_json::json!([]));
    node
}

/// Runs a node on a folder that it must refuse.
fn attempt_to_serve(folder: &str) -> Output {
    let mut serve = postroad(&["serve", "--listen", "127.0.0.1:0", "--http", "off"]);
    serve.args(["--dir", folder]).output().unwrap()
}

fn flip_a_bit(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// The names at the top of a folder, in order.
fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
