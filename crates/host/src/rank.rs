//! This process's place among a job's ranks, from whichever launcher has started it.

use torchup_base::{Settings, digest};

/// Below the ports that the kernel hands out by itself.
const PORTS: std::ops::Range<u64> = 20_000..30_000;
const USUAL_PORT: u16 = 29_500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank {
    pub rank: usize,
    pub local_rank: usize,
    pub world_size: usize,
    pub local_size: Option<usize>,
    /// `None` where the job spans hosts and the launcher does not name them.
    pub master_addr: Option<String>,
    pub master_port: u16,
}

/// The variables of one launcher. Where it has several for one thing, the first that is set counts.
struct Names {
    rank: &'static [&'static str],
    local_rank: &'static [&'static str],
    world_size: &'static [&'static str],
    local_size: &'static [&'static str],
}

const TORCH: Names = Names {
    rank: &["RANK"],
    local_rank: &["LOCAL_RANK"],
    world_size: &["WORLD_SIZE"],
    local_size: &["LOCAL_WORLD_SIZE"],
};
const OPEN_MPI: Names = Names {
    rank: &["OMPI_COMM_WORLD_RANK"],
    local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
    world_size: &["OMPI_COMM_WORLD_SIZE"],
    local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
};
/// Cray's PALS, MPICH, and srun with a PMI. PALS leaves the world's size to the job.
const PMI: Names = Names {
    rank: &["PMI_RANK", "PALS_RANKID"],
    local_rank: &[
        "PMI_LOCAL_RANK",
        "PALS_LOCAL_RANKID",
        "MPI_LOCALRANKID",
        "SLURM_LOCALID",
    ],
    world_size: &["PMI_SIZE", "WORLD_SIZE"],
    local_size: &["PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE", "MPI_LOCALNRANKS"],
};
const SLURM: Names = Names {
    rank: &["SLURM_PROCID"],
    local_rank: &["SLURM_LOCALID"],
    world_size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    local_size: &[],
};

impl Rank {
    pub fn from_settings(settings: &Settings) -> Option<Self> {
        Self::read(&|name| settings.text(name).map(Into::into))
    }

    fn read(variable: &dyn Fn(&str) -> Option<String>) -> Option<Self> {
        let first = |names: &[&str]| names.iter().find_map(|name| variable(name));
        let number = |names: &[&str]| first(names)?.trim().parse::<usize>().ok();
        // A batch script and an interactive shell have SLURM_PROCID too, and are no ranks.
        let is_a_shell = variable("SLURM_PTY_PORT").is_some()
            || (first(&["SLURM_STEP_ID", "SLURM_STEPID"]).is_none()
                && variable("ENVIRONMENT").as_deref() == Some("BATCH"));
        // The innermost launcher counts: torchrun runs under mpiexec, and mpiexec under Slurm.
        let launchers = [
            variable("TORCHELASTIC_RUN_ID").map(|_| TORCH),
            Some(OPEN_MPI),
            Some(PMI),
            (!is_a_shell).then_some(SLURM),
            Some(TORCH),
        ];
        let (names, rank) = launchers
            .into_iter()
            .flatten()
            .find_map(|names| number(names.rank).map(|rank| (names, rank)))?;

        let node_file = first(&["PBS_NODEFILE", "PALS_NODEFILE"])
            .and_then(|file| std::fs::read_to_string(file).ok());
        let slots: Vec<_> = node_file
            .iter()
            .flat_map(|text| text.split_whitespace())
            .collect();
        let world_size = number(names.world_size)
            .or(Some(slots.len()))
            .filter(|&size| rank < size)?;
        let (local_rank, local_size) = (
            number(names.local_rank).unwrap_or(0),
            number(names.local_size),
        );
        let of_slurm = || {
            first(&[
                "SLURM_STEP_NODELIST",
                "SLURM_JOB_NODELIST",
                "SLURM_NODELIST",
            ])
            .map(|list| first_host(&list))
        };
        let listed = || slots.first().map(|&host| host.to_owned()).or_else(of_slurm);
        let is_all_here = local_size == Some(world_size) || world_size == 1;
        let loopback = |is_right: bool| is_right.then(|| "127.0.0.1".to_owned());
        let master_addr = variable("MASTER_ADDR")
            .or(loopback(is_all_here))
            .or_else(listed)
            .or(loopback(local_size.is_none() && local_rank == rank));

        let ids = [
            "SLURM_JOB_ID",
            "PBS_JOBID",
            "PALS_APID",
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
        ]
        .map(variable);
        let step = variable("SLURM_STEP_ID");
        let job: Vec<_> = ids
            .into_iter()
            .chain([step, is_all_here.then(|| mpich_proxy(variable)).flatten()])
            .flatten()
            .collect();
        let of_job = u64::from_str_radix(&digest::key(&job), 16).unwrap_or_default()
            % (PORTS.end - PORTS.start)
            + PORTS.start;
        let port = if job.is_empty() {
            USUAL_PORT
        } else {
            of_job as u16
        };
        let master_port = variable("MASTER_PORT")
            .and_then(|port| port.trim().parse().ok())
            .unwrap_or(port);
        Some(Self {
            rank,
            local_rank,
            world_size,
            local_size,
            master_addr,
            master_port,
        })
    }

