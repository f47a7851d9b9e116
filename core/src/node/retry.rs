//! Calling an operation again while it is busy.

use super::Node;
use crate::Error;

impl Node<'_> {
    /// Calls `operation` until it is no longer [`Error::Busy`], with housekeeping in between.
    /// The housekeeping may commit what was staged before.
    pub fn retry<T>(
        &mut self,
        operation: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.retry_while(operation, |node| node.queues.budget.renew())
    }

    /// Like [`retry`](Self::retry), for a host that has others to serve. It gives `None` if
    /// `operation` has done one step of a long job, or waits for a large transaction. Go round the
    /// host's loop, and then call it again.
    pub fn retry_briefly<T>(
        &mut self,
        mut operation: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let attempt = |node: &mut Self| {
            node.queues.budget.is_postponed = false;
            match operation(node) {
                Err(Error::Busy) if node.queues.budget.is_postponed => Ok(None),
                result => result.map(Some),
            }
        };
        self.retry_while(attempt, |_| false)
    }

    /// `renew` comes before each step of housekeeping, and says whether it let a long job go on.
    #[inline]
    fn retry_while<T>(
        &mut self,
        mut operation: impl FnMut(&mut Self) -> Result<T, Error>,
        renew: fn(&mut Self) -> bool,
    ) -> Result<T, Error> {
        let mut was_idle = false;
        loop {
            match operation(self) {
                Err(Error::Busy) => {}
                result => return result,
            }
            self.work_before_retry(renew, &mut was_idle)?;
        }
    }

    /// Takes one step of housekeeping. After two idle steps in a row, no retry can succeed.
    fn work_before_retry(
        &mut self,
        renew: fn(&mut Self) -> bool,
        was_idle: &mut bool,
    ) -> Result<(), Error> {
        let worked = renew(self) | self.step(true)?;
        if *was_idle && !worked {
            return Err(Error::Busy);
        }
        *was_idle = !worked;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SendOptions;
    use crate::testing::node::*;

    #[test]
    fn an_operation_that_stays_busy_is_given_up_after_two_idle_steps() {
        let mut calls = 0;
        let result = new_node().retry(|_| {
            calls += 1;
            Err::<(), _>(Error::Busy)
        });
        assert_eq!((result, calls), (Err(Error::Busy), 2));
    }

    #[test]
    fn idle_steps_count_only_in_a_row() {
        let mut calls = 0;
        let result = new_node().retry(|node| {
            calls += 1;
            if calls % 2 == 0 {
                node.send(&local(QUEUE), &SendOptions::default(), b"to commit")?;
            }
            if calls < 6 { Err(Error::Busy) } else { Ok(()) }
        });
        assert_eq!(result, Ok(()));
    }

    #[test]
    fn no_other_error_is_retried() {
        let mut results = [Err(Error::Busy), Err(Error::StoreFull), Ok(())].into_iter();
        assert_eq!(new_node().retry(|_| results.next().unwrap()), Err(Error::StoreFull));
    }

    #[test]
    fn a_brief_retry_hands_back_a_long_job_but_waits_for_housekeeping() {
        let mut node = new_node();
        let postponed = node.retry_briefly(|node| Err::<(), _>(node.queues.budget.postpone()));
        assert_eq!(postponed, Ok(None));
        let mut results = [Err(Error::Busy), Ok(7)].into_iter();
        assert_eq!(node.retry_briefly(|_| results.next().unwrap()), Ok(Some(7)));
    }
}
