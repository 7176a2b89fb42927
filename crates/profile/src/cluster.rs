//! A profile's `[cluster]` table: a site's scheduler, modules and nodes.

use serde::{Deserialize, Serialize};
use torchup_host::{Gpu, Host};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [cluster] table")]
pub struct Cluster {
    pub scheduler: Option<Scheduler>,
    pub launcher: Option<Launcher>,
    pub account: Option<String>,
    pub queue: Option<String>,
    pub walltime: Option<String>,
    /// Loaded in a job, after `module purge`.
    pub modules: Option<Vec<String>>,
    /// The most that a job can have.
    pub nodes: Option<u32>,
    pub gpus_per_node: Option<u32>,
    pub cpus_per_node: Option<u32>,
    pub memory_per_node: Option<String>,
    /// A compute node's GPU, its architecture and its driver, for building where there is no GPU.
    pub gpu: Option<String>,
    pub gpu_arch: Option<String>,
    pub driver: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Pbs,
    Slurm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    Mpiexec,
    Srun,
    Torchrun,
}

impl Cluster {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// What `keys` has, else what this has.
    pub fn overlay(&mut self, keys: &Self) {
        let (new, old) = (keys.clone(), std::mem::take(self));
        *self = Self {
            scheduler: new.scheduler.or(old.scheduler),
            launcher: new.launcher.or(old.launcher),
            account: new.account.or(old.account),
            queue: new.queue.or(old.queue),
            walltime: new.walltime.or(old.walltime),
            modules: new.modules.or(old.modules),
            nodes: new.nodes.or(old.nodes),
            gpus_per_node: new.gpus_per_node.or(old.gpus_per_node),
            cpus_per_node: new.cpus_per_node.or(old.cpus_per_node),
            memory_per_node: new.memory_per_node.or(old.memory_per_node),
            gpu: new.gpu.or(old.gpu),
            gpu_arch: new.gpu_arch.or(old.gpu_arch),
            driver: new.driver.or(old.driver),
        };
    }

    /// A login node, which has no GPU, with the GPU of a compute node. `None` for any other machine.
    pub fn compute_node(&self, login: &Host) -> Option<Host> {
        let arch = self
            .gpu_arch
            .clone()
            .filter(|_| login.has_no_gpu_hardware())?;
        let name = format!(
            "the compute nodes' {}",
            self.gpu.as_deref().unwrap_or("GPU")
        );
        let gpu = Gpu {
            name: Some(name),
            arch: Some(arch),
            ..Gpu::default()
        };
        Some(Host {
            gpus: vec![gpu],
            driver: self.driver.clone(),
            ..login.clone()
        })
    }
}
