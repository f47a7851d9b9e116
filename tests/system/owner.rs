//! What only a node's owner may do, and how the command shows that it is the owner.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use postroad_client::owner::NodeProof;
use postroad_client::wire::{self, Request, Response};
use postroad_client::{Client, ErrorKind, ReceiveOptions};

use crate::support::{Node, assert_fails, postroad, readings, text};

const REFUSAL: &str = "only the node's owner may do this";

/// Takes the token out of the node's folder, which leaves the tests as any other account is.
fn hide_token(node: &Node) -> String {
    let hidden = node.beside("hidden.token");
    fs::rename(node.folder().join("owner.token"), &hidden).unwrap();
    hidden
}

#[test]
fn without_the_owners_token_loopback_gets_no_secret_and_changes_no_trust() {
    for flags in [&[][..], &["--insecure"], &["--role", "pec"]] {
        let node = Node::with_queue(flags);
        let hub = Node::start("HQ.HUB", &[]);
        let hub_key = hub.run(&["key", "show"]);
        let own_key = node.run(&["key", "show"]);
        let invitation = node.beside("invitation");
        let invite = ["peer", "invite", node.name(), "--address", &hub.address];
        fs::write(&invitation, hub.run(&invite)).unwrap();
        let admin = node.beside("admin.token");
        fs::write(&admin, node.run(&["user", "create", "ada", "--allow", "admin"])).unwrap();
        node.run(&["peer", "trust", "HQ.OLD", hub_key.trim()]);
        let lists = || [node.run(&["key", "list"]), node.run(&["user", "list"])];
        let before = lists();
        let owner = hide_token(&node);

        let backup = node.beside("backup");
        for arguments in [
            &["backup", &backup][..],
            &["user", "create", "eve", "--allow", "admin"],
            &["user", "token", "ada"],
            &["user", "set", "ada", "--allow", "none"],
            &["user", "delete", "ada"],
            &["peer", "invite", "A.B", "--address", "127.0.0.1:1"],
            &["peer", "join", &invitation],
            &["peer", "trust", "HQ.HUB", hub_key.trim()],
            &["peer", "revoke", "HQ.OLD"],
            &["peer", "allow", "HQ.OLD", "admin"],
            &["peer", "remove", "HQ.OLD"],
            &["key", "replace"],
            &["directory", "site", "create", "WEST", "--psc", "WEST.PSC"],
            &["directory", "node", "delete", "HQ.OLD"],
            &["directory", "promote"],
            &["directory", "move-to-ldap"],
        ] {
            assert_fails(node.attempt(arguments), 1, REFUSAL);
        }
        assert_eq!((lists(), node.run(&["key", "show"])), (before, own_key));
        assert!(!Path::new(&backup).join("node.key").exists());

        node.run(&["queue", "create", "other"]);
        node.run(&["send", "q", "as ever"]);
        assert_eq!(node.receive("q", 1), "as ever\n");
        node.import(&readings(0..3));
        assert_eq!(node.objects(&["history", "export"]).len(), 6);
        for (token, to) in [(&owner, node.beside("first")), (&admin, node.beside("second"))] {
            node.run(&["backup", &to, "--token-file", token]);
            assert!(Path::new(&to).join("node.key").exists());
        }
    }
}

#[test]
fn the_command_finds_the_token_of_a_node_that_admits_no_client_without_one() {
    let node = Node::start("HQ.HUB", &["--set", "REQUIRE_CLIENT_TOKENS=true"]);
    assert!(node.run(&["user", "create", "ada"]).starts_with("prtoken1_"));
    node.run(&["backup", &node.beside("backup")]);
    assert!(!node.log().contains("refused"), "{}", node.log());
    hide_token(&node);
    assert_fails(node.attempt(&["user", "create", "eve"]), 1, "needs a token");
}

#[test]
fn the_owners_token_lasts_across_restarts_and_is_replaced_by_deleting_it() {
    let mut node = Node::start("HQ.HUB", &[]);
    let read = |node: &Node| fs::read_to_string(node.folder().join("owner.token")).unwrap();
    let first = read(&node);
    node.restart();
    assert_eq!(read(&node), first);
    let old = hide_token(&node);
    node.restart();
    assert_fails(node.attempt(&["user", "create", "ada", "--token-file", &old]), 1, "not valid");
    node.run(&["user", "create", "ada"]);
}

#[tokio::test]
async fn a_program_becomes_the_owner_when_it_must_and_keeps_its_leases() {
    let node = Node::with_queue(&[]);
    node.run(&["send", "q", "held"]);
    let mut client = Client::connect(&node.address).await.unwrap();
    let held = client.receive("q", &ReceiveOptions::default()).await.unwrap();
    let hidden = hide_token(&node);
    let refusal = client.create_user("ada", &Default::default()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Forbidden);
    fs::rename(hidden, node.folder().join("owner.token")).unwrap();
    client.create_user("ada", &Default::default()).await.unwrap();
    assert_eq!(node.run(&["receive", "q", "--all"]), "");
    client.acknowledge(&held).await.unwrap();
}

