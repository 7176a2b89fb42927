//! The first layer: the driver, access to the devices, shared memory and disks.

mod devices;
mod space;

use std::path::PathBuf;

use torchup_base::Settings;
use torchup_failures::{Diagnosis, Severity};
use torchup_host::{Host, Os};
use torchup_venv::environment::InspectedEnvironment;

pub(crate) fn examine(
    host: &Host,
    environment: Option<&InspectedEnvironment>,
    settings: &Settings,
    diagnosis: &mut Diagnosis,
) {
    // A GPU that does not work is no fault where the profile asks for the CPU.
    let severity = match environment {
        Some(environment) if environment.is_for_cpu => Severity::Warning,
        _ => Severity::Fault,
    };
    devices::check(host, settings, severity, diagnosis);

    if host.os == Os::Linux {
        space::check_shared_memory(host, settings, diagnosis);
    }
    let install_folder = environment
        .and_then(|environment| environment.folders.first())
        .map(PathBuf::as_path);
    space::check_disks(install_folder, settings, diagnosis);
}
