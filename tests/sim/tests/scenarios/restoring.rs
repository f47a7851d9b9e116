//! A hub that is restored, a site that is wiped, and a hub that comes back after its standby.

use postroad_core::{
    Consumer, Error, Loss, MessageId, MoveOutcome, Node, PeerId, PeerStatus, Reason,
    ReplayProgress, Revive, Route, SendOptions, Trouble, WallTime,
};
use postroad_sim::{Backup, Chip, Hardware, Machine, World};

use crate::{
    DEAD_LETTERS, HUB, WELL, bodies, body, dead_letters, disk, options, send_all, send_all_with,
};

const DAY_MS: u64 = 24 * 3_600_000;
const TIME_OF_DAY_MS: u64 = 1_800_000_000_000;
const FILE_BYTES: u32 = 8192;

/// A chain of machines with the queue `q`, each of which keeps what it delivers for three days.
fn chain(names: &[&str], change: impl FnOnce(&mut World)) -> World {
    let mut world = World::chain(1, names);
    for machine in &mut world.machines {
        machine.kill();
        machine.hardware = disk(FILE_BYTES, 200);
        machine.config.replay.window_ms = 3 * DAY_MS;
        machine.config.replay.bytes = u64::MAX;
        machine.set_wall(WallTime::Trusted(TIME_OF_DAY_MS));
    }
    change(&mut world);
    for machine in &mut world.machines {
        machine.start().unwrap();
        machine.create("q").unwrap();
    }
    world
}

fn pair(change: impl FnOnce(&mut Machine)) -> World {
    chain(&["FIELD.WELL", "HQ.HUB"], |world| change(&mut world.machines[WELL]))
}

fn deliver(world: &mut World, numbers: std::ops::Range<usize>) {
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(numbers, 200));
    settle(world);
}

/// Runs until a session with a machine that has gone has timed out, and the next has had its say.
fn settle(world: &mut World) {
    world.run_for(30_000);
    world.run_until_quiet(60_000);
}

/// Restores a machine, lets its peers find that out, and returns what it replaced.
fn restore(world: &mut World, at: usize, backup: &Backup) -> Backup {
    let restore_id = world.now() + 1;
    let replaced = world.machines[at].restore(backup, Some(restore_id));
    world.machines[at].start().unwrap();
    settle(world);
    replaced
}

fn first_peer(node: &Node) -> PeerId {
    node.next_peer(None).unwrap()
}

fn status<T>(machine: &mut Machine, read: impl FnOnce(PeerStatus) -> T) -> T {
    machine.with(|node| read(node.peer_status(first_peer(node)).unwrap()))
}

/// What the well says that the hub has lost, and what the hub says that it has missed.
fn losses(world: &mut World) -> [Option<Loss>; 2] {
    let lost = status(&mut world.machines[WELL], |peer| peer.lost);
    [lost, status(&mut world.machines[HUB], |peer| peer.missed)]
}

fn lost_counts(world: &mut World) -> [u64; 2] {
    losses(world).map(|loss| loss.map_or(0, |loss| loss.messages))
}

/// The id, the flag for a repeat and the body of each message in `q`.
fn contents(machine: &mut Machine) -> Vec<(MessageId, bool, Vec<u8>)> {
    let messages = machine.browse("q").into_iter();
    messages.map(|(delivery, body)| (delivery.id(), delivery.may_be_repeat(), body)).collect()
}

fn kept_bytes(machine: &mut Machine) -> u64 {
    machine.with(|node| node.replay_status()).unwrap().bytes
}

