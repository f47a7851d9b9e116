//! Boards that keep no time while they are off.
//!
//! Linux starts such a board from the last time that it saved, which looks right and is not. The
//! clock is worth nothing until the network or a person has set it.

use std::fs;
use std::path::Path;

use super::PLAUSIBLE_SINCE_MS;

/// Whether `sysfs` describes a board on which no hardware clock knows the date.
/// A PC or a virtual machine has no device tree, and takes its date from its firmware or its host.
pub(super) fn forgets_time(sysfs: &Path) -> bool {
    let knows_date = |clock: fs::DirEntry| {
        let seconds = fs::read_to_string(clock.path().join("since_epoch")).unwrap_or_default();
        seconds.trim().parse().is_ok_and(|seconds: u64| seconds >= PLAUSIBLE_SINCE_MS / 1000)
    };
    let mut clocks = fs::read_dir(sysfs.join("class/rtc")).into_iter().flatten().flatten();
    // A container hides the device tree, and not the processor's link to it.
    let has_device_tree = sysfs.join("devices/system/cpu/cpu0/of_node").symlink_metadata().is_ok();
    has_device_tree && !clocks.any(knows_date)
}

/// Whether the kernel says that a time service has set its clock.
#[allow(unsafe_code)]
pub(super) fn is_synchronised() -> bool {
    #[cfg(target_os = "linux")]
    {
        /// The kernel's estimate of its error until a time service gives it one.
        const UNKNOWN_ERROR_US: libc::c_long = 16_000_000;
        // SAFETY: zeros are a valid `timex`, and with `modes` at zero the call only fills it in.
        let (result, state) = unsafe {
            let mut state: libc::timex = std::mem::zeroed();
            (libc::adjtimex(&mut state), state)
        };
        result >= 0 && state.maxerror < UNKNOWN_ERROR_US
    }
    #[cfg(not(target_os = "linux"))]
    false
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_a_board_without_a_running_hardware_clock_forgets_the_time() {
        let sysfs = tempfile::tempdir().unwrap();
        let sysfs = sysfs.path();
        assert!(!forgets_time(sysfs), "a PC or a virtual machine");
        let processor = sysfs.join("devices/system/cpu/cpu0");
        fs::create_dir_all(&processor).unwrap();
        let hidden = "../../../../firmware/devicetree/base/cpus/cpu@0";
        std::os::unix::fs::symlink(hidden, processor.join("of_node")).unwrap();
        assert!(forgets_time(sysfs), "a board with no hardware clock");
        fs::create_dir_all(sysfs.join("class/rtc/rtc0")).unwrap();
        fs::write(sysfs.join("class/rtc/rtc0/since_epoch"), "23\n").unwrap();
        assert!(forgets_time(sysfs), "a hardware clock with no battery");
        fs::write(sysfs.join("class/rtc/rtc0/since_epoch"), "1790000000\n").unwrap();
        assert!(!forgets_time(sysfs), "a hardware clock with a battery");
    }
}
