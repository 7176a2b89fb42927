//! From an environment or a log to causes and fixes. It reads files, and runs nothing of the environment's.

mod driver;
mod extensions;
mod libraries;
mod torch;

pub use torchup_failures::{Diagnosis, Explainer, Finding, Severity};
use torchup_host::Host;
use torchup_host::environment::Environment;

/// Goes up the layers. `environment` is `None` where it could not be read; the driver is examined all the same.
pub fn examine(
    host: &Host,
    environment: Option<&Environment>,
    _settings: &torchup_base::Settings,
) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    driver::examine(host, environment, &mut diagnosis);
    if let Some(environment) = environment {
        torch::examine(host, environment, &mut diagnosis);
        libraries::examine(host, environment, &mut diagnosis);
    }
    diagnosis
}

fn add(
    diagnosis: &mut Diagnosis,
    is_fault: bool,
    kind: &str,
    layer: torchup_base::Layer,
    cause: impl AsRef<str>,
    fix: impl AsRef<str>,
) {
    diagnosis.add(
        Severity::fault_if(is_fault),
        Finding::new(kind.into(), layer, cause, fix),
    );
}

fn fix_of(kind: &str, site: &std::path::Path) -> String {
    torchup_failures::known_fix(
        &kind.into(),
        site,
        torchup_failures::FailureContext {
            settings: torchup_base::Settings::of_process(),
            host: None,
            venv: None,
        },
    )
}