#[test]
fn a_restored_hub_is_sent_what_it_lacks_in_order_ahead_of_newer_messages_and_flagged() {
    let mut world = pair(|_| {});
    deliver(&mut world, 0..50);
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 50..400);
    let mut expected = contents(&mut world.machines[HUB]);
    world.machines[HUB].kill();
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(400..410, 200));
    world.machines[WELL].reboot();

    restore(&mut world, HUB, &backup);
    deliver(&mut world, 410..420);
    // What the backup itself holds may have been delivered since, too.
    expected.iter_mut().for_each(|message| message.1 = true);
    let found = contents(&mut world.machines[HUB]);
    assert_eq!(found[..400], expected);
    assert!(found[410..].iter().all(|message| !message.1));
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..420, 200));
    assert_eq!(lost_counts(&mut world), [0, 0]);
}

#[test]
fn a_replay_that_is_cut_at_each_frame_in_turn_gives_each_message_once() {
    for cut in 0.. {
        let mut world = pair(|_| {});
        world.wires[0].options.frame_bytes = 512;
        let backup = world.machines[HUB].back_up().unwrap();
        let sent: Vec<_> = (0..12).map(|number| body(number, [20, 1500][number % 2])).collect();
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &sent);
        world.run_until_quiet(60_000);
        world.machines[HUB].restore(&backup, Some(1));
        world.run_for(100);
        world.wires[0].cut_after_frames = Some(cut);
        world.machines[HUB].start().unwrap();
        world.run_until(60_000, |world| world.machines[HUB].count("q") == 12);
        let was_cut = world.wires[0].cut_after_frames.take().is_none();
        world.machines[WELL].reboot();
        world.run_for(6000);
        assert_eq!(world.machines[HUB].drain("q"), sent, "cut at frame {cut}");
        if !was_cut {
            assert!(cut > 20, "there were only {cut} frames");
            break;
        }
    }
}

fn relayed() -> World {
    chain(&["FIELD.WELL", "FIELD.GATE", "HQ.HUB"], |world| {
        world.machines[WELL].routes = vec![Route::new(None, "FIELD.GATE".parse().unwrap())];
        world.machines[1].config.relay = true;
    })
}

#[test]
fn a_replay_waits_while_the_restored_node_lacks_a_setting_that_it_had() {
    let mut world = relayed();
    deliver(&mut world, 0..5);
    let backup = world.machines[1].back_up().unwrap();
    deliver(&mut world, 5..10);
    world.machines[1].restore(&backup, Some(1));
    world.machines[1].config.relay = false;
    world.machines[1].start().unwrap();
    world.run_for(60_000);
    assert!(matches!(world.first_peer(WELL).1, Some(Trouble::Replay(_))));
    assert_eq!(status(&mut world.machines[WELL], |peer| (peer.replaying, peer.lost)), (5, None));

    world.machines[1].config.relay = true;
    world.machines[1].reboot();
    settle(&mut world);
    assert_eq!(world.machines[2].drain("q"), [bodies(0..10, 200), bodies(5..10, 200)].concat());
}

#[test]
fn a_hub_behind_a_relay_and_the_relay_itself_are_made_whole() {
    for restored in [1, 2] {
        let mut world = relayed();
        deliver(&mut world, 0..10);
        let backup = world.machines[restored].back_up().unwrap();
        // A relay that is lost takes with it what it could not pass on.
        world.wires[1].plugged = restored == 2;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(10..100, 200));
        world.run_for(30_000);
        world.machines[restored].kill();
        world.wires[1].plugged = true;
        restore(&mut world, restored, &backup);
        let flags: Vec<_> = contents(&mut world.machines[2]).iter().map(|found| found.1).collect();
        let is_flagged = |number| number >= 10 || restored == 2;
        assert_eq!(flags, (0..100).map(is_flagged).collect::<Vec<_>>());
        assert_eq!(world.machines[2].drain("q"), bodies(0..100, 200));
    }
}

