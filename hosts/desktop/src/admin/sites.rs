//! Putting into words what is wrong at the sites that report to this node.

use postroad_protocol::{
    Ability, ErrorKind, NodeStatus, Problem, ProblemKind, Refusal, SiteInfo, Verdict,
};

use super::health::age;

/// For how long a site's dropping of a message is warned of.
const DROP_WARNING_MS: u64 = 3_600_000;

/// What needs attention at a site, by its own report.
fn remarks(site: &SiteInfo, sample_age_ms_max: Option<u64>) -> Vec<String> {
    let name = &site.name;
    let mut remarks = Vec::new();
    if let count @ 1.. = site.dead_letters {
        let next = if site.device {
            String::new()
        } else {
            format!("; see `postroad browse --at {name} 'system$;deadletter'`")
        };
        remarks.push(format!("dead letters at {name}: {count}{next}"));
    }
    if let samples @ 1.. = site.dropped_samples {
        remarks.push(format!("{name} is dropping history; samples so far: {samples}"));
    }
    if site.drop_age_ms.is_some_and(|ms| ms < DROP_WARNING_MS) {
        let ago = age(site.drop_age_ms);
        remarks.push(format!(
            "{name} dropped a message {ago} ago; messages so far: {}",
            site.dropped_messages
        ));
    }
    if let (true, Some(free_bytes)) = (site.disk_low, site.disk_bytes_free) {
        let (amount, unit) = if site.device {
            (free_bytes >> 10, "KiB of its flash")
        } else {
            (free_bytes >> 20, "MiB of its disk")
        };
        remarks.push(format!("{name} has only {amount} {unit} free"));
    }
    if site.connected
        && site.forwarding
        && sample_age_ms_max.is_some_and(|max| site.sample_age_ms > Some(max))
    {
        remarks.push(format!("{name} has recorded no sample for {}", age(site.sample_age_ms)));
    }
    if site.settings_refused {
        remarks.push(format!(
            "{name} has undone or refused a change of its settings; see `postroad config show --at {name}`"
        ));
    }
    if !site.connected {
        for remark in &mut remarks {
            remark.push_str(" (as last heard)");
        }
    }
    remarks
}

/// Adds the warnings that follow from a status's sites, but for what it says of its peers already.
pub(super) fn warn(status: &mut NodeStatus, sample_age_ms_max: Option<u64>) {
    let mut warnings = Vec::new();
    for site in &status.sites {
        let name = &site.name;
        let mut remarks = remarks(site, sample_age_ms_max);
        let knows_gaps = || {
            status
                .warnings
                .iter()
                .any(|known| known.kind == ProblemKind::Gaps && known.name == *name)
        };
        if site.gaps > 0 && !knows_gaps() {
            remarks.push(format!("open gaps in the history of {name}: {}", site.gaps));
        }
        if let Some(via) = &site.via {
            if !site.connected {
                remarks.push(format!(
                    "{name}, behind {via}, has been out of reach for {}",
                    age(site.down_ms)
                ));
            }
            if site.paused {
                remarks.push(format!("{name}, behind {via}, is paused at its own end"));
            }
        }
        warnings.extend(
            remarks.into_iter().map(|remark| Problem::new(ProblemKind::Site, name, remark)),
        );
    }
    status.warnings.append(&mut warnings);
}

/// The status of a device that has just said how it is.
pub(crate) fn judge_device(device: SiteInfo) -> NodeStatus {
    let mut status = NodeStatus::default();
    status.name.clone_from(&device.name);
    status.version.clone_from(&device.version);
    status.store_bytes_max = device.disk_bytes.unwrap_or(0);
    status.store_bytes = status.store_bytes_max.saturating_sub(device.disk_bytes_free.unwrap_or(0));
    status.allowed = vec![Ability::Monitor];
    let warning = |remark| Problem::new(ProblemKind::Site, &device.name, remark);
    status.warnings = remarks(&device, None).into_iter().map(warning).collect();
    status.healthy = true;
    status.verdict = if status.warnings.is_empty() { Verdict::Green } else { Verdict::Amber };
    status.device = Some(device);
    status
}

/// The answer to any other request of a device.
pub(crate) fn only_status(device: &NodeStatus) -> Refusal {
    Refusal::new(
        ErrorKind::Invalid,
        format!("{} is a device, which gives its status and answers nothing else", device.name),
    )
}
