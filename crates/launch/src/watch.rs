//! Runs a command whose errors go to a file or a pipe, and reads them on the way or afterwards.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;
use torchup_failures::{Diagnosis, Explainer};

use crate::relay::Relay;

/// Only the end of the output is explained, so that a long run costs nothing.
const TAIL_BYTES: usize = 4 << 20;

pub struct Ended {
    status: ExitStatus,
    /// Empty unless it failed.
    pub diagnosis: Diagnosis,
}

impl Ended {
    /// Ends this process as the command ended.
    pub fn imitate(self) -> ! {
        if let Some(signal) = self.status.signal() {
            // The command has left its own core.
            let none = rustix::process::Rlimit {
                current: Some(0),
                maximum: Some(0),
            };
            let _ = rustix::process::setrlimit(rustix::process::Resource::Core, none);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        std::process::exit(
            self.status
                .code()
                .or(self.status.signal().map(|signal| 128 + signal))
                .unwrap_or(1),
        )
    }
}

pub(crate) fn run(command: &mut Command, venv: &Path) -> io::Result<Ended> {
    let [output, errors] = [io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|stream| File::from(stream.try_clone_to_owned()?).metadata());
    let errors = errors?;
    // A file is left as it is, and read back. Anything else that is not a pipe, such as /dev/null, is left alone.
    let pipe = (errors.file_type().is_fifo() || errors.file_type().is_socket())
        .then(io::pipe)
        .transpose()?;
    let pipe = pipe.map(|(reader, writer)| {
        // Two streams that share a pipe must keep their order.
        if output.is_ok_and(|output| (output.dev(), output.ino()) == (errors.dev(), errors.ino())) {
            command.stdout(writer.try_clone()?);
        }
        command.stderr(writer);
        io::Result::Ok(reader)
    });
    let pipe = pipe.transpose()?;
    let (status, tail) = match (start(command)?, pipe) {
        (child, Some(pipe)) => pass_through(child, pipe)?,
        (mut child, None) => (child.wait()?, Vec::new()),
    };
    if status.success()
        || matches!(
            status.signal(),
            Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP)
        )
    {
        return Ok(Ended {
            status,
            diagnosis: Diagnosis::default(),
        });
    }
    let settings = torchup_base::Settings::of_process();
    let host = std::cell::LazyCell::new(|| torchup_host::detect(settings));
    let mut explainer = Explainer::new();
    explainer.feed(&if errors.is_file() {
        read_back(errors.len()).unwrap_or_default()
    } else {
        tail
    });
    Ok(Ended {
        status,
        diagnosis: explainer.finish(settings, Some(venv), &|| &host),
    })
}

fn start(command: &mut Command) -> io::Result<Child> {
    torchup_base::signals::end_with_this_process(command);
    let relay = Relay::new()?;
    let child = command.spawn()?;
    // Closes this process's end of the pipe.
    command.stdout(Stdio::inherit()).stderr(Stdio::inherit());
    relay.pass_on_to(Pid::from_child(&child));
    Ok(child)
}

fn pass_through(mut child: Child, mut pipe: PipeReader) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (has_ended, while_running) = io::pipe()?;
    let waiter = std::thread::spawn(move || (child.wait(), drop(while_running)).0);
    let (mut buffer, mut tail) = (vec![0; 64 << 10], Vec::new());
    loop {
        let mut ready = [
            PollFd::new(&pipe, PollFlags::IN),
            PollFd::new(&has_ended, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        let [has_output, is_over] = ready.map(|one| !one.revents().is_empty());
        let read = if has_output {
            pipe.read(&mut buffer)?
        } else {
            0
        };
        // Where the reader has gone, closing the pipe lets the command learn that too.
        if (has_output && read == 0) || io::stderr().write_all(&buffer[..read]).is_err() {
            drop(pipe);
            break;
        }
        tail.extend_from_slice(&buffer[..read]);
        if tail.len() > 2 * TAIL_BYTES {
            tail.drain(..TAIL_BYTES);
        }
        // One read takes all that a pipe holds. What the command has left running keeps its way out.
        if is_over {
            let mut ready = [PollFd::new(&pipe, PollFlags::IN)];
            poll(&mut ready, Some(&Default::default()))?;
            if !ready[0].revents().contains(PollFlags::HUP) {
                let _ = Command::new("cat").stdin(pipe).stdout(io::stderr()).spawn();
                break;
            }
        }
    }
    Ok((
        waiter
            .join()
            .map_err(|_| io::Error::other("could not wait"))??,
        tail,
    ))
}

/// What has been added to the file behind stderr since it had `start` bytes.
fn read_back(start: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut tail) = (File::open("/dev/stderr")?, Vec::new());
    file.seek(SeekFrom::Start(
        start.max(file.metadata()?.len().saturating_sub(TAIL_BYTES as u64)),
    ))?;
    file.take(2 * TAIL_BYTES as u64)
        .read_to_end(&mut tail)
        .map(|_| tail)
}
