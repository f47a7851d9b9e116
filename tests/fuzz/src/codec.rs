//! The history codec: any bytes, as the body of a message.
//!
//! Whatever samples they unpack to come back to the bit, both packed and plain, in no more memory
//! than they took. A plain message can hold any samples, so this tries the packer on all of them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use postroad_core::history::{Batch, Entry, Sample, Value};
use postroad_sim::{BatchMemory, Reading};

/// Keeps a run short, since a few bytes can stand for any number of samples.
const SAMPLES: usize = 300;
const TEXT_BYTES: usize = 2048;
/// The head of a plain message.
const PLAIN: [u8; 6] = [0; 6];

thread_local! {
    static MEMORY: RefCell<(BatchMemory, Vec<u8>)> =
        RefCell::new((BatchMemory::new(SAMPLES, TEXT_BYTES), vec![0; 1 << 20]));
}

/// Each point's samples in their order, which is all the order that a message keeps.
fn by_point<'b>(batch: &'b Batch) -> BTreeMap<&'b str, Vec<Sample<'b>>> {
    let mut points = BTreeMap::<_, Vec<_>>::new();
    batch.samples().for_each(|sample| points.entry(sample.point).or_default().push(sample));
    points
}

/// Memory that these samples fit exactly.
fn memory_for(batch: &Batch) -> BatchMemory {
    let names = by_point(batch).into_keys().map(|name| name.len() + 1);
    let texts = batch
        .samples()
        .map(|sample| if let Value::Text(text) = sample.value { text.len() + 1 } else { 0 });
    BatchMemory::new(batch.len(), names.chain(texts).sum())
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    MEMORY.with_borrow_mut(|(memory, out)| {
        let mut read = memory.lend();
        if !matches!(Entry::read(input, "A.B", &mut read), Ok(Entry::Samples { .. })) {
            return assert!(read.is_empty(), "a message that was refused left samples");
        }
        let mut memories = [(); 2].map(|()| memory_for(&read));
        let [mut sender, mut receiver] = memories.each_mut().map(BatchMemory::lend);
        read.samples()
            .for_each(|sample| sender.push(&sample).expect("what is read can be written"));
        let expected = by_point(&read);

        let packed = sender.pack(out).expect("there is room");
        assert_eq!(by_point(&sender), expected, "packing changed the batch");
        receiver.unpack(&out[..packed.bytes]).expect("what was packed unpacks");
        assert_eq!(by_point(&receiver), expected);

        let length = sender.encode(out).expect("there is room");
        receiver.unpack(&[&PLAIN, &out[..length]].concat()).expect("what was encoded is read");
        assert!(receiver.samples().eq(read.samples()), "plain samples changed");
    });
}

/// Series of each kind that the codec knows, plain and packed.
pub fn seeds() -> Vec<Vec<u8>> {
    use postroad_sim::Held::{Boolean, Float, Integer, Text};
    let float = |value: f64| Float(value.to_bits());
    let styles: [&dyn Fn(i64) -> postroad_sim::Held; 8] = [
        &|at| float((2000 + at * at) as f64 / 100.0),
        &|at| float(f64::from((at as f32).sin())),
        &|at| float((at as f64).exp()),
        &|at| Integer(at * 250 - 1000),
        &|at| if at % 2 == 0 { Integer(at / 2) } else { float(at as f64 / 2.0) },
        &|at| Boolean(at % 3 == 0),
        &|at| Text(format!("tripped: {}", at % 3)),
        &|at| [Integer(i64::MIN), float(f64::NAN), Text("größer".into())][at as usize % 3].clone(),
    ];
    let mut memory = BatchMemory::new(SAMPLES, TEXT_BYTES);
    let mut out = [0; 4096];
    let mut seeds = vec![];
    for (style, points) in
        styles.iter().flat_map(|style| [(style, &["a"][..]), (style, &["tank1", "tank2"])])
    {
        let mut batch = memory.lend();
        for (at, point) in (0..12).flat_map(|at| points.iter().map(move |point| (at, point))) {
            let time = (1_700_000_000 + at * 10 + at / 7) * 1_000_000_000;
            let reading = Reading {
                quality: u32::from(at == 5) << 31,
                ..Reading::new(point, time, style(at))
            };
            batch.push(&reading.sample()).expect("there is room");
        }
        let length = batch.encode(&mut out).expect("there is room");
        seeds.push([&PLAIN, &out[..length]].concat());
        let packed = batch.pack(&mut out).expect("there is room");
        seeds.push(out[..packed.bytes].to_vec());
    }
    seeds
}
