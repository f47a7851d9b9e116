//! `postroad receive` into a pipe or a socket whose reader leaves.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use crate::support::{Node, Running, assert_fails, eventually, numbered_lines, text};

fn node_with(messages: usize) -> Node {
    let node = Node::with_queue(&[]);
    node.send_lines("q", &numbered_lines(0..messages));
    node
}

/// Runs `receive --all` into a shell's command, and returns what that printed.
fn receive_into(node: &Node, reader: &str, removed: &str) -> String {
    let mut command = node.command(&["receive", "q", "--all"]);
    let mut receive = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pipe = receive.stdout.take().unwrap();
    let output = Command::new("sh").args(["-c", reader]).stdin(pipe).output().unwrap();
    assert_fails(receive.wait_with_output().unwrap(), 1, removed);
    text(&output.stdout)
}

#[test]
fn head_takes_only_the_messages_that_it_prints() {
    let node = node_with(1000);
    assert_eq!(receive_into(&node, "head -1", "1 message written"), numbered_lines(0..1));
    assert_eq!(receive_into(&node, "head -20", "20 messages written"), numbered_lines(1..21));
    assert_eq!(receive_into(&node, "sleep 0.2", "0 messages written"), "");
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(21..1000));
}

#[test]
fn what_head_leaves_neither_waits_for_a_retry_nor_dies() {
    let node = node_with(1000);
    node.run(&["queue", "set", "q", "--retry-delay", "1h", "--max-deliveries", "1"]);
    assert_eq!(receive_into(&node, "true", "0 messages written"), "");
    assert_eq!(receive_into(&node, "head -1", "1 message written"), numbered_lines(0..1));
    let next = &node.objects(&["receive", "q"])[0];
    assert!(
        next["body"] == "reading 1" && next["deliveries"] == 1 && next["may_be_repeat"] == false
    );
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(2..1000));
}

#[test]
fn a_slow_reader_gets_all_that_is_there_after_a_crash() {
    let mut node = node_with(3);
    node.restart();
    let mut command = node.command(&["receive", "q", "--all"]);
    let mut receive = command.stdout(Stdio::piped()).spawn().unwrap();
    let reader = "while read it; do sleep 0.2; echo $it; done";
    let pipe = receive.stdout.take().unwrap();
    let output = Command::new("sh").args(["-c", reader]).stdin(pipe).output().unwrap();
    assert!(receive.wait().unwrap().success());
    assert_eq!(text(&output.stdout), numbered_lines(0..3));
}

#[test]
fn a_message_that_the_reader_took_only_part_of_stays() {
    let node = node_with(20_000);
    let bytes = numbered_lines(0..9000).len() + 3;
    receive_into(&node, &format!("head -c {bytes}"), "9000 messages written");
    assert!(node.run(&["receive", "q", "--all"]) == numbered_lines(9000..20_000));
}

#[test]
fn what_a_slow_reader_has_not_taken_outlasts_a_kill_of_the_command() {
    let node = node_with(100);
    let mut command = node.command(&["receive", "q", "--all"]);
    let mut receive = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut taken = vec![0; numbered_lines(0..40).len()];
    receive.0.stdout.as_mut().unwrap().read_exact(&mut taken).unwrap();
    eventually("what it took is removed", || node.queue("q")["messages"] == 60);
    drop(receive);
    eventually("the leases end", || node.queue("q")["leased"] == 0);
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(40..100));
}

#[test]
fn what_the_reader_of_a_socket_left_stays() {
    let node = node_with(1000);
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let receive = {
        let mut command = node.command(&["receive", "q", "--all"]);
        command.stdout(OwnedFd::from(theirs)).stderr(Stdio::piped()).spawn().unwrap()
    };
    ours.read_exact(&mut vec![0; numbered_lines(0..5).len() + 1]).unwrap();
    drop(ours);
    assert_fails(receive.wait_with_output().unwrap(), 1, "5 messages written");
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(5..1000));
}
