//! Encodings, dialects, headers and columns.

use std::io::{self, Read, Seek, SeekFrom};

use postroad_formats::{Options, Plan};

use crate::{read, refused, survey};

const PLAIN: &str = "time,süd,b\n2024-03-01 10:00,1.5,2\n2024-03-01 10:01,,3\n";
const SAMPLES: [&str; 3] =
    ["süd,2024-03-01T10:00:00Z,1.5,0", "b,2024-03-01T10:00:00Z,2,0", "b,2024-03-01T10:01:00Z,3,0"];

#[test]
fn every_encoding_gives_the_same_samples() {
    let marked = format!("\u{feff}{PLAIN}");
    let mut files = vec![marked.clone().into_bytes(), PLAIN.chars().map(|c| c as u8).collect()];
    files.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
    for file in files {
        assert_eq!(read(file, ""), SAMPLES);
    }
}

#[test]
fn windows_1252_is_decided_by_the_whole_file() {
    let mut file = format!("time,a\n{}", "2024-03-01,1\n".repeat(20_000)).into_bytes();
    file.extend(b"2024-03-02,\x80uro\n");
    assert_eq!(read(&file, "")[20_000], "a,2024-03-02T00:00:00Z,€uro,0");
    assert!(survey(&file, "").unwrap().notes()[0].contains("windows-1252"));
}

#[test]
fn mixed_or_cut_encodings_are_refused() {
    refused(b"time,s\xc3\xbcd\n2024-03-01,s\xfcd\n", "", 2, "UTF-8");
    let marked = format!("\u{feff}{}", PLAIN.trim_end());
    let file: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    refused(&file[2..], "", 0, "UTF-16 without a byte order mark");
    refused(&file[..file.len() - 1], "", 3, "UTF-16");
}

#[test]
fn every_dialect_gives_the_same_samples() {
    let files = [
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " | "),
        format!("sep=^\n{}", PLAIN.replace(',', "^")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', ",\r\n,,,\r\n\r\n"),
        PLAIN.trim_end().into(),
        format!("{PLAIN}\u{1a}"),
        PLAIN.replace("süd", " \"süd\" ").replace("1.5", "\"1.5\""),
        format!("# a, \"comment\n{PLAIN}#2024-03-01 10:02,4,5\n"),
        format!("# {PLAIN}"),
        format!("{PLAIN}\u{feff}time,süd,b\n"),
    ];
    for file in files {
        assert_eq!(read(&file, ""), SAMPLES, "{file:?}");
    }
}

#[test]
fn titles_and_units_are_left_out_with_a_note() {
    let titles = [
        "Plant 7\n",
        "Time series export,,\n",
        "\"Plant 7\" export, hall 2, line 3\n",
        "Station,North\nExported,2024-03-05 08:00\n\n",
        "Date,2024-03-05\nTime,08:00\nInterval,60\n",
        "Report id=5\n2024-03-05,,\n",
    ];
    for title in titles {
        for header in ["time,", ",", "When,"] {
            for units in ["", ",bar,°C\n", "UTC,[m/s],kW\n"] {
                let rows = PLAIN.replace("time,", header).replace(",b\n", &format!(",b\n{units}"));
                let file = format!("{title}{rows}");
                assert_eq!(read(&file, ""), SAMPLES, "{file}");
                let plan = survey(&file, "").unwrap();
                let notes =
                    plan.notes().iter().filter(|note| note.contains("the header are left out"));
                assert_eq!(notes.count(), 1 + usize::from(!units.is_empty()));
            }
        }
    }
}

#[test]
fn a_loggers_four_row_heading_is_understood() {
    let file = "\"TOA5\",\"North\",\"CR1000\",\"7\"\n\"TIMESTAMP\",\"Batt\"\n\"TS\",\"Volts\"\n\
        \"\",\"Smp\"\n\"2024-03-01 10:00:00\",12.5\n";
    assert_eq!(read(file, ""), ["Batt,2024-03-01T10:00:00Z,12.5,0"]);
}

#[test]
fn the_time_is_found_wherever_it_is() {
    for file in [
        "a,time\n5,2024-03-01 10:00",
        "a,\n5,2024-03-01 10:00",
        ",time,a\n0,2024-03-01 10:00,5",
        "time,a\n1,2024-03-01 10:00,5",
        "a\ttime\n1\t5\t2024-03-01 10:00",
        ",Unnamed: 0,time,a\n0,0,2024-03-01 10:00,5",
        "Unnamed: 0,a\n1709287200,5",
        "Nr.;Zeit;a\n1.;01.03.2024 10:00;5",
        "#,time,a\n1,2024-03-01 10:00,5",
        "Row No.,When,a\n1,2024-03-01 10:00,5",
        "Date,Time,a\n2024-03-01,10:00,5",
        "Time,a,Date\n10:00 AM,5,2024-03-01 00:00:00",
        "time (ms),a\n1709287200000,5",
        ",a\n1709287200,5",
    ] {
        assert_eq!(read(file, ""), ["a,2024-03-01T10:00:00Z,5,0"], "{file}");
    }
    let file = "time,Seen\n7,1709287200";
    assert_eq!(read(file, "time-column=seen"), ["time,2024-03-01T10:00:00Z,7,0"]);
    refused(file, "time-column=other", 0, "--time-column");
    refused("a,b\n1,2", "", 0, "--time-column");
    refused("date,time,a\n2024-03-01,10,5", "", 2, "time of day");
}

