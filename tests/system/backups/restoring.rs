//! The marker of a restore, and starting a node on a backup's own folder.

use std::fs;
use std::path::Path;

use super::{attempt_to_serve, flip_a_bit, names_in, report, restore, update};
use crate::support::{Node, assert_fails, contents, postroad, text};

#[track_caller]
fn marker(node: &Node) -> u64 {
    let text = fs::read_to_string(node.folder().join("incarnation")).unwrap();
    let id = u64::from_str_radix(text.trim_end(), 16).unwrap();
    assert!(id != 0 && text == format!("{id:016x}\n"), "{text}");
    id
}

/// A running node with one message, and a node that has not started, whose folder is its backup.
fn node_and_standby() -> (Node, Node) {
    let node = Node::with_queue(&[]);
    node.run(&["send", "q", "kept"]);
    let standby = Node::new("FIELD.WELL7", &[]);
    update(&node, &standby.beside("node"));
    (node, standby)
}

#[test]
fn each_restore_has_its_own_marker_and_says_what_happens_next() {
    let (node, standby) = node_and_standby();
    let backup = standby.beside("node");
    let mut restored = restore(&backup);
    let id = marker(&restored);
    assert_ne!(marker(&restore(&backup)), id);
    restored.restart();
    assert_eq!(marker(&restored), id);

    let json = postroad(&["restore", "--json", &backup, &node.beside("json")]).output().unwrap();
    let said =
        text(&postroad(&["restore", &backup, &node.beside("text")]).output().unwrap().stdout);
    let next: Vec<String> = serde_json::from_value(report(json)["next"].clone()).unwrap();
    assert!(next.iter().all(|step| said.contains(step)), "{said}");
    for words in ["supersedes", "REPLAY_WINDOW", "resend --reason restored", "lost", "revoke them"]
    {
        assert!(next.iter().any(|step| step.contains(words)), "{words}");
    }
}

#[test]
fn a_node_that_starts_on_a_backup_restores_it_in_place() {
    let (node, mut standby) = node_and_standby();
    standby.restart();
    let id = marker(&standby);
    assert!(!names_in(standby.folder()).iter().any(|name| name.starts_with("backup")));
    let folder = standby.beside("node");
    assert_fails(node.attempt(&["backup", &folder, "--update"]), 1, "is a node's folder");
    standby.restart();
    assert_eq!(marker(&standby), id);
    assert_eq!(standby.receive("q", 1), "kept\n");
}

#[test]
fn no_node_starts_on_a_backup_that_has_rotted_until_an_update_has_mended_it() {
    let (node, mut standby) = node_and_standby();
    let backup = standby.beside("node");
    for name in ["node.key", "Storage/QMLog"] {
        flip_a_bit(&Path::new(&backup).join(name), 9);
        let before = contents(backup.as_ref());
        assert_fails(attempt_to_serve(&backup), 1, "has changed since the backup was taken");
        assert!(contents(backup.as_ref()) == before, "{name}");
        update(&node, &backup);
    }
    standby.restart();
    assert_eq!(standby.receive("q", 1), "kept\n");
}

#[test]
fn a_backup_that_a_node_of_the_first_release_has_lived_in_is_not_restored_again() {
    let (_, mut standby) = node_and_standby();
    let manifest = standby.folder().join("backup.json");
    let listed = fs::read(&manifest).unwrap();
    standby.restart();
    standby.run(&["send", "q", "newer"]);
    standby.stop();
    fs::write(&manifest, listed).unwrap();
    fs::remove_file(standby.folder().join("incarnation")).unwrap();

    standby.restart();
    assert_eq!(standby.receive("q", 2), "kept\nnewer\n");
    assert!(!manifest.exists() && !standby.folder().join("incarnation").exists());
}
