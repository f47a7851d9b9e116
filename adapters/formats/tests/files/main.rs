//! Files as people have them, read through the public interface.

mod columns;
mod comments;
mod headings;
mod line_protocol;
mod loggers;
mod repeats;
mod round_trip;
mod split_times;
mod tables;
mod times;
mod values;
mod zones;

use std::io::Cursor;

use postroad_formats::{CsvWriter, Options, Plan, ReadError};

/// Options from flags such as `timezone=UTC precision=s`.
fn options(flags: &str) -> Options {
    let mut options = Options::default();
    for (flag, value) in
        flags.split_whitespace().map(|flag| flag.split_once('=').unwrap_or((flag, "")))
    {
        match flag {
            "precision" => options.precision = Some(value.parse().unwrap()),
            "timezone" => options.timezone = Some(value.parse().unwrap()),
            "date-order" => options.date_order = Some(value.parse().unwrap()),
            "decimal" => options.decimal = Some(value.parse().unwrap()),
            "time-column" => options.time_column = Some(value.into()),
            "format" => options.format = Some(value.parse().unwrap()),
            "point-column" => options.point_columns.push(value.into()),
            "value-column" => options.value_columns.push(value.into()),
            "missing" => options.missing.push(value.into()),
            "quality-scale" => options.quality_scale = Some(value.parse().unwrap()),
            "keep-last" => options.keep_last = true,
            _ => panic!("unknown flag {flag}"),
        }
    }
    options
}

fn survey(file: impl AsRef<[u8]>, flags: &str) -> Result<Plan, ReadError> {
    Plan::survey(&mut Cursor::new(file), &options(flags))
}

/// The file's samples, as the rows that export would print.
#[track_caller]
fn read(file: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let file = file.as_ref();
    let plan = match survey(file, flags) {
        Ok(plan) => plan,
        Err(error) => panic!("{error}, in {:?}", String::from_utf8_lossy(file)),
    };
    let mut reader = plan.reader(file);
    let mut rows = Vec::new();
    while let Some(sample) = reader.next_sample().unwrap() {
        let mut bytes = Vec::new();
        CsvWriter::new(&mut bytes).write(&sample).unwrap();
        rows.push(String::from_utf8(bytes).unwrap().split_once('\n').unwrap().1.trim_end().into());
    }
    assert_eq!(rows.len() as u64, plan.samples());
    rows
}

#[track_caller]
fn noted(file: impl AsRef<[u8]>, flags: &str, words: &str) {
    let notes = survey(file, flags).unwrap().notes().join("\n");
    assert!(notes.contains(words), "{notes}");
}

/// Asserts that the file is refused at this line (zero for none) with these words.
#[track_caller]
fn refused(file: impl AsRef<[u8]>, flags: &str, line: u64, words: &str) {
    let Err(error) = survey(&file, flags) else { panic!("read as {:?}", read(file, flags)) };
    let error = error.to_string();
    assert!(error.contains(words), "{error}");
    assert!(line == 0 || error.starts_with(&format!("line {line}: ")), "{error}");
}
