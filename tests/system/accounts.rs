//! A node that another account of the same machine runs, or sends commands to.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use crate::support::{Node, assert_fails, eventually, text};

/// The account `nobody`, with a folder that it may write to and its own copy of the program.
struct Stranger {
    folder: tempfile::TempDir,
    node: Option<Child>,
}

impl Stranger {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        // A copy that this process wrote could still be open in another test's child.
        let copied =
            Command::new("cp").arg(env!("CARGO_BIN_EXE_postroad")).arg(folder.path()).status();
        assert!(copied.unwrap().success());
        Self { folder, node: None }
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let is_root = Path::new("/proc/self").metadata().unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", program]);
        command.args(arguments).current_dir(&self.folder);
        command
    }

    fn attempt(&self, address: &str, arguments: &[&str]) -> Output {
        self.command("./postroad", arguments).args(["--node", address]).output().unwrap()
    }

    /// Starts a node, and returns its address. The node ends when its standard input closes.
    fn serve(&mut self, flags: &str) -> String {
        let script = format!(
            "./postroad serve --listen 127.0.0.1:0 --http off {flags} & read _; kill $!; wait"
        );
        let mut command = self.command("sh", &["-c", &script]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let output = self.node.insert(command.spawn().unwrap()).stdout.take().unwrap();
        let ready = BufReader::new(output).lines().next().unwrap().unwrap();
        ready.split_once("ready on ").unwrap().1.to_owned()
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.node.iter_mut().for_each(|node| drop(node.wait()));
        let _ = self.command("rm", &["-rf", "postroad-data", "backup"]).status();
    }
}

#[test]
fn another_account_uses_queues_and_gets_no_backup() {
    let node = Node::with_queue(&[]);
    let stranger = Stranger::new();
    assert_fails(stranger.attempt(&node.address, &["backup", "backup"]), 1, "Permission denied");
    assert!(!stranger.folder.path().join("backup/node.key").exists());
    assert!(stranger.attempt(&node.address, &["send", "q", "hello"]).status.success());
    assert_eq!(node.receive("q", 1), "hello\n");
}

#[test]
fn another_accounts_node_sends_messages_and_has_no_say_in_the_directory_until_it_is_paired() {
    let pec = Node::in_directory("HQ.PEC", "pec", None, &[]);
    let mut stranger = Stranger::new();
    pec.run(&["queue", "create", "q"]);
    let flags = format!(
        "--name HQ.OTHER --role bsc --set HELLO_INTERVAL=2s --controller {}",
        pec.as_peer()
    );
    let other = stranger.serve(&flags);
    assert!(stranger.attempt(&other, &["send", "HQ.PEC/q", "hello"]).status.success());
    assert_eq!(pec.receive("q", 1), "hello\n");
    eventually("the PEC says why", || pec.log().contains("another account"));
    let create = ["user", "create", "eve", "--allow", "admin"];
    assert!(!stranger.attempt(&other, &create).status.success());
    assert!(!stranger.attempt(&other, &["directory", "promote"]).status.success());
    assert!(pec.object("eve").is_none() && pec.object("HQ.OTHER").is_none());

    let invite = ["peer", "invite", "HQ.OTHER", "--address", &pec.address, "--allow", "admin"];
    let invitation = stranger.folder.path().join("invitation");
    std::fs::write(&invitation, pec.run(&invite)).unwrap();
    std::fs::set_permissions(invitation, PermissionsExt::from_mode(0o644)).unwrap();
    let joined = stranger.attempt(&other, &["peer", "join", "invitation"]);
    assert!(joined.status.success(), "{}", text(&joined.stderr));
    eventually("it is heeded", || {
        stranger.attempt(&other, &create);
        pec.object("eve").is_some()
    });
}
