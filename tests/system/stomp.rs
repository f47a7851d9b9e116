//! STOMP, frame by frame against the specification. `clients/` has other people's clients.

mod auto;
mod nms;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::support::{Node, PATIENCE, eventually, numbered_lines, text};

const FLAGS: [&str; 2] = ["--stomp", "127.0.0.1:0"];

pub struct Stomp(BufReader<TcpStream>);

#[track_caller]
pub fn header<'f>(frame: &'f str, name: &str) -> &'f str {
    let found =
        frame.split_once(&format!("\n{name}:")).unwrap_or_else(|| panic!("{name} in {frame}"));
    found.1.lines().next().unwrap()
}

pub fn body(frame: &str) -> &str {
    frame.split_once("\n\n").unwrap().1
}

impl Stomp {
    fn open(node: &Node) -> Self {
        let log = node.log();
        let address = log.rsplit_once("STOMP is at ").unwrap().1.lines().next().unwrap();
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn connect(node: &Node, more: &str) -> Self {
        let mut stomp = Self::open(node);
        stomp.say(&format!("CONNECT\n{more}accept-version:1.0,1.1,1.2\nhost:/\n\n"));
        let answer = stomp.hear();
        assert!(answer.starts_with("CONNECTED\n"), "{answer}");
        stomp
    }

    pub fn say(&mut self, frame: &str) {
        self.0.get_mut().write_all(format!("{frame}\0").as_bytes()).unwrap();
    }

    /// The next frame, which is empty once the node has closed.
    pub fn hear(&mut self) -> String {
        let mut bytes = Vec::new();
        self.0.read_until(0, &mut bytes).unwrap();
        text(&bytes).trim_start().trim_end_matches('\0').to_owned()
    }

    /// Sends a frame with a receipt, and returns the messages that come before that.
    #[track_caller]
    pub fn done(&mut self, frame: &str) -> Vec<String> {
        self.say(&frame.replacen('\n', "\nreceipt:r\n", 1));
        let mut before = Vec::new();
        loop {
            match self.hear() {
                frame if frame.starts_with("RECEIPT\nreceipt-id:r\n") => return before,
                frame if frame.starts_with("MESSAGE") => before.push(frame),
                frame => panic!("{frame}"),
            }
        }
    }

    #[track_caller]
    fn fails(mut self, frame: &str, cause: &str) {
        self.say(frame);
        let answer = self.hear();
        assert!(
            answer.starts_with("ERROR\n") && body(&answer).contains(cause),
            "{frame}: {answer}"
        );
        assert_eq!(self.hear(), "");
    }

    /// Names the message in the ways of both versions.
    pub fn answer(&mut self, verb: &str, message: &str, more: &str) -> Vec<String> {
        let [ack, subscription, id] =
            ["ack", "subscription", "message-id"].map(|name| header(message, name));
        self.done(&format!(
            "{verb}\nid:{ack}\nsubscription:{subscription}\nmessage-id:{id}\n{more}\n"
        ))
    }
}

#[test]
fn what_has_a_receipt_survives_a_kill_and_a_key_is_done_once() {
    let mut node = Node::with_queue(&FLAGS);
    for _ in 0..2 {
        let mut stomp = Stomp::connect(&node, "login:guest\npasscode:guest\n");
        let send = |at| {
            format!(
                "SEND\ndestination:/queue/q\nreceipt:{at}\nidempotency-key:{at}\n\nreading {at}"
            )
        };
        stomp.say(&(0..2000).map(send).collect::<Vec<_>>().join("\0\n"));
        (0..2000).for_each(|at| assert_eq!(header(&stomp.hear(), "receipt-id"), at.to_string()));
        node.restart();
    }
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..2000));
}

#[test]
fn properties_travel_as_headers_and_text_stays_text() {
    let node = Node::with_queue(&FLAGS);
    let mut stomp = Stomp::connect(&node, "");
    stomp.done("SEND\ndestination:/queue/q\npriority:6\npriority:1\nreply-to:/queue/q\nx\\c:a\\nb\nttl:1h\n\n");
    let forged = ["--header", "ack=forged", "--label", "one\nmessage-id:2"];
    node.run(&[&["send", "q", "second"][..], &forged].concat());
    assert_eq!(node.objects(&["browse", "q"])[0]["headers"], serde_json::json!({ "x:": "a\nb" }));
    stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\n\n");
    let first = stomp.hear();
    let second = stomp.hear();
    assert_eq!(
        ["subscription", "priority", "reply-to", "x\\c"].map(|name| header(&first, name)),
        ["s", "6", "/queue/FIELD.WELL7/q", "a\\nb"]
    );
    assert!(header(&second, "label") == "one\\nmessage-id\\c2" && !second.contains("forged"));
    eventually("they are acknowledged", || node.queue("q")["messages"] == 0);
    stomp.done("DISCONNECT\n\n");
    assert_eq!(stomp.hear(), "");
}

