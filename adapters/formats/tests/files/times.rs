//! Spellings of times, and what only a whole file settles.

use postroad_formats::{Zone, format_time, parse_time};

use crate::{options, read, refused};

const BERLIN: &str = "timezone=Europe/Berlin";

fn file(times: &[&str]) -> String {
    format!("time;a\n{}", times.iter().map(|time| format!("{time};1\n")).collect::<String>())
}

#[track_caller]
fn times_of(file: String, flags: &str) -> Vec<String> {
    read(file, flags).iter().map(|row| row.split(',').nth(1).unwrap().to_owned()).collect()
}

#[track_caller]
fn parsed(text: &str, flags: &str) -> String {
    match parse_time(text, &options(flags)) {
        Ok(time) => format_time(time).to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_usual_spellings_give_the_same_time() {
    for text in [
        "2024-03-25T13:05:00Z",
        "2024-03-25 13:05",
        "2024-03-25t15:05:00.000+02:00",
        "2024-03-25 08:05:00 -0500",
        "2024-03-25 14:05:00+01",
        "2024-03-25 13:05:00 +0000 UTC",
        "2024-03-25T14:05:00+01:00[Europe/Berlin]",
        "2024/3/25 1:05 PM",
        "25.03.2024, 13:05",
        "25.03.2024 13:05 Uhr",
        "25.3.24 13.05.00",
        "25/03/2024 13:05:00 UTC",
        "3/25/24 1:05:00\u{202f}pm",
        "25-Mar-24 13:05",
        "25/Mar/2024:13:05:00 +0000",
        "March 25th, 2024 at 1:05 p.m.",
        "Mon, 25 Mar 2024 13:05:00 GMT",
        "Mon Mar 25 13:05:00 2024",
        "Mon Mar 25 2024 14:05:00 GMT+0100 (Central European Standard Time)",
        "20240325T130500Z",
        "20240325_1305",
        "20240325130500",
        "1711371900",
        "1711371900000",
        "1711371900000000",
        "1711371900000000000",
        "1.711371900000000000e+09",
    ] {
        assert_eq!(parsed(text, ""), "2024-03-25T13:05:00Z", "{text}");
        assert_eq!(times_of(file(&[text]), ""), ["2024-03-25T13:05:00Z"], "{text}");
    }
    for text in ["2024-03-25", "20240325", "Mar 25, 2024 12:00 AM", "2024-03-24 24:00:00"] {
        assert_eq!(parsed(text, ""), "2024-03-25T00:00:00Z", "{text}");
    }
}

#[test]
fn fractions_are_exact() {
    let time = |text, flags| parse_time(text, &options(flags)).unwrap();
    assert_eq!(time("2024-03-25T13:05:00.123456789Z", ""), 1_711_371_900_123_456_789);
    assert_eq!(time("1711371900.123456789", ""), 1_711_371_900_123_456_789);
    assert_eq!(time("1711371900123,5", ""), 1_711_371_900_123_500_000);
    assert_eq!(time("-1.5", "precision=s"), -1_500_000_000);
    assert_eq!(format_time(-1_500_000_000).to_string(), "1969-12-31T23:59:58.5Z");
}

#[test]
fn impossible_times_are_refused() {
    for text in ["2023-02-29", "2024-03-25 25:00:00", "2024-03-25 13:60", "31/31/2024", "1 PM"] {
        refused(file(&["2024-03-01", text]), "", 3, text);
    }
    for text in ["2262-04-11T23:47:16.854775808Z", "1677-01-01", "9999-12-31 24:00"] {
        assert!(parsed(text, "").contains("1677 to 2262"), "{text}");
    }
    assert!(parsed(&"9".repeat(50), "precision=s").contains("1677 to 2262"));
}

#[test]
fn one_date_anywhere_settles_day_and_month() {
    let days = ["2024-02-01T00:00:00Z", "2024-02-13T00:00:00Z"];
    assert_eq!(times_of(file(&["01/02/2024", "13/02/2024"]), ""), days);
    assert_eq!(times_of(file(&["02/01/2024", "02/13/2024"]), ""), days);
    assert_eq!(times_of(file(&["01.02.2024"]), ""), days[..1]);
    assert_eq!(times_of(file(&["02.01.2024"]), "date-order=mdy"), days[..1]);
    assert_eq!(times_of(file(&["24-02-01"]), "date-order=ymd"), days[..1]);
}

#[test]
fn an_open_or_conflicting_order_is_refused() {
    refused(file(&["01/01/2024", "01/02/2024"]), "", 3, "`01/02/2024`");
    refused(file(&["13/02/2024", "02/14/2024"]), "", 3, "`13/02/2024` on line 2");
    refused(file(&["13/02/2024"]), "date-order=mdy", 2, "--date-order");
    refused(file(&["02.13.2024"]), "", 2, "--date-order");
    refused(file(&["24-02-13"]), "", 2, "--date-order");
    refused(file(&["24/02/13", "24/02/14"]), "", 2, "--date-order");
    assert!(parsed("01/02/2024", "").starts_with("nothing in `01/02/2024`"));
}

#[test]
fn a_number_needs_one_plausible_unit() {
    refused(file(&["1", "2"]), "", 2, "--precision");
    refused(file(&["1711371900", "1711371900000"]), "", 3, "--precision");
    refused(file(&["2024032513"]), "", 2, "--precision");
    refused(file(&["45376.5"]), "", 2, "serial date");
    refused(",a\n45376.5,1", "", 2, "serial date");
    refused(file(&["1.59E+09"]), "precision=s", 2, "lost digits");
    assert_eq!(times_of(file(&["1"]), "precision=ms"), ["1970-01-01T00:00:00.001Z"]);
}

#[test]
fn the_zone_applies_only_to_times_without_one() {
    assert_eq!(parsed("2024-07-01 12:00", BERLIN), "2024-07-01T10:00:00Z");
    assert_eq!(parsed("2024-07-01 12:00", "timezone=-05:30"), "2024-07-01T17:30:00Z");
    assert_eq!(parsed("2024-07-01 12:00Z", BERLIN), "2024-07-01T12:00:00Z");
    assert_eq!(parsed("2024-10-27 02:30 CET", BERLIN), "2024-10-27T01:30:00Z");
    assert!(parsed("2024-07-01 12:00 CST", "").contains("--timezone"));
    assert!("Mars/Olympus".parse::<Zone>().is_err());
}

/// Rows of a long file, such as `a02:30`, on the night that Berlin's clocks go back.
fn night(rows: &str) -> String {
    let row = |row: &str| format!("{},2024-10-27 {},1\n", &row[..1], &row[1..]);
    format!("point,time,value\n{}", rows.split(' ').map(row).collect::<String>())
}

#[test]
fn the_order_of_rows_settles_a_repeated_hour() {
    for (rows, expected) in [
        ("a01:30 a02:00 a02:30 a02:00 a02:30 a03:00", "23:30 00:00 00:30 01:00 01:30 02:00"),
        ("a02:00 b02:00 a02:00 b02:00 a03:00", "00:00 00:00 01:00 01:00 02:00"),
        ("a02:10 b02:50 c02:05 a02:40", "00:10 00:50 01:05 01:40"),
        ("a03:00 a02:30 a02:00 a02:30 a02:00 a01:30", "02:00 01:30 01:00 00:30 00:00 23:30"),
        ("a03:00 a02:00 a02:00", "02:00 01:00 00:00"),
        ("a02:30 a02:10 b02:30 b02:10", "00:30 01:10 00:30 01:10"),
    ] {
        let times = times_of(night(rows), BERLIN);
        assert_eq!(times.iter().map(|time| &time[11..16]).collect::<Vec<_>>().join(" "), expected);
    }
    let wide = file(&["2024-10-27 02:00", "2024-10-27 02:00"]);
    assert_eq!(times_of(wide, BERLIN), ["2024-10-27T00:00:00Z", "2024-10-27T01:00:00Z"]);
}

#[test]
fn a_skipped_or_unsettled_local_time_is_refused() {
    refused(file(&["2024-03-31 02:30"]), BERLIN, 2, "skipped");
    refused(night("a01:30 a02:00 a02:30 a03:00"), BERLIN, 3, "came twice");
    refused(night("a01:00 a03:00 a02:00 a02:00"), BERLIN, 4, "came twice");
    refused(night("a02:00 a02:00 a02:15 a03:00"), BERLIN, 2, "came twice");
    refused(night("a02:30"), BERLIN, 2, "came twice");
    assert!(parsed("2024-10-27 02:30", BERLIN).contains("came twice"));
}
