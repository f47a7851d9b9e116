//! A node's memory, beside clients that all send at once or never read.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use postroad_client::wire::{self, ReceiveMode, Request};
use postroad_client::{Client, ClientOptions, Sample, Value};

use crate::plain_http::{FLAGS, Reply, address_of, begin, call};
use crate::support::{Node, PATIENCE, block_on, eventually};

const BODY_BYTES: usize = 4_000_000;
/// What the manual allows for HTTP's bodies and answers, and for the other connections' buffers,
/// with room for the allocator's waste.
const GROWTH_MIB_MAX: u64 = 256;

fn start() -> Node {
    Node::with_queue(&[&FLAGS[..], &["--stomp", "127.0.0.1:0"]].concat())
}

/// Does `load`, and returns by how many MiB the node's own memory grew at most. Mapped files are
/// left out, since the system takes those back.
fn growth_mib<T>(node: &Node, load: impl FnOnce() -> T + Send) -> u64 {
    let path = format!("/proc/{}/status", node.process.as_ref().unwrap().0.id());
    let used = || -> u64 {
        let status = std::fs::read_to_string(&path).unwrap();
        let rest = status.split_once("RssAnon:").unwrap().1;
        rest.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    };
    let before = used();
    let mut most = 0;
    thread::scope(|scope| {
        let loading = scope.spawn(|| drop(load()));
        while !loading.is_finished() {
            most = used().max(most);
            thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    println!("memory grew from {before} MiB to {most} MiB");
    most.saturating_sub(before)
}

fn at_once<T: Send>(count: usize, each: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&each)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn fill(node: &Node, count: usize, body: &[u8]) {
    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        for _ in 0..count {
            client.send("q", body).await.unwrap();
        }
    })
}

/// How many of the replies have this status. The others must say to try again.
fn count_served(replies: &[Reply], status: u16) -> usize {
    for reply in replies.iter().filter(|reply| reply.status != status) {
        assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
    }
    replies.iter().filter(|reply| reply.status == status).count()
}

#[test]
fn unread_http_answers_are_bounded_and_the_excess_gets_503_with_nothing_leased() {
    let node = start();
    // Each of these bytes takes two in JSON.
    let http = address_of(&node);
    let body = "\n".repeat(BODY_BYTES);
    fill(&node, 40, body.as_bytes());
    let growth = growth_mib(&node, || {
        let requests = ["POST /v1/queues/q/receive?lease=1h", "GET /v1/queues/q/messages"];
        let streams: Vec<_> =
            (0..300).map(|at| begin(&http, requests[usize::from(at % 10 > 0)], "", b"")).collect();
        let replies: Vec<_> = streams.into_iter().map(Reply::to).collect();
        assert!(count_served(&replies, 200) > 0);
        let leased = replies.iter().step_by(10).filter(|reply| reply.status == 200).count();
        assert_eq!(node.queue("q")["leased"], leased);
        assert_eq!(call(&http, "POST /v1/queues/q/messages", b"small").status, 201);
        assert_eq!(call(&http, "GET /health", b"").status, 200);
    });
    assert!(growth < GROWTH_MIB_MAX, "{growth} MiB");
    let mut served = None;
    eventually("the memory is back", || {
        served = Some(call(&http, "POST /v1/queues/q/receive", b""))
            .filter(|answer| answer.status == 200);
        served.is_some()
    });
    assert!(served.unwrap().json()["messages"][0]["body"] == body);
}

#[test]
fn many_large_http_sends_at_once_are_bounded_and_each_is_done_or_gets_503() {
    let node = start();
    let http = address_of(&node);
    let body = vec![0xFF; BODY_BYTES];
    let growth = growth_mib(&node, || {
        let replies = at_once(100, || call(&http, "POST /v1/queues/q/messages", &body));
        let accepted = count_served(&replies, 201);
        assert!(accepted > 0 && node.queue("q")["messages"] == accepted);
    });
    assert!(growth < GROWTH_MIB_MAX, "{growth} MiB");
    let received = call(&http, "POST /v1/queues/q/receive", b"").json();
    assert!(received["messages"][0]["body_hex"] == "ff".repeat(BODY_BYTES));
}

#[test]
fn many_large_native_and_stomp_sends_at_once_are_bounded_and_all_done() {
    let node = start();
    let body = vec![b'x'; BODY_BYTES];
    let stomp = node.status()["stomp"].as_str().unwrap().to_owned();
    let native = || {
        let mut options = ClientOptions::default();
        options.answer_timeout = PATIENCE;
        block_on(async {
            Client::connect_with(&node.address, options).await?.send("q", &body).await
        })
    };
    let frame = format!("SEND\ndestination:/queue/q\ncontent-length:{BODY_BYTES}\n\n");
    let stomp = || {
        let mut stream = TcpStream::connect(&stomp).unwrap();
        let end = b"\0DISCONNECT\nreceipt:end\n\n\0";
        for part in [b"CONNECT\naccept-version:1.2\n\n\0", frame.as_bytes(), &body, end] {
            stream.write_all(part).unwrap();
        }
        let mut answers = String::new();
        stream
            .read_to_string(&mut answers)
            .map(|_| assert!(answers.contains("receipt-id:end"), "{answers}"))
    };
    let growth = growth_mib(&node, || {
        at_once(100, || native().unwrap());
        at_once(100, || stomp().unwrap());
    });
    assert!(growth < GROWTH_MIB_MAX, "{growth} MiB");
    assert_eq!(node.queue("q")["messages"], 200);
}

#[test]
fn unread_native_and_stomp_answers_are_bounded_and_lose_nothing() {
    let node = start();
    let stomp = node.status()["stomp"].as_str().unwrap().to_owned();
    fill(&node, 100, &vec![b'x'; BODY_BYTES]);
    let frame = |request: &Request| {
        let payload = wire::encode(request);
        [&(payload.len() as u32).to_le_bytes()[..], &payload].concat()
    };
    let browse = |client| {
        let mode = ReceiveMode::Browse { cursor: Default::default(), all: true };
        let receive = Request::Receive {
            queue: "q",
            count: 1,
            wait_ms: None,
            selector: Default::default(),
            mode,
        };
        let hello = Request::Hello { version: wire::VERSION, client, token: "" };
        [&wire::MAGIC[..], &frame(&hello), &frame(&receive).repeat(3)].concat()
    };
    let subscribe =
        b"CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:/queue/q\nack:client\n\n\0";
    let growth = growth_mib(&node, || {
        let open = |address: &str, bytes: &[u8]| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(bytes).map(|()| stream).unwrap()
        };
        let mut streams: Vec<_> = (0..100).map(|_| open(&stomp, subscribe)).collect();
        streams.extend((0..200).map(|client| open(&node.address, &browse(client))));
        for stream in &mut streams {
            // A subscriber may be given nothing, since others hold the messages.
            stream.set_read_timeout(Some(std::time::Duration::from_millis(20))).unwrap();
            let _ = stream.read_exact(&mut [0; 1000]);
        }
        eventually("the fullest are closed", || node.log().contains("this one held most"));
        node.run(&["send", "q", "small"]);
    });
    assert!(growth < GROWTH_MIB_MAX, "{growth} MiB");
    assert_eq!(node.queue("q")["messages"], 101);
}

#[test]
fn a_listing_of_many_points_is_whole_and_takes_little_memory() {
    let node = start();
    let names: Vec<_> = (0..100_000).map(|number| format!("meter,id={number:06} kwh")).collect();
    let samples: Vec<_> =
        names.iter().map(|name| Sample::new(name, 1 << 60, Value::Integer(1))).collect();
    block_on(async { Client::connect(&node.address).await?.record(&samples).await }).unwrap();
    let http = address_of(&node);
    // A search waits until the database has the points.
    assert_eq!(call(&http, "GET /v1/history/search?count=1", b"").status, 200);
    let growth = growth_mib(&node, || {
        let listing = call(&http, "GET /v1/history/points", b"").json();
        assert!(
            listing["points"].as_array().unwrap().iter().map(|point| &point["point"]).eq(&names)
        );
    });
    assert!(growth < 32, "{growth} MiB");
}
