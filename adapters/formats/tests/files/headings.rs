//! Headers that are stacked or commented out, aligned columns, and times in several columns.

use crate::{noted, read, refused};

#[track_caller]
fn points(file: &str) -> Vec<String> {
    read(file, "").iter().map(|row| row.split_once(",20").unwrap().0.to_owned()).collect()
}

#[test]
fn the_rows_of_a_stacked_header_tell_its_columns_apart() {
    let row = "2024-03-01,1,2,3,4";
    for heading in
        [",A,A,B,B\ntime,p,q,p,q", ",A,,B,\ntime,p,q,p,q\n,V,V,V,V", ",A,A,B,B\n,p,q,p,q\ntime,,,,"]
    {
        assert_eq!(points(&format!("{heading}\n{row}")), ["A p", "A q", "B p", "B q"], "{heading}");
    }
    assert_eq!(points("time,t,t\n,°C,°F\n2024-03-01,1,2"), ["t °C", "t °F"]);
    let twins = ",A,A,A\n,p,p,q\nYYYY-MM-DD,[W],[W],[W]\n2024-03-01,1,2,3";
    assert_eq!(points(twins), ["p (column 2)", "p (column 3)", "q"]);
    noted(twins, "", "named by their numbers");
}

#[test]
fn the_last_comment_is_the_header_if_it_names_each_cell() {
    assert_eq!(points("# Site: 7, north\n#\n# Observed;a;b\n2024-03-01 10:00;1;2"), ["a", "b"]);
    refused("# Site 7\n2024-03-01 10:00,1,2", "", 2, "no header");
}

#[test]
fn a_dated_list_of_remarks_above_the_table_is_a_title() {
    let remarks = "Time,Note\n2024-02-28 09:00,Started\n2024-02-28 09:01,Checked\n";
    assert_eq!(points(&format!("{remarks}Data:\nTime,a,b\n2024-03-01,1,2")), ["a", "b"]);
    assert_eq!(points(remarks), ["Note", "Note"]);
    refused(
        "Time,a\n2024-02-28,off\n2024-02-29,5\nData:\nTime,b,c\n2024-03-01,1,2",
        "",
        4,
        "no time",
    );
}

#[test]
fn columns_may_be_aligned_by_spaces() {
    for file in [
        "Date       Time      a    b\n----------------------\n2024-03-01 13:05:00  1.5  x",
        "timestamp a b\n2024-03-01 1:05 PM 1.5 x",
        "Plant 7\n# time a b\n1709298300 1.5 \"x\"",
        "Date Time\t a b\n01.03.2024   13:05  1,5 x",
    ] {
        assert_eq!(
            read(file, ""),
            ["a,2024-03-01T13:05:00Z,1.5,0", "b,2024-03-01T13:05:00Z,x,0"],
            "{file}"
        );
    }
    assert_eq!(
        points("Time        Wind speed  Air temp\n2024-03-01  5           7"),
        ["Wind speed", "Air temp"]
    );
    assert_eq!(points("Time Wind (m/s) Air (C)\n2024-03-01 5 7"), ["Wind (m/s)", "Air (C)"]);
    refused("time       a b\n2024-03-01 1 2\n2024-03-02   3", "", 3, "2 cells between its spaces");
}

#[test]
fn a_time_may_be_split_over_columns() {
    for (header, row) in [
        ("Year,Month,Day,Hour,Minute,Second", "2024,3,25,13,5,0"),
        ("Day,Month,Year,Time", "25,Mar,24,13:05"),
        ("year,doy,hour,min", "2024.0,85.0,13.0,5.0"),
        ("Jahr,Monat,Tag,Stunde,Minute", "2024,03,25,13,05"),
        ("Year,Day,Hour_Minute", "2024,85,1305"),
        ("YYYYMMDD,HH,MM", "20240325,13,5"),
        ("Date,Time", "2024-03-25,130500"),
        ("Date,Time,AM/PM", "2024-03-25,1:05,PM"),
        ("Date,Time,ms", "2024-03-25,13:05:00,0"),
        ("Date/Time,Year,Month,Day,Time", "2024-03-25 13:05,2024,3,25,13:05"),
        ("Start time,End time", "2024-03-25 13:05,2024-03-25 13:20"),
    ] {
        assert_eq!(
            read(format!("{header},T\n{row},7"), ""),
            ["T,2024-03-25T13:05:00Z,7,0"],
            "{header}"
        );
    }
    assert_eq!(
        read("Date/Time,Time,a\n2024-03-25 00:00,00:00,7\n2024-03-25 01:00,01:00,7", "").len(),
        2
    );
    assert_eq!(read("date,hour,a\n2024-03-24,24,7", ""), ["a,2024-03-25T00:00:00Z,7,0"]);
    assert_eq!(
        read("time,Millitm,a\n2024-03-25 13:05:00,25,7", ""),
        ["a,2024-03-25T13:05:00.025Z,7,0"]
    );
    assert_eq!(points("time,ms,a\n2024-03-25 13:05:00,25,7"), ["ms", "a"]);
    refused("year,doy,hour,a\n2023,1,0,7\n2023,1,100,7", "", 3, "`hhmm`");
    refused("year,doy,a\n2023,1,7\n2023,366,7", "", 3, "`2023 366` is not a date");
}

#[test]
fn a_pattern_over_the_dates_gives_their_order() {
    assert_eq!(read("Date (MM/DD/YYYY),a\n01/02/2024,7", ""), ["a,2024-01-02T00:00:00Z,7,0"]);
    assert_eq!(read("Date,a\nD/M/Y,V\n01/02/24,7", ""), ["a,2024-02-01T00:00:00Z,7,0"]);
    refused("Date (DD.MM.YYYY),a\n01/02/2024,7", "", 2, "--date-order");
    assert_eq!(read("Date (MM/DD/YYYY),a\n25/03/2024,7", "date-order=dmy").len(), 1);
}

#[test]
fn a_file_without_times_is_told_what_it_lacks() {
    refused("when,a\n25 März 2024,1\n26 März 2024,2", "", 2, "write times as");
    refused("203,12,330,2100,2.25\n203,12,330,2110,2.5", "", 1, "no header");
    refused("Dear reader\nThis is a letter", "", 0, "nor a table");
}
