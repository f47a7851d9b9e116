//! `postroad backup --update`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use postroad_client::Client;
use postroad_protocol::wire::Request;

use super::proxy::{Verdict, start_update};
use super::{attempt_to_serve, flip_a_bit, lines, names_in, report, start_restored, update};
use crate::support::{Node, assert_fails, block_on, contents, eventually, readings, text};

/// What a change of a few messages or samples may cost.
const SMALL_BYTES: usize = 400 * 1024;

#[test]
fn an_update_copies_only_what_changed_and_drops_what_has_gone() {
    let node = Node::with_queue(&[]);
    node.send_lines("q", &lines('a', 13_000));
    node.import(&readings(0..40_000));
    node.export(&[]);
    let backup = node.beside("new/backup");
    let first = update(&node, &backup);
    assert_eq!(first["copied_bytes"], first["bytes"]);
    let file = |name: &str| Path::new(&backup).join(name);
    assert!(fs::metadata(file("history.db")).unwrap().len() as usize > 2 * SMALL_BYTES);
    let stamp = || {
        let found = fs::metadata(file("Storage/p0000002.mq")).unwrap();
        (found.ino(), found.modified().unwrap())
    };
    let stamp_before = stamp();

    node.send_lines("q", &lines('b', 10));
    node.import(&readings(40_000..40_010));
    let exported = node.export(&[]);
    let (command, proxy) = start_update(&node, &backup, |_| Verdict::Pass);
    let copied_bytes = report(command.wait_with_output().unwrap())["copied_bytes"].as_u64();
    let crossed_bytes = proxy.join().unwrap();
    assert!(crossed_bytes < SMALL_BYTES, "{crossed_bytes}");
    assert!((10_000..crossed_bytes).contains(&(copied_bytes.unwrap() as usize)));
    assert_eq!(stamp(), stamp_before);

    node.receive("q", 5000);
    eventually("a file has gone", || !node.files().contains(&"p0000001.mq".to_owned()));
    assert!(node.run(&["backup", &backup, "--update"]).contains("; copied "));
    assert!(!file("Storage/p0000001.mq").exists() && !file("backup.update").exists());
    let restored = start_restored(&backup);
    assert!(restored.run(&["receive", "q", "--all"]) == node.run(&["receive", "q", "--all"]));
    assert!(restored.export(&[]) == exported);
}

#[test]
fn a_file_whose_number_was_used_again_after_a_restore_is_copied() {
    let node = Node::with_queue(&[]);
    let [early, late] = ["early", "late"].map(|name| node.beside(name));
    update(&node, &early);
    node.send_lines("q", &lines('a', 5000));
    update(&node, &late);

    let standby = start_restored(&early);
    standby.send_lines("q", &lines('b', 5000));
    update(&standby, &late);
    assert!(!Path::new(&late).join("incarnation").exists());
    assert!(start_restored(&late).run(&["receive", "q", "--all"]) == lines('b', 5000));
}

#[test]
fn whatever_has_rotted_in_a_backup_is_copied_again() {
    let node = Node::with_queue(&[]);
    node.send_lines("q", &lines('a', 5000));
    node.import(&readings(0..100));
    let exported = node.export(&[]);
    let backup = node.beside("backup");
    update(&node, &backup);
    let file = |name: &str| Path::new(&backup).join(name);
    flip_a_bit(&file("Storage/p0000001.mq"), 70_000);
    flip_a_bit(&file("Storage/MQInSeqs.lg1"), 20);
    flip_a_bit(&file("backup.json"), 0);
    fs::remove_file(file("Storage/p0000002.mq")).unwrap();
    fs::write(file("history.db"), "").unwrap();
    fs::write(file("node.key"), fs::read_to_string(file("node.key")).unwrap() + "more").unwrap();

    update(&node, &backup);
    let restored = start_restored(&backup);
    assert!(restored.run(&["receive", "q", "--all"]) == lines('a', 5000));
    assert_eq!(restored.export(&[]), exported);
    assert!(
        fs::read(file("node.key")).unwrap() == fs::read(node.folder().join("node.key")).unwrap()
    );
}

#[test]
fn a_backup_of_the_first_release_is_updated_by_its_own_store_alone() {
    let wiped = Node::start("FIELD.WELL7", &[]);
    let archive = "/../../tests/system/compatibility/format-1/backup.tar.gz";
    let mut tar = Command::new("tar");
    tar.args([
        "-xzf",
        &format!("{}{archive}", env!("CARGO_MANIFEST_DIR")),
        "-C",
        &wiped.beside(""),
    ]);
    assert!(tar.status().unwrap().success());
    let backup = wiped.beside("backup");
    let before = contents(backup.as_ref());
    assert_fails(wiped.attempt(&["backup", &backup, "--update"]), 1, "of another store");
    assert!(contents(backup.as_ref()) == before);

    let node = start_restored(&backup);
    node.run(&["send", "bulk", "newer"]);
    assert!(update(&node, &backup)["copied_bytes"].as_u64() < Some(1 << 20));
    assert!(start_restored(&backup).run(&["receive", "bulk", "--all"]).ends_with("e\nnewer\n"));
}

