//! What a node can tell a sender when its tables of producers and of ids are full.

use postroad_core::{Consumer, Error, Limit, MessageId, SendOptions, Sequence, Transaction};
use postroad_sim::{Machine, address};

use crate::{disk, machine, options};

const RESTARTS: [fn(&mut Machine); 3] = [
    |_| (),
    |machine| machine.reboot(),
    |machine| {
        machine.with(|node| node.checkpoint()).unwrap();
        machine.reboot();
    },
];

fn send_first(machine: &mut Machine, producer: u64) {
    let sequence = Some(Sequence { producer, number: 1 });
    machine
        .send_with("q", &options(|send: &mut SendOptions| send.sequence = sequence), b"")
        .unwrap();
}

#[test]
fn a_forgotten_producer_is_never_taken_for_one_that_sent_nothing() {
    for restart in RESTARTS {
        let mut machine = machine(disk(4096, 64));
        let rows = machine.limits.producers as u64;
        (100..100 + 2 * rows).for_each(|producer| send_first(&mut machine, producer));
        let mark = machine.with(|node| node.producer_mark());
        // Producer 1 has the lowest id, so it is first in a checkpoint, and must still go last.
        send_first(&mut machine, 1);
        for later in 1..=rows {
            restart(&mut machine);
            let told =
                machine.with(|node| [1, 2].map(|producer| node.last_sent_since(producer, mark)));
            assert_eq!(told, [Some(1), Some(0)]);
            send_first(&mut machine, 1000 + later);
        }
        restart(&mut machine);
        assert_eq!(machine.with(|node| node.last_sent_since(1, mark)), None);
    }
}

/// Returns whether the send was a repeat.
fn send(
    machine: &mut Machine,
    (user, queue): (&str, &str),
    key: usize,
    transaction: Option<Transaction>,
) -> Result<bool, Error> {
    let options = options(|send: &mut SendOptions| send.transaction = transaction);
    let key = key.to_string();
    let to = address(queue);
    let sent: (MessageId, bool) =
        machine.commit(|node| node.send_with_key((user, &key), &to, &options, None, b""))?;
    Ok(sent.1)
}

#[test]
fn a_busy_queue_user_or_transaction_evicts_no_quiet_ones_keys_and_keeps_its_own_latest() {
    for restart in RESTARTS {
        let mut machine = machine(disk(64 * 1024, 64));
        machine.limits.unique = 300;
        machine.reboot();
        machine.create("busy").unwrap();
        let quiet = [("ada", "q"), ("eve", "busy")];
        let quiet = || quiet.into_iter().flat_map(|scope| (0..20).map(move |key| (scope, key)));
        assert!(quiet().all(|(scope, key)| send(&mut machine, scope, key, None) == Ok(false)));
        for key in 0..1000 {
            assert_eq!(send(&mut machine, ("ada", "busy"), key, None), Ok(false));
            if key % 170 == 0 {
                restart(&mut machine);
            }
        }
        restart(&mut machine);
        assert!((800..1000).all(|key| send(&mut machine, ("ada", "busy"), key, None) == Ok(true)));
        let reach = |queue| {
            machine.with(|node| {
                let number = node.queue_number(&address(queue)).unwrap();
                node.unique_reach_ms(Some(number)).is_some()
            })
        };
        assert_eq!(["q", "busy"].map(reach), [false, true]);

        let large =
            machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(0)))).ok();
        let refusal = (0..).find_map(|key| send(&mut machine, ("bob", "q"), key, large).err());
        assert_eq!(refusal, Some(Error::Limit(Limit::Unique)));
        restart(&mut machine);
        assert!(quiet().all(|(scope, key)| send(&mut machine, scope, key, None) == Ok(true)));
    }
}
