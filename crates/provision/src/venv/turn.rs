//! One `up` at a time for each venv. uv's own lock gives up after a while and goes on.

use std::fs::File;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use torchup_base::{Error, IoContext, Result, files};

use crate::{Event, Venv};

/// A POSIX lock: it works over NFS, names its holder, and ends with the process.
pub(crate) struct Turn {
    _file: File,
}

impl Turn {
    fn path(venv: &Venv) -> PathBuf {
        venv.state().join("lock")
    }

    pub(crate) fn exists(venv: &Venv) -> bool {
        Self::path(venv).is_file()
    }

    pub(crate) fn acquire(venv: &Venv, events: &dyn Fn(Event)) -> Result<Self> {
        let path = Self::path(venv);
        files::create_dir(&venv.state())?;
        let (file, at_once, waiting) = match File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
        {
            Ok(file) => (
                file,
                FlockOperation::NonBlockingLockExclusive,
                FlockOperation::LockExclusive,
            ),
            // Someone who may only read the venv can still check it.
            Err(cause) => (
                File::open(&path)
                    .map_err(|_| cause)
                    .or_could_not("write", &path)?,
                FlockOperation::NonBlockingLockShared,
                FlockOperation::LockShared,
            ),
        };
        match fcntl_lock(&file, at_once) {
            Ok(()) => {}
            Err(Errno::AGAIN | Errno::ACCESS) => {
                events(Event::Waiting {
                    holder: &holder(&file),
                });
                rustix::io::retry_on_intr(|| fcntl_lock(&file, waiting))
                    .map_err(|cause| Error::io("lock", &path, &cause.into()))?;
            }
            Err(_) => events(Event::Warning(
                "this file system has no locks: run one `up` at a time on this venv",
            )),
        }
        Ok(Self { _file: file })
    }
}

fn holder(file: &File) -> String {
    let held = fcntl_getlk(file, &Flock::from(FlockType::WriteLock))
        .ok()
        .flatten();
    let Some(pid) = held
        .and_then(|lock| lock.pid)
        .map(|pid| pid.as_raw_nonzero())
        .filter(|pid| pid.is_positive())
    else {
        return "a process on another machine or in another container".into();
    };
    match std::fs::read_to_string(format!("/proc/{pid}/cmdline")) {
        Ok(command) => format!(
            "process {pid} ({})",
            torchup_base::redact(command.replace('\0', " ").trim())
        ),
        Err(_) => format!("process {pid}"),
    }
}
