//! Ends every child when torchup is told to stop.
//!
//! Each step can be cut off at any point and finished by the next run, so there is nothing to unwind.

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};

use crate::descendants;

/// After an interrupt the children have this long to handle SIGTERM. A person is waiting.
const INTERRUPT_GRACE: Duration = Duration::from_millis(200);

static RUNNING_GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// Locks the list of the running children, each of which leads a process group.
pub(crate) fn running_groups() -> MutexGuard<'static, Vec<u32>> {
    RUNNING_GROUPS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

pub fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok()?)
}

/// Sends a signal to the process group that `leader` leads.
pub fn signal_group(leader: u32, signal: Signal) {
    if let Some(group) = to_pid(leader) {
        // This fails when the group is gone already, which is what the caller is after.
        let _ = kill_process_group(group, signal);
    }
}

/// Asks a group to end. A stopped process handles SIGTERM only once it is continued.
pub(crate) fn terminate_group(leader: u32) {
    signal_group(leader, Signal::TERM);
    signal_group(leader, Signal::CONT);
}

/// Has the kernel kill the child when the thread that starts it ends, even by SIGKILL.
#[cfg(target_os = "linux")]
pub fn end_with_this_process(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    // SAFETY: the closure only makes a system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(())
        });
    }
}

/// Does nothing, because only Linux can kill a child when its parent dies.
#[cfg(not(target_os = "linux"))]
pub fn end_with_this_process(_command: &mut Command) {}

/// Handles Ctrl-C, a hang-up, SIGQUIT and SIGTERM: ends the children, calls `report` with the
/// signal's name, and dies of the same signal.
pub fn on_interrupt(report: impl FnOnce(&str) + Send + 'static) {
    // Under `nohup` SIGHUP is ignored, and must stay so.
    let handled = [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    // Without a handler a signal still ends torchup, so the work can go on.
    let Ok(mut signals) = Signals::new(handled) else {
        return;
    };
    thread::spawn(move || {
        let Some(signal) = signals.forever().next() else {
            return;
        };
        // The lock is held until the process dies, so that no child starts and no killed child is
        // reported as a failure.
        let groups = running_groups();
        end_groups(&groups);
        report(&name(signal));
        // This fails only for an unknown signal.
        let _ = emulate_default_handler(signal);
    });
}

/// Ends this process as Ctrl-C does, which tells a shell to stop the loop that it may be in.
pub fn die_of_interrupt() {
    // This fails only for an unknown signal.
    let _ = emulate_default_handler(SIGINT);
}

fn end_groups(leaders: &[u32]) {
    if leaders.is_empty() {
        return;
    }
    let mut groups = leaders.to_vec();
    for &leader in leaders {
        groups.extend(descendants::other_groups(leader));
    }
    // ninja gives each compiler a process group of its own. Where those cannot be seen, they end
    // only if ninja gets to run its handler.
    for &leader in &groups {
        terminate_group(leader);
    }
    thread::sleep(INTERRUPT_GRACE);
    for &leader in &groups {
        signal_group(leader, Signal::KILL);
    }
}

/// Returns a name such as "SIGTERM".
pub(crate) fn name(signal: i32) -> String {
    match signal_name(signal) {
        Some(name) => name.to_owned(),
        None => format!("signal {signal}"),
    }
}

/// Says whether this process ignores a signal, as it does with SIGHUP under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with a null new action, sigaction only fills in `current`, for which all zeroes is a
    // valid value.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Stops this process as Ctrl-Z would without a handler, and returns when it is continued.
///
/// SIGSTOP would not do. It also stops a process that no shell looks after, as under `ssh -t`, and
/// nobody would continue that one.
pub fn suspend() {
    // SAFETY: all zeroes is a valid action, and stands for the default one. The action that is put
    // back is the one that the kernel has just returned.
    unsafe {
        let default: libc::sigaction = std::mem::zeroed();
        let mut handler: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGTSTP, &default, &mut handler) == 0 {
            libc::raise(libc::SIGTSTP);
            libc::sigaction(libc::SIGTSTP, &handler, std::ptr::null_mut());
        }
    }
}
