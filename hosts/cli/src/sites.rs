//! The table of the sites that report to a node.

use postroad_client::SiteInfo;

use crate::show;

fn state(site: &SiteInfo) -> String {
    match (site.connected, site.paused) {
        (false, _) => format!("down {}", show::age(site.down_ms)),
        (true, true) => "paused".to_owned(),
        (true, false) => "up".to_owned(),
    }
}

fn dropped(site: &SiteInfo) -> String {
    match (site.dropped_messages, site.dropped_samples) {
        (messages, 0) => messages.to_string(),
        (messages, samples) => format!("{messages}, and {}", show::counted(samples, "sample")),
    }
}

pub fn table(sites: &[SiteInfo]) -> String {
    let row = |site: &SiteInfo| {
        [
            site.name.clone(),
            state(site),
            site.via.clone().unwrap_or_else(|| "-".to_owned()),
            site.version.clone(),
            site.dead_letters.to_string(),
            site.gaps.to_string(),
            dropped(site),
            site.disk_bytes_free.map_or_else(|| "-".to_owned(), show::size),
            show::age(site.sample_age_ms),
        ]
    };
    let heading = [
        "SITE",
        "STATE",
        "VIA",
        "VERSION",
        "DEAD LETTERS",
        "GAPS",
        "DROPPED",
        "FREE DISK",
        "LAST SAMPLE",
    ];
    show::titled(heading, sites.iter().map(row))
}
