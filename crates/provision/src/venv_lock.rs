//! Lets only one `up` at a time change a venv. uv's own lock gives up after a while and goes on.

use std::fs::{self, File};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use torchup_base::{Error, Result, files, redact};
use torchup_venv::Venv;

use crate::events::{Event, StepReporter};

/// This is a POSIX lock, because that works over NFS, names its holder, and ends with the process.
pub struct VenvLock {
    _file: File,
}

impl VenvLock {
    /// Returns `None` if another process holds the lock, or if this user may not change the venv.
    pub(crate) fn acquire_if_free(venv: &Venv) -> Option<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(venv.lock_file())
            .ok()?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => None,
            _ => Some(Self { _file: file }),
        }
    }

    /// Takes the lock, and waits for as long as another process holds it.
    pub(crate) fn acquire(venv: &Venv, reporter: &StepReporter) -> Result<Self> {
        let path = venv.lock_file();
        files::create_dir(&venv.state_dir())?;
        let ignore_file = venv.state_dir().join(".gitignore");
        if venv.is_in_project() && !ignore_file.exists() {
            // The venv gets such a file of its own, but a run may fail before that.
            let _ = std::fs::write(ignore_file, "*\n");
        }
        let mut at_once = FlockOperation::NonBlockingLockExclusive;
        let mut waiting = FlockOperation::LockExclusive;
        let file = match File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
        {
            Ok(file) => file,
            Err(cause) => {
                // Someone who may only read the venv can still check it, under a shared lock.
                at_once = FlockOperation::NonBlockingLockShared;
                waiting = FlockOperation::LockShared;
                File::open(&path).map_err(|_| Error::io("write", &path, &cause))?
            }
        };

        match fcntl_lock(&file, at_once) {
            Ok(()) => {}
            Err(Errno::AGAIN | Errno::ACCESS) => {
                reporter.send(Event::Waiting {
                    holder: &describe_holder(&file),
                });
                rustix::io::retry_on_intr(|| fcntl_lock(&file, waiting))
                    .map_err(|cause| Error::io("lock", &path, &cause.into()))?;
            }
            Err(_) => reporter.send(Event::Warning(
                "this file system has no locks: run one `up` at a time on this venv",
            )),
        }
        Ok(Self { _file: file })
    }
}

fn describe_holder(file: &File) -> String {
    let Some(pid) = holder_pid(file) else {
        return "a process on another machine or in another container".into();
    };
    match fs::read_to_string(format!("/proc/{pid}/cmdline")) {
        Ok(command) => format!(
            "process {pid} ({})",
            redact(command.replace('\0', " ").trim())
        ),
        Err(_) => format!("process {pid}"),
    }
}

fn holder_pid(file: &File) -> Option<i32> {
    let held = fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()??;
    let pid = held.pid?.as_raw_nonzero().get();
    if pid > 0 { Some(pid) } else { None }
}