#[test]
fn a_long_file_has_its_columns_in_any_order() {
    let file = "Value;Unit;Tag Name;QUALITY;Timestamp\n1,5;bar;#1 pump;Bad;2024-03-01\n\
        on;;valve;0xC0;2024-03-01\n7;;n;OK;2024-03-02\n;;n;uncertain;2024-03-03\n";
    let samples = [
        "\"#1 pump\",2024-03-01T00:00:00Z,1.5,2147483648",
        "valve,2024-03-01T00:00:00Z,on,192",
        "n,2024-03-02T00:00:00Z,7,0",
    ];
    assert_eq!(read(file, "quality-scale=opc-ua"), samples);
    assert_eq!(
        survey(file, "quality-scale=opc-ua").unwrap().notes()[0],
        "the column `Unit` is left out"
    );
    assert_eq!(read("point,time,value\n#1,2024-03-01,2", "").len(), 1);
    assert_eq!(read("timestamp,value\n2024-03-01,2", ""), ["value,2024-03-01T00:00:00Z,2,0"]);
}

#[test]
fn a_left_out_column_may_not_merge_two_points() {
    refused("time,site,tag,value\n2024-03-01,A,p,1\n2024-03-01,B,p,2", "", 3, "`site`");
}

#[test]
fn the_numbers_of_sensors_are_not_taken_for_row_numbers() {
    let file = |ids: [u8; 3]| {
        format!("id,time,a\n{}", ids.map(|id| format!("{id},2024-03-01,5\n")).concat())
    };
    refused(file([1, 2, 1]), "", 3, "--point-column id");
    refused(file([1, 1, 2]), "", 4, "--point-column id");
    assert_eq!(read(file([7, 7, 7]), "").len(), 3);
    assert_eq!(read(file([1, 2, 3]).repeat(2), "").len(), 6);
}

#[test]
fn a_bad_row_is_refused_by_its_line() {
    refused("time,a,a\n2024-03-01,1,2", "", 1, "two columns are named `a`");
    refused("time,a\r2024-03-01,1\r\r2024-03-02,1,5", "", 4, "3 cells");
    refused("time,,a\n2024-03-01,1,2", "", 2, "no name");
    refused("2024-03-01,1\n2024-03-02,2", "", 1, "no header");
    refused("1709287200,1\n1709287201,2", "", 1, "no header");
    refused("time,a\n2024-03-01,\"x\n2024-03-02,2\n", "", 2, "never closed");
    refused("time,a\n2024-03-01,\"x\n2024-03-02,\"y\"\n", "", 2, "not closed");
    refused("time,a\n2024-03-01,\"x\r\ny\"\nTotal,5\n", "", 4, "no time");
    refused("time,a\noops,1\n2024-03-01,2", "", 2, "no time");
    refused(",a\noops,1\n2024-03-01,2", "", 2, "no time");
    refused("time,a\n2024-03-01,2\n#REF!,3", "", 3, "no time");
    refused("time,a\n2024-03-01,1\n2024-03-02,2\0\0\0", "", 3, "NUL");
    refused("point,time,value\np,soon,on\np,2024-03-01,off", "", 2, "no time");
    refused("point,time,value\n,2024-03-01,1", "", 2, "name");
    refused("point,time,value,quality\np,2024-03-01,1,-1", "", 2, "quality");
    refused(format!("time,{}\n2024-03-01,1", "n".repeat(1025)), "", 1, "1024 bytes");
    refused(format!("time,a\n2024-03-01,{}", "x".repeat(65_536)), "", 2, "65535 bytes");
}

#[test]
fn only_an_export_may_be_without_samples() {
    assert!(read("point,time,value,quality\n", "").is_empty());
    refused("", "", 0, "empty");
    refused("time,a\n", "", 0, "no samples");
    refused("time,a\n2024-03-01,\n", "", 0, "no samples");
}

#[test]
fn binary_and_endless_input_is_refused_without_reading_it_all() {
    struct Endless(u8);
    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            io::repeat(self.0).read(buffer)
        }
    }
    impl Seek for Endless {
        fn seek(&mut self, _: SeekFrom) -> io::Result<u64> {
            Ok(0)
        }
    }
    for (byte, words) in [(b'x', "16 MiB"), (0, "binary")] {
        let error = Plan::survey(&mut Endless(byte), &Options::default()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    refused(b"PK\x03\x04\x14\0", "", 0, "workbook");
}

#[test]
fn lines_are_counted_however_the_reads_fall() {
    struct Trickle<'b>(&'b [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }
    let file = "time,ü\r\n2024-03-01,\"a\r\nb\"\r\n\r\n2024-03-02,2\r\n";
    let mut reader = survey(file, "").unwrap().reader(Trickle(file.as_bytes()));
    let mut lines = Vec::new();
    while reader.next_sample().unwrap().is_some() {
        lines.push(reader.line());
    }
    assert_eq!(lines, [2, 5]);
}

#[test]
fn a_file_may_grow_after_its_survey_but_not_shrink() {
    let count = |file: &str| {
        let mut reader = survey(PLAIN, "").unwrap().reader(file.as_bytes());
        std::iter::from_fn(|| reader.next_sample().map(|sample| sample.map(drop)).transpose())
            .try_fold(0, |count, sample| sample.map(|()| count + 1))
    };
    assert_eq!(count(&format!("{PLAIN}2024-03")).unwrap(), 3);
    assert!(count("time,süd,b\n").unwrap_err().to_string().contains("changed"));
}

#[test]
fn a_reader_can_be_held_across_an_await() {
    fn is_send(_: impl Send) {}
    is_send(survey(PLAIN, "").unwrap().reader(io::empty()));
}