#[test]
fn prefetch_bounds_what_is_unacknowledged_and_the_rest_comes_back() {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", "0\n1\n2\n3\n4\n5\n6\n");
    let mut stomp = Stomp::connect(&node, "");
    stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\nprefetch-count:3\n\n");
    let held = [(); 3].map(|()| stomp.hear());
    assert_eq!(node.queue("q")["leased"], 3);
    assert!(stomp.answer("ACK", &held[1], "").is_empty());
    let more = [(); 2].map(|()| stomp.hear());
    assert_eq!(
        (body(&more[0]), body(&more[1]), &node.queue("q")["messages"]),
        ("3", "4", &5.into())
    );
    stomp.answer("NACK", &held[2], "");
    let again = stomp.hear();
    assert_eq!((body(&again), header(&again, "redelivered")), ("2", "true"));
    drop(stomp);

    eventually("the leases end", || node.queue("q")["leased"] == 0);
    let mut old = Stomp::open(&node);
    old.say("CONNECT\naccept-version:1.1\n\n");
    assert_eq!(header(&old.hear(), "version"), "1.1");
    old.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client-individual\n\n");
    let all = [(); 5].map(|()| old.hear());
    old.done(&format!("ACK\nsubscription:s\nmessage-id:{}\n\n", header(&all[1], "message-id")));
    old.done("UNSUBSCRIBE\nid:s\n\n");
    assert_eq!(node.run(&["receive", "q", "--all"]), "2\n4\n5\n6\n");
}

