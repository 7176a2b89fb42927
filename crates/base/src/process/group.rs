//! The process group of a child, which holds the child and all that it starts.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, test_kill_process_group};

use crate::signals;

/// Makes the command start a session of its own, and die if this process is killed.
pub(super) fn isolate(command: &mut Command) {
    // SAFETY: the closure only makes a system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // This fails only for a process that leads a group already. That is the case when a
            // command is run again, because it then has this closure twice.
            let _ = rustix::process::setsid();
            Ok(())
        });
    }
    signals::end_with_this_process(command);
}

/// A process group that an interrupt would end. Dropping it kills what is left in it.
pub(super) struct ProcessGroup {
    leader: u32,
    /// The kernel may give the number of an ended group to another, so it gets no more signals.
    has_ended: bool,
}

impl ProcessGroup {
    /// Calls `spawn`, which starts an isolated command and returns a handle and the child's pid.
    pub(super) fn start<T>(spawn: impl FnOnce() -> io::Result<(T, u32)>) -> io::Result<(T, Self)> {
        // The lock is held across the spawn, so that an interrupt cannot miss the new child.
        let mut running = signals::running_groups();
        let (handle, leader) = spawn()?;
        running.push(leader);
        let group = Self {
            leader,
            has_ended: false,
        };
        Ok((handle, group))
    }

    pub(super) fn leader(&self) -> u32 {
        self.leader
    }

    pub(super) fn terminate(&self) {
        if !self.has_ended {
            signals::terminate_group(self.leader);
        }
    }

    pub(super) fn kill(&mut self) {
        if !self.has_ended {
            signals::signal_group(self.leader, Signal::KILL);
            self.has_ended = true;
        }
    }

    /// Says whether any process in the group is still running.
    pub(super) fn is_alive(&self) -> bool {
        let Some(group) = signals::to_pid(self.leader) else {
            return false;
        };
        test_kill_process_group(group).is_ok() && !has_only_zombies(group)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // During an interrupt this blocks until the process dies. So the caller never gets to
        // report the killed child as a failure, and the child keeps its grace.
        let mut running = signals::running_groups();
        self.kill();
        if let Some(index) = running.iter().position(|&leader| leader == self.leader) {
            running.swap_remove(index);
        }
    }
}

/// The first process of many containers reaps no orphans, so they stay in their group as zombies.
/// Waiting for those would cost the whole grace. Without `/proc` the answer is no.
fn has_only_zombies(group: Pid) -> bool {
    let Ok(entries) = std::fs::read_dir("/proc") else {
        return false;
    };
    let mut found_zombie = false;
    for entry in entries.flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse::<libc::pid_t>() else {
            continue;
        };
        // rustix's wrapper is avoided, since it does not expect the group 0 of a kernel thread.
        // SAFETY: getpgid takes any number, and touches no memory.
        if unsafe { libc::getpgid(pid) } != group.as_raw_pid() {
            continue;
        }
        if !is_zombie(pid) {
            return false;
        }
        found_zombie = true;
    }
    found_zombie
}

fn is_zombie(pid: libc::pid_t) -> bool {
    let Ok(stat) = std::fs::read(format!("/proc/{pid}/stat")) else {
        return false;
    };
    // The state follows the program's name, which is in parentheses and may contain any.
    match String::from_utf8_lossy(&stat).rsplit_once(") ") {
        Some((_, fields)) => fields.starts_with('Z'),
        None => false,
    }
}
