//! A command that outlives its connection.
//!
//! A keeper process runs the command, and appends its frames to a file. An agent follows that file
//! from its start, so a later agent can show all that the user has missed. The keeper holds a lock
//! for as long as it lives, which tells a running job from an abandoned one, even after a reboot.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use rustix::process::Signal;
use torchup_base::signals::signal_group;
use torchup_base::{Error, ErrorKind, IoContext, Result, Settings, cache, digest, files};
use torchup_host::resources::host_name;

use super::channel::{Inbox, interrupted, write_frame};
use super::command::{RunningCommand, SERVE_FLAG, torchup_in_new_session};
use crate::ssh::frames::{Decoder, encode};
use crate::ssh::protocol::{Ending, FromAgent, FromClient, Invocation, Lifetime, Request};

pub(super) const KEEPER_ROLE: &str = "keep";
const FOLLOW_INTERVAL: Duration = Duration::from_millis(10);

const LOCK_FILE: &str = "lock";
/// This folder holds the files below, and is made anew for each run.
const RUN_FOLDER: &str = "run";
const OUTPUT_FILE: &str = "output";
const PID_FILE: &str = "pid";
/// This holds a hash of the files and the variables that the run was started with.
const INPUTS_FILE: &str = "inputs";
/// These variables differ between terminals, and change only how the output looks.
const DISPLAY_VARIABLES: [&str; 2] = ["NO_COLOR", "TERM"];

pub(super) struct Job {
    lock: PathBuf,
    run: PathBuf,
    inputs: String,
}

impl Job {
    /// Returns the job of every request with the same command line.
    pub(super) fn new(request: &Request, settings: &Settings) -> Result<Self> {
        let invocation = &request.invocation;
        // Several machines can share one home folder.
        let machine = host_name();
        let mut words = vec![
            machine.as_bytes(),
            request.destination.as_bytes(),
            invocation.command.as_bytes(),
            invocation.folder.as_os_str().as_encoded_bytes(),
        ];
        for argument in &invocation.arguments {
            if argument != "--verbose" {
                words.push(argument.as_encoded_bytes());
            }
        }
        let jobs = settings.cache_dir().join(cache::SSH_PART);
        let folder = jobs.join(digest::key(words));
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .or_could_not("create", &folder)?;
        Ok(Self {
            lock: folder.join(LOCK_FILE),
            run: folder.join(RUN_FOLDER),
            inputs: hash_inputs(request),
        })
    }

    pub(super) fn is_running(&self) -> bool {
        match File::open(&self.lock) {
            Ok(lock) => matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
            Err(_) => false,
        }
    }

    /// Says whether the last run was started with the same inputs as this request has.
    pub(super) fn has_same_inputs(&self) -> bool {
        fs::read_to_string(self.run.join(INPUTS_FILE)).is_ok_and(|inputs| inputs == self.inputs)
    }

    /// Returns how long ago a run has ended by itself, if no client has received its result.
    pub(super) fn age_of_unreceived_result(&self) -> Option<Duration> {
        let mut output = File::open(self.run.join(OUTPUT_FILE)).ok()?;
        let ended = output.metadata().ok()?.modified().ok()?;
        let mut decoder = Decoder::default();
        while let Ok(Some(frame)) = decoder.read_frame(&mut output) {
            if let FromAgent::Finished(ending) = frame.message
                && ending.exit < 128
            {
                // A file server's clock can be ahead of this machine's.
                return Some(ended.elapsed().unwrap_or_default());
            }
        }
        None
    }

    pub(super) fn start(&self, invocation: &Invocation) -> Result<()> {
        let lock = File::create(&self.lock).or_could_not("write", &self.lock)?;
        lock.lock().or_could_not("lock", &self.lock)?;
        files::remove(&self.run)?;
        files::create_dir(&self.run)?;
        self.start_keeper(invocation, lock)
            .or_could_not("start the command in", &self.run)
    }

    fn start_keeper(&self, invocation: &Invocation, lock: File) -> io::Result<()> {
        fs::write(self.run.join(INPUTS_FILE), &self.inputs)?;
        File::create(self.run.join(OUTPUT_FILE))?;
        // The keeper inherits the lock as its standard output, so the lock is never free in between.
        let mut keeper = torchup_in_new_session()?
            .args([SERVE_FLAG, KEEPER_ROLE])
            .stdin(Stdio::piped())
            .stdout(lock)
            .stderr(Stdio::null())
            .spawn()?;
        if let Some(mut stdin) = keeper.stdin.take() {
            stdin.write_all(&serde_json::to_vec(&(&self.run, invocation))?)?;
        }
        Ok(())
    }

