//! How much of this machine a job may use: cores, memory and disk.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::Access;

use crate::detect::Sysroot;
use torchup_base::files::nearest_existing;

/// Honours affinity and cgroup quotas.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// Free memory in bytes, or the limit of a container or batch job where that is lower.
pub fn available_memory(settings: &torchup_base::Settings) -> Option<u64> {
    let root = Sysroot::new(settings);
    let own = root.read("/proc/self/cgroup").unwrap_or_default();
    let group_of = |controller: &str| {
        let found = own
            .lines()
            .find_map(|line| line.split_once(&format!(":{controller}:")));
        Path::new(found.map_or("/", |(_, group)| group))
    };
    let version_2 = group_of("")
        .ancestors()
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()));
    let version_1 = group_of("memory").ancestors().map(|group| {
        format!(
            "/sys/fs/cgroup/memory{}/memory.limit_in_bytes",
            group.display()
        )
    });
    let limits = version_2
        .chain(version_1)
        .filter_map(|file| root.read(file)?.parse::<u64>().ok());
    limits.chain(root.meminfo_bytes("MemAvailable")).min()
}

/// The file system that holds `path`, or would hold it.
#[derive(Clone, Copy)]
pub struct Disk {
    pub device: u64,
    pub free_bytes: u64,
}

pub fn disk(path: &Path) -> Option<Disk> {
    let path = nearest_existing(path);
    // Some FUSE and network file systems report no size at all.
    let stats = rustix::fs::statvfs(path)
        .ok()
        .filter(|stats| stats.f_blocks > 0)?;
    Some(Disk {
        device: path.metadata().ok()?.dev(),
        free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
    })
}

/// Whether this user can write into the folder `path`, or create it. Writes nothing.
pub fn can_write_into(path: &Path) -> bool {
    let path = nearest_existing(path);
    path.is_dir() && rustix::fs::access(path, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Raises this process's limit, and its children's, to the most that it may have.
pub fn allow_all_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
