//! The image of a device's flash, as a power cut left it.

use std::fs;
use std::path::Path;

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use postroad_core::history::{Forward, RecordOptions};
use postroad_core::{
    Config, Consumer, Damage, Error, Event, Node, QueueOptions, SendOptions, Sequence, Storage,
};
use postroad_embedded::{FlashError, FlashStorage, Segment};
use postroad_std::{HeapMemory, Limits, SystemClock, system_random};
use tempfile::TempDir;

use super::{bodies, check_new_and_kept, check_samples, kept, samples};

pub const IMAGE: &str = "flash.bin";
pub const SLOT_BYTES: usize = 16 * 1024;
const SLOTS: usize = 16;

struct Image<'i>(&'i mut [u8]);

impl ErrorType for Image<'_> {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Image<'_> {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for Image<'_> {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 4096;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        self.0[from as usize..to as usize].fill(0xFF);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        self.0[offset as usize..].iter_mut().zip(bytes).for_each(|(old, new)| *old &= new);
        Ok(())
    }
}

/// Runs a node on an image, unless the adapter or the node refuses it.
pub fn mount(
    image: &mut [u8],
    run: impl FnOnce(&mut Node),
) -> Result<Result<(), Error>, FlashError> {
    let mut segments = [Segment::default(); SLOTS];
    let mut storage = FlashStorage::new(Image(image), &mut segments)?;
    let (mut limits, mut forward) = (Limits::default().without_directory(), [Forward::default()]);
    limits.express = 0;
    (forward[0].to, forward[0].message_bytes) = ("HQ.HUB".parse().unwrap(), 4096);
    let (mut memory, clock) =
        (HeapMemory::new(&limits, &storage.geometry(), 0), SystemClock::new(false));
    let mut config = Config::default();
    (config.forward, config.has_database) = (&forward, true);
    let node = Node::mount(&mut storage, &clock, &mut system_random, memory.lend(), &config);
    Ok(node.map(|mut node| run(&mut node)))
}

fn readings(numbers: std::ops::RangeInclusive<u64>) -> Vec<String> {
    numbers.map(|number| format!("reading={number:0250}")).collect()
}

fn send_readings(node: &mut Node, numbers: std::ops::RangeInclusive<u64>) {
    let (address, mut options) = ("HQ.HUB/readings".parse().unwrap(), SendOptions::default());
    for (number, body) in numbers.clone().zip(readings(numbers)) {
        options.sequence = Some(Sequence { producer: 1, number });
        node.retry(|node| node.send(&address, &options, body.as_bytes())).unwrap();
        node.commit().unwrap();
    }
}

/// What the first mount does ends in the checkpoints, and what the second does in the log.
fn generate(fixture: &Path) {
    let (mut image, commands) = (vec![0xFF; SLOTS * SLOT_BYTES], "commands".parse().unwrap());
    let first = mount(&mut image, |node| {
        let name = "commands".parse().unwrap();
        node.retry(|node| node.create_queue(&name, QueueOptions::default())).unwrap();
        for body in ["close", "open", "report"] {
            node.retry(|node| node.send(&commands, &SendOptions::default(), body.as_bytes()))
                .unwrap();
        }
        send_readings(node, 1..=70);
    });
    let second = mount(&mut image, |node| {
        let mut lease = || node.retry(|node| node.receive(&commands, Consumer(0), None));
        let [_, out_of_order] = [lease(), lease()].map(|it| it.unwrap().unwrap().receipt());
        node.retry(|node| node.acknowledge(&out_of_order)).unwrap();
        node.retry(|node| node.record(&samples(), &RecordOptions::default())).unwrap();
        node.retry(Node::flush_history).unwrap();
        send_readings(node, 71..=80);
    });
    assert_eq!([first, second], [Ok(Ok(())); 2]);
    fs::write(fixture.join(IMAGE), image).unwrap();
}

#[test]
fn a_flash_image_mounts_with_all_that_it_held() {
    check_new_and_kept("flash", generate, |fixture| {
        let mounted = mount(&mut fs::read(fixture.join(IMAGE)).unwrap(), |node| {
            assert_eq!((node.next_event(), node.last_sent(1)), (None, 80));
            assert_eq!(bodies(node, "commands"), ["close", "report"]);
            send_readings(node, 80..=81);
            assert_eq!(bodies(node, "HQ.HUB/readings"), readings(1..=81));
            check_samples(node);
            let hub = "HQ.HUB".parse().unwrap();
            assert_eq!(node.retry(|node| node.history_status(&hub)).unwrap().messages, 1);
        });
        assert_eq!(mounted, Ok(Ok(())));
    });
}

/// Puts stale bytes just after the last group of the latest segment of the log.
fn soil_end_of_log(image: &mut [u8]) {
    let sequence = |slot: &&mut [u8]| u32::from_le_bytes(*slot[8..].first_chunk().unwrap());
    let logs = image.chunks_mut(SLOT_BYTES).filter(|slot| slot.starts_with(b"PF") && slot[3] == 2);
    let log = logs.max_by_key(sequence).unwrap();
    let end = (log.iter().rposition(|byte| *byte != 0xFF).unwrap() + 1).next_multiple_of(4);
    log[end..end + 4].fill(0xA5);
}

/// Version 1 did not erase ahead of the log's end.
#[test]
fn stale_bytes_after_the_log_are_damage_only_from_version_2_on() {
    let new = TempDir::new().unwrap();
    generate(new.path());
    for (fixture, report) in [(kept("flash"), None), (new, Some(Event::Damage(Damage::LogTail)))] {
        let mut image = fs::read(fixture.path().join(IMAGE)).unwrap();
        soil_end_of_log(&mut image);
        let mounted = mount(&mut image, |node| {
            assert_eq!((node.next_event(), node.last_sent(1)), (report, 80));
        });
        assert_eq!(mounted, Ok(Ok(())));
    }
}