#[test]
fn what_is_older_than_the_window_or_out_of_time_is_counted_at_both_ends_until_it_is_cleared() {
    let mut world = pair(|_| {});
    deliver(&mut world, 0..5);
    let backed_up_ms = TIME_OF_DAY_MS + world.now();
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 5..105);
    world.step(4 * DAY_MS);
    settle(&mut world);
    let brief = options(|send: &mut SendOptions| send.time_to_live_ms = Some(10_000));
    send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &brief, &bodies(105..108, 200));
    deliver(&mut world, 108..120);

    restore(&mut world, HUB, &backup);
    assert_eq!(world.machines[HUB].drain("q"), [bodies(0..5, 200), bodies(108..120, 200)].concat());
    world.machines.iter_mut().for_each(Machine::reboot);
    settle(&mut world);
    let [lost, missed] = losses(&mut world).map(Option::unwrap);
    assert_eq!((lost.messages, lost), (103, missed));
    assert!(lost.from_ms.abs_diff(backed_up_ms) < 60_000, "{lost:?}");
    assert!(lost.to_ms > backed_up_ms + 4 * DAY_MS, "{lost:?}");

    world.machines[HUB].commit(|node| node.clear_losses(first_peer(node))).unwrap();
    settle(&mut world);
    world.machines.iter_mut().for_each(Machine::reboot);
    settle(&mut world);
    assert_eq!(losses(&mut world), [None, None]);
}

#[test]
fn a_device_keeps_nothing_and_says_how_many_it_cannot_replay() {
    let mut world = pair(|well| well.hardware = Hardware::Flash(Chip::new(1, 4, 4096, 32, true)));
    deliver(&mut world, 0..5);
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 5..35);
    assert_eq!(kept_bytes(&mut world.machines[WELL]), 0);
    restore(&mut world, HUB, &backup);
    deliver(&mut world, 35..40);
    assert_eq!(world.machines[HUB].drain("q"), [bodies(0..5, 200), bodies(35..40, 200)].concat());
    assert_eq!(lost_counts(&mut world), [30, 30]);
}

#[test]
fn kept_files_stay_within_their_size_and_go_oldest_first() {
    let bytes_max = 10 * u64::from(FILE_BYTES);
    let mut world = pair(|well| well.config.replay.bytes = bytes_max);
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 0..1000);
    assert!((bytes_max / 2..=bytes_max).contains(&kept_bytes(&mut world.machines[WELL])));
    restore(&mut world, HUB, &backup);
    let [lost, missed] = lost_counts(&mut world);
    assert!(lost == missed && (500..850).contains(&lost), "{lost} {missed}");
    assert_eq!(world.machines[HUB].drain("q"), bodies(lost as usize..1000, 200));
}

#[test]
fn kept_files_make_way_when_the_store_or_the_disk_is_short_and_cause_no_refusal() {
    for is_disk_short in [false, true] {
        let accepted = [0, 3 * DAY_MS].map(|window_ms| {
            let mut world = pair(|well| {
                well.config.replay.window_ms = window_ms;
                well.hardware = disk(FILE_BYTES, if is_disk_short { 200 } else { 20 });
            });
            if is_disk_short {
                world.machines[WELL].disk().set_full_at(20);
            }
            for start in (0..1000).step_by(200) {
                deliver(&mut world, start..start + 200);
            }
            let well = &mut world.machines[WELL];
            assert_eq!(kept_bytes(well) > 5 * u64::from(FILE_BYTES), window_ms > 0);
            let is_accepted = |number: &usize| {
                well.settle().unwrap();
                well.send("q", &body(*number, 200)).is_ok()
            };
            (0..).take_while(is_accepted).count()
        });
        // The file that was open when the deliveries ended may be more or less full.
        assert!(accepted[1] + 40 >= accepted[0] && accepted[0] > 400, "{accepted:?}");
    }
}

