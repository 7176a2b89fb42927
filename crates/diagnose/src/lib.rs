//! The rules of `torchup doctor`: from a machine and a Python environment to causes and fixes.
//!
//! There is one module for each layer, from the driver up. The rules read files, and run nothing
//! of the environment's, so they work where `import torch` crashes.

mod context;
mod driver;
mod libraries;
mod torch;

use torchup_base::Settings;
use torchup_failures::Diagnosis;
use torchup_host::Host;
use torchup_venv::environment::InspectedEnvironment;

use crate::context::RuleContext;

/// Applies every rule. The findings of the lowest layer come first, as they may cause the others.
///
/// `environment` is `None` if it could not be read. The driver is then examined all the same.
pub fn examine(
    host: &Host,
    environment: Option<&InspectedEnvironment>,
    settings: &Settings,
) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    driver::examine(host, environment, settings, &mut diagnosis);
    if let Some(environment) = environment {
        let context = RuleContext {
            host,
            environment,
            settings,
        };
        torch::examine(context, &mut diagnosis);
        libraries::examine(context, &mut diagnosis);
    }
    diagnosis
}
