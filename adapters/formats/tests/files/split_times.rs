//! Times that take several columns, and columns that only look like a part of one.

use crate::{noted, read, refused};

/// Each sample's point, and its time in UTC from the day on.
#[track_caller]
fn times(file: &str, flags: &str) -> String {
    let shown = |row: &String| {
        let mut cells = row.split(',');
        format!("{} {}", cells.next().unwrap(), cells.next().unwrap()[8..].trim_end_matches('Z'))
    };
    read(file, flags).iter().map(shown).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_time_of_day_is_found_in_its_columns() {
    for (file, expected) in [
        ("Date,Hour Ending,a\n2024-03-01,24:00,1", "a 02T00:00:00"),
        ("Date,HE,a\n2024-03-01,7,1", "a 01T07:00:00"),
        ("Date,Time,a\n2024-03-01,235900,1\n2024-03-02,100,1", "a 01T23:59:00, a 02T00:01:00"),
        ("Date,hhmmss,a\n2024-03-01,100,1", "a 01T00:01:00"),
        ("Datum;von;bis;a\n01.03.2024;10:00;10:15;1", "a 01T10:00:00"),
        ("Start,End,a\n2024-03-01 10:00,2024-03-01 11:00,1", "a 01T10:00:00"),
        ("Date,Time,Millitm,a\n2024-03-01,10:00:00.25,250,1", "a 01T10:00:00.25"),
    ] {
        assert_eq!(times(file, ""), expected, "{file}");
    }
    assert_eq!(times("MESS_DATUM;a\n2024030113;1", "date-order=ymd"), "a 01T13:00:00");
    refused("MESS_DATUM;a\n2024030113;1", "", 2, "--date-order ymd");
    refused("Date,Time,a\n2024-03-01,5,1", "", 2, "`hhmm`");
    refused("Date,Hour\n2024-03-01,1:05,PM", "", 2, "the row has 3 cells");
}

#[test]
fn a_measurement_is_no_part_of_the_time() {
    for (header, cells, flags) in [
        ("Run time,a", "7:30,1", ""),
        ("a,Time of max", "1,14:10", ""),
        ("a,HR", "1,20", ""),
        ("HR,a", "20,1", "value-column=HR value-column=a"),
        ("Tz,a", "1.5,1", ""),
        ("Zone,a", "Z-1,1", ""),
    ] {
        let expected: Vec<_> =
            header.split(',').map(|name| format!("{name} 01T00:00:00")).collect();
        assert_eq!(
            times(&format!("Date,{header}\n2024-03-01,{cells}"), flags),
            expected.join(", ")
        );
    }
    assert_eq!(
        times("Date,Hour,Min,Max\n2024-03-01,7,5,9", ""),
        "Min 01T07:00:00, Max 01T07:00:00"
    );
    assert_eq!(times("Date,Hour,mm\n2024-03-01,7,5", ""), "mm 01T07:00:00");
}

#[test]
fn a_local_time_and_its_twin_in_utc_give_one_result() {
    for file in [
        "Date,Time,Date UTC,Time UTC,a\n2024-07-02,01:00,2024-07-01,23:00,1",
        "Date UTC,Time UTC,Date,Time,a\n2024-07-01,23:00,2024-07-02,01:00,1",
        "time_utc,time_local,a\n2024-07-01 23:00,2024-07-02 01:00,1",
    ] {
        for flags in ["", "timezone=Europe/Berlin"] {
            assert_eq!(times(file, flags), "a 01T23:00:00", "{file} {flags}");
        }
    }
    let file = "Date,Time,Date_UTC,Time_UTC,a\n2024-07-02,01:00,2024-07-01,23:00,1";
    assert_eq!(times(file, "time-column=Date_UTC"), "a 01T23:00:00");
}

#[test]
fn a_value_is_not_stored_under_the_time_of_another() {
    let file =
        |header: &str, second: &str| format!("{header}\n2024-03-01 10:00,1,2024-03-01 {second},2");
    for header in ["Time_A,A,Time_B,B", "Time,A,Time,B", "Time,A,Time.1,B"] {
        refused(file(header, "10:05"), "", 2, "--time-column and --value-column");
        assert_eq!(times(&file(header, "10:00"), ""), "A 01T10:00:00, B 01T10:00:00");
    }
    let own = file("Time_A,A,Time_B,B", "10:05");
    assert_eq!(times(&own, "time-column=Time_B value-column=B"), "B 01T10:05:00");
    noted(file("Time,A,Gust time,Gust", "10:05"), "", "`Gust time` is left out");
}
