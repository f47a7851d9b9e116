//! The codec of samples: it loses no bit, bears any bytes, and is small on what it is meant for.

use std::collections::BTreeMap;

use fastrand::Rng;
use postroad_core::history::{
    Batch, MESSAGE_BYTES_MAX, POINT_BYTES_MAX, Packed, SAMPLES_MAX, TEXT_BYTES_MAX,
};
use postroad_core::{Error, Limit};
use postroad_sim::{Held, Reading};
use postroad_std::BatchMemory;

const SECOND: i64 = 1_000_000_000;
const START: i64 = 1_700_000_000 * SECOND;

fn float(value: f64) -> Held {
    Held::Float(value.to_bits())
}

/// Each point's samples in their order, which is all the order that a message keeps.
fn by_point(readings: impl IntoIterator<Item = Reading>) -> BTreeMap<String, Vec<Reading>> {
    let mut points = BTreeMap::<_, Vec<_>>::new();
    for reading in readings {
        points.entry(reading.point.clone()).or_default().push(reading);
    }
    points
}

fn contents(batch: &Batch) -> BTreeMap<String, Vec<Reading>> {
    by_point(batch.samples().map(Reading::of))
}

/// Memory that the samples fit exactly, as a receiver needs no more than the sender had.
fn memory_for(readings: &[Reading]) -> BatchMemory {
    let names = by_point(readings.to_vec()).into_keys().map(|name| name.len() + 1);
    let texts = readings.iter().map(|reading| match &reading.value {
        Held::Text(text) => text.len() + 1,
        _ => 0,
    });
    BatchMemory::new(readings.len(), names.chain(texts).sum())
}

fn fill<'m>(memory: &'m mut BatchMemory, readings: &[Reading]) -> Batch<'m> {
    let mut batch = memory.lend();
    readings.iter().for_each(|reading| batch.push(&reading.sample()).unwrap());
    batch
}

/// Packs samples, and checks that memory which has seen nothing else gives them back.
#[track_caller]
fn round_trip(readings: &[Reading]) -> (Vec<u8>, Packed) {
    let mut sender = memory_for(readings);
    let mut receiver = memory_for(readings);
    let room = if readings.len() < 3 { MESSAGE_BYTES_MAX } else { 4096 + 64 * readings.len() };
    let mut batch = fill(&mut sender, readings);
    let mut message = vec![0; room];
    let packed = batch.pack(&mut message).unwrap();
    message.truncate(packed.bytes);
    let expected = by_point(readings.to_vec());
    assert!(contents(&batch) == expected, "packing changed the batch");
    let mut batch = receiver.lend();
    batch.unpack(&message).unwrap();
    let found = contents(&batch);
    for (point, readings) in &expected {
        assert_eq!(found.get(point), Some(readings));
    }
    assert_eq!(found.len(), expected.len());
    (message, packed)
}

const ODD_FLOATS: [u64; 14] = [
    0,
    1 << 63,
    1,
    1 << 63 | 1,
    0x000F_FFFF_FFFF_FFFF,
    0x0010_0000_0000_0000,
    0x7FEF_FFFF_FFFF_FFFF,
    0x7FF0_0000_0000_0000,
    0xFFF0_0000_0000_0000,
    0x7FF8_0000_0000_0000,
    0x7FF0_0000_0000_0001,
    0xFFF8_0000_DEAD_BEEF,
    u64::MAX,
    0x4340_0000_0000_0000,
];
const ODD_INTEGERS: [i64; 9] =
    [0, -1, i64::MIN, i64::MAX, i64::MIN + 1, 1 << 52, (1 << 52) - 1, (1 << 53) + 1, -(1 << 62)];
const TEXTS: [&str; 8] =
    ["", "on", "off", "\0", "tripped: 17", "tripped: 18", "größer ☃", "aaaaaaa"];

