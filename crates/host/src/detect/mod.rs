//! Looks at this machine. "No GPU" and "a GPU that does not work" are never confused.

mod amd;
mod nvidia;
mod pci;
mod sysroot;
mod wsl;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use amd::access as amd_access;
pub(crate) use amd::is_apu;
pub use nvidia::access as nvidia_access;
pub(crate) use nvidia::nvidia_smi;
pub(crate) use sysroot::Sysroot;

use crate::{Gpu, Host, Os, Vendor};
use torchup_base::Settings;
use torchup_base::process;

pub fn detect(settings: &Settings) -> Host {
    let root = Sysroot::new(settings);
    if cfg!(target_os = "macos") && root.is_real() {
        mac()
    } else {
        linux(&root)
    }
}

pub fn is_container(settings: &Settings) -> bool {
    Sysroot::new(settings).is_container()
}

/// A file of the machine's, such as `/dev/shm`, where detection would look for it.
pub fn system_path(settings: &Settings, path: &str) -> PathBuf {
    Sysroot::new(settings).path(path)
}

/// What a command needs in order to see the right GPUs. It starts no program.
pub fn gpu_variables(settings: &Settings) -> Vec<(&'static str, String)> {
    amd::hiding_variable(&Sysroot::new(settings))
        .into_iter()
        .collect()
}

fn linux(root: &Sysroot) -> Host {
    let arch = root.read("/proc/sys/kernel/arch");
    let mut host = Host::new(Os::Linux, arch.as_deref().unwrap_or(std::env::consts::ARCH));
    host.glibc = glibc();
    host.wsl = wsl::is_wsl(root);
    let bus = pci::gpus(root);
    nvidia::add_to(&mut host, root, &bus);
    if host.wsl && !host.has_no_gpu_hardware() {
        host.warnings.extend(wsl::linux_driver(root));
    }
    // Beside an NVIDIA card, working or not, an AMD GPU is nearly always the processor's own.
    if host.has_no_gpu_hardware() {
        amd::add_to(&mut host, root, &bus);
    }
    host
}

fn mac() -> Host {
    let sysctl = |name| answer("/usr/sbin/sysctl", &["-n", name]);
    // Asked of the kernel, since under Rosetta this binary's own architecture is x86-64.
    let apple_silicon = sysctl("hw.optional.arm64").as_deref() == Some("1");
    let mut host = Host::new(Os::Macos, if apple_silicon { "aarch64" } else { "x86_64" });
    host.os_version = sysctl("kern.osproductversion");
    if apple_silicon {
        host.gpus.push(Gpu {
            vendor: Some(Vendor::Apple),
            name: sysctl("machdep.cpu.brand_string"),
            memory_mib: sysctl("hw.memsize")
                .and_then(|bytes| bytes.parse::<u64>().ok())
                .map(|bytes| bytes >> 20),
            ..Gpu::default()
        });
    }
    host
}

#[cfg(target_env = "gnu")]
fn glibc() -> Option<String> {
    // SAFETY: glibc returns a static, NUL-terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_str().ok().map(Into::into)
}

#[cfg(not(target_env = "gnu"))]
fn glibc() -> Option<String> {
    answer("getconf", &["GNU_LIBC_VERSION"])?
        .strip_prefix("glibc ")
        .map(Into::into)
}

fn answer(program: &str, args: &[&str]) -> Option<String> {
    process::capture_stdout(Command::new(program).args(args), Duration::from_secs(5))
        .map(|text| text.trim().to_owned())
}
