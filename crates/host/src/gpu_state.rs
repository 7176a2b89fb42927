//! What the NVIDIA GPUs are doing at this moment, which can explain a low figure.

use std::thread;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::Settings;

use crate::nvidia_smi;

/// The state of one GPU. A field has no value if the driver does not report it.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct GpuState {
    pub uuid: String,
    pub memory_used_mib: Option<u64>,
    pub memory_free_mib: Option<u64>,
    pub busy_percent: Option<u64>,
    pub power_limit_watts: Option<f64>,
    pub default_power_limit_watts: Option<f64>,
    /// Whether the GPU is split into MIG instances.
    pub is_mig: bool,
    /// The number of corrected memory errors since the driver was loaded.
    pub ecc_corrected: Option<u64>,
    /// The number of uncorrected memory errors since the driver was loaded.
    pub ecc_uncorrected: Option<u64>,
    /// What is slowing the GPU down, such as "heat".
    pub throttling: Vec<&'static str>,
    /// The processes on the GPU. Inside most containers none is listed, whatever runs outside.
    pub processes: Vec<GpuProcess>,
}

/// A process that holds memory on a GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GpuProcess {
    pub pid: u32,
    /// The name of the program, without its folder or arguments.
    pub name: String,
    pub memory_mib: Option<u64>,
}

const FIELDS: &str = "uuid,memory.used,memory.free,utilization.gpu,power.limit,power.default_limit,mig.mode.current,\
    ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total";
/// Driver 535 renamed this field. The newer name comes first.
const THROTTLE_FIELDS: [&str; 2] = ["clocks_event_reasons", "clocks_throttle_reasons"];
const PROCESS_QUERY: &str = "--query-compute-apps=gpu_uuid,pid,used_memory,process_name";

/// These are NVML's bits. The software power cap (0x4) is left out, because every healthy GPU
/// meets it under load.
const THROTTLE_BITS: [(u64, &str); 4] = [
    (0x08, "a hardware slowdown"),
    (0x20, "heat"),
    (0x40, "overheating"),
    (0x80, "the power supply's brake"),
];

impl GpuState {
    /// Returns the state of each GPU, without its processes. The list is empty where nvidia-smi
    /// does not answer.
    pub fn read(settings: &Settings) -> Vec<Self> {
        for throttle_field in THROTTLE_FIELDS {
            let query = format!("--query-gpu={FIELDS},{throttle_field}.active");
            if let Some(rows) = nvidia_smi::rows(settings, &query) {
                return rows.lines().filter_map(Self::parse).collect();
            }
        }
        Vec::new()
    }

    /// Returns the state of each GPU, with its processes.
    pub fn read_with_processes(settings: &Settings) -> Vec<Self> {
        // nvidia-smi is slow to start, so the two queries run side by side.
        thread::scope(|scope| {
            let process_query = scope.spawn(|| nvidia_smi::rows(settings, PROCESS_QUERY));
            let mut gpus = Self::read(settings);
            if let Ok(Some(rows)) = process_query.join() {
                add_processes(&mut gpus, &rows);
            }
            gpus
        })
    }

    fn parse(row: &str) -> Option<Self> {
        let fields: Vec<&str> = row.split(',').map(str::trim).collect();
        let [
            uuid,
            used,
            free,
            busy,
            limit,
            default_limit,
            mig,
            corrected,
            uncorrected,
            throttle_mask,
        ] = fields[..]
        else {
            return None;
        };
        Some(Self {
            uuid: uuid.to_owned(),
            memory_used_mib: used.parse().ok(),
            memory_free_mib: free.parse().ok(),
            busy_percent: busy.parse().ok(),
            power_limit_watts: limit.parse().ok(),
            default_power_limit_watts: default_limit.parse().ok(),
            is_mig: mig == "Enabled",
            ecc_corrected: corrected.parse().ok(),
            ecc_uncorrected: uncorrected.parse().ok(),
            throttling: throttle_causes(throttle_mask),
            processes: Vec::new(),
        })
    }
}

fn throttle_causes(mask: &str) -> Vec<&'static str> {
    // A GPU that does not report its throttling says `[N/A]`.
    let Ok(mask) = u64::from_str_radix(mask.trim_start_matches("0x"), 16) else {
        return Vec::new();
    };
    let mut causes = Vec::new();
    for (bit, cause) in THROTTLE_BITS {
        if mask & bit != 0 {
            causes.push(cause);
        }
    }
    causes
}

fn add_processes(gpus: &mut [GpuState], rows: &str) {
    for row in rows.lines() {
        let fields: Vec<&str> = row.splitn(4, ',').map(str::trim).collect();
        let [uuid, pid, memory, command_line] = fields[..] else {
            continue;
        };
        let Ok(pid) = pid.parse() else {
            continue;
        };
        if let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.uuid == uuid) {
            gpu.processes.push(GpuProcess {
                pid,
                name: program_name(command_line).to_owned(),
                memory_mib: memory.parse().ok(),
            });
        }
    }
}

/// Some drivers give a process's whole command line, of which only the program's name is kept.
fn program_name(command_line: &str) -> &str {
    let program = match command_line.split_once(' ') {
        Some((program, _arguments)) => program,
        None => command_line,
    };
    match program.rsplit_once('/') {
        Some((_folder, name)) => name,
        None => program,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: &str = "GPU-1, 900, [N/A], 3, 400.00, 700.00, Enabled, 2, [N/A], 0x0000000000000024";

    #[test]
    fn reads_a_row_with_gaps() {
        let gpu = GpuState::parse(ROW).unwrap();
        assert_eq!(gpu.memory_used_mib, Some(900));
        assert_eq!(gpu.memory_free_mib, None);
        assert_eq!(gpu.power_limit_watts, Some(400.0));
        assert!(gpu.is_mig);
        assert_eq!(gpu.ecc_corrected, Some(2));
        assert_eq!(gpu.throttling, ["heat"]);
        assert!(GpuState::parse("No devices were found").is_none());
    }

    #[test]
    fn a_process_is_named_without_its_arguments() {
        let mut gpus = [GpuState::parse(ROW).unwrap()];
        let rows = "GPU-1, 7, 512, /usr/bin/python a/b.py --x=1,2\nGPU-2, 8, 1, other";
        add_processes(&mut gpus, rows);
        assert_eq!(gpus[0].processes.len(), 1);
        assert_eq!(gpus[0].processes[0].name, "python");
    }
}
