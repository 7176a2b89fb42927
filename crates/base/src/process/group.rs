//! The process group of a child, which holds the child and all that it starts.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, test_kill_process_group};

use crate::{descendants, signals};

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

/// Makes the command the parent of each of its descendants whose own parent exits. So even a worker
/// that was started as a daemon is found and ended at the command's deadline.
#[cfg(target_os = "linux")]
pub fn adopt_orphans(command: &mut Command) {
    // SAFETY: the closure only makes system calls, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // A sandbox may refuse this, and the command is still worth running.
            let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
            Ok(())
        });
    }
}

/// Does nothing, because only Linux lets a process adopt orphans.
#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans(_command: &mut Command) {}

/// A process group that an interrupt would end. Dropping it kills what is left in it.
pub(super) struct ProcessGroup {
    leader: u32,
    /// The groups that its descendants have made, and that end together with it.
    other_groups: Vec<u32>,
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
            other_groups: Vec::new(),
            has_ended: false,
        };
        Ok((handle, group))
    }

    pub(super) fn leader(&self) -> u32 {
        self.leader
    }

    /// Has the descendants that have left the group end together with it. They can be found only
    /// while the child runs.
    pub(super) fn include_descendants(&mut self) {
        for group in descendants::other_groups(self.leader) {
            if !self.other_groups.contains(&group) {
                self.other_groups.push(group);
            }
        }
    }

    pub(super) fn terminate(&self) {
        if !self.has_ended {
            for leader in self.leaders() {
                signals::terminate_group(leader);
            }
        }
    }

    pub(super) fn kill(&mut self) {
        if !self.has_ended {
            for leader in self.leaders() {
                signals::signal_group(leader, Signal::KILL);
            }
            self.has_ended = true;
        }
    }

    /// Says whether any process in the group, or in an included one, is still running.
    pub(super) fn is_alive(&self) -> bool {
        self.leaders()
            .filter_map(signals::to_pid)
            .any(|group| test_kill_process_group(group).is_ok() && !has_only_zombies(group))
    }

    fn leaders(&self) -> impl Iterator<Item = u32> {
        std::iter::once(self.leader).chain(self.other_groups.iter().copied())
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
