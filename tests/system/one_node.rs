//! A node by itself.

mod manual;
#[cfg(target_os = "linux")]
mod pipes;

use std::fs;
use std::io::Write;
use std::process::Stdio;

use postroad_client::{Client, ClientOptions, ReceiveOptions, SendOptions};

use crate::support::{Node, Running, assert_fails, eventually, numbered_lines, postroad, text};

#[test]
fn a_queue_is_created_listed_shown_changed_purged_and_deleted() {
    let mut node = Node::start("FIELD.WELL7", &[]);
    node.run(&["queue", "create", "Orders", "--quota", "1KiB", "--label", "from the shop"]);
    let format_name = node.queue("orders")["format_name"].as_str().unwrap().to_owned();
    for address in [
        "orders",
        r".\private$\ORDERS",
        r"FormatName:DIRECT=OS:field.well7\private$\orders",
        &format_name,
    ] {
        node.run(&["send", address, "four"]);
    }
    node.run(&["queue", "set", "orders", "--quota", "2KiB"]);
    node.restart();
    let queue = node.queue("orders");
    assert_eq!(
        (&queue["messages"], &queue["bytes"], &queue["quota"]["bytes"]),
        (&4.into(), &16.into(), &2048.into())
    );
    assert!(
        node.run(&["queue", "list"])
            .lines()
            .any(|line| line.starts_with("Orders") && line.ends_with("from the shop"))
    );
    assert_eq!(node.run(&["receive", "orders", "--raw"]), "four");
    assert_eq!(node.run(&["queue", "purge", "orders"]), "purged 3 messages from orders\n");
    assert_eq!(node.run(&["receive", "orders", "--all"]), "");
    node.run(&["queue", "delete", "orders"]);
    assert!(!node.run(&["queue", "list"]).contains("Orders"));
}

#[test]
fn the_folder_holds_files_with_msmqs_names_and_gives_its_space_back() {
    let node = Node::with_queue(&[]);
    node.send_lines("q", &format!("{}\n", "x".repeat(1000)).repeat(40_000));
    let storage = node.folder().join("Storage");
    for name in [
        "p0000001.mq",
        "l0000001.mq",
        "QMLog",
        "MQInSeqs.lg1",
        "MQInSeqs.lg2",
        "Lqs/00000002.de62cca8",
    ] {
        assert!(storage.join(name).is_file(), "{name}");
    }
    assert_eq!(node.run(&["receive", "q", "--all"]).len(), 1001 * 40_000);
    let mq_files = || {
        fs::read_dir(&storage)
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().extension() == Some("mq".as_ref()))
            .count()
    };
    eventually("only the open file is left", || mq_files() == 1);
}

#[test]
fn a_second_node_on_the_same_folder_is_refused() {
    let node = Node::with_queue(&[]);
    let second = postroad(&["serve", "--http", "off", "--listen", "127.0.0.1:0", "--dir"])
        .arg(node.folder())
        .output()
        .unwrap();
    assert_fails(second, 1, "another node is running");
    node.run(&["send", "q", "the first carries on"]);
}

#[cfg(unix)]
#[test]
fn sigterm_stops_it_cleanly() {
    let mut node = Node::with_queue(&[]);
    node.run(&["send", "q", "kept"]);
    node.stop();
    node.restart();
    assert_eq!((node.receive("q", 1), node.log()), ("kept\n".into(), String::new()));
}

#[test]
fn waiting_consumers_share_the_messages_as_they_come() {
    let node = Node::with_queue(&[]);
    let consumer =
        || node.command(&["receive", "q", "--count", "50"]).stdout(Stdio::piped()).spawn().unwrap();
    let consumers = [consumer(), consumer()];
    node.send_lines("q", &numbered_lines(100..200));
    let mut lines: Vec<_> = consumers
        .map(|child| text(&child.wait_with_output().unwrap().stdout))
        .concat()
        .lines()
        .map(|line| format!("{line}\n"))
        .collect();
    lines.sort();
    assert_eq!(lines.concat(), numbered_lines(100..200));
    assert_fails(node.attempt(&["receive", "q", "--timeout", "50ms"]), 3, "timed out");
}

