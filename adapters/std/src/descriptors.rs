//! The process's limit on open files and sockets.

/// Raises the limit to `wanted` if the system allows, and returns how many of `wanted` can be open.
#[allow(unsafe_code)]
pub fn claim_descriptors(wanted: usize) -> usize {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each call is given a valid `rlimit`, and keeps no pointer to it.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < wanted as _
            {
                let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(wanted as _), ..limit };
                let refused = libc::setrlimit(libc::RLIMIT_NOFILE, &raised) != 0;
                return if refused { limit.rlim_cur } else { raised.rlim_cur } as usize;
            }
        }
    }
    wanted
}
