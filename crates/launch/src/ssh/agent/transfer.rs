//! Takes the client's files off the connection, and into the [`Mirror`].

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use torchup_base::text::{count, some_of};
use torchup_base::{Error, ErrorKind, IoContext, Result, files};

use super::channel::{Inbox, interrupted, receive, report, send, unexpected_message};
use super::mirror::{Mirror, Outcome};
use crate::ssh::protocol::{FromAgent, FromClient, OWN_FOLDER, Request};

const MAX_NAMED_FILES: usize = 5;
const LOCK_INTERVAL: Duration = Duration::from_millis(20);
/// Machines that share a home folder wait briefly for each other, which is not worth a message.
const SILENT_LOCK_TRIES: u32 = 50;

/// Brings the copies of the client's files up to date. Fails if one has changed on both sides.
pub(super) fn take_files(root: &Path, request: &Request, inbox: &Inbox) -> Result<()> {
    // A request without files changes no copy, so it need not wait for another command's upload.
    let _lock = if request.files.is_empty() && request.folders.is_empty() {
        None
    } else {
        Some(lock_copies(root, inbox)?)
    };
    let mut mirror = Mirror::open(root);
    let received = receive_files(&mut mirror, request, inbox);
    // The files that did arrive must be known as ours, even if the connection has dropped.
    mirror.save()?;
    received?;

    let kept = mirror.paths_with(Outcome::ChangedHere);
    if !kept.is_empty() {
        send(&FromAgent::Warning(format!(
            "{} changed on that machine, and kept as changed: {}",
            count(kept.len(), "file"),
            some_of(&kept, MAX_NAMED_FILES, ", ")
        )))?;
    }
    let conflicts = mirror.paths_with(Outcome::ChangedOnBothSides);
    if !conflicts.is_empty() {
        return Err(Error::new(
            ErrorKind::FileConflict,
            format!(
                "{} changed both here and on that machine, whose version was kept: {}",
                count(conflicts.len(), "file"),
                some_of(&conflicts, MAX_NAMED_FILES, ", ")
            ),
            "copy that machine's version here with scp to keep it, or delete it there to use yours",
        ));
    }
    if let Some(source) = &request.source {
        mirror.remember(source)?;
    }
    files::create_dir(&request.invocation.folder)
}

/// Waits until no other agent is changing the copies. The lock lasts until the file is dropped.
fn lock_copies(root: &Path, inbox: &Inbox) -> Result<File> {
    let own = root.join(OWN_FOLDER);
    files::create_dir(&own)?;
    let lock = File::create(own.join("lock")).or_could_not("write into", &own)?;
    let mut tries = 0;
    // Where the file system has no locks, the folder is used without one.
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        tries += 1;
        if tries == SILENT_LOCK_TRIES {
            report("Another command is sending files to this machine. Waiting for it.")?;
        }
        // The client sends nothing now but Ctrl-C.
        match inbox.recv_timeout(LOCK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            _ => return Err(interrupted()),
        }
    }
    Ok(lock)
}

fn receive_files(mirror: &mut Mirror, request: &Request, inbox: &Inbox) -> Result<()> {
    send(&FromAgent::Wanted(mirror.wanted(request)?))?;
    loop {
        match receive(inbox)?.message {
            FromClient::Deleted(paths) => {
                if let Some((moved, folder)) = mirror.set_aside(&paths)? {
                    report(&format!(
                        "Moved {} that you have deleted to {}.",
                        count(moved, "file"),
                        folder.display()
                    ))?;
                }
            }
            FromClient::File(index) if index < request.files.len() => {
                mirror.receive(&request.files[index], || next_chunk(inbox))?;
            }
            FromClient::Start => return mirror.create_folders(&request.folders),
            _ => return Err(unexpected_message()),
        }
    }
}

/// Returns the next piece of the file that is being sent, or `None` at its end.
fn next_chunk(inbox: &Inbox) -> Result<Option<Vec<u8>>> {
    let frame = receive(inbox)?;
    match frame.message {
        FromClient::Data => Ok(Some(frame.data)),
        FromClient::FileEnd => Ok(None),
        _ => Err(unexpected_message()),
    }
}
