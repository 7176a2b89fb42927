//! From an environment or a log to causes and fixes. It reads files, and runs nothing of the environment's.

mod driver;
mod extensions;
mod libraries;
mod torch;

pub use torchup_failures::{Diagnosis, Explainer, Finding};
use torchup_host::Host;
use torchup_host::environment::Environment;

/// Goes up the layers. `environment` is `None` where it could not be read; the driver is examined all the same.
pub fn examine(host: &Host, environment: Option<&Environment>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    driver::examine(host, environment, &mut diagnosis);
    if let Some(environment) = environment {
        torch::examine(host, environment, &mut diagnosis);
        libraries::examine(host, environment, &mut diagnosis);
    }
    diagnosis
}
