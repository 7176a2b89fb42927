//! Goes up the layers of an environment. It reads files, and runs nothing of the environment's.

mod driver;
mod environment;
mod extensions;
mod libraries;
mod torch;

pub use environment::{Environment, Package, Python, Unmet};
use torchup_host::{Host, Layer};

use crate::{Diagnosis, Finding};

/// `environment` is `None` where it could not be read; the driver is examined all the same.
pub fn examine(host: &Host, environment: Option<&Environment>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    driver::examine(host, environment, &mut diagnosis);
    if let Some(environment) = environment {
        torch::examine(host, environment, &mut diagnosis);
        libraries::examine(host, environment, &mut diagnosis);
    }
    diagnosis
}

impl Diagnosis {
    fn add(&mut self, is_fault: bool, kind: &str, layer: Layer, cause: impl AsRef<str>, fix: impl AsRef<str>) {
        let list = if is_fault { &mut self.findings } else { &mut self.warnings };
        list.push(Finding::new(kind, layer, cause, fix));
    }
}
