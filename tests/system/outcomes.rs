//! Sends and commits whose answers are lost, and idempotency keys among many others.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use postroad_client::wire::{self, Request, Response, Target};
use postroad_client::{ErrorKind, MessageId};
use postroad_core::Sequence;

use crate::plain_http::{FLAGS, Reply, address_of, begin};
use crate::support::{Node, PATIENCE, eventually, text};

/// More than a node remembers.
const CROWD: u64 = 4160;

/// A client that says exactly what a test wants said.
struct Raw(TcpStream);

impl Raw {
    fn connect(node: &Node) -> Self {
        let mut raw = Self(TcpStream::connect(&node.address).unwrap());
        raw.0.set_read_timeout(Some(PATIENCE)).unwrap();
        raw.0.write_all(wire::MAGIC).unwrap();
        raw.put(&Request::Hello { version: wire::VERSION, client: fastrand::u64(..), token: "" });
        raw.answer();
        raw
    }

    fn put(&mut self, request: &Request) {
        let payload = wire::encode(request);
        self.0.write_all(&[&(payload.len() as u32).to_le_bytes()[..], &payload].concat()).unwrap();
    }

    fn answer(&mut self) -> Vec<u8> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut payload = vec![0; u32::from_le_bytes(length) as usize];
        self.0.read_exact(&mut payload).map(|()| payload).unwrap()
    }
}

/// Has so many new producers each send one message, as that many `postroad send` commands would.
fn others_send(node: &Node, count: u64) {
    let mut raw = Raw::connect(node);
    raw.put(&Request::Target(Target { address: "others", ..Target::default() }));
    for _ in 0..count {
        let producer = fastrand::u64(1..);
        let id = MessageId::new(fastrand::u64(..), 1);
        raw.put(&Request::Begin { producer, first: 1, id });
        raw.put(&Request::Send);
    }
    (0..count).for_each(|_| drop(raw.answer()));
}

#[derive(Clone, Copy, PartialEq)]
enum Lost {
    Request,
    Answer,
}

/// Runs `postroad send q precious` through a proxy, which loses that request or its answer. The
/// command reaches the node again once `meanwhile` is done. Returns its errors, unless it succeeded.
fn send_through_a_cut(
    node: &mut Node,
    flags: &[&str],
    lost: Lost,
    meanwhile: impl FnOnce(&mut Node),
) -> Result<(), String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap().to_string();
    let mut command = crate::support::postroad(&["send", "q", "precious", "--node", &proxy]);
    command.args(flags);
    let sending = thread::spawn(move || command.output().unwrap());
    let copy = |from: &TcpStream, to: &TcpStream| {
        let mut from = from.try_clone().unwrap();
        let mut to = to.try_clone().unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && to.write_all(&buffer[..length]).is_ok()
            {}
            to.shutdown(Shutdown::Both)
        })
    };

    // Until the send, each request has one answer.
    let mut client = listener.accept().unwrap().0;
    let mut server = Raw(TcpStream::connect(&node.address).unwrap());
    let mut buffer = [0; 4096];
    loop {
        let length = client.read(&mut buffer).unwrap();
        let mut request = buffer[..length].to_vec();
        if !(request.starts_with(wire::MAGIC) || text(&request).contains("knows_way")) {
            while !text(&request).contains("precious") {
                let length = client.read(&mut buffer).unwrap();
                assert_ne!(length, 0, "the command gave up");
                request.extend_from_slice(&buffer[..length]);
            }
            if lost == Lost::Answer {
                let before = node.queue("q")["messages"].clone();
                server.0.write_all(&request).unwrap();
                eventually("the node has it", || node.queue("q")["messages"] != before);
            }
            break;
        }
        server.0.write_all(&request).unwrap();
        let answer = server.answer();
        client.write_all(&[&(answer.len() as u32).to_le_bytes()[..], &answer].concat()).unwrap();
    }
    drop(server);
    meanwhile(node);
    drop(client);
    let client = listener.accept().unwrap().0;
    let server = TcpStream::connect(&node.address).unwrap();
    let _copying = (copy(&client, &server), copy(&server, &client));
    let output = sending.join().unwrap();
    if output.status.success() { Ok(()) } else { Err(text(&output.stderr)) }
}

fn start() -> Node {
    let node = Node::with_queue(&FLAGS);
    node.run(&["queue", "create", "others"]);
    node
}

#[test]
fn a_first_send_or_commit_that_the_node_has_forgotten_is_of_unknown_outcome_and_not_doubled() {
    let mut node = start();
    for flags in [&[][..], &["--transaction"], &["--express"]] {
        let told = send_through_a_cut(&mut node, flags, Lost::Answer, |node| {
            others_send(node, CROWD);
            if flags == ["--transaction"] {
                node.restart();
            }
        });
        assert!(
            told.as_ref().is_err_and(|error| error.contains("outcome unknown")),
            "{flags:?}: {told:?}"
        );
        assert_eq!(node.run(&["receive", "q", "--all"]), "precious\n", "{flags:?}");
    }
}

#[test]
fn a_node_that_is_forgetting_older_producers_still_tells_the_truth_across_a_kill() {
    let mut node = start();
    others_send(&node, CROWD);
    for (flags, lost) in [&[][..], &["--transaction"]]
        .into_iter()
        .flat_map(|flags| [(flags, Lost::Request), (flags, Lost::Answer)])
    {
        let told = send_through_a_cut(&mut node, flags, lost, |node| {
            node.restart();
            others_send(node, 100);
        });
        let held = node.run(&["receive", "q", "--all"]);
        if lost == Lost::Request && !flags.is_empty() {
            assert!(told.unwrap_err().contains("was aborted") && held.is_empty());
        } else {
            assert_eq!((told, &*held), (Ok(()), "precious\n"));
        }
    }
}