#[test]
fn a_node_of_the_first_release_is_asked_for_everything() {
    let node = Node::with_queue(&[]);
    node.import(&readings(0..100));
    node.export(&[]);
    let backup = node.beside("backup");
    update(&node, &backup);
    node.run(&["send", "q", "newer"]);
    let judge = |request: &Request| match request {
        Request::BackupChanges => Verdict::Refuse,
        _ => Verdict::Pass,
    };
    let updated = report(start_update(&node, &backup, judge).0.wait_with_output().unwrap());
    assert_eq!(updated["copied_bytes"], updated["bytes"]);
    let restored = start_restored(&backup);
    assert_eq!(restored.receive("q", 1), "newer\n");
    assert_eq!(restored.export(&[]), node.export(&[]));
}

#[test]
fn a_folder_that_is_not_a_backup_of_this_store_is_refused_and_left_alone() {
    let node = Node::with_queue(&[]);
    let mut other = Node::start("FIELD.WELL8", &[]);
    let wiped = Node::start("FIELD.WELL7", &[]);
    let [own, others, wipeds, papers] =
        ["own", "others", "wipeds", "papers"].map(|name| node.beside(name));
    update(&node, &own);
    update(&other, &others);
    update(&wiped, &wipeds);
    other.stop();
    let restored = super::restore(&own);
    fs::create_dir(&papers).unwrap();
    fs::write(Path::new(&papers).join("letter"), "Dear Sir").unwrap();
    // A node of the first release leaves the manifest of the backup that it runs in.
    fs::write(Path::new(&own).join("lock"), "").unwrap();

    for (folder, cause) in [
        (others, "a backup of another node, FIELD.WELL8"),
        (wipeds, "a backup of another store"),
        (papers, "is not a backup"),
        (own, "is a node's folder"),
        (other.beside("node"), "is a node's folder"),
        (restored.beside("node"), "is a node's folder"),
    ] {
        let before = contents(folder.as_ref());
        assert_fails(node.attempt(&["backup", &folder, "--update"]), 1, cause);
        assert!(contents(folder.as_ref()) == before, "{folder}");
    }
    let running = node.beside("node");
    assert_fails(node.attempt(&["backup", &running, "--update"]), 1, "is a node's folder");
}

#[test]
fn a_refused_backup_leaves_no_folder_that_it_made() {
    let node = Node::with_queue(&[]);
    let empty = node.beside("empty");
    fs::create_dir(&empty).unwrap();
    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        client.begin_backup_changes().await.unwrap().unwrap();
        for folder in [&node.beside("new/backup"), &empty] {
            assert_fails(node.attempt(&["backup", folder]), 1, "another backup is running");
        }
    });
    assert!(!Path::new(&node.beside("new")).exists());
    assert_eq!(names_in(&empty), [""; 0]);
}

#[test]
fn an_update_keeps_out_another_and_a_node_while_the_source_goes_on_serving() {
    let node = Node::with_queue(&[]);
    let backup = node.beside("backup");
    update(&node, &backup);
    node.run(&["send", "q", "before"]);
    let (reached, is_midway) = mpsc::channel();
    let (release, is_released) = mpsc::channel();
    let mut requests = 0;
    let (command, _) = start_update(&node, &backup, move |_| {
        requests += 1;
        if requests == 7 {
            reached.send(()).unwrap();
            is_released.recv().unwrap()
        }
        Verdict::Pass
    });
    is_midway.recv().unwrap();
    assert_fails(node.attempt(&["backup", &backup, "--update"]), 1, "wait for it to end");
    assert_fails(attempt_to_serve(&backup), 1, "wait for it to end");
    node.run(&["send", "q", "after"]);
    release.send(()).unwrap();
    report(command.wait_with_output().unwrap());
    assert!(start_restored(&backup).run(&["receive", "q", "--all"]).starts_with("before\n"));
    update(&node, &backup);
}

#[test]
fn an_update_whose_connection_is_cut_at_any_request_leaves_the_backup_as_it_was() {
    let node = Node::with_queue(&[]);
    node.import(&readings(0..100));
    node.export(&[]);
    let backup = node.beside("backup");
    update(&node, &backup);
    let before = contents(backup.as_ref());
    node.run(&["send", "q", "newer"]);
    node.import(&readings(100..200));
    node.export(&[]);
    for passed in 2.. {
        let mut requests = 0;
        let (command, proxy) = start_update(&node, &backup, move |_| {
            requests += 1;
            if requests > passed { Verdict::Cut } else { Verdict::Pass }
        });
        let output = command.wait_with_output().unwrap();
        proxy.join().unwrap();
        if output.status.success() {
            assert!(passed > 15, "{passed}");
            break;
        }
        assert!(contents(backup.as_ref()) == before, "{}", text(&output.stderr));
    }
    assert_eq!(start_restored(&backup).receive("q", 1), "newer\n");
}

#[test]
fn a_database_that_cannot_be_copied_costs_neither_the_newer_store_nor_the_earlier_database() {
    let mut node = Node::with_queue(&[]);
    node.import(&readings(0..100));
    let exported = node.export(&[]);
    let backup = node.beside("backup");
    update(&node, &backup);
    node.stop();
    fs::write(node.folder().join("history.db"), "No database. ".repeat(50)).unwrap();
    node.restart();
    node.run(&["send", "q", "newer"]);
    assert_fails(node.attempt(&["backup", &backup, "--update"]), 1, "keeps the earlier copy");
    let restored = start_restored(&backup);
    assert_eq!(restored.receive("q", 1), "newer\n");
    assert_eq!(restored.export(&[]), exported);
}