/// A value of one of many styles, which goes with `level` if the style has one.
fn value(style: u8, level: i64, places: i32, random: &mut Rng) -> Held {
    let decimal = level as f64 / 10_f64.powi(places);
    match style {
        0 => Held::Float(random.u64(..)),
        1 => Held::Float(ODD_FLOATS[random.usize(..ODD_FLOATS.len())]),
        2 => float(decimal),
        3 => float(f64::from(decimal as f32)),
        4 => float(format!("{decimal:.3e}").parse().unwrap()),
        5 => Held::Float(decimal.to_bits().wrapping_add_signed(random.i64(-2..3))),
        6 => float(level as f64 * 0.25),
        7 if level % 2 == 0 => Held::Integer(level / 2),
        7 => float(level as f64 / 2.0),
        8 => Held::Integer(level),
        9 => Held::Integer(level.wrapping_mul(1_000_003)),
        10 => Held::Integer(ODD_INTEGERS[random.usize(..ODD_INTEGERS.len())]),
        11 => Held::Integer(random.i64(..) >> random.u32(..64)),
        12 => Held::Integer(random.i64(0..12)),
        13 => Held::Boolean(random.bool()),
        14 => Held::Text(TEXTS[random.usize(..TEXTS.len())].into()),
        _ => Held::Text((0..random.usize(..6)).map(|_| random.char(..)).collect()),
    }
}

fn column(length: usize, random: &mut Rng) -> Vec<i64> {
    let style = random.u8(..7);
    let unit = [1, 1000, 1_000_000, SECOND][random.usize(..4)];
    let time = |at: usize| match style {
        0 => random.i64(..),
        1 => ODD_INTEGERS[random.usize(..ODD_INTEGERS.len())],
        2 => START + at as i64 * SECOND + random.i64(-20..20) * unit,
        3 => START + random.i64(0..8) * unit,
        4 => -(at as i64) * unit,
        _ => START + at as i64 * unit,
    };
    (0..length).map(time).collect()
}

/// Points that share times and values in part, and change style part-way.
fn random_readings(random: &mut Rng) -> Vec<Reading> {
    let length = [1, 2, 5, 12, 40, 150][random.usize(..6)];
    let mut readings = Vec::new();
    let mut times = column(length, random);
    let mut seed = random.u64(..);
    for point in 0..random.usize(1..12) {
        let name = match random.u8(..3) {
            0 => format!("WELL{point}.PUMP.RPM"),
            1 => format!("{}{point}", TEXTS[random.usize(..TEXTS.len())]),
            _ => random.char(..).to_string(),
        };
        if random.u8(..4) == 0 {
            times = column(random.usize(1..=length), random);
        }
        // With the same seed, it is a copy of the point before.
        seed = if random.u8(..4) == 0 { seed } else { random.u64(..) };
        let own = &mut Rng::with_seed(seed);
        let styles = [own.u8(..16), own.u8(..16)];
        let odd = [0.0, 0.0, 0.05, 0.5][own.usize(..4)];
        let mut level = own.i64(..) >> own.u32(..64);
        let stride = 1 << own.u32(..24);
        let places = own.i32(-12..26);
        let absent = [0.0, 0.0, 0.3][random.usize(..3)];
        let qualities = [0, 192, 1 << 31, u32::MAX, random.u32(..)];
        let qualities = &qualities[..[1, 1, 2, 5][random.usize(..4)]];
        for &time in &times {
            level = level.wrapping_add(own.i64(-stride..=stride) * i64::from(own.bool()));
            let value = value(styles[usize::from(own.f64() < odd)], level, places, own);
            if random.f64() >= absent || readings.is_empty() {
                let quality = qualities[random.usize(..qualities.len())];
                readings.push(Reading { quality, ..Reading::new(&name, time, value) });
            }
        }
    }
    if random.u8(..4) == 0 {
        random.shuffle(&mut readings);
    }
    readings
}

#[test]
fn any_samples_come_back_to_the_bit() {
    for seed in 0..4000 {
        println!("seed {seed}");
        round_trip(&random_readings(&mut Rng::with_seed(seed)));
    }
}

