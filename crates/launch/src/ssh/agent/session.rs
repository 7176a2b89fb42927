//! Serves one client: takes its files, runs its command, and reports the result.

use std::io::{self, Write};
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use torchup_base::signals::signal_group;
use torchup_base::text::count;
use torchup_base::{IoContext, Result, Scratch, Settings};

use super::channel::{Inbox, open_inbox, receive, report, send, unexpected_message, write_frame};
use super::command::RunningCommand;
use super::job::Job;
use super::mirror::Mirror;
use super::transfer::take_files;
use crate::ssh::protocol::{FromAgent, FromClient, Invocation, Lifetime};

/// Whoever repeats a command after this long has forgotten the earlier run, and wants a new one.
const MAX_RESULT_AGE: Duration = Duration::from_secs(24 * 3600);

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
    if !job.is_running() {
        if lifetime == Lifetime::KeepsResult
            && job.has_same_inputs()
            && let Some(age) = job.age_of_unreceived_result()
            && age < MAX_RESULT_AGE
        {
            report(&format!(
                "This command finished {} ago, while you were disconnected. Here is its output. \
                 Run it once more for a new result.",
                count((age.as_secs() / 60) as usize, "minute")
            ))?;
            return Ok(true);
        }
        return Ok(false);
    }
    if job.has_same_inputs() {
        report("This command is already running. Attaching to it.")?;
        return Ok(true);
    }
    // That run's result would not be about what the user has asked for now.
    report(
        "This command is still running with your earlier files or variables. Waiting for it to end.",
    )?;
    job.wait(inbox)?;
    Ok(false)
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
            FromClient::Interrupt => signal_group(pid, Signal::INT),
            FromClient::Received => return,
            _ => {}
        }
    }
    signal_group(pid, Signal::HUP);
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
