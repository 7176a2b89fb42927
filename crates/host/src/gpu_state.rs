//! What the NVIDIA GPUs are doing right now, which can explain a low figure.

use serde::Serialize;

use crate::detect::nvidia_smi;
use torchup_base::process::Finished;

/// `None` is what the driver does not report.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GpuState {
    pub uuid: String,
    pub memory_used_mib: Option<u64>,
    pub memory_free_mib: Option<u64>,
    pub busy_percent: Option<u64>,
    pub power_limit_watts: Option<f64>,
    pub default_power_limit_watts: Option<f64>,
    pub is_mig: bool,
    /// Since the driver was loaded.
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub throttling: Vec<&'static str>,
    /// Empty inside most containers, whatever runs outside them.
    pub processes: Vec<GpuProcess>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: String,
    pub memory_mib: Option<u64>,
}

const FIELDS: &str = "uuid,memory.used,memory.free,utilization.gpu,power.limit,power.default_limit,mig.mode.current,\
    ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total";

/// NVML's bits. The software power cap (0x4) is left out: every healthy GPU meets it under load.
const THROTTLE_BITS: [(u64, &str); 4] = [
    (0x08, "a hardware slowdown"),
    (0x20, "heat"),
    (0x40, "overheating"),
    (0x80, "the power supply's brake"),
];

impl GpuState {
    /// Without `processes`. None where nvidia-smi does not answer.
    pub fn read(_settings: &torchup_base::Settings) -> Vec<Self> {
        // The field was renamed in driver 535.
        let mut answers = ["clocks_event_reasons", "clocks_throttle_reasons"]
            .into_iter()
            .filter_map(|name| query(&format!("--query-gpu={FIELDS},{name}.active")));
        answers
            .next()
            .unwrap_or_default()
            .lines()
            .filter_map(Self::parse)
            .collect()
    }

    pub fn read_with_processes(settings: &torchup_base::Settings) -> Vec<Self> {
        let (mut gpus, rows) = std::thread::scope(|scope| {
            let rows =
                scope.spawn(|| query("--query-compute-apps=gpu_uuid,pid,used_memory,process_name"));
            (
                Self::read(settings),
                rows.join().ok().flatten().unwrap_or_default(),
            )
        });
        for row in rows.lines() {
            let [uuid, pid, memory, path] =
                row.splitn(4, ',').map(str::trim).collect::<Vec<_>>()[..]
            else {
                continue;
            };
            if let Some((gpu, pid)) = gpus
                .iter_mut()
                .find(|gpu| gpu.uuid == uuid)
                .zip(pid.parse().ok())
            {
                // Only the program's name: some drivers give its whole command line.
                let name = path
                    .split(' ')
                    .next()
                    .and_then(|program| program.rsplit('/').next())
                    .unwrap_or_default()
                    .into();
                gpu.processes.push(GpuProcess {
                    pid,
                    name,
                    memory_mib: memory.parse().ok(),
                });
            }
        }
        gpus
    }

    fn parse(row: &str) -> Option<Self> {
        let fields: Vec<_> = row.split(',').map(str::trim).collect();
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
            reasons,
        ] = fields[..]
        else {
            return None;
        };
        let reasons = u64::from_str_radix(reasons.trim_start_matches("0x"), 16).unwrap_or_default();
        Some(Self {
            uuid: uuid.into(),
            memory_used_mib: used.parse().ok(),
            memory_free_mib: free.parse().ok(),
            busy_percent: busy.parse().ok(),
            power_limit_watts: limit.parse().ok(),
            default_power_limit_watts: default_limit.parse().ok(),
            is_mig: mig == "Enabled",
            ecc_corrected: corrected.parse().ok(),
            ecc_uncorrected: uncorrected.parse().ok(),
            throttling: THROTTLE_BITS
                .iter()
                .filter(|(bit, _)| reasons & bit != 0)
                .map(|&(_, cause)| cause)
                .collect(),
            processes: Vec::new(),
        })
    }
}

fn query(what: &str) -> Option<String> {
    nvidia_smi(what)
        .filter(Finished::succeeded)
        .map(|answer| answer.stdout)
}

#[cfg(test)]
mod tests {
    use super::GpuState;

    #[test]
    fn reads_a_row_with_gaps() {
        let gpu = GpuState::parse(
            "GPU-1, 900, [N/A], 3, 400.00, 700.00, Enabled, 2, [N/A], 0x0000000000000024",
        )
        .unwrap();
        assert_eq!(
            (
                gpu.memory_used_mib,
                gpu.memory_free_mib,
                gpu.power_limit_watts
            ),
            (Some(900), None, Some(400.0))
        );
        assert_eq!(
            (gpu.is_mig, gpu.ecc_corrected, gpu.throttling),
            (true, Some(2), vec!["heat"])
        );
        assert!(GpuState::parse("No devices were found").is_none());
    }
}
