//! How a hub describes the sites that report to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fleet::Sighting;

/// The file in a node's folder that holds its sites' last reports.
pub const SITES_FILE: &str = "sites.json";

/// A node that reports to this one, as it last said that it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Site")]
#[non_exhaustive]
pub struct SiteInfo {
    /// The site's name.
    pub name: String,
    /// The peer through which the site reports, unless it is a peer itself.
    pub via: Option<String>,
    /// Whether every link to the site is up. If not, the rest may be out of date.
    pub connected: bool,
    /// How long ago the way to the site was lost, unless it is connected.
    pub down_ms: Option<u64>,
    /// The site's version of Postroad.
    pub version: String,
    /// Whether the site is a device, which answers no remote command but `status`.
    pub device: bool,
    /// How many messages are in the site's dead-letter queue.
    pub dead_letters: u64,
    /// How many gaps are open in the site's history.
    pub gaps: u64,
    /// How many samples the site has dropped, and has not yet reported as gaps.
    pub dropped_samples: u64,
    /// How many messages the site has ever dropped. A device does not say.
    pub dropped_messages: u64,
    /// How long ago the site last dropped a message, if it has since it started.
    pub drop_age_ms: Option<u64>,
    /// Whether the site holds messages back from a node that it dials.
    pub paused: bool,
    /// The size of the site's disk, or of a device's store.
    pub disk_bytes: Option<u64>,
    /// How much of that is free, to within a tenth.
    pub disk_bytes_free: Option<u64>,
    /// Whether under a tenth of the disk is free, and under 1 GiB.
    pub disk_low: bool,
    /// Whether the site forwards history.
    pub forwarding: bool,
    /// How long ago the site last recorded a sample, to within two minutes.
    pub sample_age_ms: Option<u64>,
    /// Whether the site has undone a change of its settings in the last hour, or refused its last reload.
    pub settings_refused: bool,
}

impl SiteInfo {
    /// Describes a site from its last report, which came from the peer `via`.
    #[doc(hidden)]
    pub fn new(name: &str, via: &str, Sighting { report, down_ms, .. }: Sighting) -> Self {
        Self {
            name: name.to_owned(),
            via: (via != name).then(|| via.to_owned()),
            connected: down_ms.is_none(),
            down_ms,
            version: report.version.clone(),
            device: report.is_device,
            dead_letters: report.dead_letters,
            gaps: report.gaps,
            dropped_samples: report.dropped_samples,
            dropped_messages: report.dropped_messages,
            drop_age_ms: report.drop_age_ms,
            paused: report.is_paused,
            disk_bytes: report.disk_bytes.map(|[_, size]| size),
            disk_bytes_free: report.disk_bytes.map(|[free, _]| free),
            disk_low: report.is_disk_low(),
            forwarding: report.is_forwarding,
            sample_age_ms: report.sample_age_ms,
            settings_refused: report.has_refused_settings,
        }
    }
}
