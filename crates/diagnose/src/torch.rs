//! The second layer: torch's build against this machine, and the CUDA libraries that it would load.

use std::path::{Path, PathBuf};

use pep440_rs::Version;
use torchup_base::Layer::{Driver, TorchBuild};
use torchup_base::files;
use torchup_base::text::{shell_word, some_of};
use torchup_failures::{Diagnosis, LibraryPath, SitePackages};
use torchup_host::environment::{Environment, Package};
use torchup_host::{Host, Os};
use torchup_profile::builds::{self, Hardware};
use torchup_profile::{Device, TorchTarget};

pub(crate) fn examine(host: &Host, environment: &Environment, diagnosis: &mut Diagnosis) {
    if host.os == Os::Macos && host.arch == "aarch64" && environment.python.machine == "x86_64" {
        let fix = "`torchup up` builds a venv on a native Python";
        crate::add(
            diagnosis,
            true,
            "rosetta-python",
            TorchBuild,
            "this is an Intel Python, which runs under Rosetta",
            fix,
        );
    }
    let Some(torch) = environment.get("torch") else {
        return crate::add(
            diagnosis,
            false,
            "no-torch",
            TorchBuild,
            "this environment has no torch",
            "`torchup up` builds one that has",
        );
    };
    if !environment.is_for_cpu && host.os == Os::Linux && !host.gpus.is_empty() {
        build_against_machine(host, environment, torch, diagnosis);
        hidden_gpus(host, diagnosis);
    }
    mixed_libraries(environment, diagnosis);
    shadowed_libraries(environment, diagnosis);
}

fn build_against_machine(
    host: &Host,
    environment: &Environment,
    torch: &Package,
    diagnosis: &mut Diagnosis,
) {
    let Some(name) = environment.torch_build.as_deref() else {
        return;
    };
    let (device, hardware) = (Device::for_host(host), Hardware::from_host(host));
    // An image's torch has kernels of its own choosing, and may bring its own driver library.
    let is_published = !torch.version.any_prerelease() || torch.version.is_dev();
    let build = builds::table().find(name).filter(|_| is_published);
    let (kind, layer, why) = match (build, Device::from_build_name(name)) {
        (_, Some(Device::Cpu)) => ("cpu-only-torch", TorchBuild, "it cannot use a GPU".into()),
        (_, Some(own)) if own != device => (
            "wrong-torch-build",
            TorchBuild,
            format!("it is for {}", own.hardware()),
        ),
        (Some(build), _) => {
            match (
                build.missing_kernels(&torch.version, &hardware),
                build.incompatibility(&torch.version, device, &hardware),
            ) {
                (Some(why), _) if device == Device::Rocm => {
                    ("rocm-arch-unsupported", TorchBuild, why)
                }
                (Some(why), _) => ("no-kernel-image", TorchBuild, why),
                (None, Some(why)) => ("driver-too-old", Driver, why),
                (None, None) => return,
            }
        }
        (None, _) => match builds::table()
            .unlisted_incompatibility(name, &hardware)
            .filter(|_| is_published)
        {
            Some(builds::UnlistedIncompatibility::DriverTooOld(why)) => {
                ("driver-too-old", Driver, why)
            }
            Some(builds::UnlistedIncompatibility::NoKernels(why)) => {
                ("no-kernel-image", TorchBuild, why)
            }
            None => return,
        },
    };
    let version = torch.version.clone().without_local();
    let fix = match (
        SitePackages::new(&torch.site, torchup_base::Settings::of_process()).up_command(),
        TorchTarget::fitting(&version, host),
    ) {
        (_, Err(error)) => error.fix.clone(),
        (Some(up), Ok(target)) => format!("`{up}` installs {}", target.build.name),
        (None, Ok(target)) => format!(
            "`{} --force-reinstall --extra-index-url {} torch=={version}+{}`",
            SitePackages::new(&torch.site, torchup_base::Settings::of_process()).install_command(),
            target.index().url(torchup_base::Settings::of_process()),
            target.build.name
        ),
    };
    crate::add(
        diagnosis,
        true,
        kind,
        layer,
        format!(
            "torch {version} is the {name} build, beside {}: {why}",
            host.describe_gpus()
        ),
        fix,
    );
}

fn hidden_gpus(host: &Host, diagnosis: &mut Diagnosis) {
    let is_amd = Device::for_host(host) == Device::Rocm;
    let names = [
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
    ];
    for name in names.into_iter().take(if is_amd { 3 } else { 1 }) {
        let Ok(value) = std::env::var(name) else {
            continue;
        };
        // The runtime takes the entries up to the first that names no GPU. ROCm also counts an integrated one.
        let is_gpu = |entry: &&str| match entry.trim().parse::<usize>() {
            Ok(index) => index < host.gpus.len() + usize::from(is_amd && !host.warnings.is_empty()),
            Err(_) => entry.starts_with("GPU-") || entry.starts_with("MIG-"),
        };
        let visible = value.split(',').take_while(is_gpu).count();
        if visible < host.gpus.len() {
            let cause = format!(
                "{name} is {value:?}, which leaves {visible} of {} GPUs visible",
                host.gpus.len()
            );
            crate::add(
                diagnosis,
                visible == 0,
                "gpu-not-visible",
                TorchBuild,
                cause,
                format!("`unset {name}`"),
            );
        }
    }
}

