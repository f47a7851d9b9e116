//! CSV files as people have them. The first two bytes choose the flags.
//!
//! A file that passes its survey is read to its end, with the samples that were counted, however it
//! is cut into reads. Exported, those samples import again to the bit.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};

use postroad_core::history::{POINT_BYTES_MAX, TEXT_BYTES_MAX};
use postroad_formats::{CsvWriter, Format, Options, Plan};
use postroad_sim::{Held, Reading};

/// Gives a few bytes at a time.
struct Trickle<'b>(&'b [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.0.len() % 7 + 1);
        self.0.read(&mut buffer[..length])
    }
}

/// The samples of a file that has passed its survey.
pub(crate) fn import(plan: &Plan, file: &[u8]) -> Vec<Reading> {
    let mut reader = plan.reader(Trickle(file));
    let mut readings = Vec::new();
    while let Some(sample) = reader.next_sample().expect("the survey has checked every line") {
        readings.push(Reading::of(sample));
    }
    assert_eq!(readings.len() as u64, plan.samples());
    let stored: BTreeMap<_, _> =
        readings.iter().map(|reading| ((&reading.point, reading.time), reading)).collect();
    assert_eq!(stored.len() as u64, plan.distinct_samples());
    assert_eq!(
        plan.points().iter().map(|point| point.samples).sum::<u64>(),
        plan.distinct_samples()
    );
    for Reading { point, value, .. } in &readings {
        assert!((1..=POINT_BYTES_MAX).contains(&point.len()), "{point:?} cannot be recorded");
        assert!(!matches!(value, Held::Text(text) if text.len() > TEXT_BYTES_MAX));
    }
    readings
}

fn options([one, other]: [u8; 2]) -> Options {
    fn choose<T: std::str::FromStr>(bits: u8, values: [&str; 3]) -> Option<T> {
        let value = values.get(usize::from(bits % 4).checked_sub(1)?)?;
        Some(value.parse().unwrap_or_else(|_| panic!("{value} is not known here")))
    }
    let mut options = Options::default();
    options.precision = choose(one, ["s", "ms", "ns"]);
    options.timezone = choose(one >> 2, ["Europe/Berlin", "America/Sao_Paulo", "-11:30"]);
    options.date_order = choose(one >> 4, ["dmy", "mdy", "ymd"]);
    options.decimal = choose(one >> 6, ["point", "comma", "comma"]);
    options.time_column = choose(other, ["time", "a", ""]);
    options.quality_scale = choose(other >> 2, ["opc-da", "opc-ua", "opc-da"]);
    if other & 16 != 0 {
        options.point_columns.push("site".into());
    }
    if other & 32 != 0 {
        options.value_columns.push("a".into());
    }
    if other & 64 != 0 {
        options.missing.push("1".into());
    }
    options.keep_last = other & 128 != 0;
    options.format = (other % 3 == 1).then_some(Format::Csv);
    options
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let Some((flags, file)) = input.split_first_chunk() else { return };
    let plan = match Plan::survey(&mut Cursor::new(file), &options(*flags)) {
        Ok(plan) => plan,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let readings = import(&plan, file);
    let mut export = Vec::new();
    let mut writer = CsvWriter::new(&mut export);
    readings
        .iter()
        .for_each(|reading| writer.write(&reading.sample()).expect("the output is memory"));
    drop(writer);
    let mut options = Options::default();
    options.keep_last = true;
    let plan = Plan::survey(&mut Cursor::new(&export), &options);
    assert_eq!(import(&plan.expect("an export imports"), &export), readings);
}

/// Wide and long tables, from several programs and countries, with each kind of time.
pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        "Title\nNo;Date;Time;a\n;;;bar\n1;26.10.2024;02:30;\"1,5\"\n2;27.10.24;4:10 AM;1.234\n",
        "tag,time,value,quality,site\np,\"Mar 1, 2024\",1,good,x\nq,20240301T1000+01,'a,0x1,y\n",
        "point,time,value,quality\n'=A1,1970-01-01T00:00:00.001Z,NaN(0x7ff8000000000001),0\n",
        "sep=|\r\ntime|a|b\r\n1711371900|true|N/A\r\n1711371901.5|5%|\"x\"\"\ny\"\r\n",
        "Zeit\tDruck\n27.10.2024 02:30\t1\n27.10.2024 02:00\t2\n27.10.2024 03:00\t\u{2212}3\n",
        "# logger 7\ndate,a\n01/02/03 10:00:00,\"1,234.5\"\n13/02/03 10:00:01 UTC,1e5\n",
        "year,month,day,hour,a\n2024,3,1,10,inf\n",
        "#YY  MM DD hh mm a  b\n#yr mo dy hr mn m  s\n2024 03 25 08 10 200 MM\n2024 03 25 08 10 200 MM\n",
        "# Time zone: CET\n,x,x,y\n,a,b,a\nDD.MM.YY,[W],[W],[W]\n01.03.24,1,2,3\n",
        "site\tdate\ttz\ta\n5s\t20d\t6s\t14n\n007\t2024-11-03 01:30\tEDT\t1\n008\t2024-11-03 01:30\tEST\t2\n",
        "#group,false,false,true\n#datatype,dateTime,double,string\n,_time,a,_measurement\n,2024-03-01T00:00:00Z,1,m\n",
        "time,a\n45352.5,1\nFri 1 Mar 2024 10:00:00 +0100,2\n",
    ];
    let utf16 = format!("\u{feff}{}", files[0]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files =
        files.map(Vec::from).into_iter().chain([utf16, b"time;S\xfcd\n2024-03-01;1\n".into()]);
    files.flat_map(|file| [[0, 0], [4, 0]].map(|flags| [&flags[..], &file].concat())).collect()
}