#[test]
fn a_lost_message_can_be_sent_again_under_its_key_and_one_that_was_replayed_cannot() {
    for window_ms in [0, 3 * DAY_MS] {
        let mut world = pair(|well| well.config.replay.window_ms = window_ms);
        let backup = world.machines[HUB].back_up().unwrap();
        let keyed = options(|send: &mut SendOptions| {
            send.id = Some(MessageId::new(7, 1));
            send.is_unique = true;
        });
        world.machines[WELL].send_with("HQ.HUB/q", &keyed, b"order").unwrap();
        settle(&mut world);
        restore(&mut world, HUB, &backup);
        for _ in 0..2 {
            world.machines[WELL].send_with("HQ.HUB/q", &keyed, b"order").unwrap();
            settle(&mut world);
        }
        let expected = (keyed.id.unwrap(), true, b"order".to_vec());
        assert_eq!(contents(&mut world.machines[HUB]), [expected], "{window_ms}");
    }
}

#[test]
fn commands_in_a_backup_are_settled_by_the_peers_position_or_held_for_an_operator() {
    for is_well_wiped in [false, true] {
        let mut world = pair(|_| {});
        settle(&mut world);
        world.wires[0].plugged = false;
        send_all(&mut world.machines[HUB], "FIELD.WELL/q", &bodies(0..3, 20));
        let backup = world.machines[HUB].back_up().unwrap();
        world.wires[0].plugged = true;
        settle(&mut world);
        assert_eq!(world.machines[WELL].drain("q"), bodies(0..3, 20));
        if is_well_wiped {
            wipe(&mut world.machines[WELL]);
            world.machines[WELL].create("q").unwrap();
        }
        restore(&mut world, HUB, &backup);
        assert_eq!(world.machines[WELL].count("q"), 0);
        let hub = &mut world.machines[HUB];
        let held = bodies(0..if is_well_wiped { 3 } else { 0 }, 20);
        let expected: Vec<_> = held.iter().map(|body| (Reason::Restored, body.clone())).collect();
        assert_eq!(dead_letters(hub), expected);

        for (letter, _) in hub.browse(DEAD_LETTERS) {
            let mut resend = |revive| hub.commit(|node| node.move_or_skip(&letter, None, revive));
            assert_eq!(resend(Revive::default()), Ok(MoveOutcome::Restored));
            let revive = options(|revive: &mut Revive| revive.restored = true);
            assert_eq!(resend(revive), Ok(MoveOutcome::Moved));
        }
        settle(&mut world);
        assert_eq!(world.machines[WELL].drain("q"), held);
    }
}

#[test]
fn a_transaction_that_a_backup_caught_half_applied_is_held_and_flagged_like_the_rest() {
    const PAIRS: usize = 10_000;
    let mut world = chain(&["FIELD.WELL", "HQ.HUB"], |world| {
        world.machines[HUB].hardware = disk(65_536, 400);
    });
    world.wires[0].plugged = false;
    let hub = &mut world.machines[HUB];
    let mut transaction = hub.with(|node| node.begin_transaction(Consumer(1))).unwrap();
    let within = options(|send: &mut SendOptions| send.transaction = Some(transaction));
    for to in ["q", "FIELD.WELL/q"] {
        send_all_with(hub, to, &within, &bodies(0..PAIRS, 20));
    }
    let decide = |node: &mut Node| node.commit_transaction(&mut transaction, None);
    assert_eq!(hub.with(|node| node.retry_briefly(decide)), Ok(None));
    let backup = hub.back_up().unwrap();
    assert_eq!(hub.with(|node| node.await_transactions(2)), Err(Error::Busy));

    world.wires[0].plugged = true;
    restore(&mut world, HUB, &backup);
    assert_eq!(world.machines[WELL].count("q"), 0);
    let hub = &mut world.machines[HUB];
    assert_eq!(contents(hub).iter().filter(|message| message.1).count(), PAIRS);
    let held = dead_letters(hub);
    assert_eq!(held.iter().filter(|letter| letter.0 == Reason::Restored).count(), PAIRS);
}

fn wipe(machine: &mut Machine) {
    machine.kill();
    machine.hardware = disk(FILE_BYTES, 200);
    machine.start().unwrap();
}