#[test]
fn any_two_odd_values_at_any_two_odd_times_come_back() {
    let floats = ODD_FLOATS.map(Held::Float).into_iter();
    let values: Vec<_> = floats.chain(ODD_INTEGERS.map(Held::Integer)).collect();
    let mut times = ODD_INTEGERS.into_iter().flat_map(|a| ODD_INTEGERS.map(|b| [a, b])).cycle();
    for (one, other) in values.iter().flat_map(|one| values.iter().map(move |other| (one, other))) {
        let [first, second] = times.next().unwrap();
        let pair =
            [Reading::new("p", first, one.clone()), Reading::new("p", second, other.clone())];
        round_trip(&pair.iter().cycle().take(9).cloned().collect::<Vec<_>>());
    }
}

#[test]
fn numbers_are_never_taken_for_a_copy_of_values_of_another_kind() {
    let series = |point: &str, value: &dyn Fn(i64) -> Held| -> Vec<_> {
        (0..12).map(|at| Reading::new(point, at, value(at))).collect()
    };
    let mixed = |at| if at % 2 == 0 { float(at as f64) } else { Held::Integer(at * 1000) };
    round_trip(&series("mixed", &mixed));
    // Each integer of the second is where a text of the first lies in the sender's memory.
    let texts = |at| if at < 6 { Held::Text("a".into()) } else { Held::Integer(at * at) };
    let offsets = |at| Held::Integer(if at < 6 { 2 + 2 * at } else { at * at });
    round_trip(&[series("t", &texts), series("o", &offsets)].concat());
}

#[test]
fn the_longest_names_and_texts_and_the_largest_batches_come_back() {
    let random = &mut Rng::with_seed(1);
    let mut text = |bytes| (0..bytes).map(|_| random.alphanumeric()).collect::<String>();
    round_trip(&[Reading::new(&text(POINT_BYTES_MAX), 0, Held::Text(text(TEXT_BYTES_MAX)))]);
    let many = |point: &dyn Fn(usize) -> String| -> Vec<_> {
        let reading = |at| Reading::new(&point(at), at as i64, Held::Integer(at as i64 % 7));
        (0..SAMPLES_MAX).map(reading).collect()
    };
    round_trip(&many(&|_| "one".into()));
    round_trip(&many(&|at| at.to_string()));

    let mut memory = BatchMemory::default();
    let mut batch = memory.lend();
    let long_name = text(POINT_BYTES_MAX + 1);
    let long_text = text(TEXT_BYTES_MAX + 1);
    for (point, text) in [("", ""), (&*long_name, ""), ("p", &*long_text)] {
        let reading = Reading::new(point, 0, Held::Text(text.into()));
        assert_eq!(
            batch.push(&reading.sample()),
            Err(Error::Invalid(postroad_core::Argument::Sample))
        );
    }
    assert!(batch.is_empty());
}

#[test]
fn a_message_needs_none_of_those_that_its_batch_held_before() {
    let mut sender = BatchMemory::default();
    let mut receiver = BatchMemory::default();
    let mut sender = sender.lend();
    let mut receiver = receiver.lend();
    let mut messages = Vec::new();
    let random = &mut Rng::with_seed(2);
    let mut out = vec![0; MESSAGE_BYTES_MAX];
    for _ in 0..200 {
        let readings = random_readings(random);
        sender.clear();
        readings.iter().for_each(|reading| sender.push(&reading.sample()).unwrap());
        let bytes = sender.pack(&mut out).unwrap().bytes;
        messages.push((out[..bytes].to_vec(), by_point(readings)));
    }
    random.shuffle(&mut messages);
    for (message, expected) in &messages[..100] {
        receiver.unpack(message).unwrap();
        assert_eq!(contents(&receiver), *expected);
    }
}