    /// As torch.distributed reads them.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let numbers = [
            ("RANK", self.rank),
            ("LOCAL_RANK", self.local_rank),
            ("WORLD_SIZE", self.world_size),
            ("MASTER_PORT", self.master_port.into()),
        ];
        let numbers = numbers
            .into_iter()
            .chain(self.local_size.map(|size| ("LOCAL_WORLD_SIZE", size)));
        numbers
            .map(|(name, number)| (name, number.to_string()))
            .chain(self.master_addr.clone().map(|host| ("MASTER_ADDR", host)))
            .collect()
    }
}

/// The first of Slurm's list, such as `gpu[07-09,12],fat1`.
fn first_host(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    while let Some(at) = rest.find(['[', ',']) {
        host += &rest[..at];
        let Some((ranges, after)) = rest[at..]
            .strip_prefix('[')
            .and_then(|inside| inside.split_once(']'))
        else {
            return host;
        };
        host += ranges.split([',', '-']).next().unwrap_or_default();
        rest = after;
    }
    host + rest
}

/// MPICH gives a job no id, but its ranks on one host all talk to one process.
#[cfg(target_os = "linux")]
fn mpich_proxy(variable: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let descriptor = variable("PMI_FD")?
        .parse::<i32>()
        .ok()
        .filter(|&number| number > 2)?;
    std::fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
    // SAFETY: the descriptor is open, and is the launcher's, so nothing in this process closes it.
    let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    Some(
        rustix::net::sockopt::socket_peercred(socket)
            .ok()?
            .pid
            .as_raw_nonzero()
            .to_string(),
    )
}

#[cfg(not(target_os = "linux"))]
fn mpich_proxy(_: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Option<Rank> {
        Rank::read(&|name| {
            variables
                .split(' ')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(Into::into)
        })
    }

    fn place(variables: &str) -> Option<String> {
        read(variables).map(|at| {
            format!(
                "{} {} {} {}",
                at.rank,
                at.local_rank,
                at.world_size,
                at.master_addr.unwrap_or_default()
            )
        })
    }

    #[test]
    fn each_launcher_is_read_and_the_innermost_counts() {
        let slurm = "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=r[2-3]n[07-09,12],fat1";
        assert_eq!(place(slurm).unwrap(), "5 1 8 r2n07");
        let mpich =
            format!("PMI_RANK=6 PMI_SIZE=16 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4 RANK=0 {slurm}");
        assert_eq!(place(&mpich).unwrap(), "6 2 16 r2n07");
        assert_eq!(
            place(&format!(
                "TORCHELASTIC_RUN_ID=x RANK=9 LOCAL_RANK=3 WORLD_SIZE=12 MASTER_ADDR=a {mpich}"
            ))
            .unwrap(),
            "9 3 12 a"
        );
        let open_mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=";
        assert_eq!(
            [4, 2].map(|here| place(&format!("{open_mpi}{here}")).unwrap()),
            ["1 1 4 127.0.0.1", "1 1 4 "]
        );
    }

    #[test]
    fn under_pals_the_node_file_has_a_line_for_each_rank() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "n1\nn1\nn2\nn2\n").unwrap();
        assert_eq!(
            place(&format!(
                "PMI_RANK=3 PMI_LOCAL_RANK=1 PBS_NODEFILE={}",
                file.path().display()
            ))
            .unwrap(),
            "3 1 4 n1"
        );
    }

    #[test]
    fn a_batch_script_is_no_rank_and_two_jobs_get_two_ports() {
        assert_eq!(
            [
                read("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH"),
                read("RANK=4 WORLD_SIZE=4"),
                read("")
            ],
            [None, None, None]
        );
        let port = |job, rank| {
            read(&format!(
                "SLURM_PROCID={rank} SLURM_NTASKS=2 SLURM_JOB_ID={job}"
            ))
            .unwrap()
            .master_port
        };
        assert!(port(1, 0) == port(1, 1) && port(1, 0) != port(2, 0));
    }
}
