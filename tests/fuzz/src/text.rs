//! Addresses and other names, and the INI text of an `Lqs` file. The first byte says which.
//!
//! A name that parses is printed as text that parses to the same. A file is either reported and
//! changes nothing, or applied. Either way, what the node then writes it reads back as no edit.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use postroad_core::access::{Action, Grants, PublicKey};
use postroad_core::units::{parse_duration, parse_size};
use postroad_core::{
    Address, Consumer, Damage, Error, Event, Guid, MessageId, Node, NodeName, QueueName,
    QueueOptions, SegmentId,
};
use postroad_sim::{Disk, Hardware, Machine, address};
use postroad_std::Endpoint;

use crate::image::{Image, settle};

const NAME: u8 = 0;
const EDITED_FILE: u8 = 1;
const NEW_FILE: u8 = 2;
/// Three lines: the name, label and type of a queue to create.
const CREATED: u8 = 3;

thread_local! {
    static IMAGE: Image = {
        let mut machine = Machine::new("FIELD.WELL", Hardware::Disk(Disk::new(1, 4096, 4)), 1);
        machine.start().and(machine.create("q")).expect("there is room");
        machine.with(|node| node.checkpoint()).expect("the storage is sound");
        Image::of(&machine)
    };
}

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value), "{text:?}");
    }
}

fn check_name(text: &str) {
    round_trip::<Address>(text);
    round_trip::<NodeName>(text);
    round_trip::<QueueName>(text);
    round_trip::<Guid>(text);
    round_trip::<MessageId>(text);
    round_trip::<PublicKey>(text);
    round_trip::<Endpoint>(text);
    if let Ok(address) = text.parse().map(Address::local) {
        assert_eq!(address.to_string().parse(), Ok(address), "a queue's name is not its address");
    }
    if let Ok(bytes) = parse_size(text) {
        assert_eq!(parse_size(&bytes.to_string()), Ok(bytes));
    }
    if let Ok(duration) = parse_duration(text) {
        assert_eq!(parse_duration(&format!("{}ms", duration.as_millis())), Ok(duration));
    }
    let (grants, queue) = text.split_once('\n').unwrap_or((text, "q"));
    if Grants::new(grants).is_ok_and(|parsed| parsed.allow(Action::Receive("", queue))) {
        assert!(grants.contains("receive:") || grants.contains("admin"), "{text:?}");
    }
}

/// Every queue's name and properties.
fn queues(node: &mut Node) -> Vec<String> {
    let numbers: Vec<_> =
        std::iter::successors(node.next_queue(0), |number| node.next_queue(*number)).collect();
    let describe = |number| {
        let describe = |node: &mut Node| {
            let status = node.queue_status(number)?;
            let journal = status.journal;
            let own = format!("{} {:?}", status.name, status.options);
            let journal =
                journal.map(|number| node.queue_status(number).map(|status| status.options.quota));
            Ok(format!("{own} {journal:?}"))
        };
        node.retry(describe).expect("the queue can be read")
    };
    numbers.into_iter().map(describe).collect()
}

fn files(machine: &Machine) -> Vec<SegmentId> {
    machine.disk().segments().into_iter().filter(|id| id.queue_number().is_some()).collect()
}

/// Has the node write its files again, and read them.
fn check_own_files(machine: &mut Machine) {
    let expected = machine.with(queues);
    files(machine).into_iter().for_each(|id| machine.disk().damage(id, None));
    machine.reboot();
    machine.events.clear();
    machine.reboot();
    assert_eq!(machine.with(queues), expected, "its own file changed a queue");
    assert_eq!(machine.events, [], "it did not read what it wrote");
}

