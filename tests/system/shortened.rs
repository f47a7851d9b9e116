//! Files that are shortened under a running node, while it has them mapped.

use crate::support::{Node, numbered_lines};

const MESSAGES: usize = 150_000;
const TAKEN_FIRST: usize = 1000;

#[test]
fn a_message_file_that_is_shortened_while_it_is_read_is_reported_and_the_rest_is_delivered() {
    // At a page's edge, within a page, and to nothing.
    for length in [1 << 20, 300_001, 0] {
        let node = Node::with_queue(&[]);
        node.send_lines("q", &numbered_lines(0..MESSAGES));
        assert_eq!(node.receive("q", TAKEN_FIRST), numbered_lines(0..TAKEN_FIRST));
        let files: Vec<_> = node.files().into_iter().filter(|name| name.starts_with('p')).collect();
        assert!(files.len() > 1, "{files:?}");
        let first = node.folder().join("Storage").join(files.iter().min().unwrap());
        std::fs::File::options().write(true).open(first).unwrap().set_len(length).unwrap();

        let rest = node.run(&["receive", "q", "--all"]);
        let number = |line: &str| line["reading ".len()..].parse::<usize>().unwrap();
        let numbers: Vec<_> = rest.lines().map(number).collect();
        let kept =
            (TAKEN_FIRST..).zip(&numbers).take_while(|(wanted, found)| wanted == *found).count();
        assert_eq!(kept > 0, length > 0);
        assert!(numbers[kept..].iter().copied().eq(numbers[kept]..MESSAGES));
        let lost = MESSAGES - TAKEN_FIRST - numbers.len();
        let status = node.status();
        let reports =
            status["damage"].as_array().unwrap().iter().filter_map(|report| report.as_str());
        let counts =
            reports.filter_map(|report| report.strip_prefix("q lost messages to damage: "));
        assert_eq!(counts.map(|count| count.parse::<usize>().unwrap()).sum::<usize>(), lost);
        assert!(node.log().contains("is damaged"), "{}", node.log());

        node.run(&["send", "q", "afterwards"]);
        assert_eq!(node.receive("q", 1), "afterwards\n");
    }
}

#[test]
fn messages_that_are_sent_after_the_open_file_was_shortened_are_delivered() {
    let mut node = Node::with_queue(&[]);
    node.send_lines("q", &numbered_lines(0..20_000));
    node.receive("q", TAKEN_FIRST);
    for name in node.files().iter().filter(|name| name.starts_with(['p', 'l'])) {
        let path = node.folder().join("Storage").join(name);
        std::fs::File::options().write(true).open(path).unwrap().set_len(0).unwrap();
    }
    node.run(&["receive", "q", "--all"]);
    assert!(node.status()["damage"].to_string().contains("lost messages"));
    node.send_lines("q", &numbered_lines(0..5000));
    assert_eq!(node.receive("q", 2500), numbered_lines(0..2500));
    node.restart();
    assert!(node.run(&["receive", "q", "--all"]) == numbered_lines(2500..5000));
}
