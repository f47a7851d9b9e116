//! A thread for the slow things that no commit needs to wait for.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};

use super::os;

enum Job {
    Sync(Arc<File>, Option<PathBuf>),
    /// Closing the last handle to a deleted file is what frees its blocks.
    Close(Arc<File>),
}

/// The thread, which does its jobs in order.
pub struct Background {
    jobs: Option<Sender<Job>>,
    results: Receiver<io::Result<()>>,
    thread: Option<JoinHandle<()>>,
}

/// Syncs a file, and the folder too if its entry there is new. On macOS `std` syncs with
/// `F_FULLFSYNC`, and on Windows with `FlushFileBuffers`, so both empty the drive's cache.
pub fn sync(file: &File, folder: Option<PathBuf>) -> io::Result<()> {
    file.sync_data()?;
    folder.map_or(Ok(()), |folder| os::sync_folder(&folder))
}

impl Background {
    pub fn start(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (finished, results) = mpsc::channel();
        let thread = thread::Builder::new().name("postroad-sync".into()).spawn(move || {
            for job in queue {
                match job {
                    Job::Sync(file, folder) => {
                        let _ = finished.send(sync(&file, folder));
                        wake();
                    }
                    Job::Close(file) => drop(file),
                }
            }
        })?;
        Ok(Self { jobs: Some(jobs), results, thread: Some(thread) })
    }

    pub fn sync(&self, file: Arc<File>, folder: Option<PathBuf>) {
        self.submit(Job::Sync(file, folder));
    }

    pub fn close(&self, file: Arc<File>) {
        self.submit(Job::Close(file));
    }

    /// The result of the sync that was submitted, once there is one.
    pub fn result(&self, wait: bool) -> Option<io::Result<()>> {
        let result = if wait {
            self.results.recv().map_err(TryRecvError::from)
        } else {
            self.results.try_recv()
        };
        match result {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                Some(Err(io::Error::other("the sync thread stopped")))
            }
        }
    }

    fn submit(&self, job: Job) {
        if let Some(jobs) = &self.jobs {
            // If the thread is gone, `result` says so.
            let _ = jobs.send(job);
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