#[test]
fn subscribers_share_a_queue_and_one_that_stops_reading_holds_little() {
    let node = Node::with_queue(&FLAGS);
    let mut both = [(); 2].map(|()| Stomp::connect(&node, ""));
    both.iter_mut().for_each(|stomp| drop(stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\n\n")));
    ["a", "b"].iter().for_each(|body| drop(node.run(&["send", "q", body])));
    assert_eq!(both.each_mut().map(|stomp| body(&stomp.hear()).to_owned()), ["a", "b"]);
    let [mut slow, mut other] = both;
    other.done("DISCONNECT\n\n");
    node.send_lines("q", &format!("{}\n", "x".repeat(500_000)).repeat(100));
    let queue = node.queue("q");
    assert!(queue["messages"].as_u64() > Some(50) && queue["leased"].as_u64() < Some(3), "{queue}");
    (0..100).for_each(|_| assert_eq!(body(&slow.hear()).len(), 500_000));
}

#[test]
fn a_transaction_is_all_or_nothing() {
    let mut node = Node::with_queue(&FLAGS);
    node.run(&["queue", "create", "out"]);
    node.run(&["send", "q", "order"]);
    let work = |node: &Node| {
        let mut stomp = Stomp::connect(node, "");
        stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client-individual\n\n");
        let order = stomp.hear();
        for name in ["t", "other"] {
            stomp.done(&format!("BEGIN\ntransaction:{name}\n\n"));
            stomp.done(&format!("SEND\ndestination:/queue/out\ntransaction:{name}\nidempotency-key:{name}\n\nfrom {name}"));
        }
        stomp.answer("ACK", &order, "transaction:t\n");
        stomp
    };
    let counts =
        |node: &Node| ["q", "out"].map(|queue| node.queue(queue)["messages"].as_u64().unwrap());
    let open = work(&node);
    node.restart();
    drop(open);
    let mut aborted = work(&node);
    aborted.done("ABORT\ntransaction:t\n\n");
    assert_eq!(counts(&node), [1, 0]);
    aborted.done("DISCONNECT\n\n");
    work(&node).done("COMMIT\ntransaction:t\n\n");
    node.restart();
    assert_eq!((counts(&node), node.receive("out", 1)), ([0, 1], "from t\n".to_owned()));
}

#[test]
fn an_abort_leaves_a_message_in_its_place_so_that_a_later_ack_covers_no_others() {
    for version in ["1.1", "1.2"] {
        let node = Node::with_queue(&FLAGS);
        node.send_lines("q", "m1\nm2\nm3\nm4\n");
        let mut stomp = Stomp::connect(&node, &format!("accept-version:{version}\n"));
        stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\n\n");
        let held = [(); 4].map(|()| stomp.hear());
        for (verb, at) in [("ACK", 0), ("ACK", 2), ("NACK", 1)] {
            stomp.done("BEGIN\ntransaction:t\n\n");
            stomp.answer(verb, &held[at], "transaction:t\n");
            assert!(stomp.done("ABORT\ntransaction:t\n\n").is_empty());
        }
        assert!(stomp.answer("ACK", &held[0], "").is_empty(), "nothing is sent again");
        assert_eq!(node.queue("q")["messages"], 3);
        // An ACK of a later message still covers those whose own was aborted, and may be repeated.
        [2, 1, 2].iter().for_each(|at| assert!(stomp.answer("ACK", &held[*at], "").is_empty()));
        stomp.done("DISCONNECT\n\n");
        assert_eq!(node.run(&["receive", "q", "--all"]), "m4\n");
    }
}

#[test]
fn a_late_ack_of_a_message_that_has_come_again_covers_no_others() {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", "m1\nm2\nm3\n");
    let mut stomp = Stomp::connect(&node, "");
    stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\n\n");
    let held = [(); 3].map(|()| stomp.hear());
    stomp.answer("NACK", &held[0], "");
    assert_eq!(body(&stomp.hear()), "m1");
    stomp.answer("ACK", &held[0], "");
    stomp.done("DISCONNECT\n\n");
    assert_eq!(node.run(&["receive", "q", "--all"]), "m2\nm3\n");
}

#[test]
fn a_transaction_outlasts_the_subscription_whose_messages_it_acknowledged() {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", "m1\nm2\n");
    let mut stomp = Stomp::connect(&node, "");
    for (end, left) in [("ABORT", 2), ("COMMIT", 1)] {
        stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\n\n");
        let held = [(); 2].map(|()| stomp.hear());
        stomp.done("BEGIN\ntransaction:t\n\n");
        stomp.answer("ACK", &held[0], "transaction:t\n");
        stomp.done("UNSUBSCRIBE\nid:s\n\n");
        stomp.done(&format!("{end}\ntransaction:t\n\n"));
        eventually("the leases end", || node.queue("q")["leased"] == 0);
        assert_eq!(node.queue("q")["messages"], left);
    }
}

#[test]
fn a_commit_that_takes_many_turns_is_answered_once_and_before_what_follows() {
    let node = Node::with_queue(&FLAGS);
    let mut stomp = Stomp::connect(&node, "");
    let send = |at| format!("SEND\ndestination:/queue/q\ntransaction:t\n\nreading {at}\0");
    stomp.say(&format!(
        "BEGIN\ntransaction:t\n\n\0{}COMMIT\ntransaction:t\nreceipt:c\n\n",
        (0..20_000).map(send).collect::<String>()
    ));
    stomp.say("SEND\ndestination:/queue/q\nreceipt:after\n\nreading 20000");
    assert_eq!([(); 2].map(|()| header(&stomp.hear(), "receipt-id").to_owned()), ["c", "after"]);
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..20_001));
}

#[test]
fn heart_beats_go_both_ways_and_their_end_frees_the_messages() {
    let node = Node::with_queue(&FLAGS);
    node.run(&["send", "q", "held"]);
    let mut listener = Stomp::connect(&node, "heart-beat:0,100\n");
    assert_eq!([(); 2].map(|()| listener.0.read_line(&mut String::new()).unwrap()), [1, 1]);
    let mut stomp = Stomp::connect(&node, "heart-beat:1500,0\n");
    stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\n\n");
    assert_eq!(body(&stomp.hear()), "held");
    assert!(stomp.hear().contains("heart-beats have stopped"));
    assert_eq!(node.receive("q", 1), "held\n");
}

