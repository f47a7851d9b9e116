//! Lets async tasks sleep until the next interrupt. On a board that Embassy supports, its timers
//! and its UART driver do this.

use core::cell::RefCell;
use core::future::poll_fn;
use core::task::{Poll, Waker};

use critical_section::{Mutex, with};

/// One for each task of the Embassy program.
static WAKERS: Mutex<RefCell<[Option<Waker>; 2]>> = Mutex::new(RefCell::new([None, None]));

/// Called by every interrupt handler.
pub(crate) fn wake_tasks() {
    with(|section| {
        for slot in WAKERS.borrow_ref_mut(section).iter_mut() {
            if let Some(waker) = slot.take() {
                waker.wake();
            }
        }
    });
}

/// Sleeps until the next interrupt, which is at most a millisecond away. `task` is 0 or 1.
pub async fn next(task: usize) {
    let mut slept = false;
    poll_fn(|context| {
        if core::mem::replace(&mut slept, true) {
            return Poll::Ready(());
        }
        with(|section| WAKERS.borrow_ref_mut(section)[task] = Some(context.waker().clone()));
        Poll::Pending
    })
    .await;
}
