//! Runs a [`Child`] from code that is not async.

use std::process::Command;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::error_kind::ErrorKind;
use crate::log::Log;
use crate::process::bounded_log::BoundedLog;
use crate::process::child::Child;
use crate::process::finished::Finished;
use crate::signals;
use crate::text::shell_word;

/// A watcher hears [`Activity::Quiet`] each time that this passes without a line.
const QUIET_INTERVAL: Duration = Duration::from_millis(250);

/// What a watcher hears while the child runs.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    Started {
        pid: u32,
    },
    /// The child has printed this line on either stream.
    Line(&'a str),
    /// The child has printed nothing for a quarter of a second.
    Quiet {
        pid: u32,
    },
}

/// Runs a future to its end on this thread, with timers, sockets and children available to it.
///
/// Runtimes do not nest, so the future must not call this function, [`run`] or [`run_logged`].
pub fn block_on<F: Future>(future: F) -> Result<F::Output> {
    Ok(new_runtime()?.block_on(future))
}

/// The runtime has no threads of its own. A child is killed when the thread that started it ends,
/// and the caller's thread is the one that is sure to outlive it.
fn new_runtime() -> Result<Runtime> {
    match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => Ok(runtime),
        Err(cause) => Err(Error::new(
            ErrorKind::Io,
            format!("could not prepare to run a program: {cause}"),
            "check the limit on open files with `ulimit -n`, then run the command again",
        )),
    }
}

/// Runs a command to its end or to its deadline, and tells `watch` what it does.
///
/// The result is an error only if the command cannot be started.
pub fn run(
    command: &mut Command,
    deadline: Option<Duration>,
    watch: &mut dyn FnMut(Activity),
) -> Result<Finished> {
    let runtime = new_runtime()?;
    let mut child = runtime.block_on(async { Child::spawn(command) })?;
    if let Some(deadline) = deadline {
        child.set_deadline(deadline);
    }
    let pid = child.pid();
    watch(Activity::Started { pid });
    // The watcher is called outside the runtime, so it may block or run a command of its own.
    loop {
        match runtime.block_on(async { timeout(QUIET_INTERVAL, child.next_line()).await }) {
            Ok(Some(line)) => watch(Activity::Line(&line)),
            Ok(None) => return Ok(runtime.block_on(child.finish())),
            Err(_elapsed) => watch(Activity::Quiet { pid }),
        }
    }
}

/// Does the same as [`run`], and writes the command line and the output to `log`. Of a huge
/// output, only the start and the end are written.
pub fn run_logged(
    command: &mut Command,
    deadline: Option<Duration>,
    log: &Log,
    watch: &mut dyn FnMut(Activity),
) -> Result<Finished> {
    log.line(&format!("$ {}", command_line(command)));
    let mut output = BoundedLog::new(log);
    let finished = run(command, deadline, &mut |activity| {
        if let Activity::Line(line) = activity {
            output.line(line);
        }
        watch(activity);
    })?;
    output.finish();
    if !finished.succeeded() {
        log.line(&format!("[{}]", finished.ending));
    }
    Ok(finished)
}

/// Lets a watcher end the child that it watches, with all that the child has started.
pub fn terminate(pid: u32) {
    signals::terminate_group(pid);
}

fn command_line(command: &Command) -> String {
    let mut words = vec![shell_word(command.get_program())];
    words.extend(command.get_args().map(shell_word));
    words.join(" ")
}