#[test]
fn a_bad_frame_gets_an_error_and_nothing_after_it_is_done() {
    let node = Node::with_queue(&FLAGS);
    let token = node.run(&["user", "create", "ada", "--allow", "send:q"]);
    Stomp::open(&node).fails("SEND\ndestination:/queue/q\n\n", "first frame is CONNECT");
    Stomp::open(&node).fails("CONNECT\n\n", "1.1 and 1.2");
    Stomp::open(&node).fails("STOMP\naccept-version:1.2\npasscode:prtoken1_x.\n\n", "token");
    Stomp::open(&node).fails(&"x".repeat(5000), "over 4 KiB");
    let ada = format!("passcode:{}\n", token.trim());
    for (frame, cause) in [
        (
            "SEND\ndestination:/queue/other\n\n\0SEND\ndestination:/queue/q\n\n",
            "permission send:other",
        ),
        ("SUBSCRIBE\nid:1\ndestination:/queue/q\n\n", "permission receive:q"),
    ] {
        Stomp::connect(&node, &ada).fails(frame, cause);
    }
    let large = format!("SEND\ndestination:/queue/q\n\n{}", "x".repeat(6 << 20));
    for (frame, cause) in [
        ("SEND\n\n", "needs the header destination"),
        ("SEND\ndestination:/exchange/q\n\n", "/queue/"),
        ("SEND\ndestination:/queue/none\n\n", "no queue"),
        ("SEND\ndestination:/queue/q\ntransaction:t\n\n", "no transaction"),
        ("SEND\ndestination:/queue/q\na:\\t\n\n", "backslash"),
        (&large, "larger than the limit"),
        ("SUBSCRIBE\nid:1\ndestination:/queue/A.B/q\n\n", "another node"),
        (
            "SUBSCRIBE\nid:1\ndestination:/queue/q\n\n\0SUBSCRIBE\nid:1\ndestination:/queue/q\n\n",
            "in use",
        ),
        ("ACK\nid:7\n\n", "ack header"),
        (
            &(0..17).map(|at| format!("BEGIN\ntransaction:{at}\n\n\0")).collect::<String>(),
            "limit of 16",
        ),
        ("PUBLISH\n\n", "not a command"),
    ] {
        Stomp::connect(&node, "").fails(frame, cause);
    }
    assert_eq!(
        (&node.queue("q")["messages"], &node.status()["transactions"]),
        (&0.into(), &0.into())
    );
}

#[test]
fn a_member_asks_the_directory_for_a_user_and_a_public_queue() {
    let pec = Node::in_directory("HQ.PEC", "pec", None, &[]);
    let till = Node::in_directory("HQ.TILL", "member", Some(&pec), &FLAGS);
    eventually("it has joined", || till.status()["directory"]["registered"] == true);
    pec.run(&["queue", "create", "q", "--public"]);
    let token = pec.run(&["user", "create", "ada", "--allow", "send:*"]);
    let mut stomp = Stomp::connect(&till, &format!("passcode:{}\n", token.trim()));
    let public = pec.queue("q")["format_name"].as_str().unwrap().to_owned();
    stomp.done(&format!("SEND\ndestination:/queue/{public}\n\nfound"));
    assert_eq!(pec.receive("q", 1), "found\n");
}

#[test]
fn a_queue_that_limits_deliveries_gives_one_at_a_time_and_a_nack_can_be_final() {
    let node = Node::with_queue(&FLAGS);
    node.run(&["queue", "set", "q", "--max-deliveries", "3"]);
    let mut stomp = Stomp::connect(&node, "");
    stomp.done("SEND\ndestination:/queue/q\nreason:forged\n\nbad");
    stomp.done("SEND\ndestination:/queue/q\n\ngood");
    Stomp::connect(&node, "")
        .fails("SUBSCRIBE\nid:1\ndestination:/queue/q\nbrowser:true\n\n", "browse");
    stomp.say("SUBSCRIBE\nid:1\ndestination:/queue/q\nack:client\n\n");
    let first = stomp.hear();
    assert!(!first.contains("forged") && node.queue("q")["leased"] == 1, "{first}");
    stomp.say(&format!("NACK\nid:{}\nrequeue:false\n\n", header(&first, "ack")));
    assert_eq!(body(&stomp.hear()), "good");
    assert_eq!(node.receive("system$;deadletter", 1), "bad\n");

    stomp.say("SEND\ndestination:/queue/q\nreceipt:big\ncontent-length:5000000\n\n");
    assert_eq!(header(&stomp.hear(), "receipt-id"), "big");
}

#[test]
fn text_of_the_largest_size_is_taken_with_a_content_length() {
    let node = Node::with_queue(&[FLAGS, ["--set", "MESSAGE_SIZE_MAX=5000"]].concat());
    let send = format!("SEND\ndestination:/queue/q\ncontent-length:5000\n\n{}", "x".repeat(5000));
    Stomp::connect(&node, "").done(&send);
    assert_eq!(node.queue("q")["bytes"], 5000);
}
