//! Made-up files in the forms that real loggers and historians write.

use std::fs;

use crate::{noted, read, refused};

fn file(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/loggers/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
fn sorted(name: &str, flags: &str) -> Vec<String> {
    let mut rows = read(file(name), flags);
    rows.sort();
    rows
}

#[test]
fn each_file_gives_the_samples_that_are_expected_of_it() {
    for (name, flags) in [
        ("greenbyte-commented-header.csv", ""),
        ("hobo-zone-in-header.csv", ""),
        ("homeassistant-history.csv", ""),
        ("homeassistant-history.csv", "point-column=entity_id value-column=state"),
        ("influx-annotated.csv", ""),
        ("local-and-utc-columns.csv", ""),
        ("ndbc-spaces.txt", "missing=MM"),
        ("opc-da-quality.csv", "quality-scale=opc-da"),
        ("sma-stacked-header.csv", ""),
        ("usgs-rdb.rdb", "value-column=11_00065"),
        ("wincc-log.csv", ""),
        ("wincc-log.csv", "point-column=VarName value-column=VarValue"),
    ] {
        let expected = file(&format!("{}.expected.csv", name.split_once('.').unwrap().0));
        let mut expected: Vec<_> = str::from_utf8(&expected).unwrap().lines().skip(1).collect();
        expected.sort();
        assert_eq!(sorted(name, flags), expected, "{name}");
    }
}

#[test]
fn a_refusal_names_the_flags_that_read_the_file() {
    let name = "wide-per-device.csv";
    refused(file(name), "", 4, "`510.5` on line 2, and `120.5` on line 4; the column `Turbine`");
    refused(file(name), "", 4, "give --point-column Turbine if");
    let rows = sorted(name, "point-column=Turbine");
    assert_eq!((rows.len(), &*rows[4]), (8, "T02 Power_avg,2024-03-25T07:00:00Z,120.5,0"));

    refused(file("meter-registers.csv"), "", 3, "--point-column Register");
    let rows = sorted("meter-registers.csv", "point-column=Register value-column=Volume");
    assert_eq!((rows.len(), &*rows[1]), (4, "Export,2024-03-25T08:15:00Z,0.05,0"));

    refused(file("opc-da-quality.csv"), "", 2, "--quality-scale opc-da");
    let name = "zone-names-time-column.csv";
    refused(file(name), "", 1, "--timezone -07:00");
    assert_eq!(
        sorted(name, "timezone=-07:00")[0],
        "Irradiance [W/m^2],2024-03-25T19:00:00Z,801.5,0"
    );
}

#[test]
fn what_is_assumed_is_noted() {
    for mark in ["--missing -200", "--missing -7999", "UTC is assumed"] {
        noted(file("sentinel-values.csv"), "", mark);
    }
    assert_eq!(sorted("sentinel-values.csv", "missing=-200 missing=-7999").len(), 3);
    assert!(
        sorted("usgs-rdb.rdb", "").contains(&"site_no,2024-11-03T06:30:00Z,'00000001,0".into())
    );
    let times =
        ["Battery [V],2024-03-25T00:00:00Z,13.25,0", "Battery [V],2024-03-25T13:05:00Z,13.5,0"];
    assert_eq!(sorted("year-doy-hhmm.csv", ""), times);
    noted(file("year-doy-hhmm.csv"), "", "`Year`, `DOY`, `HHMM`");
    assert!(sorted("nbsp-in-point.csv", "").iter().all(|row| row.starts_with("Casing pressure,")));
    noted(file("nbsp-in-point.csv"), "", "odd spaces");
}
