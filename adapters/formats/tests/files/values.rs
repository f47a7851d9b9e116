//! The types of cells, and the decimal mark.

use crate::{noted, read, refused, survey};

fn file(delimiter: char, cells: &[&str]) -> String {
    let rows =
        (0..).zip(cells).map(|(at, cell)| format!("2024-03-01T0{at}:00Z{delimiter}\"{cell}\"\n"));
    format!("time{delimiter}a\n{}", rows.collect::<String>())
}

#[track_caller]
fn values(delimiter: char, cells: &[&str], flags: &str) -> Vec<String> {
    let value = |row: &String| row["a,2024-03-01T00:00:00Z,".len()..row.len() - 2].to_owned();
    read(file(delimiter, cells), flags).iter().map(value).collect()
}

#[test]
fn each_cell_has_its_own_type() {
    for (cell, value) in [
        ("007", "7"),
        ("+5", "5"),
        ("-0", "-0.0"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("9223372036854775808", "9.223372036854776e18"),
        ("5.", "5.0"),
        (".5", "0.5"),
        ("1E3", "1000.0"),
        ("4.9e-324", "5e-324"),
        ("\u{2212}2.5", "-2.5"),
        ("1\u{202f}234", "1234"),
        ("1'234.5", "1234.5"),
        ("12,34,567.5", "1234567.5"),
        ("nan", "NaN"),
        ("-Infinity", "-inf"),
        ("1.#QNAN", "NaN"),
        ("NaN(0x7ff8000000000001)", "NaN(0x7ff8000000000001)"),
        ("TRUE", "true"),
        ("'12", "'12"),
        ("'on", "on"),
        ("1.2.3", "1.2.3"),
        ("192.168.100.200", "192.168.100.200"),
    ] {
        assert_eq!(values(',', &[cell], ""), [value], "{cell}");
    }
}

#[test]
fn missing_values_and_text_are_counted_in_notes() {
    let cells = ["1", "N/A", "", "null", "5 kW", "#DIV/0!"];
    assert_eq!(values(',', &cells, ""), ["1", "5 kW"]);
    let notes = [
        "cells that stand for no value are skipped: `N/A` on line 3 and 2 more",
        "cells that are not numbers are read as text: `5 kW` on line 6; --missing leaves out any that stands for no value",
    ];
    assert_eq!(survey(file(',', &cells), "").unwrap().notes(), notes);
}

#[test]
fn a_later_number_settles_the_decimal_mark() {
    assert_eq!(values(';', &["1,234", "1.234", "0,5"], ""), ["1.234", "1234", "0.5"]);
    assert_eq!(values(';', &["1,234", "1.234", "0.5"], ""), ["1234", "1.234", "0.5"]);
    assert_eq!(values('\t', &["1.234", "1.234.567,5"], ""), ["1234", "1234567.5"]);
    assert_eq!(values(',', &["1,234", "1,5E-3"], ""), ["1.234", "0.0015"]);
}

#[test]
fn points_alone_are_decimal_except_between_semicolons() {
    assert_eq!(values(',', &["1.234"], ""), ["1.234"]);
    assert_eq!(values('\t', &["1.234"], ""), ["1.234"]);
    refused(file(';', &["1", "1.234"]), "", 3, "--decimal");
}

#[test]
fn an_open_decimal_mark_needs_the_flag() {
    for delimiter in [',', ';', '\t'] {
        refused(file(delimiter, &["1,234"]), "", 2, "--decimal");
        assert_eq!(values(delimiter, &["1,234"], "decimal=comma"), ["1.234"]);
        assert_eq!(values(delimiter, &["1,234"], "decimal=point"), ["1234"]);
    }
    refused(file(',', &["1.234", "2,5"]), "", 2, "--decimal");
}

#[test]
fn a_foreign_number_never_becomes_text() {
    refused(file(';', &["1.5", "2,5"]), "", 3, "`1.5` on line 2");
    refused(file(';', &["2,5"]), "decimal=point", 2, "--decimal");
    for cell in ["12%", "$1,200.50", "3,5 €", "(5)", "5-", "１２", "1e999"] {
        refused(file(';', &[cell]), "", 2, "plain number");
    }
}

#[test]
fn a_mark_for_no_value_is_named_and_left_out_however_it_is_spelled() {
    let cells = ["1,5", "-9999", "-9999,00", "mm", "-9998"];
    noted(
        file(';', &cells),
        "",
        "`-9999` on line 3 and 1 more; to leave it out, give --missing -9999",
    );
    assert_eq!(values(';', &cells, "missing=-9999 missing=MM"), ["1.5", "-9998"]);
    assert_eq!(values(';', &["-99,9", "12%", "2"], "missing=-99.9 missing=12%"), ["2"]);
}

#[test]
fn a_mark_for_no_value_is_known_before_the_decimal_mark_is() {
    let file = "time;a\n2024-03-01;-9.999\n2024-03-02;0,5";
    assert_eq!(read(file, "missing=-9999"), ["a,2024-03-02T00:00:00Z,0.5,0"]);
    noted(file, "missing=-9999", "points are taken to separate thousands");
}