#[test]
fn a_send_that_was_done_is_not_reported_as_refused_when_its_queue_has_gone_or_its_token_has() {
    let mut node = start();
    let token = node.beside("token");
    std::fs::write(&token, node.run(&["user", "create", "ada", "--allow", "send:q"])).unwrap();
    let delete = |node: &mut Node| drop(node.run(&["user", "delete", "ada"]));
    let told = send_through_a_cut(&mut node, &["--token-file", &token], Lost::Answer, delete);
    assert!(told.as_ref().is_err_and(|error| error.contains("outcome unknown")), "{told:?}");
    let delete = |node: &mut Node| drop(node.run(&["queue", "delete", "q"]));
    assert_eq!(send_through_a_cut(&mut node, &[], Lost::Answer, delete), Ok(()));
}

#[test]
fn an_aborted_transaction_is_not_answered_as_done_whatever_its_number() {
    let node = start();
    let mut raw = Raw::connect(&node);
    let producer = 7;
    raw.put(&Request::Open { id: MessageId::new(1, 1) });
    raw.put(&Request::Commit(Sequence { producer, number: 1 }));
    raw.answer();
    for sequence in [Sequence { producer, number: 1 }, Sequence { producer: 8, number: 0 }] {
        node.run(&["send", "q", "order"]);
        raw.put(&Request::Open { id: MessageId::new(2, 1) });
        let selector = Default::default();
        let mode = wire::ReceiveMode::Lease { lease_ms: 600_000 };
        raw.put(&Request::Receive { queue: "q", count: 1, wait_ms: None, selector, mode });
        drop([raw.answer(), raw.answer()]);
        node.run(&["queue", "purge", "q"]);
        raw.put(&Request::Commit(sequence));
        let answer = raw.answer();
        let code = ErrorKind::Aborted as u8;
        assert!(
            matches!(wire::decode(&answer), Some((Response::Refused { code: actual, .. }, _)) if actual == code)
        );
    }
}

fn send_with_key(node: &Node, query: &str) -> u16 {
    let request = format!("POST /v1/queues/q/messages?{query}");
    Reply::to(begin(&address_of(node), &request, "Idempotency-Key: order-1\r\n", b"two pallets"))
        .status
}

#[test]
fn a_busy_queue_does_not_evict_a_quiet_ones_key_and_the_status_says_how_far_keys_reach() {
    let mut node = start();
    assert_eq!(send_with_key(&node, ""), 201);
    assert!(node.status()["key_reach_ms"].is_null());
    let mut raw = Raw::connect(&node);
    raw.put(&Request::Target(Target { address: "others", ..Target::default() }));
    for batch in 0..80 {
        let mut frames = Default::default();
        for at in 0..2000 {
            let key = &format!("{batch} {at}");
            wire::put(&mut frames, &Request::SendOnce { key, follows: at > 0 }, &[]);
        }
        raw.0.write_all(&frames).unwrap();
        for _ in 0..2000 {
            assert!(matches!(wire::decode(&raw.answer()), Some((Response::Done, _))));
        }
    }
    node.restart();
    assert_eq!((send_with_key(&node, ""), &node.queue("q")["messages"]), (200, &1.into()));
    assert!(
        node.queue("q")["key_reach_ms"].is_null() && node.queue("others")["key_reach_ms"].is_u64()
    );
    assert!(node.run(&["status"]).contains("idempotency keys of others reach back"));
}

#[test]
fn other_properties_under_the_same_key_are_refused_over_every_gateway() {
    let node = Node::with_queue(&[&FLAGS[..], &["--stomp", "127.0.0.1:0"]].concat());
    assert_eq!(send_with_key(&node, "header=a%3D1&header=b%3D2"), 201);
    assert_eq!(send_with_key(&node, "header=b%3D2&header=a%3D1"), 200);
    assert_eq!(send_with_key(&node, "header=a%3D1&header=b%3D3"), 422);
    for more in
        ["priority=5", "ttl=1h", "label=x", "correlation_id=x", "reply_to=q", "journal=true"]
    {
        assert_eq!(
            send_with_key(&node, &format!("header=a%3D1&header=b%3D2&{more}")),
            422,
            "{more}"
        );
    }
    let send = ["send", "q", "two pallets", "--idempotency-key", "order-1", "--header", "a=1"];
    crate::support::assert_fails(node.attempt(&send), 1, "other properties");
    node.run(&[&send[..], &["--header", "b=2"]].concat());

    let stomp = |headers: &str| {
        let mut stream = TcpStream::connect(node.status()["stomp"].as_str().unwrap()).unwrap();
        let send = format!("SEND\ndestination:/queue/q\n{headers}\n\ntwo pallets\0");
        write!(stream, "CONNECT\naccept-version:1.2\n\n\0{send}DISCONNECT\nreceipt:end\n\n\0")
            .unwrap();
        let mut answers = String::new();
        stream.read_to_string(&mut answers).unwrap();
        answers.contains("receipt-id:end")
    };
    assert!(stomp("idempotency-key:order-1\na:1\nb:2") && !stomp("idempotency-key:order-1\na:1"));
    // The time that is left differs at each try, and the message does not.
    let expiring = "idempotency-key:order-2\nexpires:4000000000000";
    assert!(stomp(expiring) && stomp(expiring) && !stomp(&format!("{expiring}1")));
    assert_eq!(node.queue("q")["messages"], 2);
}
