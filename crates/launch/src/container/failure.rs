//! From an engine's complaint to its cause.

use torchup_base::process::Finished;
use torchup_base::{Error, ErrorKind, Layer};
use torchup_profile::EngineName;

use super::Engine;

pub(super) fn no_toolkit(engine: &Engine) -> Error {
    let set_up = match engine.name {
        EngineName::Podman => "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml",
        _ => "sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker",
    };
    Error::new(
        ErrorKind::ContainerToolkitMissing,
        format!(
            "{} cannot pass an NVIDIA GPU in: the NVIDIA Container Toolkit is not set up for it",
            engine.name.as_str()
        ),
        format!("install nvidia-container-toolkit, then `{set_up}`"),
    )
    .in_layer(Layer::Driver)
}

pub(super) const WRONG_ARCH_FIX: &str =
    "use an image that is built for this processor, such as a multi-arch one";

/// `doing` completes "could not …".
pub(super) fn explain(engine: &Engine, finished: &Finished, doing: &str) -> Error {
    let text = finished.lines.join("\n").to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let error =
        |kind, cause: &str, fix: &str| Error::new(kind, format!("could not {doing}: {cause}"), fix);
    let error = if says(&["glibc_2.", "torchup: no such file"]) {
        error(
            "glibc-too-old",
            "this torchup does not run on the image's C library",
            "use a newer image, or a static build of torchup",
        )
    } else if let Some(finding) = torchup_failures::explain_output(
        &text,
        torchup_failures::FailureContext {
            settings: torchup_base::Settings::of_process(),
            host: None,
            venv: None,
        },
    )
    .filter(|finding| {
        finding.layer == Layer::Driver || finding.kind == torchup_base::ErrorKind::TlsCertificate
    }) {
        match finding.kind {
            torchup_base::ErrorKind::ContainerToolkitMissing => no_toolkit(engine),
            torchup_base::ErrorKind::DiskFull => error(
                "disk-full",
                &finding.cause,
                "free some space where the engine keeps its images",
            ),
            _ => finding.to_error(doing),
        }
    } else if says(&[
        "manifest unknown",
        "not found",
        "404",
        "access denied",
        "unauthorized",
        "access to the resource is denied",
    ]) && doing.starts_with("pull")
    {
        error(
            "image-not-found",
            "the registry does not have it, or wants a login",
            "check its name and tag; log in with the engine",
        )
    } else {
        error(
            "container-failed",
            &format!("{} {}", engine.name.as_str(), finished.ending),
            "see the engine's words above",
        )
    };
    error.in_layer(Layer::Driver).with_excerpt(finished.tail(4))
}
