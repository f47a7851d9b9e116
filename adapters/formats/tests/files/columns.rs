//! Columns of points, of values and of quality.

use std::io::Cursor;

use postroad_formats::{Options, Plan};

use crate::{noted, read, refused};

#[test]
fn flags_choose_the_columns() {
    let file = "time,site,tag,min,max\n2024-03-01,A,p,1,2\n";
    let points = |flags| {
        read(file, flags)
            .iter()
            .map(|row| row.split_once(',').unwrap().0.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(points("point-column=tag point-column=SITE"), ["p A min", "p A max"]);
    assert_eq!(points("point-column=site value-column=max"), ["A"]);
    assert_eq!(points("value-column=max"), ["max"]);
    noted(file, "value-column=max", "the columns `site`, `tag`, `min` are left out");
    refused(file, "point-column=plant", 1, "one of `time`, `site`, `tag`, `min`, `max`");
    refused(file, "value-column=time", 1, "holds the time");
    refused("time,site,a,b\n2024-03-01,,1,2", "point-column=site", 2, "no point's name");
}

#[test]
fn two_sources_are_not_merged_even_if_their_times_differ() {
    let wide = "time,Turbine,Power\n2024-03-01,T1,1\n2024-03-02,T2,2";
    refused(wide, "", 3, "line 2 and line 3");
    refused(wide, "", 3, "--point-column Turbine");
    assert_eq!(read(wide, "value-column=Power").len(), 2);
    for (name, one, other) in
        [("Wind_turbine_name", "A", "B"), ("STATIONS_ID", "1", "2"), ("TurbID", "1", "2")]
    {
        refused(format!("time,{name},a\n2024-03-01,{one},1\n2024-03-02,{other},2"), "", 3, name);
    }
    assert_eq!(read("time,Door sensor\n2024-03-01,open\n2024-03-02,shut", "").len(), 2);
    let long = "time,tag,value,raw\n2024-03-01,p,1,10\n2024-03-02,p,2,20";
    refused(long, "", 3, "--value-column value to leave it out");
    assert_eq!(read(long, "value-column=value").len(), 2);
    assert_eq!(read("time,Meter\n2024-03-01,1\n2024-03-02,2", "").len(), 2);
}

#[test]
fn a_quality_that_is_a_number_needs_its_scale() {
    let file = |code: &str| format!("tag,time,value,quality\np,2024-03-01,1,{code}");
    let quality = |code, flags| {
        read(file(code), flags)[0].rsplit(',').next().unwrap().parse::<u32>().unwrap()
    };
    for (code, expected) in
        [("192", 0), ("216", 0), ("68", 1 << 30), ("24", 1 << 31), ("0x01C0", 0)]
    {
        assert_eq!(quality(code, "quality-scale=opc-da"), expected);
        refused(file(code), "", 2, "--quality-scale");
    }
    refused(file("128"), "quality-scale=opc-da", 2, "no code of OPC DA");
    assert_eq!(
        [quality("0x80310000", ""), quality("Bad_NotConnected", "")],
        [0x8031_0000, 1 << 31]
    );
    noted(file("0"), "", "read as good");
    assert_eq!(
        read("point,time,value,quality\np,2024-03-01,1,192", ""),
        ["p,2024-03-01T00:00:00Z,1,192"]
    );
}

#[test]
fn a_wide_file_may_have_a_quality_for_each_value() {
    let bad = |point| format!("{point},2024-03-01T00:00:00Z,1,2147483648");
    assert_eq!(read("time,value,quality\n2024-03-01,1,bad", ""), [bad("value")]);
    assert_eq!(read("time,a,b,Quality\n2024-03-01,1,1,Bad", ""), [bad("a"), bad("b")]);
    assert_eq!(read("time,a (V),a quality\n2024-03-01,1,bad", ""), [bad("a (V)")]);
    assert_eq!(read("time,speed,Quality\n2024-03-01,1,97.5", "").len(), 2);
    refused("time,a,Q\n2024-03-01,1,0", "quality-scale=opc-da", 1, "no column is named `quality`");
    let file = "time,a,a quality,b.Value,b.Quality,air quality\n2024-03-01,1,bad,1,bad,7";
    assert_eq!(
        read(file, ""),
        [bad("a"), bad("b.Value"), "air quality,2024-03-01T00:00:00Z,7,0".into()]
    );
}

#[test]
fn influxdb_results_may_have_several_tables_and_be_pivoted() {
    let file = "#datatype,string,long,dateTime:RFC3339,string,string,string\n\
        #default,_result,,,,,m n\n,result,table,_time,_value,_field,_measurement\n\
        ,,0,2024-03-01T00:00:00Z,007,code,\n\n\
        #group,false,false,false,true,true,true,false,false\n\
        #datatype,string,long,dateTime:RFC3339,string,string,string,long,double\n\
        ,result,table,_time,_measurement,z,a,n,x\n,,1,2024-03-01T00:00:00Z,m,\"1,2\",q,5,6\n";
    let rows = [r"m\ n code,T,'007,0", r#""m,a=q,z=1\,2 n",T,5,0"#, r#""m,a=q,z=1\,2 x",T,6.0,0"#];
    assert_eq!(read(file, ""), rows.map(|row| row.replace('T', "2024-03-01T00:00:00Z")));

    let extra = "#datatype,dateTime:RFC3339,long,string,unsignedLong\n,_time,_value,_field,n\n,2024-03-01T00:00:00Z,1,f,";
    assert_eq!(read(format!("{extra}5"), "")[1], "n,2024-03-01T00:00:00Z,5,0");
    refused(format!("{extra}18446744073709551615"), "", 3, "2^63");

    let results =
        "result,_time,_value,_field\nmin,2024-03-01T00:00:00Z,1,f\nmax,2024-03-01T00:00:00Z,2,f";
    refused(results, "", 3, "--point-column result");
    assert!(read(results, "point-column=result")[1].starts_with("result=max f,"));
}

#[test]
fn every_flag_finds_its_column_whatever_its_letter_case_and_odd_spaces() {
    let table = "Mess\u{a0}Zeit,Öl,Wasser\n2024-03-01,1,2\n";
    let query = "#group,false,false,false,true\n,_time,Öl,Wasser,_measurement\n\
        ,2024-03-01T00:00:00Z,1,2,m\n";
    let mut options = Options::default();
    options.value_columns = vec![" öL ".into()];
    let points = |file: &str, options: &Options| {
        let plan = Plan::survey(&mut Cursor::new(file), options).unwrap();
        plan.points().iter().map(|point| point.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(points(query, &options), ["m Öl"]);
    options.time_column = Some("mess zeit".into());
    assert_eq!(points(table, &options), ["Öl"]);
}
