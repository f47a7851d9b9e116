//! Inspecting, verifying, salvaging and backing up real folders.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use postroad_client::Client;
use serde_json::Value;

use crate::support::{
    Node, assert_fails, contents, eventually, numbered_lines, objects, postroad, readings, text,
};

/// Runs a tool on the node's folder, and checks that it changed nothing.
fn tool(node: &Node, arguments: &[&str]) -> Output {
    let before = contents(&node.folder());
    let output = postroad(arguments).arg(node.folder()).output().unwrap();
    assert!(contents(&node.folder()) == before, "{arguments:?} changed the folder");
    output
}

fn report(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A stopped node that has had 10 messages received and journalled, and holds 90.
fn used_node() -> Node {
    let mut node = Node::with_queue(&[]);
    node.run(&["queue", "set", "q", "--journal"]);
    node.send_lines("q", &numbered_lines(0..100));
    node.receive("q", 10);
    node.stop();
    node
}

fn lqs_file(node: &Node) -> PathBuf {
    fs::read_dir(node.folder().join("Storage/Lqs")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn inspect_explains_each_file_the_use_of_the_disk_and_the_log() {
    let node = used_node();
    let found = report(&tool(&node, &["inspect", "--json"]));
    let files = found["files"].as_array().unwrap();
    assert_eq!(files.len(), contents(&node.folder()).len());
    assert!(files.iter().all(|file| file["holds"] != "not Postroad's"));
    assert_eq!([&found["queues"]["q"]["count"], &found["queues"]["q;journal"]["count"]], [90, 10]);
    assert_eq!(found["kinds"]["journal messages"]["bytes"], 4 << 20);
    let story = text(&tool(&node, &["inspect"]).stdout);
    for operation in [
        "define queue 2 as q",
        "send to q priority 3",
        "deliver from q priority 3",
        "send to q;journal",
    ] {
        assert!(story.contains(operation), "{story}");
    }
    assert_fails(
        postroad(&["inspect", &node.beside("")]).output().unwrap(),
        1,
        "not a node's folder",
    );
}

#[test]
fn whichever_file_is_zeroed_emptied_or_deleted_verify_says_what_the_node_then_does() {
    let mut node = used_node();
    assert!(tool(&node, &["verify"]).status.success());
    let whole = contents(&node.folder());
    // Losing these is no damage: the node makes them again, which is how the token is replaced.
    let is_remade =
        |path: &std::path::Path| path.ends_with("lock") || path.ends_with("owner.token");
    for (path, bytes) in whole.iter().filter(|(path, _)| !is_remade(path)) {
        for damaged in [Some(vec![0; bytes.len()]), Some(vec![]), None] {
            damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            let verified = tool(&node, &["verify", "--json"]);
            assert_eq!(verified.status.code(), Some(1), "{path:?}");
            node.restart();
            let foretold = report(&verified);
            let reported = node.status()["damage"].clone();
            assert!(
                foretold["damage"].as_array().unwrap().contains(&reported[0]),
                "{foretold} {reported}"
            );
            let found = node.run(&["receive", "q;journal", "--all"])
                + &node.run(&["receive", "q", "--all"]);
            assert_eq!(foretold["messages"], found.lines().count(), "{path:?}");
            assert!(
                path.extension().is_some_and(|extension| extension == "mq")
                    || found == numbered_lines(0..100)
            );
            node.run(&["send", "q", "new"]);
            node.kill();
            fs::remove_dir_all(node.folder()).unwrap();
            fs::create_dir_all(node.folder().join("Storage/Lqs")).unwrap();
            whole.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        }
    }
}

/// A running node with a database, and samples queued in memory.
fn historian(database: &str) -> Node {
    let database = format!("HISTORY_DATABASE={database}");
    let flags = ["--forward", "HQ.HUB", "--set", "FORWARDING_STORAGE=memory", "--set", &database];
    let node = Node::start("FIELD.WELL7", &flags);
    node.import(&readings(0..5000));
    node.run(&["history", "points"]);
    node
}

#[test]
fn inspect_knows_historys_files_and_verify_reads_a_database_that_a_crash_left() {
    for database in ["history.db", "own 100%?.db"] {
        let mut node = historian(database);
        node.stop();
        let kinds = |node: &Node| {
            let found = report(&tool(node, &["inspect", "--json"]));
            assert!(!found["files"].to_string().contains("not Postroad's"), "{found}");
            ["history database", "saved history"].map(|kind| found["kinds"][kind]["count"].as_u64())
        };
        assert_eq!(kinds(&node), [Some(2), Some(1)], "the database and its ballast");
        node.restart();
        node.import(&readings(0..9));
        node.run(&["history", "points"]);
        node.run(&["queue", "create", "q"]);
        node.kill();
        assert_eq!(kinds(&node), [Some(4), None]);
        let found = report(&tool(&node, &["verify", "--json"]));
        assert_eq!((&found["sound"], &found["history"][0]), (&true.into(), &database.into()));
        assert_eq!(found["notes"], serde_json::json!([]), "it did not read the log");
    }
}

#[test]
fn verify_finds_damage_to_the_database_and_to_a_saved_queue() {
    let mut node = historian("history.db");
    node.stop();
    let names = ["HistoryForwardQueue_[0000]HQ.HUB.dat", "history.db"];
    let output = tool(&node, &["verify", "--json"]);
    assert!(output.status.success() && report(&output)["history"] == serde_json::json!(names));
    let [queue, database] = names.map(|name| node.folder().join(name));
    for (path, name) in [&queue, &database].into_iter().zip(names) {
        let whole = fs::read(path).unwrap();
        let mut overwritten = whole.clone();
        let half = whole.len() / 2;
        overwritten[half..half + half / 2].fill(0x55);
        for damaged in [&overwritten[..], &whole[..half], &vec![0; whole.len()]] {
            fs::write(path, damaged).unwrap();
            let output = tool(&node, &["verify"]);
            assert!(text(&output.stdout).starts_with(&format!("damage: {name}: ")), "{output:?}");
            assert_fails(output, 1, "a file beside it is not");
        }
        fs::write(path, whole).unwrap();
    }
    let says = |words: &str| text(&tool(&node, &["verify"]).stdout).contains(words);
    fs::remove_file(queue).unwrap();
    assert!(says("damage: the saved queue of history for HQ.HUB is missing"));
    fs::write(&database, "").unwrap();
    assert!(says("note: history.db is new, or older than the store"));
    fs::remove_file(database).unwrap();
    assert!(says("none is in this folder to check"));
}

#[test]
fn salvage_gets_every_good_message_out_even_when_no_node_will_start() {
    let mut node = used_node();
    let storage = node.folder().join("Storage");
    let bodies = |found: &[Value]| {
        found
            .iter()
            .map(|message| format!("{}\n", message["body"].as_str().unwrap()))
            .collect::<String>()
    };
    let mut bytes = fs::read(storage.join("p0000001.mq")).unwrap();
    let at = bytes.windows(10).position(|window| window == b"reading 50").unwrap();
    bytes[at] ^= 1;
    fs::write(storage.join("p0000001.mq"), bytes).unwrap();
    assert_eq!(report(&tool(&node, &["verify", "--json"]))["lost"], 1);
    let good = numbered_lines(10..50) + &numbered_lines(51..100);
    let found = objects(&text(&tool(&node, &["salvage"]).stdout));
    assert_eq!(bodies(&found), good.clone() + &numbered_lines(0..10));

    ["MQInSeqs.lg1", "MQInSeqs.lg2"]
        .iter()
        .for_each(|name| fs::remove_file(storage.join(name)).unwrap());
    assert_fails(tool(&node, &["verify"]), 1, "will not start");
    let rescued = node.beside("rescued");
    assert!(tool(&node, &["salvage", "--into", &rescued]).status.success());
    fs::remove_dir_all(node.folder()).unwrap();
    fs::rename(rescued, node.folder()).unwrap();
    node.restart();
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..10) + &good);
    assert_eq!(node.run(&["receive", "q-journal", "--all"]), numbered_lines(0..10));
}

#[test]
fn a_queues_file_saved_by_notepad_is_obeyed_and_a_wrong_one_is_named_by_line() {
    let mut node = used_node();
    let path = lqs_file(&node);
    let original = fs::read_to_string(lqs_file(&node)).unwrap();
    let edited =
        format!("\u{feff}{}", original.replace("Label=", "LABEL=Süd").replace('\n', "\r\n"));
    fs::write(&path, edited.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    node.restart();
    assert_eq!(node.queue("q")["label"], "Süd");
    assert_fails(
        postroad(&["verify"]).arg(node.folder()).output().unwrap(),
        1,
        "a node is running",
    );
    node.stop();

    fs::write(&path, original.replace("\nQuota=none", "\nQuota=lots")).unwrap();
    let named =
        format!("{}, line 6: expected none, or a size", path.file_name().unwrap().display());
    assert!(text(&tool(&node, &["verify"]).stdout).contains(&named));
    node.restart();
    assert!(node.run(&["status"]).contains(&named) && node.log().contains(&named));
    assert_eq!(node.queue("q")["label"], "Süd");
}

#[tokio::test]
async fn a_backup_is_of_one_moment_though_the_node_empties_and_refills_its_files_meanwhile() {
    let mut node = Node::with_queue(&[]);
    let lines: String = (0..20_000).map(|number| format!("{number:0999}\n")).collect();
    node.send_lines("q", &lines);
    let mut client = Client::connect(&node.address).await.unwrap();
    let copy = PathBuf::from(node.beside("copy"));
    let mut first = true;
    fs::create_dir_all(copy.join("Lqs")).unwrap();
    let save = |name: &str, bytes: &[u8]| {
        if std::mem::take(&mut first) {
            node.run(&["receive", "q", "--all"]);
            node.send_lines("q", &lines.replace('0', "x"));
        }
        anyhow::Ok(fs::write(copy.join(name), bytes)?)
    };
    client.backup(save).await.unwrap();
    eventually("what it held is let go", || !node.files().contains(&"p0000001.mq".to_owned()));
    node.kill();
    fs::remove_dir_all(node.folder().join("Storage")).unwrap();
    fs::rename(copy, node.folder().join("Storage")).unwrap();
    node.restart();
    assert!(node.run(&["receive", "q", "--all"]) == lines);
    assert_eq!(node.status()["damage"], serde_json::json!([]));
}

#[test]
fn a_backup_is_restored_only_whole_and_only_to_a_new_folder() {
    let mut node = used_node();
    node.restart();
    let backup = node.beside("backup");
    node.run(&["backup", &backup]);
    assert_fails(node.attempt(&["backup", &backup]), 1, "is not empty");
    node.run(&["queue", "delete", "q"]);
    node.kill();
    assert_fails(tool(&node, &["restore", &backup]), 1, "is not empty");
    fs::remove_dir_all(node.folder()).unwrap();
    assert!(postroad(&["restore", &backup]).arg(node.folder()).status().unwrap().success());
    node.restart();
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(10..100));

    fs::write(Path::new(&backup).join("Storage/QMLog"), "").unwrap();
    let other = node.beside("other");
    assert_fails(postroad(&["restore", &backup, &other]).output().unwrap(), 1, "QMLog has changed");
    assert!(contents(Path::new(&other)).is_empty());
}