/// The library's name, and the CUDA that a wheel such as `nvidia-nccl-cu12` is for.
fn family(package: &Package) -> Option<(&str, &str)> {
    package
        .name
        .strip_prefix("nvidia-")?
        .rsplit_once("-cu")
        .filter(|(_, major)| major.parse::<u8>().is_ok())
}

/// Twins share their folder and their files' names, so one overwrites the other. Others lie side by side.
fn mixed_libraries(environment: &Environment, diagnosis: &mut Diagnosis) {
    let Some(major) = environment.cuda_major() else {
        return;
    };
    let mut beside = Vec::new();
    for foreign in &environment.packages {
        let Some((library, _)) = family(foreign).filter(|&(_, other)| other != major) else {
            continue;
        };
        let twin = environment.get(&format!("nvidia-{library}-cu{major}"));
        let Some(own) = twin.filter(|own| own.is_overwritten || !foreign.is_overwritten) else {
            beside.push(&foreign.name);
            continue;
        };
        let kind = if library == "nccl" {
            "nccl-library-mismatch"
        } else {
            "cuda-libraries-mixed"
        };
        let cause = format!(
            "{} is installed over {}, which torch needs",
            foreign.name, own.name
        );
        let fix = format!(
            "`{} {} && {}`",
            SitePackages::new(&foreign.site, torchup_base::Settings::of_process())
                .uninstall_command(),
            foreign.name,
            SitePackages::new(&own.site, torchup_base::Settings::of_process())
                .reinstall_command(&[&own.name])
        );
        crate::add(diagnosis, true, kind, TorchBuild, cause, fix);
    }
    if !beside.is_empty() {
        let cause = format!(
            "torch is for CUDA {major}, and these are for another: {}",
            some_of(beside, 4, ", ")
        );
        crate::add(
            diagnosis,
            false,
            "cuda-libraries-mixed",
            TorchBuild,
            cause,
            "leave them only if another package needs them",
        );
    }
}

fn shadowed_libraries(environment: &Environment, diagnosis: &mut Diagnosis) {
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    let wheels = environment
        .packages
        .iter()
        .filter(|package| package.name == "torch" || package.name.starts_with("nvidia-"));
    let libraries: Vec<_> = wheels
        .flat_map(|package| package.libraries.iter().map(move |file| (package, file)))
        .collect();
    let is_of_cuda = |file: &Path| {
        ["libcu", "libnv", "libnccl", "libtorch", "libc10"]
            .iter()
            .any(|start| files::name_of(file).starts_with(start))
    };
    let size = |file: &Path| file.metadata().ok().map(|found| found.len());
    // The folder or the file that comes first, whether its copy is as new as the wheel's, and the library.
    let mut shadows: Vec<(PathBuf, bool, &str)> = Vec::new();
    for &(package, file) in libraries.iter().filter(|(_, file)| is_of_cuda(file)) {
        let name = files::name_of(file);
        let forced = preloaded
            .split([':', ' '])
            .map(PathBuf::from)
            .filter(|other| files::name_of(other).starts_with(name));
        let found = LibraryPath::from_settings(torchup_base::Settings::of_process())
            .folder_with(name)
            .map(|folder| (folder.join(name), folder.to_owned()));
        let Some((other, place)) = forced
            .map(|other| (other.clone(), other))
            .chain(found)
            .find(|(other, _)| other.exists())
        else {
            continue;
        };
        if size(&other) != size(file) && !libraries.iter().any(|(_, own)| **own == other) {
            shadows.push((
                place,
                version_in_name(&other).is_some_and(|version| version >= package.version),
                name,
            ));
        }
    }
    shadows.sort();
    for same in shadows.chunk_by(|a, b| a.0 == b.0) {
        let (place, is_as_new, _) = &same[0];
        let names = some_of(same.iter().map(|&(.., name)| name), 3, ", ");
        let (variable, fix) = match place.is_dir() {
            true => (
                "LD_LIBRARY_PATH",
                LibraryPath::from_settings(torchup_base::Settings::of_process())
                    .command_to_remove(place),
            ),
            false => ("LD_PRELOAD", "unset LD_PRELOAD".into()),
        };
        let age = if *is_as_new {
            "newer copies"
        } else {
            "other copies"
        };
        let cause = format!(
            "{}, on {variable}, has {age} of torch's libraries, which can be loaded in their place: {names}",
            shell_word(place)
        );
        crate::add(
            diagnosis,
            !is_as_new,
            "cuda-library-shadowed",
            TorchBuild,
            cause,
            format!("`{fix}`"),
        );
    }
}

/// From the file that `libcublas.so.13` links to, such as `libcublas.so.13.1.0.3`.
fn version_in_name(library: &Path) -> Option<Version> {
    files::name_of(&library.canonicalize().ok()?)
        .split_once(".so.")?
        .1
        .parse()
        .ok()
}
