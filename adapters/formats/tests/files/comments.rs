//! Rows that begin with `#`.

use crate::{noted, read, refused};

#[test]
fn a_comment_that_contradicts_the_heading_is_refused() {
    for (first, second, what) in [
        ("# Time zone: UTC+1\ntime,a", "# Time zone: UTC+2", "another time zone"),
        ("time,a", "# Time zone: UTC+2", "another time zone"),
        ("# Station: 7\ntime,a", "# Station: 8", "another source"),
        ("# time,a", "# time,b", "another header"),
    ] {
        let file = |between| format!("{first}\n2024-03-01,1\n{between}\n2024-03-02,2");
        refused(file(second), "", 0, what);
        assert_eq!(read(file(first), "").len(), 2);
        assert_eq!(read(file("# Battery: changed"), "").len(), 2);
    }
}

#[test]
fn a_row_with_a_time_is_a_comment_only_if_its_first_cell_is_not_read() {
    for file in
        ["No,time,a\n1,2024-03-01,1\n#2,2024-03-02,99", "time a\n2024-03-01 1\n# 2024-03-02 99"]
    {
        assert_eq!(read(file, "").len(), 1);
        noted(file, "", "left out as comments");
    }
    for header in ["tag,time,value", "tag,Sample time,value"] {
        assert_eq!(read(format!("{header}\n#1 pump,2024-03-01,1\np,2024-03-01,2"), "").len(), 2);
    }
    assert_eq!(read("_field,_time,_value\n#1,2024-03-01T00:00:00Z,1", "").len(), 1);
}

#[test]
fn a_time_that_was_too_wide_for_its_column_is_refused() {
    refused("time,a\n2024-03-01,1\n########,2", "", 3, "has no time");
    refused("time,a\n########,1\n2024-03-01,2", "", 2, "has no time");
    assert_eq!(read("time,a\n2024-03-01,1\n########,\n", "").len(), 1);
}