#[test]
fn a_consumer_that_dies_or_cannot_write_loses_nothing() {
    let node = Node::with_queue(&[]);
    let sent = format!("{}\n", "x".repeat(999)).repeat(500);
    node.send_lines("q", &sent);
    for killed in [true, false] {
        // Nobody reads its output, so it blocks with the messages leased.
        let mut consumer = Running(
            node.command(&["receive", "q", "--all"])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("it has them", || node.queue("q")["leased"] == 500);
        if !killed {
            drop(consumer.0.stdout.take());
            assert_eq!(consumer.0.wait().unwrap().code(), Some(1));
        }
        drop(consumer);
        eventually("they are released", || node.queue("q")["leased"] == 0);
    }
    assert_eq!(node.run(&["receive", "q", "--all"]), sent);
}

#[test]
fn lines_from_a_slow_pipe_are_sent_as_they_come_and_a_failure_says_how_many() {
    let mut node = Node::with_queue(&[]);
    let mut command = node.command(&["send", "q", "--lines", "-", "--retry-for", "100ms"]);
    let mut sender = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    sender.stdin.as_mut().unwrap().write_all(b"one\ntwo\n").unwrap();
    assert_eq!(node.receive("q", 2), "one\ntwo\n");
    node.kill();
    sender.stdin.as_mut().unwrap().write_all(b"three\n").unwrap();
    assert_fails(sender.wait_with_output().unwrap(), 1, "2 messages accepted");
}

#[tokio::test]
async fn the_client_repeats_sends_and_acknowledgements_across_kills_and_doubles_nothing() {
    let mut node = Node::with_queue(&[]);
    let mut options = ClientOptions::default();
    options.retry_for = std::time::Duration::from_secs(120);
    options.in_flight = 100;
    let mut client = Client::connect_with(&node.address, options).await.unwrap();
    let (stop, stopping) = std::sync::mpsc::channel::<()>();
    let (restarted, restarts) = std::sync::mpsc::channel();
    let killer = std::thread::spawn(move || {
        while stopping.recv_timeout(std::time::Duration::from_millis(70)).is_err() {
            node.restart();
            restarted.send(()).unwrap();
        }
        node
    });
    let mut pipeline = client.pipeline("q", &SendOptions::default());
    let mut sent = 0;
    let mut kills = 0;
    while kills < 8 {
        pipeline.send(format!("{sent}").as_bytes()).await.unwrap();
        sent += 1;
        kills += restarts.try_iter().count();
    }
    pipeline.flush().await.unwrap();
    let mut options = ReceiveOptions::default();
    let mut received = 0;
    options.count = 200;
    while received < sent {
        let messages = client.receive("q", &options).await.unwrap();
        for message in &messages {
            assert_eq!(text(message.body()), format!("{received}"));
            received += 1;
        }
        client.acknowledge(&messages).await.unwrap();
    }
    stop.send(()).unwrap();
    assert_eq!(killer.join().unwrap().queue("q")["messages"], 0);
}

#[tokio::test]
async fn a_released_message_comes_again_under_the_same_id() {
    let node = Node::with_queue(&[]);
    let mut client = Client::connect(&node.address).await.unwrap();
    client.send("q", b"again").await.unwrap();
    let first = client.receive("q", &ReceiveOptions::default()).await.unwrap();
    client.release(&first).await.unwrap();
    let second = client.receive("q", &ReceiveOptions::default()).await.unwrap();
    assert_eq!(
        (second[0].id(), second[0].body(), second[0].sender()),
        (first[0].id(), &b"again"[..], "FIELD.WELL7")
    );
}

#[test]
fn storage_that_refuses_writes_gives_a_plain_error_and_the_node_carries_on_once_it_is_mended() {
    let node = Node::with_queue(&[]);
    // Permissions do not stop root, but a folder where the next file must go stops anyone.
    let obstacle = node.folder().join("Storage/p0000001.mq");
    fs::create_dir(&obstacle).unwrap();
    let refused = node.attempt(&["send", "q", "lost", "--retry-for", "100ms"]);
    assert_fails(refused.clone(), 1, "p0000001.mq");
    assert_fails(refused, 1, "outcome unknown");
    fs::remove_dir(&obstacle).unwrap();
    eventually("it works again", || {
        node.attempt(&["status", "--retry-for", "0s"]).status.success()
    });
    node.run(&["send", "q", "kept"]);
    assert_eq!(node.run(&["receive", "q", "--all"]), "kept\n");
}

#[test]
fn a_file_that_was_cut_short_gives_up_its_whole_messages_and_the_loss_is_reported() {
    let mut node = Node::with_queue(&[]);
    node.send_lines("q", &numbered_lines(0..5000));
    node.restart();
    node.kill();
    let path = node.folder().join("Storage/p0000001.mq");
    let bytes = fs::read(&path).unwrap();
    let cut = bytes.windows(12).position(|window| window == b"reading 3000").unwrap();
    fs::write(&path, &bytes[..cut]).unwrap();
    node.restart();
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..3000));
    let status = node.run(&["status"]);
    let lost =
        |line: &str| line.strip_prefix("damage: q lost messages to damage: ")?.parse::<u32>().ok();
    assert_eq!(status.lines().filter_map(lost).sum::<u32>(), 2000, "{status}");
    assert!(node.folder().join("Storage/Damaged/p0000001.mq.1").is_file());
}
