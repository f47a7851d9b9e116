//! What is written reads back, and nothing that is read panics.

use fastrand::Rng;
use postroad_core::history::{POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value};
use postroad_formats::CsvWriter;

use crate::survey;

#[rustfmt::skip]
const PIECES: [&str; 48] = [
    "", " ", "\t", "\r", "\n", "\r\n", "\0", "\u{1a}", "\u{a0}", "\u{feff}", "\u{2212}", "'", "\"",
    ",", ";", "|", "#", "=", "+", "-", "@", "%", ".", "\\", "/", ":", "0", "1", "234", "e5", "a",
    "ü", "🍭", "true", "NaN", "NaN(0x7ff8000000000001)", "inf", "N/A", "point", "time", "value",
    "2024-03-01", "10:00", "1711371900", "sep=", "m f=1 1", "Mar", "time;a\n2024-03-01;1\n",
];

fn text(random: &mut Rng) -> String {
    (0..random.usize(..5)).map(|_| random.choice(PIECES).unwrap()).collect()
}

fn export(samples: &[Sample<'_>]) -> String {
    let mut bytes = Vec::new();
    let mut writer = CsvWriter::new(&mut bytes);
    samples.iter().for_each(|sample| writer.write(sample).unwrap());
    drop(writer);
    String::from_utf8(bytes).unwrap()
}

fn assert_round_trip(samples: &[Sample<'_>]) {
    let file = export(samples);
    let plan = survey(&file, "keep-last").unwrap_or_else(|error| panic!("{error}, in {file:?}"));
    let mut reader = plan.reader(file.as_bytes());
    for sample in samples {
        assert_eq!(reader.next_sample().unwrap(), Some(*sample), "{file:?}");
    }
    assert_eq!(reader.next_sample().unwrap(), None);
}

#[test]
fn any_samples_come_back_to_the_bit() {
    let mut random = Rng::with_seed(1);
    for _ in 0..5_000 {
        let mut texts = Vec::new();
        for _ in 0..random.usize(1..12) {
            let point = Some(text(&mut random)).filter(|point| !point.is_empty());
            texts.push((point.unwrap_or("p".into()), text(&mut random)));
        }
        let mut samples = Vec::new();
        for (point, text) in &texts {
            let value = match random.u8(..10) {
                0 => Value::Float(f64::from_bits(random.u64(..))),
                1 => Value::Float(f64::from_bits(random.u64(..) | 0x7ff << 52)),
                2 => Value::Float(f64::from(random.i32(-9_999..9_999)) / 1000.0),
                3 => Value::Float(
                    random.choice([0.0, -0.0, 5e-324, f64::NAN, f64::MAX, -f64::INFINITY]).unwrap(),
                ),
                4 => Value::Integer(random.i64(..) >> random.u8(..64)),
                5 => Value::Boolean(random.bool()),
                _ => Value::Text(text),
            };
            let times = [random.i64(..), i64::MIN, i64::MAX, 0];
            let time = random.choice(times).unwrap();
            samples.push(Sample { point, time, value, quality: random.u32(..) >> random.u8(..32) });
        }
        assert_round_trip(&samples);
    }
}

#[test]
fn the_longest_name_and_text_come_back_with_their_guards() {
    let point = "=".repeat(POINT_BYTES_MAX);
    let text = "'".repeat(TEXT_BYTES_MAX);
    assert_round_trip(&[Sample::new(&point, 0, Value::Text(&text))]);
}

#[test]
fn formulas_are_written_as_text() {
    let samples = [
        Sample::new("=A1", 0, Value::Text("@SUM(A1,\"x\")")),
        Sample::new("p", 1_000_000, Value::Text("\t=1")),
        Sample::new("p", 0, Value::Text("＝A1")),
        Sample::new("p", 0, Value::Float(-1.0)),
    ];
    let expected = "point,time,value,quality\n\
        '=A1,1970-01-01T00:00:00Z,\"'@SUM(A1,\"\"x\"\")\",0\n\
        p,1970-01-01T00:00:00.001Z,\"'\t=1\",0\n\
        p,1970-01-01T00:00:00Z,'＝A1,0\n\
        p,1970-01-01T00:00:00Z,-1.0,0\n";
    assert_eq!(export(&samples), expected);
}

#[test]
fn undated_samples_have_their_boot_and_uptime() {
    let mut bytes = Vec::new();
    let mut writer = CsvWriter::undated(&mut bytes);
    for uptime in [0, 10_000_000_000, 1_500_000_000] {
        writer.write_undated(&Sample::new("p", uptime, Value::Integer(1)), 3).unwrap();
    }
    drop(writer);
    assert_eq!(bytes, b"point,boot,uptime,value,quality\np,3,0,1,0\np,3,10,1,0\np,3,1.5,1,0\n");
}

#[test]
fn a_damaged_file_is_refused_by_the_survey_or_read_to_its_end() {
    let files = [
        "Title\nNo;Date;Time;a\n;;;bar\n1;27.10.2024;02:30;\"1,5\"\n2;27.10.24;2:10 AM;1.234\n",
        "tag,time,value,quality,site\np,\"Mar 1, 2024\",1,good,x\nq,20240301T1000+01,'a,0x1,y\n",
        "m,b=1,a=2 f=1i,s=\"x\\\"y\" 1711371900\nm\\ n f=t 1711371901.5\n",
    ];
    let mut random = Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut file = random.choice(files).unwrap().to_owned();
        let start = random.usize(..file.len());
        let end = file.len().min(start + random.usize(..6));
        file.replace_range(start..end, &text(&mut random));
        if let Ok(plan) = survey(&file, "timezone=Europe/Berlin") {
            let mut reader = plan.reader(file.as_bytes());
            for _ in 0..plan.samples() {
                assert!(matches!(reader.next_sample(), Ok(Some(_))), "{file:?}");
            }
            assert!(matches!(reader.next_sample(), Ok(None)), "{file:?}");
        }
    }
}