#[test]
fn arbitrary_spoiled_or_truncated_bytes_give_samples_or_an_error() {
    let mut memory = BatchMemory::new(2048, 4096);
    let random = &mut Rng::with_seed(3);
    let mut batch = memory.lend();
    let mut outcomes = [0; 2];
    for _ in 0..500 {
        let whole = round_trip(&random_readings(random)).0;
        for _ in 0..40 {
            let mut bytes = whole.clone();
            let at = random.usize(..whole.len());
            match random.u8(..5) {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes[at..].fill([0, 0xFF][random.usize(..2)]),
                3 => random.fill(&mut bytes[at..]),
                _ => random.fill(&mut bytes),
            }
            batch.clear();
            let result = batch.unpack(&bytes);
            assert!(result.is_ok() || batch.is_empty());
            assert!(batch.samples().all(|sample| !sample.point.is_empty()));
            assert_eq!(batch.points().flat_map(|(_, samples)| samples).count(), batch.len());
            outcomes[usize::from(result.is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 1000), "{outcomes:?}");
}

#[test]
fn a_head_that_promises_more_samples_than_there_is_room_for_is_refused_unread() {
    let mut memory = BatchMemory::default();
    // Packed, 2^35 samples, and nothing else.
    let message = [1, 0x80, 0x80, 0x80, 0x80, 0x80, 1, 0, 0, 0, 0];
    assert_eq!(memory.lend().unpack(&message), Err(Error::Limit(Limit::Samples)));
}

#[test]
fn an_error_leaves_a_batch_with_no_samples() {
    let readings = [Reading::new("p", 0, float(1.5))];
    let mut memory = memory_for(&readings);
    let mut batch = fill(&mut memory, &readings);
    assert_eq!(
        (batch.unpack(&[]), batch.len()),
        (Err(Error::Malformed(postroad_core::Encoding::Samples)), 0)
    );
}

#[test]
fn too_little_room_is_an_error_on_either_side() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let readings = random_readings(random);
        let message = round_trip(&readings).0;
        let mut memory = memory_for(&readings);
        let mut batch = fill(&mut memory, &readings);
        let mut out = vec![0; MESSAGE_BYTES_MAX];
        for room in [0, random.usize(..message.len()), message.len() - 1] {
            assert_eq!(batch.pack(&mut out[..room]).err(), Some(Error::TooLarge));
        }
        assert_eq!(batch.pack(&mut out[..message.len()]).unwrap().bytes, message.len());
        assert_eq!(out[..message.len()], message);
        let plain = batch.encode(&mut out).unwrap();
        assert_eq!(batch.encode(&mut out[..plain - 1]), Err(Error::TooLarge));
        assert_eq!(batch.push(&readings[0].sample()), Err(Error::Limit(Limit::Samples)));
        for (samples, text) in [(readings.len() - 1, 1 << 16), (readings.len(), 1)] {
            let result = BatchMemory::new(samples, text).lend().unpack(&message);
            assert_eq!(result, Err(Error::Limit(Limit::Samples)));
        }
    }
}

/// The bits that each sample takes, names aside.
fn bits_each(readings: &[Reading]) -> f64 {
    let packed = round_trip(readings).1;
    8.0 * (packed.bytes - packed.name_bytes) as f64 / readings.len() as f64
}

/// A thousand values, one a second, from a walk whose steps of -4 to 3 hold three bits each.
fn walk(value: impl Fn(i64) -> Held) -> Vec<Reading> {
    let mut random = Rng::with_seed(4);
    let mut level = 5000;
    let reading = |at| {
        level += random.i64(-4..4);
        Reading::new("p", START + at * SECOND, value(level))
    };
    (0..1000).map(reading).collect()
}

#[track_caller]
fn assert_at_most(found: f64, limit: f64) {
    assert!(found <= limit, "{found:.2} is over {limit}");
}

#[test]
fn decimals_cost_little_more_than_their_information_in_every_guise() {
    let decimal = |level| level as f64 / 100.0;
    assert_at_most(bits_each(&walk(Held::Integer)), 3.6);
    assert_at_most(bits_each(&walk(|level| float(decimal(level)))), 3.6);
    assert_at_most(bits_each(&walk(|level| float(f64::from(decimal(level) as f32)))), 3.6);
    let single = |level| f64::from((level as f64 / 1000.0) as f32).to_bits();
    let nudge =
        |level| [1, -1, 0, 0, 0, 0, 0, 0][fastrand::Rng::with_seed(level as u64).usize(..8)];
    assert_at_most(
        bits_each(&walk(|level| Held::Float(single(level).wrapping_add_signed(nudge(level))))),
        5.2,
    );
    assert_at_most(bits_each(&walk(|level| float(level as f64 * 0.25))), 3.8);
    let spreadsheet = |level| {
        if level % 10 == 0 { Held::Integer(level / 10) } else { float(level as f64 / 10.0) }
    };
    assert_at_most(bits_each(&walk(spreadsheet)), 3.6);
    // Multiplying misses the decimal by a unit in the last place now and then.
    assert_at_most(bits_each(&walk(|level| float(level as f64 * 0.01))), 4.8);
}