    /// Sends the run's output to the client, from its start, and returns how the run ended.
    pub(super) fn follow(&self, inbox: &Inbox) -> Result<Ending> {
        let path = self.run.join(OUTPUT_FILE);
        let mut output = File::open(&path).or_could_not("read", &path)?;
        let mut decoder = Decoder::default();
        let mut watch = Watch::new(self, inbox);
        loop {
            // This is asked first, so that the last frames are read before the keeper is missed.
            let is_running = self.is_running();
            while let Some(frame) = decoder
                .read_frame(&mut output)
                .or_could_not("read", &path)?
            {
                match frame.message {
                    FromAgent::Finished(ending) => return Ok(ending),
                    message => {
                        write_frame(&message, &frame.data).or_could_not("send", &path)?;
                    }
                }
            }
            if !is_running {
                return Err(Error::new(
                    ErrorKind::StepFailed,
                    "the command ended without a result: it was killed, or the disk is full",
                    "run the same command again",
                ));
            }
            watch.pause()?;
        }
    }

    /// Waits for the run to end, without showing it. Ctrl-C ends both the run and the wait.
    pub(super) fn wait(&self, inbox: &Inbox) -> Result<()> {
        let mut watch = Watch::new(self, inbox);
        while self.is_running() {
            watch.pause()?;
        }
        if watch.was_interrupted {
            return Err(interrupted());
        }
        Ok(())
    }

    pub(super) fn forget_run(&self) -> Result<()> {
        files::remove(&self.run)
    }
}

/// Returns a hash of what decides a run's result, apart from its command line.
fn hash_inputs(request: &Request) -> String {
    let mut words = Vec::new();
    for (name, value) in &request.invocation.variables {
        if !DISPLAY_VARIABLES.contains(&name.as_str()) {
            words.extend([name.as_bytes(), value.as_encoded_bytes()]);
        }
    }
    // A benchmark runs none of the user's files, so an edit to them must not cost its result.
    if request.lifetime != Lifetime::KeepsResult {
        for file in &request.files {
            words.push(file.stamp.as_bytes());
        }
    }
    digest::key(words)
}

/// Passes the user's Ctrl-C on to a job.
struct Watch<'a> {
    job: &'a Job,
    inbox: &'a Inbox,
    was_interrupted: bool,
    has_signalled: bool,
}

impl<'a> Watch<'a> {
    fn new(job: &'a Job, inbox: &'a Inbox) -> Self {
        Self {
            job,
            inbox,
            was_interrupted: false,
            has_signalled: false,
        }
    }

    /// Waits for a moment. Fails if the client has gone, which leaves the job running.
    fn pause(&mut self) -> Result<()> {
        match self.inbox.recv_timeout(FOLLOW_INTERVAL) {
            Ok(frame) if matches!(frame.message, FromClient::Interrupt) => {
                self.was_interrupted = true;
            }
            Err(RecvTimeoutError::Disconnected) => return Err(interrupted()),
            _ => {}
        }
        // A keeper that has only just started has not written the pid yet.
        if self.was_interrupted
            && !self.has_signalled
            && let Ok(pid) = fs::read_to_string(self.job.run.join(PID_FILE))
            && let Ok(pid) = pid.parse()
        {
            signal_group(pid, Signal::INT);
            self.has_signalled = true;
        }
        Ok(())
    }
}

/// Plays the keeper, which is told on its standard input what to run.
pub(super) fn keep() -> io::Result<()> {
    let (run, invocation): (PathBuf, Invocation) = serde_json::from_reader(io::stdin())?;
    let mut output = File::options().append(true).open(run.join(OUTPUT_FILE))?;
    let ending = run_command(&invocation, &run, &mut output)?;
    output.write_all(&encode(&FromAgent::Finished(ending), &[])?)
}

fn run_command(invocation: &Invocation, run: &Path, output: &mut File) -> io::Result<Ending> {
    let command = RunningCommand::start(invocation, run, Stdio::null())?;
    fs::write(run.join(PID_FILE), command.pid().to_string())?;
    command.finish(|message, data| {
        // The command must not stop because its output cannot be kept.
        if let Ok(frame) = encode(message, data) {
            let _ = output.write_all(&frame);
        }
    })
}
