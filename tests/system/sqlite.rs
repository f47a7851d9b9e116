//! History in SQLite: what the tests of any database need, and those that concern its file.

use postroad_client::Client;

use crate::history::{HUB, WELL, gap, outage, source};
use crate::support::{Node, assert_fails, eventually, postroad, readings, second, text};

pub fn start(name: &str, flags: &[&str]) -> Node {
    Node::start(name, flags)
}

pub fn erase(node: &Node) {
    for name in ["history.db", "history.db-wal", "history.db-shm"] {
        let _ = std::fs::remove_file(node.folder().join(name));
    }
}

pub fn ask_for_the_sample_at_3_ns(node: &Node) -> String {
    let database = rusqlite::Connection::open(node.folder().join("history.db")).unwrap();
    let sql = "SELECT source || ' ' || utc || ' ' || value FROM history WHERE time = 3";
    database.query_one(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn samples_wait_in_the_store_while_the_database_is_unusable() {
    let hub = Node::start(HUB, &[]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    let path = well.folder().join("history.db");
    std::fs::write(&path, "These bytes are not a database. ".repeat(20)).unwrap();
    well.import(&readings(0..10));
    eventually("they are forwarded", || hub.export(&[]).lines().count() == 21);
    assert_fails(well.attempt(&["history", "export"]), 1, "not a database");
    assert!(well.run(&["status"]).contains("database: cannot use"));
    std::fs::remove_file(path).unwrap();
    eventually("it works again", || well.status()["database_error"].is_null());
    assert_eq!(well.export(&[]), hub.export(&[]));
}

#[cfg(unix)]
#[test]
fn salvage_keeps_samples_that_the_database_had_not_taken() {
    let mut node = Node::start(WELL, &["--set", "HISTORY_DATABASE=off"]);
    node.import(&readings(0..10));
    node.stop();
    let old = node.beside("old");
    let new = node.folder();
    std::fs::rename(&new, &old).unwrap();
    let salvage = postroad(&["salvage", &old, "--into"]).arg(new).output();
    assert!(salvage.unwrap().status.success());
    node.forget_flags();
    node.restart();
    assert_eq!(node.export(&[]).lines().count(), 21);
}

#[test]
fn a_restored_source_has_its_samples_and_gaps_and_can_fill_them() {
    let (mut hub, mut well) = outage(&["HISTORY_DATABASE=own.db"]);
    // The range covers several pieces of database.
    well.lose(0..100_000);
    hub.restart();
    eventually("it is told", || hub.gaps() == [gap(0, 99_999, "purged")]);
    let expected = well.export(&[]);
    // The database may be anywhere in these when the backup is taken.
    well.import(&readings(100_000..120_000));
    let backup = well.beside("backup");
    well.run(&["backup", &backup]);
    assert!(!well.folder().join("own.db-backup").exists());
    well.kill();
    std::fs::remove_dir_all(well.folder()).unwrap();
    let verified = postroad(&["verify", &backup]).output().unwrap();
    assert!(
        text(&verified.stdout).starts_with("history checked: history.db\nsound"),
        "{verified:?}"
    );
    assert!(postroad(&["restore", &backup]).arg(well.folder()).status().unwrap().success());
    well.arguments.truncate(well.arguments.len() - 2);
    well.restart();
    assert!(well.export(&["--to", &second(99_999)]) == expected);
    assert_eq!(well.export(&[]).lines().count(), 1 + 240_000);
    assert_eq!(well.gaps(), hub.gaps());
    hub.request_all();
    eventually("it is settled", || hub.gaps().is_empty() && well.gaps().is_empty());
    hub.catches_up_with(&well);
    assert!(!well.log().contains("lacks"), "{}", well.log());

    std::fs::write(format!("{backup}/history.db"), "changed").unwrap();
    let restored = postroad(&["restore", &backup, &well.beside("other")]).output().unwrap();
    assert_fails(restored, 1, "history.db has changed");
}

#[tokio::test]
async fn a_backups_database_is_of_the_same_moment_as_its_store() {
    let node = Node::start(WELL, &[]);
    node.import(&readings(0..50_000));
    node.export(&[]);
    let mut database = Vec::new();
    let mut is_first = true;
    let save = |name: &str, bytes: &[u8]| {
        if std::mem::take(&mut is_first) {
            node.import(&readings(50_000..50_010));
            node.export(&["--from", &second(50_000)]);
        }
        if name == postroad_client::DATABASE_FILE {
            database.extend_from_slice(bytes);
        }
        anyhow::Ok(())
    };
    Client::connect(&node.address).await.unwrap().backup(save).await.unwrap();
    std::fs::write(node.beside("copy.db"), database).unwrap();
    let copy = rusqlite::Connection::open(node.beside("copy.db")).unwrap();
    assert_eq!(copy.query_one("SELECT count(*) FROM samples", [], |row| row.get(0)), Ok(100_000));
}

#[test]
fn a_database_that_cannot_be_copied_does_not_cost_the_backup_of_the_store() {
    let mut node = Node::with_queue(&[]);
    node.run(&["send", "q", "kept"]);
    std::fs::write(node.folder().join("history.db"), "No database. ".repeat(50)).unwrap();
    let backup = node.beside("backup");
    assert_fails(node.attempt(&["backup", &backup]), 1, "but not the database of history");
    node.kill();
    std::fs::remove_dir_all(node.folder()).unwrap();
    assert!(postroad(&["restore", &backup]).arg(node.folder()).status().unwrap().success());
    assert!(!node.folder().join("history.db").exists());
    node.restart();
    assert_eq!(node.receive("q", 1), "kept\n");
}
