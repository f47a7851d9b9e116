//! The fixtures with their versions raised, which must be refused and left as they are.

use std::fs;
use std::path::Path;

use postroad_core::Error;
use postroad_embedded::FlashError;
use rusqlite::config::DbConfig;

use super::{flash, folders, kept};
use crate::support::{assert_fails, contents, eventually, postroad, readings};

const REFUSAL: &str = "written by a newer version of Postroad";
/// The version after the one that this build writes.
const NEWER: u8 = 3;

/// Raises the version that is `at` a byte of something which ends with its checksum.
fn raise(bytes: &mut [u8], at: usize) {
    let (checked, checksum) = bytes.split_last_chunk_mut().unwrap();
    assert_eq!((checked[at], *checksum), (1, crc32c::crc32c(checked).to_le_bytes()));
    checked[at] = NEWER;
    *checksum = crc32c::crc32c(checked).to_le_bytes();
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn no_command_touches_a_folder_whose_store_or_saved_queue_is_newer() {
    let dat = "HistoryForwardQueue_[0000]HQ.HUB.dat";
    for name in ["Storage/MQInSeqs.lg1", "Storage/MQInSeqs.lg2", dat] {
        let fixture = kept("stopped");
        let dir = fixture.path().join("node");
        edit(&dir.join(name), |bytes| raise(if name == dat { bytes } else { &mut bytes[..40] }, 4));
        // This build would make all of these again.
        for other in ["Storage/QMLog", "node.key", "lock"] {
            fs::remove_file(dir.join(other)).unwrap();
        }
        let before = contents(&dir);
        let serve = ["serve", "--listen", "127.0.0.1:0", "--http", "off", "--dir"];
        for command in [&serve[..], &["inspect"], &["verify"], &["salvage"]] {
            let output = postroad(command).arg(&dir).output().unwrap();
            assert_fails(output, 1, &format!("{name} was {REFUSAL}; nothing has been changed"));
        }
        assert!(contents(&dir) == before, "{name}");
    }
}

#[test]
fn samples_wait_in_the_store_while_the_database_is_newer() {
    for has_log in [false, true] {
        let (fixture, mut node) = (kept("stopped"), folders::well("memory"));
        fs::rename(fixture.path().join("node"), node.folder()).unwrap();
        let paths = ["history.db", "history.db-wal"].map(|name| node.folder().join(name));
        let set_version = |version: i32| {
            let database = rusqlite::Connection::open(&paths[0]).unwrap();
            database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log).unwrap();
            database.pragma_update(None, "user_version", version).unwrap();
        };
        set_version(NEWER.into());
        let read = || paths.each_ref().map(|path| fs::read(path).ok());
        let before = read();
        assert_eq!(before[1].is_some(), has_log);
        node.restart();
        node.import(&readings(100..110));
        eventually("it is refused", || node.run(&["status"]).contains(REFUSAL));
        node.stop();
        assert!(read() == before);
        set_version(1);
        node.restart();
        assert_eq!(node.export(&[]).lines().count(), 205 + 20);
    }
}

#[test]
fn a_newer_backup_is_not_restored() {
    let fixture = kept("backup");
    let [backup, dir] = ["backup", "node"].map(|name| fixture.path().join(name));
    fs::write(backup.join("backup.json"), format!(r#"{{"format": {NEWER}}}"#)).unwrap();
    assert_fails(postroad(&["restore"]).args([&backup, &dir]).output().unwrap(), 1, REFUSAL);
    assert!(!dir.exists());
}

#[test]
fn a_newer_flash_is_not_written_to() {
    let image = fs::read(kept("flash").path().join(flash::IMAGE)).unwrap();
    // A slot opens with the adapter's tag, and then the store's header.
    for (part, at, refusal) in
        [(0..24, 2, Err(FlashError::NewerVersion)), (24..64, 4, Ok(Err(Error::NewerVersion)))]
    {
        let mut newer = image.clone();
        let slots = newer.chunks_mut(flash::SLOT_BYTES).filter(|slot| slot.starts_with(b"PF"));
        slots.for_each(|slot| raise(&mut slot[part.clone()], at));
        let before = newer.clone();
        assert_eq!(flash::mount(&mut newer, |_| {}), refusal);
        assert!(newer == before);
    }
}
