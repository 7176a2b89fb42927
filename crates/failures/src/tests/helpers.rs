//! What the tests share.

use torchup_base::{ErrorKind, Settings};
use torchup_host::Host;

use crate::explain::Explainer;
use crate::finding::{Diagnosis, Finding};
use crate::signatures::TABLE;

/// Returns settings in which no variable is set, so that no result depends on the user's.
pub(super) fn empty_settings() -> Settings {
    Settings::from_variables(&[])
}

/// Returns a host with an H100, whose driver runs CUDA up to 12.8.
pub(super) fn h100_host() -> Host {
    let description = r#"
        os = "linux"
        arch = "x86_64"
        glibc = "2.35"
        driver = "570.124"
        gpus = [{ vendor = "nvidia", name = "NVIDIA H100", arch = "sm_90" }]
    "#;
    toml::from_str(description).unwrap()
}

pub(super) fn finish(explainer: Explainer) -> Diagnosis {
    let host = h100_host();
    explainer.finish(&empty_settings(), None, &|| &host)
}

pub(super) fn read(log: impl AsRef<[u8]>) -> Explainer {
    let mut explainer = Explainer::new();
    explainer.read(log.as_ref()).unwrap();
    explainer
}

pub(super) fn diagnose(log: impl AsRef<[u8]>) -> Diagnosis {
    finish(read(log))
}

pub(super) fn first_finding(log: impl AsRef<[u8]>) -> Finding {
    diagnose(log).findings.remove(0)
}

/// Returns the kinds of the faults in a log, named as in the JSON output.
pub(super) fn kinds(log: impl AsRef<[u8]>) -> Vec<String> {
    diagnose(log)
        .findings
        .iter()
        .map(|finding| finding.kind.to_string())
        .collect()
}

/// Returns the table's first example of the kind that has this name.
pub(super) fn example(kind: &str) -> &'static str {
    let kind: ErrorKind = kind.parse().unwrap();
    &TABLE.first_of_kind(&kind).unwrap().example
}
