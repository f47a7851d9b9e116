//! `HISTORY_GROUP`, as a second account sees it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::history::WELL;
use crate::small_disk::{as_root, id};
use crate::support::{Node, assert_fails, contents, eventually, postroad, readings, text};

const NOBODY: &str = "65534";

fn as_nobody(group: &str, arguments: &[&str]) -> Output {
    let mut command = as_root("setpriv");
    command.args(["--reuid", NOBODY, "--regid", group, "--clear-groups"]).args(arguments);
    command.current_dir("/").output().unwrap()
}

#[test]
fn a_group_reads_the_database_and_nothing_else_while_the_node_runs_and_after_it_stops() {
    // Only root can give a file to a group that it is not in.
    let group = if id("-u") == "0" { "daemon".to_owned() } else { id("-gn") };
    let mut node = Node::with_queue(&[]);
    fs::set_permissions(node.beside(""), Permissions::from_mode(0o755)).unwrap();
    let folder = node.folder();
    let database = node.beside("node/history.db");
    let query = |group: &str, sql: &str| as_nobody(group, &["sqlite3", &database, sql]);
    let count = |group: &str| text(&query(group, "SELECT count(*) FROM history").stdout);
    fs::write(folder.join("node.toml"), "a password").unwrap();
    fs::set_permissions(folder.join("node.toml"), Permissions::from_mode(0o644)).unwrap();

    node.arguments.extend(["--set".to_owned(), format!("HISTORY_GROUP={group}")]);
    node.restart();
    eventually("the empty database can be read", || count(&group) == "0\n");
    node.import(&readings(0..10));
    node.export(&[]);
    assert_eq!(count(&group), "20\n");
    assert_eq!(count(NOBODY), "");
    assert!(!query(&group, "DELETE FROM samples").status.success());
    assert!(!as_nobody(&group, &["ls", folder.to_str().unwrap()]).status.success());

    node.kill();
    assert_eq!(count(&group), "20\n");
    node.restart();
    node.import(&readings(10..20));
    node.export(&[]);
    node.stop();
    assert_eq!(count(&group), "40\n");
    let mut readable = Vec::new();
    for path in contents(&folder).into_keys() {
        let may =
            |test| as_nobody(&group, &["test", test, path.to_str().unwrap()]).status.success();
        assert!(!may("-w"), "{path:?}");
        if may("-r") {
            readable.push(path.file_name().unwrap().to_owned());
        }
    }
    assert_eq!(readable, ["history.db", "history.db-shm", "history.db-wal"]);
    assert!(postroad(&["verify"]).arg(&folder).output().unwrap().status.success());

    node.forget_flags();
    node.restart();
    assert_eq!(node.export(&[]).lines().count(), 41);
    assert_eq!(count(&group), "");
}

#[test]
fn a_group_that_does_not_exist_or_has_no_file_to_read_stops_the_start() {
    let node = Node::new(WELL, &[]);
    let serve = |settings: &[&str]| {
        let mut command: Command = postroad(&["serve", "--listen", "127.0.0.1:0", "--http", "off"]);
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        command.arg("--dir").arg(node.folder()).output().unwrap()
    };
    assert_fails(serve(&["HISTORY_GROUP=no such group"]), 2, "there is no group 'no such group'");
    assert_fails(serve(&["HISTORY_GROUP=0", "HISTORY_DATABASE=off"]), 1, "to be a file");
}
