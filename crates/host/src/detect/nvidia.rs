//! NVIDIA GPUs and the state of their driver, from `nvidia-smi`.

use std::process::Command;
use std::time::Duration;

use rustix::fs::Access;

use super::{Sysroot, pci, wsl};
use crate::{Finding, Gpu, Host, Vendor};
use torchup_base::process::{self, Ending, Finished};

/// Eight GPUs without persistence mode take several seconds to wake.
const DEADLINE: Duration = Duration::from_secs(20);

pub(super) fn add_to(host: &mut Host, root: &Sysroot, bus: &[pci::Device]) {
    let answer = query();
    if let Some(answer) = answer.as_ref().filter(|answer| answer.succeeded()) {
        for (driver, mut gpu) in answer.stdout.lines().filter_map(parse_row) {
            if gpu.memory_mib.is_none() && gpu.has_unified_memory() {
                gpu.memory_mib = root.meminfo_bytes("MemTotal").map(|bytes| bytes >> 20);
            }
            host.driver = Some(driver);
            host.gpus.push(gpu);
        }
    }
    if host.gpus.is_empty() {
        let card = bus.iter().find(|device| device.vendor == Vendor::Nvidia);
        host.findings
            .extend(diagnose(answer.as_ref(), card, root, host.wsl));
    }
}

/// Runs one `--query-…` option. `None` where there is no nvidia-smi that starts.
pub(crate) fn nvidia_smi(query: &str) -> Option<Finished> {
    // Under WSL2 only the Windows driver's copy works, and it is not always on PATH.
    let windows_copy = Sysroot::new(torchup_base::Settings::of_process())
        .path(wsl::DRIVER_FOLDER)
        .join("nvidia-smi");
    let program = if windows_copy.exists() {
        windows_copy
    } else {
        which::which("nvidia-smi").ok()?
    };
    process::run(
        Command::new(program).args([query, "--format=csv,noheader,nounits"]),
        Some(DEADLINE),
        &mut |_| {},
    )
    .ok()
}

/// Why this user cannot open the NVIDIA devices that are there.
pub fn access(settings: &torchup_base::Settings) -> Option<Finding> {
    let root = Sysroot::new(settings);
    let is_closed = |file: &&str| {
        root.path(file).exists()
            && rustix::fs::access(root.path(file), Access::READ_OK | Access::WRITE_OK).is_err()
    };
    let file = ["/dev/nvidiactl", "/dev/nvidia-uvm"]
        .into_iter()
        .find(is_closed)?;
    let fix = format!(
        "join the group that `ls -l {file}` shows, with `sudo usermod -aG GROUP $USER`, and log in again"
    );
    Some(Finding::new(
        "gpu-no-permission",
        format!("this user may not open {file}"),
        fix,
    ))
}

fn query() -> Option<Finished> {
    // The name is last, since it alone could hold a comma.
    let ask = |third_field: &str| {
        nvidia_smi(&format!(
            "--query-gpu=driver_version,memory.total,{third_field},memory.used,display_active,name"
        ))
    };
    let answer = ask("compute_cap")?;
    // Drivers before 510 lack the field. The index fills its column and does not parse as a capability.
    if answer.mentions("not a valid field") {
        ask("index")
    } else {
        Some(answer)
    }
}

/// `None` for a line that is no GPU's, such as a warning.
fn parse_row(row: &str) -> Option<(String, Gpu)> {
    let fields: Vec<_> = row.splitn(6, ',').map(str::trim).collect();
    let [driver, memory, capability, used, display, name] = fields[..] else {
        return None;
    };
    driver.split('.').next()?.parse::<u32>().ok()?;
    let arch = capability.split_once('.').and_then(|(major, minor)| {
        Some(format!(
            "sm_{}{}",
            major.parse::<u8>().ok()?,
            minor.parse::<u8>().ok()?
        ))
    });
    let display_mib = used.parse().ok().filter(|_| display == "Enabled");
    let gpu = Gpu {
        vendor: Some(Vendor::Nvidia),
        name: Some(name.into()),
        arch,
        memory_mib: memory.parse().ok(),
        display_mib,
    };
    Some((driver.into(), gpu))
}

