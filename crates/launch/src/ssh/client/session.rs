//! One machine's session, from connecting to the command's result.

use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, Receiver};
use tokio::time::timeout;
use torchup_base::{Error, Result};

use super::connection::{Connection, SshCommand};
use super::destination::Destination;
use super::event::{Event, Listener};
use super::failure::{Attempt, Failure, Stage};
use super::install::{Installer, Program, greet};
use super::interrupts::Interrupts;
use super::shipment::Shipment;
use super::task::Task;
use super::upload::Upload;
use crate::ssh::frames::CHUNK_BYTES;
use crate::ssh::protocol::{Ending, FromAgent, FromClient, Request, Source};

/// At most this many pieces of input are under way, so a command that does not read holds nothing up.
const INPUT_WINDOW: usize = 32;
/// This is the status of a program that SIGPIPE has ended.
const BROKEN_PIPE_EXIT: u8 = 141;
/// Two presses of Ctrl-C within this time stop the waiting. One that comes later is passed on like
/// the first, because a debugger takes any number of them.
const DOUBLE_PRESS_TIME: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    pub ssh: &'a SshCommand,
    pub destination: &'a Destination,
    pub program: &'a Program,
    pub task: &'a Task,
    /// The user's home folder on this machine.
    pub home: &'a Path,
    /// Takes the profiles and projects that the machine has been sent before, and returns the files to send now.
    pub choose_files: &'a dyn Fn(&[Source]) -> Result<Rc<Shipment>>,
    pub interrupts: &'a Interrupts,
    pub listener: Listener<'a>,
}

impl Session<'_> {
    /// Runs the task on the machine. An error means that the command has no exit status to report.
    pub async fn run(&self) -> Result<Ending> {
        let mut connection = Connection::open(self.ssh, self.destination)?;
        let mut stage = Stage::Connecting;
        let outcome = self.converse(&mut connection, &mut stage).await;
        let output = connection.close().await;
        outcome.map_err(|failure| failure.into_error(self.destination, stage, &output))
    }

    async fn converse(&self, connection: &mut Connection, stage: &mut Stage) -> Attempt<Ending> {
        let upload = self
            .until_interrupted(self.prepare(connection, stage))
            .await?;
        let request = Request {
            invocation: self.task.to_invocation(upload.root()),
            lifetime: self.task.lifetime,
            destination: self.destination.to_string(),
            files: upload.entries(),
            folders: upload.shipment().folders(),
            source: upload.shipment().source.clone(),
        };
        connection
            .send(&FromClient::Request(Box::new(request)), &[])
            .await?;
        // The agent may attach to a command that is running already.
        *stage = Stage::Running(self.task.lifetime);
        self.follow(connection, &upload, stage).await
    }

    /// Before the command starts, Ctrl-C only has to drop the connection.
    async fn until_interrupted<T>(&self, work: impl Future<Output = Attempt<T>>) -> Attempt<T> {
        tokio::select! {
            biased;
            () = self.interrupts.after(0) => Err(Failure::Interrupted),
            outcome = work => outcome,
        }
    }

    /// Starts the agent, and works out which files belong on its machine.
    async fn prepare(&self, connection: &mut Connection, stage: &mut Stage) -> Attempt<Upload> {
        let Ok(greeting) = timeout(self.ssh.deadline(), greet(connection, self.program)).await
        else {
            return Err(Failure::TimedOut);
        };
        let platform = greeting?;
        *stage = Stage::Preparing;
        if let Some(platform) = platform {
            let installer = Installer {
                connection,
                program: self.program,
                listener: self.listener,
            };
            installer.install(&platform).await?;
        }
        let FromAgent::Hello { root, sources } = connection.receive().await?.message else {
            return Err(Failure::Disconnected);
        };
        Ok(Upload::new((self.choose_files)(&sources)?, root, self.home))
    }

    /// Answers the agent, and passes on Ctrl-C and the input, until the command has ended.
    async fn follow(
        &self,
        connection: &mut Connection,
        upload: &Upload,
        stage: &mut Stage,
    ) -> Attempt<Ending> {
        let mut input = None;
        let mut input_under_way = 0;
        let mut interrupts_handled = 0;
        let mut last_interrupt: Option<Instant> = None;
        loop {
            // A write that fails is left to the next read, which may yet bring the result.
            let frame = tokio::select! {
                biased;
                () = self.interrupts.after(interrupts_handled) => {
                    if last_interrupt.is_some_and(|time| time.elapsed() < DOUBLE_PRESS_TIME) {
                        return Err(Failure::Interrupted);
                    }
                    last_interrupt = Some(Instant::now());
                    interrupts_handled += 1;
                    let _ = connection.send(&FromClient::Interrupt, &[]).await;
                    continue;
                }
                chunk = next_input(&mut input), if input_under_way < INPUT_WINDOW => {
                    input_under_way += 1;
                    let _ = match chunk {
                        Some(chunk) => connection.send(&FromClient::Input, &chunk).await,
                        None => connection.send(&FromClient::InputEnd, &[]).await,
                    };
                    continue;
                }
                frame = connection.receive() => frame?,
            };

            let event = match &frame.message {
                FromAgent::Status(text) => Event::Status(text),
                FromAgent::Warning(text) => Event::Warning(text),
                FromAgent::Stdout => Event::Stdout(&frame.data),
                FromAgent::Stderr => Event::Stderr(&frame.data),
                FromAgent::InputTaken => {
                    input_under_way -= 1;
                    continue;
                }
                FromAgent::Wanted(wanted) => {
                    *stage = Stage::Preparing;
                    let sending = upload.send(connection, wanted, self.listener);
                    match self.until_interrupted(sending).await {
                        // The agent has hung up, and its last message says why.
                        Err(Failure::Disconnected) => continue,
                        outcome => outcome?,
                    }
                    *stage = Stage::Running(self.task.lifetime);
                    if self.task.forwards_input {
                        input = Some(read_stdin_in_background());
                    } else {
                        let _ = connection.send(&FromClient::InputEnd, &[]).await;
                    }
                    continue;
                }
                FromAgent::Finished(ending) => {
                    let _ = connection.send(&FromClient::Received, &[]).await;
                    return Ok(ending.clone());
                }
                FromAgent::Failed { kind, message, fix } => {
                    return Err(Error::new(kind.clone(), message, fix).into());
                }
                FromAgent::Hello { .. } => return Err(Failure::Disconnected),
            };
            let is_heard = (self.listener)(event);
            // The user's own command ends when its reader does, as in `torchup run yes | head`.
            if !is_heard && self.task.ends_with_reader {
                return Ok(Ending {
                    exit: BROKEN_PIPE_EXIT,
                    result: None,
                    notebook_entry: None,
                });
            }
        }
    }
}

/// Returns the next piece of input, or `None` once at its end. After that it never returns.
async fn next_input(input: &mut Option<Receiver<Vec<u8>>>) -> Option<Vec<u8>> {
    let Some(receiver) = input else {
        return std::future::pending().await;
    };
    let chunk = receiver.recv().await;
    if chunk.is_none() {
        *input = None;
    }
    chunk
}

/// A read from a terminal cannot be cancelled, so it gets a thread that nothing waits for.
fn read_stdin_in_background() -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = io::stdin().read(&mut chunk) {
            if sender.blocking_send(chunk[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}
