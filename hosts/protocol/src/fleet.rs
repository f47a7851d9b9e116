//! What the hosts of two peers say to each other to manage a fleet. These types are frozen.
//!
//! The packets of a session are a stream of bytes, which holds frames as [`wire`](crate::wire)'s
//! do. Each frame's value is a [`FleetMessage`], and a host skips one that it does not know.

#![allow(missing_docs, reason = "each variant's comment explains its fields")]

use postroad_core::Vitals;
use serde::{Deserialize, Serialize};

/// The longest frame of the stream.
pub const MESSAGE_BYTES_MAX: usize = 8 * 1024;
/// The most bytes that a circuit carries one way before its far end has given credit.
pub const WINDOW_BYTES: usize = 64 * 1024;
/// The most links that a circuit or a report crosses, so that routes in a circle end.
pub const HOPS_MAX: u8 = 8;

/// One host's message to the next.
#[derive(Debug, Serialize, Deserialize)]
pub enum FleetMessage {
    /// Asks for reports, from now until the session ends.
    Watch,
    /// Says how the sender is, or a site behind it.
    Report { site: String, sighting: Sighting },
    /// Withdraws the reports of a site.
    Forget { site: String },
    /// Withdraws all of the sender's reports.
    ForgetAll,
    /// Says that the sender has reported on all of its sites since the `Watch`.
    Listed,
    /// Concerns the circuit of this number, which the side that opened it chose for this link.
    Circuit { number: u64, is_from_caller: bool, signal: Signal },
}

/// What happens on a circuit, which carries one client's connection to another node.
#[derive(Debug, Serialize, Deserialize)]
pub enum Signal {
    /// Asks for a circuit.
    Open(Call),
    /// Says that the target has admitted the caller.
    Accept,
    /// Carries the frame's tail.
    Data,
    /// Lets the other end send so many more bytes.
    Credit(u32),
    /// Ends the circuit, both ways.
    Close(Ending),
}

/// What the target serves on a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// The native protocol.
    Native,
    /// HTTP/1.1.
    Http,
    /// Nothing. The call only finds out whether the target can be reached.
    Probe,
}

/// A request for a circuit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The node that the client is connected to.
    pub origin: String,
    /// The node that is to serve the client.
    pub target: String,
    pub service: Service,
    /// The client's user at the origin, or empty text if it is none.
    pub user: String,
    /// What the origin allows the client at the target.
    pub grants: String,
    /// Each relay so far dials the node before it, and does not dial the next.
    pub is_from_above: bool,
    /// How many links the call has crossed before this one.
    pub hops: u8,
}

/// Why a circuit ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The other end has said all that it had to.
    Finished,
    /// A node refused the call or lost the circuit. The code is an [`ErrorKind`](crate::ErrorKind).
    Failed { code: u8, message: String },
    /// The target is a device, and this is all that it answers.
    Device(SiteReport),
}

/// How a site says that it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteReport {
    /// The site's version of Postroad.
    pub version: String,
    pub is_device: bool,
    pub dead_letters: u64,
    /// How many gaps are open in the history that the site forwards.
    pub gaps: u64,
    /// How many samples it has dropped, and not yet reported as gaps.
    pub dropped_samples: u64,
    /// How many messages it has ever dropped.
    pub dropped_messages: u64,
    /// How long ago it was last seen to drop a message.
    pub drop_age_ms: Option<u64>,
    /// It holds messages back from a peer that it dials.
    pub is_paused: bool,
    /// The free bytes of its disk, or of a device's store, and the size of that.
    pub disk_bytes: Option<[u64; 2]>,
    /// It forwards history, so that samples are expected of it.
    pub is_forwarding: bool,
    /// How long ago it last recorded a sample.
    pub sample_age_ms: Option<u64>,
    /// Samples are coming steadily, so their age stays as it is until the next report.
    pub is_sampling: bool,
    /// It has lately undone a change of its settings, or its last reload was refused.
    pub has_refused_settings: bool,
}

impl SiteReport {
    /// The part of a report that the core knows.
    pub fn from_vitals(version: &str, vitals: Vitals) -> Self {
        Self {
            version: version.to_owned(),
            dead_letters: vitals.dead_letters,
            dropped_samples: vitals.dropped_samples,
            sample_age_ms: vitals.sample_age_ms,
            ..Self::default()
        }
    }

    /// Whether under a tenth of the disk is free, and under 1 GiB.
    pub fn is_disk_low(&self) -> bool {
        self.disk_bytes.is_some_and(|[free, size]| free < (size / 10).min(1 << 30))
    }
}

/// A site's last report, as a node above it holds that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub report: SiteReport,
    /// How long ago the way to the site was lost, unless every link of it is up.
    pub down_ms: Option<u64>,
    /// How many links lie between the holder and the site.
    pub hops: u8,
    /// The report came from below the holder, and not from an equal. Only such a one is passed on.
    pub is_from_below: bool,
}

impl Sighting {
    /// The sighting as it stands so much later, if nothing is heard meanwhile.
    pub fn aged(mut self, later_ms: u64) -> Self {
        let grow = |age: &mut Option<u64>| *age = age.map(|ms| ms.saturating_add(later_ms));
        grow(&mut self.down_ms);
        grow(&mut self.report.drop_age_ms);
        if !self.report.is_sampling {
            grow(&mut self.report.sample_age_ms);
        }
        self
    }

    /// Notes that the way to the site is lost, unless that is known.
    pub fn lose(&mut self) {
        self.down_ms.get_or_insert(0);
        self.report.is_sampling = false;
    }
}
