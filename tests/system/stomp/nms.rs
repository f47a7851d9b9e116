//! The frames that Apache.NMS.Stomp sends, in its order, and what it makes of the answers.

use super::{FLAGS, Stomp, body, header};
use crate::support::{Node, eventually, numbered_lines};

const CONSUMER: &str = "ID\\cpc-1-1\\c0\\c1\\c1";

fn connect(node: &Node) -> Stomp {
    let mut stomp = Stomp::open(node);
    stomp.say("CONNECT\nclient-id:ID:pc-1-0:0\nhost:127.0.0.1\naccept-version:1.0,1.1\n\n");
    assert_eq!(header(&stomp.hear(), "version"), "1.1");
    stomp
}

/// Every mode of a session but `IndividualAcknowledge` subscribes so.
fn consumer(node: &Node, prefetch: usize) -> Stomp {
    let mut stomp = connect(node);
    stomp.done(&format!(
        "SUBSCRIBE\ndestination:/queue/q\nid:{CONSUMER}\nack:client\ntransformation:jms-xml\n\
         activemq.dispatchAsync:True\nactivemq.maximumPendingMessageLimit:0\n\
         activemq.prefetchSize:{prefetch}\nactivemq.priority:0\n\n"
    ));
    stomp
}

fn send(stomp: &mut Stomp, more: &str, body: &str) {
    stomp.done(&format!(
        "SEND\ndestination:/queue/q\ntimestamp:1700000000000\npersistent:true\n\
         NMSXDeliveryMode:true\n{more}\n{body}"
    ));
}

fn ack(stomp: &mut Stomp, message: &str, transaction: usize) {
    let id = header(message, "message-id");
    stomp.say(&format!(
        "ACK\nmessage-id:{id}\nsubscription:{CONSUMER}\ntransaction:{transaction}\n\n"
    ));
}

fn has(frame: &str, name: &str) -> bool {
    frame.split_once("\n\n").unwrap().0.contains(&format!("\n{name}:"))
}

#[test]
fn receive_rollback_receive_commit_removes_one_message() {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", &numbered_lines(0..200));
    let mut stomp = consumer(&node, 1000);
    let all: Vec<_> = (0..200).map(|_| stomp.hear()).collect();
    // After the rollback the client gives the program its own copy of the message.
    for (transaction, end) in [(1, "ABORT"), (2, "COMMIT")] {
        stomp.say(&format!("BEGIN\ntransaction:{transaction}\n\n"));
        ack(&mut stomp, &all[0], transaction);
        let again = stomp.done(&format!("{end}\ntransaction:{transaction}\n\n"));
        assert_eq!(again, [""; 0]);
    }
    stomp.say(&format!("UNSUBSCRIBE\nid:{CONSUMER}\n\n\0DISCONNECT\n\n"));
    assert_eq!(stomp.hear(), "");
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(1..200));
}

#[test]
fn a_transacted_consumer_with_a_prefetch_of_one_commits_though_it_acknowledges_twice() {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", &numbered_lines(0..7));
    let mut stomp = consumer(&node, 1);
    let mut next = stomp.hear();
    for transaction in 0..3 {
        stomp.say(&format!("BEGIN\ntransaction:{transaction}\n\n"));
        let mut last = String::new();
        for at in [0, 1] {
            assert_eq!(body(&next), format!("reading {}", 2 * transaction + at));
            ack(&mut stomp, &next, transaction);
            last = std::mem::replace(&mut next, stomp.hear());
        }
        ack(&mut stomp, &last, transaction);
        stomp.done(&format!("COMMIT\ntransaction:{transaction}\n\n"));
        assert_eq!(node.queue("q")["messages"], 5 - 2 * transaction);
    }

    // To close a session it unsubscribes, and never ends the transaction.
    stomp.say("BEGIN\ntransaction:3\n\n");
    ack(&mut stomp, &next, 3);
    stomp.done(&format!("UNSUBSCRIBE\nid:{CONSUMER}\n\n"));
    assert_eq!(node.receive("q", 1), "reading 6\n");
    (4..40)
        .for_each(|transaction| _ = stomp.done(&format!("BEGIN\ntransaction:{transaction}\n\n")));
}

#[test]
fn text_has_no_content_length_and_bytes_have() {
    let node = Node::with_queue(&FLAGS);
    let mut producer = connect(&node);
    send(&mut producer, "", "text é");
    send(&mut producer, "content-length:5\ntransformation:jms-byte\n", "bytes");
    send(&mut producer, "transformation:jms-byte\n", "");
    send(&mut producer, "transformation:jms-map-xml\n", "<map/>");
    producer.done("SEND\ndestination:/queue/q\ncontent-length:14\n\nanother client");
    node.run(&["send", "q", "from the command", "--header", "timestamp=noon"]);
    assert!(node.feed(&["send", "q", "--lines", "-"], b"not UTF-8: \xff\n").status.success());
    let mut stomp = consumer(&node, 1000);
    let all = [(); 7].map(|()| stomp.hear());
    let lengths = all.each_ref().map(|frame| has(frame, "content-length"));
    assert_eq!(lengths, [false, true, true, false, true, false, true], "{all:?}");
    assert_eq!((body(&all[0]), header(&all[0], "timestamp")), ("text é", "1700000000000"));
    assert_eq!(header(&all[3], "transformation"), "jms-map-xml");
    assert_eq!(header(&all[5], "persistent"), "true");
    assert!(header(&all[5], "timestamp").parse::<i64>().is_ok(), "it would end the connection");
}

#[test]
fn only_a_repeat_has_the_header_redelivered() {
    let node = Node::with_queue(&FLAGS);
    node.run(&["send", "q", "once"]);
    assert!(!has(&consumer(&node, 1000).hear(), "redelivered"));
    eventually("the lease ends", || node.queue("q")["leased"] == 0);
    assert_eq!(header(&consumer(&node, 1000).hear(), "redelivered"), "true");
}

#[test]
fn all_ten_priorities_are_taken_and_come_back_as_they_were_sent() {
    let node = Node::with_queue(&FLAGS);
    let mut producer = connect(&node);
    for priority in [0, 1, 2, 3, 4, 5, 6, 9, 8, 7] {
        // The client leaves out its default.
        let more = if priority == 4 { String::new() } else { format!("priority:{priority}\n") };
        send(&mut producer, &more, &priority.to_string());
    }
    producer.fails("SEND\ndestination:/queue/q\npriority:10\n\n", "0 to 9");
    let mut stomp = consumer(&node, 1000);
    for priority in (0..10).rev().map(|priority| priority.to_string()) {
        let message = stomp.hear();
        assert_eq!([header(&message, "priority"), body(&message)], [&priority; 2]);
    }
}