fn write_frame(stream: &mut TcpStream, value: &impl serde::Serialize, tail: &[u8]) {
    let payload = [&wire::encode(value), tail].concat();
    let _ = stream.write_all(&[&(payload.len() as u32).to_le_bytes()[..], &payload].concat());
}

fn read_frame(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).ok()?;
    let mut payload = vec![0; u32::from_le_bytes(length) as usize];
    stream.read_exact(&mut payload).ok().map(|()| payload)
}

/// A server that names `folder` as its own. Returns its address, and the frames that it is sent.
fn mock_node(folder: &Path) -> (String, Arc<Mutex<Vec<Vec<u8>>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let frames = Arc::new(Mutex::new(Vec::new()));
    let folder = folder.as_os_str().as_encoded_bytes().to_vec();
    let proof = wire::encode(&NodeProof { folder, nonce: [7; 32], proof: vec![0; 32] });
    let heard = frames.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read_exact(&mut [0; wire::MAGIC.len()]);
            while let Some(frame) = read_frame(&mut stream) {
                heard.lock().unwrap().push(frame.clone());
                match wire::decode(&frame).unwrap().0 {
                    Request::Challenge { .. } => write_frame(&mut stream, &Response::Done, &proof),
                    Request::Hello { version, .. } => {
                        let welcome = Response::Welcome { version, body_bytes_max: 1, mount: 1 };
                        write_frame(&mut stream, &welcome, &[]);
                    }
                    _ => {
                        let code = ErrorKind::Forbidden as u8;
                        write_frame(&mut stream, &Response::Refused { code, message: "no" }, &[]);
                    }
                }
            }
        }
    });
    (address, frames)
}

#[test]
fn a_server_that_names_another_nodes_folder_is_told_nothing_of_what_is_there() {
    let node = Node::start("HQ.HUB", &[]);
    let mut folders = vec![(node.folder(), "has not proved")];
    let mut add_folder = |name, cause| {
        fs::create_dir(node.beside(name)).unwrap();
        folders.push_mut((node.beside(name).into(), cause)).0.join("owner.token")
    };
    fs::write(add_folder("notes", "holds no token"), "private notes").unwrap();
    #[cfg(unix)]
    {
        let link = add_folder("link", "not a plain file");
        std::os::unix::fs::symlink(node.folder().join("owner.token"), link).unwrap();
        let pipe = add_folder("pipe", "not a plain file");
        assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
    }
    for (folder, cause) in folders {
        let (address, frames) = mock_node(&folder);
        let output = postroad(&["user", "create", "ada", "--node", &address]).output().unwrap();
        assert_fails(output, 1, cause);
        for frame in frames.lock().unwrap().iter() {
            let request = wire::decode(frame).unwrap().0;
            let is_harmless = matches!(
                request,
                Request::Challenge { .. } | Request::Hello { token: "", .. } | Request::Directory
            );
            assert!(is_harmless, "{request:?}");
        }
    }
}

#[test]
fn a_proxy_in_between_never_sees_the_token_and_does_not_become_the_owner() {
    let node = Node::start("HQ.HUB", &[]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap().to_string();
    let capture = Arc::new(Mutex::new(Vec::<u8>::new()));
    let address = node.address.clone();
    let captured = capture.clone();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(&address).unwrap();
            let mut back = far.try_clone().unwrap();
            let mut to = near.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut back, &mut to));
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = near.read(&mut buffer) {
                captured.lock().unwrap().extend(&buffer[..length]);
                far.write_all(&buffer[..length]).unwrap();
            }
            let _ = far.shutdown(Shutdown::Both);
        }
    });
    let output = postroad(&["user", "create", "ada", "--node", &proxy]).output().unwrap();
    assert_fails(output, 1, "it may be a proxy");
    assert!(!text(&capture.lock().unwrap()).contains("prtoken1_"));
    assert!(!node.run(&["user", "list"]).contains("ada"));
}

#[test]
fn the_nodes_own_proof_sent_back_to_it_proves_nothing() {
    let node = Node::start("HQ.HUB", &[]);
    let mut stream = TcpStream::connect(&node.address).unwrap();
    stream.write_all(wire::MAGIC).unwrap();
    let mut ask = |request: Request, tail: &[u8]| {
        write_frame(&mut stream, &request, tail);
        let answer = read_frame(&mut stream).unwrap();
        let (response, tail) = wire::decode(&answer).unwrap();
        match response {
            Response::Refused { .. } => None,
            _ => Some(tail.to_vec()),
        }
    };
    ask(Request::Hello { version: wire::VERSION, client: 1, token: "" }, &[]).unwrap();
    assert_eq!(ask(Request::Prove, &[]), None);
    let answer = ask(Request::Challenge { nonce: [1; 32] }, &[]).unwrap();
    assert_eq!(ask(Request::Backup { file: 0 }, &[]), None);
    let NodeProof { proof, .. } = wire::decode(&answer).unwrap().0;
    assert_eq!(ask(Request::Prove, &proof), None);
    let begin = wire::encode(&postroad_protocol::backup::ChangesRequest::Begin);
    assert_eq!(ask(Request::BackupChanges, &begin), None);
    assert_eq!(ask(Request::Backup { file: 0 }, &[]), None);
}
