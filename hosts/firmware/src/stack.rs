//! Measures the stack, which the runtime paints before `main`.

use core::sync::atomic::{AtomicUsize, Ordering};

const PAINT: u32 = 0xCCCC_CCCC;

unsafe extern "C" {
    static _stack_end: u32;
    static _stack_start: u32;
}

/// Logs the most stack that has been used, if that has grown.
pub(crate) fn log_peak() {
    static LOGGED: AtomicUsize = AtomicUsize::new(0);
    let top = &raw const _stack_start;
    let mut lowest = &raw const _stack_end;
    // SAFETY: the linker's symbols bound the stack, and the scan stops at the first word in use.
    while lowest < top && unsafe { lowest.read_volatile() } == PAINT {
        lowest = lowest.wrapping_add(1);
    }
    let peak = top.addr() - lowest.addr();
    if LOGGED.swap(peak, Ordering::Relaxed) != peak {
        defmt::info!("peak stack {=usize} bytes", peak);
    }
}