#[test]
fn digits_beyond_the_significant_ones_cost_little() {
    // Steps of a few per cent, through more than three decades.
    let wandering = |level| format!("{:.2e}", ((level - 4700) as f64 / 60.0).exp());
    assert_at_most(bits_each(&walk(|level| float(wandering(level).parse().unwrap()))), 6.0);
    let random = std::cell::RefCell::new(Rng::with_seed(5));
    let rounded = |_| {
        let mut random = random.borrow_mut();
        float(format!("{}e{}", random.u32(100..1000), random.i32(-4..0)).parse().unwrap())
    };
    // At worst each is in another decade, at random. They span 23 bits.
    assert_at_most(bits_each(&walk(rounded)), 16.5);
}

#[test]
fn what_is_constant_straight_or_one_of_a_few_values_costs_little() {
    assert_at_most(bits_each(&walk(|_| float(0.1 + 0.2))), 0.4);
    let mut counter = walk(Held::Integer);
    counter
        .iter_mut()
        .for_each(|reading| reading.value = Held::Integer(reading.time / SECOND * 977));
    assert_at_most(bits_each(&counter), 0.5);
    assert_at_most(bits_each(&walk(|level| float(((level % 8 + 2) as f64).sqrt()))), 4.7);
    assert_at_most(bits_each(&walk(|level| Held::Text(TEXTS[level as usize % 2].into()))), 1.5);
    assert_at_most(bits_each(&walk(|level| Held::Boolean(level % 200 < 100))), 0.7);
}

#[test]
fn noise_costs_hardly_more_than_its_bits() {
    let random = std::cell::RefCell::new(Rng::with_seed(6));
    assert_at_most(bits_each(&walk(|_| Held::Float(random.borrow_mut().u64(..)))), 66.0);
}

#[test]
fn a_column_of_times_is_paid_for_once_however_many_points_share_it() {
    let random = &mut Rng::with_seed(7);
    let times: Vec<_> = (0..50).map(|at| START + at * SECOND + random.i64(0..SECOND)).collect();
    let mut bits = |points: usize, absent: f64| {
        let all = times.iter().flat_map(|time| (0..points).map(move |point| (point, *time)));
        let kept = all.filter(|(point, _)| *point == 0 || random.f64() >= absent);
        let readings: Vec<_> = kept
            .map(|(point, time)| Reading::new(&format!("p{point}"), time, float(1.0)))
            .collect();
        bits_each(&readings) * readings.len() as f64
    };
    let one = bits(1, 0.0);
    assert!(one > 50.0 * 29.0);
    assert_at_most(bits(20, 0.0) - one, 19.0 * 3.0);
    // Saying which are absent takes half a bit for each.
    assert_at_most(bits(20, 0.1) - one, 19.0 * (6.0 + 50.0 * 0.6));
}

#[test]
fn jitter_costs_its_own_bits_and_not_those_of_nanoseconds() {
    let random = &mut Rng::with_seed(8);
    let mut readings = walk(|_| float(1.0));
    // Four bits.
    readings.iter_mut().for_each(|reading| reading.time += random.i64(0..16) * 1_000_000);
    assert_at_most(bits_each(&readings), 5.0);
}

#[test]
fn names_that_are_alike_cost_a_small_part_of_their_length() {
    let names = (0..200).map(|at| {
        let measure = ["PRESSURE", "TEMPERATURE", "FLOW_RATE", "SPEED"][at % 4];
        format!("FIELD.WELL{}.PUMP{}.{measure}", at / 8, at / 4 % 2)
    });
    let readings: Vec<_> = names.map(|name| Reading::new(&name, START, float(1.0))).collect();
    let length: usize = readings.iter().map(|reading| reading.point.len()).sum();
    assert_at_most(round_trip(&readings).1.name_bytes as f64 / length as f64, 0.1);
}
