//! Serves one client: takes its files, runs its command, and reports the result.

use std::io::{self, Write};
use std::path::Path;
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use rustix::process::Signal;
use torchup_base::text::{count, some_of};
use torchup_base::{Error, ErrorKind, IoContext, Result, Scratch, Settings, files};

use super::channel::{Inbox, open_inbox, receive, send, write_frame};
use super::command::{RunningCommand, signal_command};
use super::job::Job;
use super::mirror::{Mirror, Outcome};
use crate::ssh::protocol::{FromAgent, FromClient, Invocation, Lifetime, Request};

const MAX_NAMED_FILES: usize = 5;

pub(super) fn serve(settings: &Settings) -> io::Result<()> {
    match serve_request(settings) {
        Ok(()) => Ok(()),
        Err(error) => {
            let failure = FromAgent::Failed {
                kind: error.kind.clone(),
                message: error.message.clone(),
                fix: error.fix.clone(),
            };
            write_frame(&failure, &[])
        }
    }
}

fn serve_request(settings: &Settings) -> Result<()> {
    let inbox = open_inbox();
    let root = Mirror::root(settings);
    send(&FromAgent::Hello {
        sources: Mirror::sources(&root),
        root: root.clone(),
    })?;
    let FromClient::Request(request) = receive(&inbox)?.message else {
        return Err(unexpected_message());
    };
    if request.lifetime == Lifetime::EndsWithConnection {
        take_files(&root, &request, &inbox)?;
        return run_while_connected(&request.invocation, inbox, settings);
    }

    let job = Job::new(&request, settings)?;
    if !attach_to_earlier_run(&job, request.lifetime, &inbox)? {
        take_files(&root, &request, &inbox)?;
        job.start(&request.invocation)?;
    }
    send(&FromAgent::Finished(job.follow(&inbox)?))?;
    for frame in inbox {
        if let FromClient::Received = frame.message {
            return job.forget_run();
        }
    }
    Ok(())
}

/// Says whether an earlier run of the same command answers this request.
fn attach_to_earlier_run(job: &Job, lifetime: Lifetime, inbox: &Inbox) -> Result<bool> {
    let keeps_result = lifetime == Lifetime::KeepsResult;
    if !job.is_running() {
        let has_result = keeps_result && job.has_unreceived_result();
        if has_result {
            report("This command finished while you were disconnected. Here is its output.")?;
        }
        return Ok(has_result);
    }
    if keeps_result || job.has_same_inputs() {
        report("This command is already running. Attaching to it.")?;
        return Ok(true);
    }
    // That run's verdict would be about the old files.
    report("This command is still running with your earlier files. Waiting for it to end.")?;
    job.wait(inbox)?;
    Ok(false)
}

fn report(text: &str) -> Result<()> {
    send(&FromAgent::Status(text.into()))
}

fn unexpected_message() -> Error {
    Error::new(
        ErrorKind::StepFailed,
        "the two copies of torchup do not understand each other",
        "use the same release here and in TORCHUP_RELEASE",
    )
}

/// Brings the copies of the client's files up to date. Fails if one has changed on both sides.
fn take_files(root: &Path, request: &Request, inbox: &Inbox) -> Result<()> {
    let mut mirror = Mirror::open(root)?;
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
                "{} changed both here and on that machine, where nothing was overwritten: {}",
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

fn receive_files(mirror: &mut Mirror, request: &Request, inbox: &Inbox) -> Result<()> {
    mirror.create_folders(&request.folders)?;
    send(&FromAgent::Wanted {
        files: mirror.wanted(&request.files)?,
        unlisted: mirror.unlisted(request),
    })?;
    loop {
        match receive(inbox)?.message {
            FromClient::File(index) if index < request.files.len() => {
                mirror.receive(&request.files[index], || next_chunk(inbox))?;
            }
            FromClient::Start { deleted } => {
                if let Some((moved, folder)) = mirror.set_aside(&deleted)? {
                    report(&format!(
                        "Moved {} that you have deleted to {}.",
                        count(moved, "file"),
                        folder.display()
                    ))?;
                }
                return Ok(());
            }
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

fn run_while_connected(invocation: &Invocation, inbox: Inbox, settings: &Settings) -> Result<()> {
    // The folder is in the cache, which a container can write to as well.
    let scratch = Scratch::new(settings)?;
    let mut command = RunningCommand::start(invocation, scratch.path(), Stdio::piped())
        .or_could_not("start the command in", &invocation.folder)?;
    let pid = command.pid();
    let input = command.take_stdin().map(feed_in_background);
    thread::spawn(move || obey_client(&inbox, pid, input));
    let ending = command
        .finish(|message, data| {
            // `obey_client` notices a dropped connection, and ends the command.
            let _ = write_frame(message, data);
        })
        .or_could_not("follow the command in", &invocation.folder)?;
    send(&FromAgent::Finished(ending))
}

fn obey_client(inbox: &Inbox, pid: u32, mut input: Option<Sender<Vec<u8>>>) {
    for frame in inbox {
        match frame.message {
            FromClient::Input => {
                // A command that has closed its input wants no more of it.
                if let Some(input) = &input {
                    let _ = input.send(frame.data);
                }
            }
            FromClient::InputEnd => input = None,
            FromClient::Interrupt => signal_command(pid, Signal::INT),
            FromClient::Received => return,
            _ => {}
        }
    }
    signal_command(pid, Signal::HUP);
}

/// Writes to the command's input on a thread of its own, so that Ctrl-C still gets through to a
/// command that does not read.
fn feed_in_background(mut stdin: ChildStdin) -> Sender<Vec<u8>> {
    let (sender, chunks) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || {
        for chunk in chunks {
            if stdin.write_all(&chunk).is_err() || send(&FromAgent::InputTaken).is_err() {
                break;
            }
        }
    });
    sender
}