/// Whatever its properties are, a queue refuses a message or takes it, and can be given others.
fn use_queue(machine: &mut Machine) {
    for _ in 0..3 {
        let sent = machine.send("q", b"message");
        assert!(matches!(sent, Ok(()) | Err(Error::QueueFull | Error::TooLarge)), "{sent:?}");
        machine.lease("q").expect("the queue can be read");
        machine.with(|node| node.release_all(Consumer(0)));
        machine.wait(1000);
        machine.with(settle).expect("the storage is sound");
    }
    let changed = |node: &mut Node| node.configure_queue(&address("q"), QueueOptions::default());
    machine.commit(changed).expect("there is room");
    machine.check_ledger();
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    if kind % 4 == NAME {
        return check_name(&text);
    }
    let mut machine = IMAGE.with(Image::machine);
    if kind % 4 == CREATED {
        let mut lines = text.splitn(3, '\n');
        let mut options = QueueOptions::default();
        let Some(Ok(name)) = lines.next().map(str::parse) else { return };
        options.label = lines.next().unwrap_or("");
        options.queue_type = lines.next().unwrap_or("");
        options.public = kind & 4 != 0;
        machine.start().expect("the store mounts");
        if machine.commit(|node| node.create_queue(&name, options)).is_ok() {
            check_own_files(&mut machine);
        }
        return;
    }
    let file = if kind % 4 == EDITED_FILE {
        files(&machine)[0]
    } else {
        SegmentId::Queue { number: 9, hash: 0 }
    };
    machine.disk().damage(file, Some(bytes.to_vec()));
    machine.start().expect("no text stops a node");
    let is_edited = matches!(machine.events[..], [Event::QueueEdited { .. }]);
    let is_refused = matches!(machine.events[..], [Event::Damage(Damage::QueueFile { .. })]);
    assert!(is_edited || is_refused || machine.events.is_empty(), "{:?}", machine.events);
    if is_edited {
        check_own_files(&mut machine);
        use_queue(&mut machine);
    } else {
        assert_eq!(machine.with(queues), UNEDITED.with(Vec::clone), "a change was not reported");
    }
}

thread_local! {
    static UNEDITED: Vec<String> = {
        let mut machine = IMAGE.with(Image::machine);
        machine.start().expect("the store mounts");
        machine.with(queues)
    };
}

/// Each spelling of each name, and a node's own file as editors save it.
pub fn seeds() -> Vec<Vec<u8>> {
    let names = [
        "[5410]HQ.HUB/orders;journal",
        r".\private$\orders",
        r"FormatName:DIRECT=OS:HQ.HUB\private$\orders",
        r"PRIVATE={00112233-4455-6677-8899-AABBCCDDEEFF}\1a",
        "PUBLIC=00112233445566778899aabbccddeeff",
        "HQ.HUB/system$;journal",
        "system$;deadletter",
        "00000000000000ff-12",
        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
        "serial:/dev/ttyS0@9600",
        "serial-tcp:[::1]:4001",
        "1.5 KiB",
        "90d",
        "send:HQ.*/orders,receive:re?lies-*,history:read\nreplies-1",
    ];
    let machine = IMAGE.with(Image::machine);
    let own = String::from_utf8(machine.disk().contents(files(&machine)[0])).expect("it is text");
    let edited = own.replace("Label=", "Label=\"Süd\"").replace("=none", "=2 ; agreed");
    let utf16 = format!("\u{feff}{}", edited.replace('\n', "\r\n"));
    let mut seeds = vec![
        (EDITED_FILE, own.into_bytes()),
        (EDITED_FILE, edited.into_bytes()),
        (EDITED_FILE, utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (NEW_FILE, b"QueueName=new\nType=t\nQuota=1KiB\nOverflow=drop-oldest\nJournal=yes".into()),
        (EDITED_FILE, b"Revision=4294967295\nRetryDelay=18446744073709551615ms".into()),
        (CREATED, b"pump #1\n \"a\"; b\nkind".into()),
    ];
    seeds.extend(names.map(|name| (NAME, name.into())));
    seeds.into_iter().map(|(kind, bytes)| [vec![kind], bytes].concat()).collect()
}
