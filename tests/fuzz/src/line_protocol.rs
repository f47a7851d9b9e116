//! InfluxDB's line protocol, as the body of a request and as a file.
//!
//! A bad line gives no sample. A good sample can be recorded, and written as a line again it reads
//! back the same. A file that is accepted has the samples that it has as a request.

use std::io::Cursor;

use postroad_core::history::{POINT_BYTES_MAX, TEXT_BYTES_MAX};
use postroad_formats::{Format, Options, Plan, Precision, WriteBody};
use postroad_sim::{Held, Reading};

use crate::csv::import;

/// The samples of a request, and how many of its lines are bad.
fn request(bytes: &[u8], unit: i64) -> (Vec<Reading>, usize) {
    let mut body = WriteBody::new(bytes, unit, 1 << 60);
    let mut readings = Vec::new();
    let mut bad = 0;
    for _ in 0..=bytes.len() {
        let before = readings.len();
        let Some(line) = body.next_line() else { return (readings, bad) };
        while let Some(sample) = body.next_sample() {
            readings.push(Reading::of(sample));
        }
        assert_eq!(line.is_ok(), readings.len() > before, "{line:?}");
        bad += usize::from(line.is_err());
    }
    panic!("there are more lines than bytes");
}

fn write(Reading { point, time, value, .. }: &Reading) -> String {
    let value = match value {
        Held::Float(bits) => format!("{:?}", f64::from_bits(*bits)),
        Held::Integer(integer) => format!("{integer}i"),
        Held::Boolean(boolean) => boolean.to_string(),
        Held::Text(text) => {
            assert!(text.len() <= TEXT_BYTES_MAX);
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
        }
    };
    // The space keeps a name that starts like a byte order mark from being taken for one.
    format!(" {point}={value} {time}\n")
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let (readings, bad) = request(input, 1);
    assert!(readings.iter().all(|reading| (1..=POINT_BYTES_MAX).contains(&reading.point.len())));
    // A field whose key starts with a blank cannot be the first on a line. What a name with `\\` or
    // an escaped line break means depends on the rest of its line, and a part's name is no line's.
    let is_plain = |name: &str| {
        [" \t", " \0", r"\\", "\n", " part=", "~"].iter().all(|part| !name.contains(part))
    };
    let alone = Vec::from_iter(readings.iter().filter(|reading| is_plain(&reading.point)).cloned());
    let written: String = alone.iter().map(write).collect();
    assert_eq!(request(written.as_bytes(), 1), (alone, 0), "{written:?}");
    let in_seconds = request(input, 1_000_000_000).0;
    assert!(in_seconds.iter().all(|reading| reading.time % 1_000_000_000 == 0));

    let mut options = Options::default();
    options.format = Some(Format::LineProtocol);
    options.precision = Some(Precision::Nanoseconds);
    // A file may be in another encoding, end its lines with CR, or have fractions in its times.
    if let Ok(plan) = Plan::survey(&mut Cursor::new(input), &options)
        && let imported = import(&plan, input)
        && plan.notes().is_empty()
        && bad == 0
        && str::from_utf8(input).is_ok_and(|text| !text.replace("\r\n", "").contains('\r'))
    {
        assert_eq!(imported, readings);
    }
}

/// Each kind of value, escapes, a string of two lines, and a dump.
pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "m,b=1,a=2 f=1i,s=\"x\\\"y\",u=7u 1711371900\nm\\ n,t\\==\\, f=t,g=-1.5e3 -1\n",
        "m f=\"one\r\ntwo\\\\\" 1711371901000\r\n# note\r\n\tsüd f=FALSE\r\n",
        "# DDL\nCREATE DATABASE d\n# DML\n# CONTEXT-DATABASE:d\nm f=1 1711371900.5\n",
    ];
    seeds.map(Vec::from).into()
}
