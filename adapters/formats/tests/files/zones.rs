//! Time zones that a file states.

use crate::{noted, read, refused, survey};

const WINTER: &str = "2024-01-15 12:00";
const SUMMER: &str = "2024-07-15 12:00";

/// The hour and the minute in UTC of the file's last sample.
#[track_caller]
fn clock(file: &str, flags: &str) -> String {
    let row = read(file, flags).pop().unwrap();
    row.rsplit(',').nth(2).unwrap()[11..16].into()
}

#[test]
fn a_zone_in_the_header_or_above_it_is_used() {
    for (heading, expected) in [
        ("\"Date Time, GMT-05:00\",a", "17:00"),
        ("time (UTC + 1),a", "11:00"),
        ("time (+05:30),a", "06:30"),
        ("time_cet,a", "11:00"),
        ("Time (WIB),a", "05:00"),
        ("latitude,utc_offset_seconds,timezone\n52.5,7200,Europe/Berlin\ntime,a", "10:00"),
        ("Zeit (MEZ/MESZ),a", "11:00"),
        ("TimestampUTC,a", "12:00"),
        ("time [America/Chicago],a", "18:00"),
        ("time,a\nEST,V", "17:00"),
        ("# Time zone: Europe/Berlin\ntime,a", "11:00"),
        ("# Timestamps are in Asia/Kolkata\nLocal time,a", "06:30"),
        ("Site,7\nTimezone,-7\ntime,a", "19:00"),
        ("# UTC offset (hours) = 5.5\ntime,a", "06:30"),
        ("Site,Time Zone,Elevation\nA,-7,2168\ntime,a", "19:00"),
        ("# Station's time zone: America/Denver\ntime (UTC),a", "12:00"),
    ] {
        let file = format!("{heading}\n{WINTER},1");
        assert_eq!(clock(&file, ""), expected, "{heading}");
        noted(&file, "", "times are read in the zone");
    }
    assert_eq!(clock(&format!("time (CET/CEST),a\n{SUMMER},1"), ""), "10:00");
}

#[test]
fn a_zone_that_is_not_clear_is_asked_for() {
    for heading in [
        "time (CET),a",
        "time (CST),a",
        "Local time,a",
        "time (GMT 05:00),a",
        "# Time zone: Westeuropäische Normalzeit\ntime,a",
        "# Time zone: (UTC+01:00) Amsterdam, Berlin\ntime,a",
        "# All times are Local Standard Time\ntime,a",
        "Started: Wed Jun 20 13:44:00 CDT 2012\ntime,a",
        "# Times in UTC - 10 minute means\ntime,a",
        "Time (ET),a",
        "Time (ICT),a",
        "# Time zone: UTC+1 (DST observed)\ntime,a",
        "# Time zone: (UTC) Dublin, Edinburgh\ntime,a",
        "# Times are UTC (local time is UTC+1)\ntime,a",
        "# Report of 2024-08-01. All times are local\ntime,a",
        "# Time zone: UTC+1\n# Time zone: UTC+2\ntime,a",
    ] {
        let file = format!("{heading}\n{SUMMER},1");
        refused(&file, "", 0, "--timezone");
        assert_eq!(clock(&file, "timezone=Europe/Berlin"), "10:00", "{heading}");
        assert_eq!(clock(&format!("{heading}\n{SUMMER}Z,1"), ""), "12:00", "{heading}");
    }
}

#[test]
fn utc_is_assumed_with_a_note_and_only_where_nothing_says_otherwise() {
    for title in [
        "",
        "WEST WET WELL\n",
        "# Le site est au nord\n",
        "Exported 2024-03-01 10:00 UTC\n",
        "Central pump\n",
    ] {
        noted(format!("{title}time,a\n{SUMMER},1"), "", "UTC is assumed");
    }
    for (file, flags) in [
        ("time,a\n2024-03-01T10:00Z,1", ""),
        ("time,a\n1711371900,1", ""),
        ("time,a\n2024-03-01,1", "timezone=UTC"),
    ] {
        assert_eq!(survey(file, flags).unwrap().notes(), [""; 0]);
    }
    noted(format!("time (UTC),a\n{SUMMER},1"), "timezone=+02:00", "--timezone overrides");
}

#[test]
fn each_row_may_have_a_zone_of_its_own() {
    let file = |zone: &str| format!("time,tz,a\n{WINTER},UTC,1\n{SUMMER},{zone},2");
    for (zone, flags, expected) in [
        ("EDT", "", "16:00"),
        ("EST", "", "17:00"),
        ("-03:00", "timezone=+09:00", "15:00"),
        ("Europe/Berlin", "", "10:00"),
        ("CST", "timezone=America/Chicago", "18:00"),
        ("CST", "timezone=Asia/Shanghai", "04:00"),
        ("W. Europe Standard Time", "timezone=Europe/Berlin", "10:00"),
        ("XYZT", "timezone=+02:00", "10:00"),
    ] {
        assert_eq!(clock(&file(zone), flags), expected, "{zone}");
    }
    noted(file("EST"), "", "is read as -05:00 all year");
    refused(file("CST"), "", 3, "--timezone America/Chicago or --timezone Asia/Shanghai");
    refused(file("EDT"), "timezone=Europe/Berlin", 3, "is no name of the zone");
    assert_eq!(clock(&format!("time (UTC),timezone,a\n{SUMMER},Europe/Berlin,1"), ""), "12:00");
    assert_eq!(read(format!("time,zone,a\n{SUMMER},West,1"), "").len(), 2);
}

#[test]
fn of_a_local_time_and_its_twin_in_utc_the_twin_is_read() {
    for (header, twin) in [
        ("time_utc", "2024-07-15 10:00"),
        ("timestamp", "2024-07-15T10:00Z"),
        ("epoch", "1721037600"),
    ] {
        let file = format!("time,a,{header}\n{SUMMER},1,{twin}");
        assert_eq!(read(&file, ""), ["a,2024-07-15T10:00:00Z,1,0"], "{header}");
    }
    assert_eq!(
        clock(&format!("time,issued time (UTC),a\n{SUMMER},2024-07-15 06:00,1"), ""),
        "12:00"
    );
}