#[test]
fn a_wiped_site_gets_old_commands_only_when_asked_and_new_ones_wait_for_its_queue() {
    let mut world = pair(|_| {});
    let command = |world: &mut World, numbers| {
        send_all(&mut world.machines[HUB], "FIELD.WELL/q", &bodies(numbers, 20));
        world.run_for(120_000);
    };
    command(&mut world, 0..3);
    let since_ms = TIME_OF_DAY_MS + world.now() - 10_000;
    command(&mut world, 3..6);
    let delivered = contents(&mut world.machines[WELL]);

    wipe(&mut world.machines[WELL]);
    command(&mut world, 6..8);
    assert_eq!(world.first_peer(HUB).1, Some(Trouble::QueueMissing));
    assert_eq!(dead_letters(&mut world.machines[HUB]), []);
    world.machines[WELL].create("q").unwrap();
    settle(&mut world);
    assert_eq!(world.machines[WELL].drain("q"), bodies(6..8, 20));

    let mut progress = ReplayProgress::default();
    let well = "FIELD.WELL".parse().unwrap();
    world.machines[HUB].commit(|node| node.replay_to(&well, since_ms, &mut progress)).unwrap();
    settle(&mut world);
    let expected: Vec<_> =
        delivered[3..].iter().map(|(id, _, body)| (*id, true, body.clone())).collect();
    assert_eq!(progress.queued, 5);
    let mut progress = ReplayProgress::default();
    world.machines[HUB].commit(|node| node.replay_to(&well, since_ms, &mut progress)).unwrap();
    assert_eq!(progress.queued, 5, "a replay's copies are not replayed");
    assert_eq!(contents(&mut world.machines[WELL])[..3], expected);
    assert_eq!(status(&mut world.machines[HUB], |peer| peer.lost), None);
}

/// A well whose hub has been replaced by a standby, and has then come back in its place.
fn with_old_hub_back() -> (World, Backup) {
    let mut world = pair(|_| {});
    deliver(&mut world, 0..5);
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 5..10);
    let old_hub = restore(&mut world, HUB, &backup);
    deliver(&mut world, 10..15);
    world.machines[WELL].reboot();
    let standby = world.machines[HUB].exchange(old_hub);
    world.machines[HUB].start().unwrap();
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(15..20, 200));
    world.run_for(60_000);
    (world, standby)
}

#[test]
fn a_hub_that_comes_back_after_its_standby_is_refused_and_stops_delivering() {
    let (mut world, standby) = with_old_hub_back();
    let hub = &mut world.machines[HUB];
    hub.reboot();
    assert!(hub.with(|node| node.is_superseded()));
    assert_eq!(hub.take("q"), Err(Error::Superseded));
    assert_eq!(hub.send("FIELD.WELL/q", b"open"), Err(Error::Superseded));
    assert_eq!(hub.browse("q").len(), 10);

    hub.exchange(standby);
    hub.start().unwrap();
    settle(&mut world);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..20, 200));
}

#[test]
fn a_reinstated_hub_is_sent_what_its_standby_had_and_the_standby_is_refused() {
    let (mut world, standby) = with_old_hub_back();
    world.machines[HUB].with(|node| node.reinstate()).unwrap();
    settle(&mut world);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..20, 200));

    world.machines[HUB].exchange(standby);
    world.machines[HUB].start().unwrap();
    world.run_for(60_000);
    assert!(world.machines[HUB].with(|node| node.is_superseded()));
}

#[test]
fn an_operator_can_have_a_site_accept_a_hub_that_it_would_refuse() {
    let mut world = pair(|_| {});
    deliver(&mut world, 0..5);
    let backup = world.machines[HUB].back_up().unwrap();
    let old_hub = restore(&mut world, HUB, &backup);
    deliver(&mut world, 5..10);
    world.machines[HUB].exchange(old_hub);
    world.machines[WELL].commit(|node| node.accept_peer(first_peer(node))).unwrap();
    world.machines[HUB].start().unwrap();
    deliver(&mut world, 10..15);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..15, 200));
}
