//! Ends every child when torchup is told to stop.
//!
//! Each step can be cut off at any point and finished by the next run, so there is nothing to unwind.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};

static GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// The process groups of the running children.
pub(crate) fn groups() -> MutexGuard<'static, Vec<u32>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn signal_group(leader: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(leader).ok().and_then(Pid::from_raw) {
        let _ = kill_process_group(pid, signal);
    }
}

/// Ends a child whose work has lost its point, with all that it has started.
pub fn end_child(pid: u32) {
    signal_group(pid, Signal::KILL);
}

/// Has the kernel kill the child if this process is killed. Only Linux can.
pub fn end_with_this_process(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure only makes a system call, which is safe between fork and exec.
    unsafe {
        use std::os::unix::process::CommandExt;
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        });
    }
    #[cfg(not(target_os = "linux"))]
    let _ = command;
}

/// On Ctrl-C, a hang-up or SIGTERM: ends the children, calls `last_words`, and dies of the same signal.
pub fn on_interrupt(last_words: impl FnOnce(&str) + Send + 'static) {
    // Under `nohup` SIGHUP is ignored, and must stay so.
    let wanted = [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    let Ok(mut signals) = Signals::new(wanted) else {
        return;
    };
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            // Held until the end, so that no child starts and no killed child is reported as a failure.
            let groups = groups();
            // ninja gives each compiler a process group of its own, and ends them only if it gets to run its handler.
            groups
                .iter()
                .for_each(|&leader| signal_group(leader, Signal::TERM));
            std::thread::sleep(std::time::Duration::from_millis(if groups.is_empty() {
                0
            } else {
                200
            }));
            groups
                .iter()
                .for_each(|&leader| signal_group(leader, Signal::KILL));
            last_words(&name(signal));
            let _ = emulate_default_handler(signal);
        }
    });
}

pub(crate) fn name(signal: i32) -> String {
    signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with a null new action, sigaction only fills in `current`, for which all zeroes is a valid value.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