/// Why there are no usable GPUs. `None` where there is no hardware, as on a login node with the tools installed.
fn diagnose(
    answer: Option<&Finished>,
    card: Option<&pci::Device>,
    root: &Sysroot,
    wsl: bool,
) -> Option<Finding> {
    let said = answer
        .map(|answer| answer.tail(2).join(" "))
        .unwrap_or_default();
    if let Some(ending @ Ending::TimedOut(_)) = answer.map(|answer| answer.ending) {
        return Some(Finding::new(
            "driver-hung",
            format!("nvidia-smi {ending}: the NVIDIA driver or a GPU hangs"),
            "look for Xid errors with `sudo dmesg | grep -i xid`, then reboot",
        ));
    }
    if answer.is_some_and(|answer| answer.mentions("version mismatch")) {
        return Some(Finding::new(
            "driver-library-mismatch",
            format!(
                "the loaded NVIDIA kernel module and the driver's libraries differ; nvidia-smi says: {said}"
            ),
            "the driver was updated while it was running: `sudo reboot`",
        ));
    }
    if wsl {
        return answer.map(|_| {
            Finding::new(
                "wsl-libcuda",
                format!("nvidia-smi finds no GPU under WSL2; it says: {said}"),
                "update the NVIDIA driver in Windows, remove any Linux NVIDIA driver, then run `wsl --shutdown`",
            )
        });
    }
    if let Some(closed) = access(torchup_base::Settings::of_process()) {
        return Some(closed);
    }
    let module_loaded = root.path("/proc/driver/nvidia/version").exists();
    let gpu = match card {
        Some(card) => format!("there is an NVIDIA GPU at PCI {}", card.address),
        None if module_loaded || root.path("/dev/nvidia0").exists() => {
            "there is an NVIDIA GPU".to_owned()
        }
        None => return None,
    };
    Some(match (module_loaded, answer) {
        (true, None) if root.is_container() => Finding::new(
            "container-toolkit-missing",
            format!("{gpu}, but this container was not given the driver's files"),
            "start the container with `--gpus all`, which needs the NVIDIA Container Toolkit on its host",
        ),
        (true, None) => Finding::new(
            "driver-not-loaded",
            format!("{gpu} and a kernel module, but no nvidia-smi on PATH"),
            "install the driver's utilities (on Ubuntu `nvidia-utils-VERSION`), or put nvidia-smi on PATH",
        ),
        (true, Some(answer)) if root.is_container() && answer.mentions("NVML: Unknown Error") => {
            Finding::new(
                "driver-not-loaded",
                format!(
                    "{gpu}, but this container has lost its access to it; nvidia-smi says: {said}"
                ),
                "restart the container",
            )
        }
        (true, Some(_)) => Finding::new(
            "driver-not-loaded",
            format!("{gpu}, but the driver has not brought it up; nvidia-smi says: {said}"),
            "in a batch job, ask for a GPU; otherwise see `sudo dmesg | grep NVRM`, then reboot",
        ),
        (false, _) if root.path("/sys/module/nouveau").exists() => Finding::new(
            "driver-not-loaded",
            format!("{gpu}, but nouveau holds it, which cannot run CUDA"),
            "install NVIDIA's driver (on Ubuntu `sudo ubuntu-drivers install`) and reboot",
        ),
        (false, _) => Finding::new(
            "driver-not-loaded",
            format!("{gpu}, but its driver is not loaded"),
            "install the driver (on Ubuntu `sudo ubuntu-drivers install`) and reboot, or `sudo modprobe nvidia`",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_row() {
        let (driver, gpu) =
            parse_row("590.1, 32607, 12.0, 610, Enabled, NVIDIA Card, Special Edition").unwrap();
        assert_eq!(driver, "590.1");
        assert_eq!(
            gpu.to_string(),
            "NVIDIA Card, Special Edition (sm_120, 31.8 GiB, 610 MiB in use with a display on it)"
        );
    }

    #[test]
    fn unreadable_fields_are_unknown() {
        let (_, gpu) =
            parse_row("580.1, [Insufficient Permissions], [N/A], 7, Disabled, NVIDIA A30").unwrap();
        assert_eq!(
            (gpu.memory_mib, gpu.arch, gpu.display_mib),
            (None, None, None)
        );
    }

    #[test]
    fn a_warning_is_no_gpu() {
        assert!(
            parse_row("WARNING: infoROM is corrupted, at gpu 0, see, the manual, page 1, or call")
                .is_none()
        );
    }

    #[test]
    fn property_a_gpu_that_is_read_makes_a_sound_host_file() {
        torchup_mutate::check(
            &[
                "580.65.06, 97871, 9.0, 610, Enabled, NVIDIA GH200 480GB",
                "570.1, [N/A], 12.1, [N/A], Disabled, GB10",
            ],
            |bytes| {
                let Some((driver, gpu)) = parse_row(&String::from_utf8_lossy(bytes)) else {
                    return;
                };
                assert_eq!(gpu.arch.is_some(), gpu.sm().is_some());
                let host = Host {
                    driver: Some(driver),
                    gpus: vec![gpu],
                    ..Host::new(crate::Os::Linux, "x86_64")
                };
                let again: Host =
                    serde_json::from_str(&serde_json::to_string(&host).unwrap()).unwrap();
                assert!(
                    again.driver_major().is_some() && again.describe_gpus() == host.describe_gpus()
                );
            },
        );
    }
}
