//! The store by itself, with no queues above it.

extern crate std;

use std::vec::Vec;

use super::*;
use crate::SegmentId;
use crate::testing::{NoLayers, RamStorage, commit, mount_store, settle};

const LANE: LaneId = LaneId(35);
const OTHER: LaneId = LaneId(51);

fn new_message(lane: LaneId) -> NewMessage<'static> {
    let deadline = Deadline::NEVER;
    NewMessage { lane, note: Note::NONE, envelope: b"envelope", deadline, is_outgoing: false }
}

fn append(store: &mut Store, lane: LaneId, body: &[u8]) -> Result<Location, Error> {
    loop {
        match store.append(&new_message(lane), &[], body) {
            Err(Error::Busy) => settle(store),
            result => return result,
        }
    }
}

fn bodies(store: &mut Store, lane: LaneId) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(location) = store.find(lane, from).unwrap() {
        from = location.key().number + 1;
        if store.load(&location).unwrap() {
            let mut body = std::vec![0; location.body_bytes() as usize];
            store.read_body(&location, 0, &mut body).unwrap();
            found.push(body);
        }
    }
    found
}

#[test]
fn a_message_is_seen_and_kept_only_once_it_is_committed() {
    let mut storage = RamStorage::default();
    let mut store = mount_store(&mut storage);
    append(&mut store, LANE, b"first").unwrap();
    assert!(store.find(LANE, 0).unwrap().is_none());
    assert!(store.find_staged(LANE, 0).unwrap().is_some());
    commit(&mut store);
    append(&mut store, LANE, b"never committed").unwrap();

    assert_eq!(bodies(&mut mount_store(&mut storage), LANE), [b"first"]);
}

#[test]
fn a_rekeyed_message_is_in_its_new_lane_alone_from_the_log_and_from_a_checkpoint() {
    let mut storage = RamStorage::default();
    let mut store = mount_store(&mut storage);
    let locations = [b"a", b"b", b"c"].map(|body| append(&mut store, LANE, body).unwrap());
    commit(&mut store);
    store.rekey(&locations[1], Disposition::Delivered, OTHER, Note::NONE, Deadline::NEVER).unwrap();
    commit(&mut store);

    for _ in 0..2 {
        let mut store = mount_store(&mut storage);
        assert_eq!(bodies(&mut store, LANE), [b"a", b"c"]);
        assert_eq!(bodies(&mut store, OTHER), [b"b"]);
    }
}

#[test]
fn a_draft_takes_its_place_when_it_is_finished() {
    let mut storage = RamStorage::default();
    let mut store = mount_store(&mut storage);
    let mut draft = store.begin_draft(&new_message(LANE), 7).unwrap();
    store.write_draft(&mut draft, b"in ").unwrap();
    append(&mut store, LANE, b"between").unwrap();
    let too_short = store.finish_draft(&mut draft, LANE, Note::NONE);
    assert_eq!(too_short.err(), Some(Error::Invalid(Argument::UploadLength)));
    store.write_draft(&mut draft, b"bits").unwrap();
    store.finish_draft(&mut draft, LANE, Note::NONE).unwrap();
    commit(&mut store);
    assert_eq!(bodies(&mut store, LANE), [b"between", b"in bits"]);
}

#[test]
fn a_full_store_compacts_around_the_messages_that_stay() {
    let mut storage = RamStorage::default();
    let mut store = mount_store(&mut storage);
    let mut kept = Vec::new();
    // Many times the store's size passes through it, and every file is left with a live message.
    for number in 0..60 {
        kept.push(std::vec![number]);
        append(&mut store, OTHER, &[number]).unwrap();
        append(&mut store, LANE, &[0; 900]).unwrap();
        settle(&mut store);
        let passing = store.find(LANE, 0).unwrap().unwrap();
        store.remove(&passing.footprint, Disposition::Delivered).unwrap();
        settle(&mut store);
    }
    assert_eq!(bodies(&mut store, OTHER), kept);
    let refusal =
        core::iter::repeat_with(|| append(&mut store, LANE, &[0; 900])).find_map(Result::err);
    assert_eq!(refusal, Some(Error::StoreFull));
}

#[test]
fn either_checkpoint_is_enough_and_the_loss_of_both_is_refused() {
    let mut original = RamStorage::default();
    let mut store = mount_store(&mut original);
    append(&mut store, LANE, b"kept").unwrap();
    store.checkpoint(&NoLayers, 1).unwrap();

    for lost in 0..2 {
        let mut storage = original.clone();
        storage.discard(SegmentId::Checkpoint(lost)).unwrap();
        let mut store = mount_store(&mut storage);
        assert_eq!(store.damage().take(), Some(Damage::Checkpoint));
        assert_eq!(bodies(&mut store, LANE), [b"kept"]);
    }
    (0..2).for_each(|lost| original.discard(SegmentId::Checkpoint(lost)).unwrap());
    let mut store = Store::new(&mut original, crate::testing::store_memory());
    assert_eq!(recover(&mut store, &mut NoLayers).err(), Some(Error::NoCheckpoint));
}
