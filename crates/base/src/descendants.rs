//! Finds the process groups that a child's descendants have made for themselves.
//!
//! A launcher such as `torchrun` gives each worker a session of its own. A signal to the child's
//! group misses those workers, and they would stay on the GPUs.

use std::fs;

struct Process {
    pid: u32,
    parent: u32,
    group: u32,
    session: u32,
}

/// Returns the groups, other than its own, of all that descends from the session of `leader`.
/// Without `/proc` there are none.
pub(crate) fn other_groups(leader: u32) -> Vec<u32> {
    let (mut family, mut strangers): (Vec<Process>, Vec<Process>) = all_processes()
        .into_iter()
        .partition(|process| process.session == leader);
    let mut groups = Vec::new();
    while let Some(member) = family.pop() {
        if member.group != leader && !groups.contains(&member.group) {
            groups.push(member.group);
        }
        family.extend(strangers.extract_if(.., |process| process.parent == member.pid));
    }
    groups
}

fn all_processes() -> Vec<Process> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    let mut processes = Vec::new();
    for entry in entries.flatten() {
        if let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && let Some(process) = read_process(pid)
        {
            processes.push(process);
        }
    }
    processes
}

fn read_process(pid: u32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The program's name is in parentheses and may contain any. The state follows it.
    let (_, fields) = stat.rsplit_once(") ")?;
    let mut numbers = fields.split(' ').skip(1).map(str::parse);
    Some(Process {
        pid,
        parent: numbers.next()?.ok()?,
        group: numbers.next()?.ok()?,
        session: numbers.next()?.ok()?,
    })
}
