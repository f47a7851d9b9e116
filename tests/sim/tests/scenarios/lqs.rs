//! The text files that hold queues' properties.

use postroad_core::{Damage, Error, Event, Overflow, SegmentId, TextFault};
use postroad_sim::{Machine, address};

use crate::{configure, damage_reports, disk, machine, with_contents};

fn files(machine: &Machine) -> Vec<(SegmentId, String)> {
    let ids = machine.disk().segments().into_iter().filter(|id| id.queue_number().is_some());
    ids.map(|id| (id, String::from_utf8_lossy(&machine.disk().contents(id)).into_owned())).collect()
}

fn properties(machine: &mut Machine, queue: &str) -> (String, Option<u64>, Overflow, u64) {
    let read = machine.commit(|node| {
        let number = node.queue_number(&address(queue))?;
        let options = node.queue_status(number)?.options;
        Ok((
            options.label.to_owned(),
            options.quota.bytes,
            options.quota.overflow,
            options.retry_delay_ms,
        ))
    });
    read.unwrap()
}

#[test]
fn each_local_queue_has_a_file_for_as_long_as_it_lives() {
    let mut machine = machine(disk(4096, 8));
    machine.send("HQ.HUB/q", b"an outgoing queue has none").unwrap();
    assert!(
        matches!(&files(&machine)[..], [(_, text)] if text.contains("[Properties]\nQueueName=\\private$\\q\n"))
    );
    machine.commit(|node| node.delete_queue(&address("q"))).unwrap();
    assert!(files(&machine).is_empty());
}

#[test]
fn an_edit_is_read_however_it_was_saved_and_lasts() {
    let original = machine(disk(4096, 8));
    let (id, text) = files(&original).remove(0);
    let text = text
        .replace("Label=", "LABEL = Süd; 2=3")
        .replace("\nQuota=none", "\nquota=1.5 KiB ; agreed with the shop")
        .replace("\nOverflow=refuse", "\n\nOverflow=Drop-Oldest")
        .replace("=0ms", "=\"2m\" # was 0")
        .replace("[Properties]", "[PROPERTIES]");
    let notepad = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let savings = [
        text.clone().into_bytes(),
        text.trim_end().replace('\n', "\r").into_bytes(),
        notepad.clone().into_bytes(),
        notepad.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        notepad.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.chars().map(|letter| letter as u8).collect(),
    ];
    for bytes in savings {
        let mut machine = with_contents(&original, id, Some(bytes.clone()));
        machine.reboot();
        assert!(matches!(machine.events[..], [Event::QueueEdited { queue: 2, .. }]));
        assert_eq!(machine.disk().contents(id), bytes, "the person's text is left as it is");
        let expected = ("Süd; 2=3".to_owned(), Some(1536), Overflow::DropOldest, 120_000);
        assert_eq!(properties(&mut with_contents(&machine, id, None), "q"), expected);
    }
}

#[test]
fn a_wrong_edit_is_named_by_file_and_line_and_changes_nothing() {
    let mut original = machine(disk(4096, 8));
    let before = properties(&mut original, "q");
    let (id, text) = files(&original).remove(0);
    let text = text.replace("RetryDelay=0ms", "RetryDelay=1s");
    for (old, new, line, fault) in [
        ("\nQuota=none", &b"\nQuota=10MB"[..], 6, TextFault::Size),
        ("\nQuota=", b"\nQouta=", 6, TextFault::UnknownKey),
        ("Label=", b"Label", 4, TextFault::Syntax),
        ("Label=", b"; S\xc3\xbcd\nLabel=S\xfcd", 5, TextFault::Encoding),
        ("Label=", b"Label=S\0d", 4, TextFault::Encoding),
        ("Label=", b"Label=\nlabel=", 5, TextFault::Repeated),
        ("$\\q", b"$\\renamed", 3, TextFault::Name),
        ("MaxDeliveries=none", b"MaxDeliveries=0", 13, TextFault::Count),
    ] {
        let (start, end) = text.split_once(old).unwrap();
        let bytes = [start.as_bytes(), new, end.as_bytes()].concat();
        let mut machine = with_contents(&original, id, Some(bytes.clone()));
        let reports = damage_reports(&machine);
        let [Damage::QueueFile { file, line: at, fault: found, .. }] = reports[..] else {
            panic!("{reports:?}")
        };
        assert_eq!((file, at, found), (id, line, fault));
        assert_eq!(
            (properties(&mut machine, "q"), machine.disk().contents(id)),
            (before.clone(), bytes)
        );
    }
}

#[test]
fn a_file_that_a_crash_left_behind_undoes_no_change_and_revives_no_queue() {
    let mut original = machine(disk(4096, 8));
    let (id, old) = files(&original).remove(0);
    configure(&mut original, "q", |queue| queue.label = "newer");
    let mut changed = with_contents(&original, id, Some(old.clone().into_bytes()));
    assert_eq!(
        (properties(&mut changed, "q").0, files(&changed)),
        ("newer".to_owned(), files(&original))
    );
    original.commit(|node| node.delete_queue(&address("q"))).unwrap();
    assert!(files(&with_contents(&original, id, Some(old.into_bytes()))).is_empty());
}

#[test]
fn a_file_under_an_unused_number_creates_its_queue() {
    let original = machine(disk(4096, 8));
    let id = SegmentId::Queue { number: 9, hash: 0 };
    let mut machine = with_contents(&original, id, Some(b"QueueName=new\nQuota=100".to_vec()));
    machine.reboot();
    assert_eq!((properties(&mut machine, "new").1, files(&machine).len()), (Some(100), 2));
    assert_eq!(damage_reports(&machine), []);
}

#[test]
fn what_the_node_wrote_is_never_taken_for_an_edit() {
    let mut machine = machine(disk(4096, 8));
    machine.create("pump #1").unwrap();
    configure(&mut machine, "pump #1", |queue| queue.label = " \"quoted\"; # and spaced ");
    machine.reboot();
    assert_eq!(machine.events, []);
}

#[test]
fn a_power_cut_that_tears_the_log_and_brings_back_a_deleted_queues_file_revives_no_queue() {
    let mut original = machine(disk(16 * 1024, 8));
    let (id, text) = files(&original).remove(0);
    original.commit(|node| node.delete_queue(&address("q"))).unwrap();
    original.send("HQ.HUB/q", b"torn").unwrap();
    let log = original.disk().segments().into_iter().find(|id| matches!(id, SegmentId::Log(_)));
    let mut bytes = original.disk().contents(log.unwrap());
    *bytes.last_mut().unwrap() ^= 1;
    original.disk().damage(log.unwrap(), Some(bytes));
    let mut machine = with_contents(&original, id, Some(text.into_bytes()));
    assert_eq!(damage_reports(&machine)[0], Damage::LogTail);
    assert_eq!(machine.send("q", b"to nowhere"), Err(Error::UnknownQueue));
    assert_eq!(files(&machine), []);
}
