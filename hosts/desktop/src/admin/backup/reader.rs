//! The thread that reads a backup's files and takes their digests, which would stall the reactor.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use postroad_protocol::backup::Held;

use super::snapshot::Snapshot;
use crate::admin::Reply;
use crate::reactor::Wakeups;

pub(super) enum Job {
    NextFile(u32),
    Compare { name: String, offset: u64, held: Held },
}

pub(super) struct Reader {
    /// The thread ends when this is dropped, so it must come before `_thread`.
    jobs: Sender<Job>,
    replies: Receiver<Reply>,
    _thread: Joined,
}

/// A thread that is waited for, so that its snapshot's files are gone before the next is taken.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the thread that read a backup's files failed");
        }
    }
}

impl Reader {
    pub fn start(mut snapshot: Snapshot, wakeups: Arc<Wakeups>) -> io::Result<Self> {
        let (jobs, waiting_jobs) = mpsc::channel();
        let (finished, replies) = mpsc::channel();
        let run = move || {
            for job in waiting_jobs {
                let reply = match job {
                    Job::NextFile(number) => snapshot.next_file(number),
                    Job::Compare { name, offset, held } => snapshot.compare(&name, offset, &held),
                };
                // A backup that has been given up wants no reply.
                let _ = finished.send(reply);
                wakeups.wake_reactor();
            }
        };
        let thread = thread::Builder::new().name("postroad-backup".into()).spawn(run)?;
        Ok(Self { jobs, replies, _thread: Joined(Some(thread)) })
    }

    /// Gives the thread a job, and says whether it is there to take it.
    pub fn give(&self, job: Job) -> bool {
        self.jobs.send(job).is_ok()
    }

    pub fn take_reply(&self) -> Option<Reply> {
        self.replies.try_recv().ok()
    }
}
