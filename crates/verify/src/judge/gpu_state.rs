//! Reads from the driver's report what could make a healthy GPU slow.

use torchup_base::text::{human_bytes, some_of};
use torchup_host::GpuState;

/// A GPU with more memory in use than this has other users.
const IDLE_MIB: u64 = 1500;
/// A fifth of that is enough if the GPU is also busier than this.
const IDLE_PERCENT: u64 = 10;
/// A power limit below this share of the default counts as a cap.
const POWER_CAPPED_BELOW: f64 = 0.95;

/// Describes the other processes on a GPU, if there are any.
pub(super) fn describe_other_users(state: &GpuState) -> Option<String> {
    if !state.processes.is_empty() {
        let names = state
            .processes
            .iter()
            .map(|process| format!("{} {}", process.name, process.pid));
        return Some(format!("other processes ({})", some_of(names, 3, ", ")));
    }
    // Inside a container other processes are not listed, but their memory and their load show.
    let used_mib = state.memory_used_mib?;
    let is_busy = state
        .busy_percent
        .is_some_and(|percent| percent > IDLE_PERCENT);
    if used_mib > IDLE_MIB || (is_busy && used_mib > IDLE_MIB / 5) {
        let used = human_bytes(used_mib << 20);
        return Some(format!("other processes, which hold {used}"));
    }
    None
}

/// Describes a GPU's power cap, if it has one.
pub(super) fn describe_power_cap(state: &GpuState) -> Option<String> {
    let limit = state.power_limit_watts?;
    let default = state.default_power_limit_watts?;
    if limit < default * POWER_CAPPED_BELOW {
        return Some(format!(
            "a power cap of {limit:.0} W, down from {default:.0} W"
        ));
    }
    None
}
