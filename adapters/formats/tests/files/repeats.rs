//! Samples that share a point and a time.

use std::collections::HashMap;
use std::fmt::Write;

use crate::{noted, read, refused, survey};

#[test]
fn two_values_anywhere_in_a_file_are_refused_and_the_count_is_what_a_database_keeps() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut file = String::from("point,time,value\n");
        let mut kept = HashMap::new();
        let mut first_clash = None;
        let mut time = 0;
        let step = [0..3, -2..1, -9..10][random.usize(..3)].clone();
        for line in 2..random.u64(3..40) {
            time += random.i64(step.clone());
            let point = random.u8(..3);
            let value = u8::from(random.u8(..12) == 0);
            writeln!(file, "p{point},{},{value}", 1_711_371_900 + time).unwrap();
            let earlier =
                kept.insert((point, time), (value, line)).filter(|earlier| earlier.0 != value);
            first_clash = first_clash.or(earlier.map(|_| line));
        }
        match first_clash {
            Some(line) => refused(&file, "", line, "has two values"),
            None => assert_eq!(survey(&file, "").unwrap().distinct_samples(), kept.len() as u64),
        }
        let plan = survey(&file, "keep-last").unwrap();
        assert_eq!(plan.distinct_samples(), kept.len() as u64, "{file}");
        for point in plan.points() {
            let times = || {
                kept.keys()
                    .filter(|(number, _)| point.name == format!("p{number}"))
                    .map(|(_, time)| (1_711_371_900 + time) * 1_000_000_000)
            };
            let expected = (times().count() as u64, times().min(), times().max());
            assert_eq!((point.samples, Some(point.first), Some(point.last)), expected);
        }
    }
}

#[test]
fn a_clash_is_found_among_more_points_than_are_followed() {
    let rows: String = (0..100_010).map(|at| format!("p{at},1711371900,1\n")).collect();
    let file = |last: &str| format!("point,time,value\n{rows}p100005,1711371900,{last}\n");
    assert_eq!(survey(file("1.0"), "").unwrap().distinct_samples(), 100_010);
    refused(file("2"), "", 100_012, "`1` on line 100007");
}

#[test]
fn another_quality_is_another_value_and_another_spelling_is_not() {
    refused("tag,time,value,quality\np,2024-03-01,1,good\np,2024-03-01,1,bad", "", 3, "of quality");
    let file = "time;a;b\n2024-03-01;1,250;\n2024-03-01;1,25;2\n";
    assert_eq!(survey(file, "").unwrap().distinct_samples(), 2);
    refused("time;a\n2024-03-01;1,250\n2024-03-01;1250\n2024-03-02;0,5", "", 3, "two values");
}

#[test]
fn in_line_protocol_the_last_wins() {
    let file = "m f=1 1711371900000000000\nm f=1 1711371901000000000\nm f=2 1711371900000000000\n";
    assert_eq!((read(file, "").len(), survey(file, "").unwrap().distinct_samples()), (3, 2));
    noted(file, "", "another value are replaced: 1");
    refused(file, "missing=1", 0, "--missing is for CSV");
}

#[test]
fn only_remedies_that_could_help_are_offered() {
    let advice = |file: &str| {
        survey(file, "").unwrap_err().to_string().split_once("; give ").unwrap().1.to_owned()
    };
    let corrects = "--keep-last if later rows correct earlier ones";
    assert_eq!(
        advice("time,a,b\n2024-01-07 02:00,1,2\n2024-01-07 02:05,1,2\n2024-01-07 02:00,3,4"),
        corrects
    );
    assert_eq!(
        advice("tag,time,value,Time_ms\np,2024-03-01 12:00,1,7\np,2024-03-01 12:00,2,8"),
        corrects
    );
    let night = "time,a\n2024-10-27 02:00,1\n2024-10-27 02:30,2\n2024-10-27 02:00,3";
    assert!(advice(night).starts_with("--timezone"));
    assert_eq!(read(night, "timezone=Europe/Berlin").len(), 3);
    let sites = "time,site name,tag,value\n2024-03-01,A,p,1\n2024-03-01,B,p,2";
    assert!(advice(sites).starts_with("--point-column \"site name\" --point-column tag if"));
    assert!(
        advice("time,depth,a\n2024-03-01,5,1\n2024-03-01,10,2").starts_with("--point-column depth")
    );
}
