//! From an engine's complaint to its cause.

use torchup_host::process::Finished;
use torchup_host::{Error, Layer};
use torchup_profile::EngineName;

use super::Engine;

pub(super) fn no_toolkit(engine: &Engine) -> Error {
    let set_up = match engine.name {
        EngineName::Podman => "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml",
        _ => "sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker",
    };
    Error::new(
        "container-toolkit-missing",
        format!(
            "{} cannot pass an NVIDIA GPU in: the NVIDIA Container Toolkit is not set up for it",
            engine.name.as_str()
        ),
        format!("install nvidia-container-toolkit, then `{set_up}`"),
    )
    .in_layer(Layer::Driver)
}

pub(super) const WRONG_ARCH_FIX: &str = "use an image that is built for this processor, such as a multi-arch one";

/// `doing` completes "could not …".
pub(super) fn explain(engine: &Engine, finished: &Finished, doing: &str) -> Error {
    let text = finished.lines.join("\n").to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let error = |kind, cause: &str, fix: &str| Error::new(kind, format!("could not {doing}: {cause}"), fix);
    let error = if says(&["permission denied while trying to connect"]) {
        error(
            "docker-permission",
            "this user may not use its socket",
            "`sudo usermod -aG docker $USER`, then log in again",
        )
    } else if says(&["cannot connect to the docker daemon", "failed to connect to the docker api"]) {
        error("no-container-engine", "its daemon is not running", "`sudo systemctl start docker`")
    } else if says(&[
        "could not select device driver",
        "unresolvable cdi devices",
        "failed to discover gpu vendor",
        "nvidia.com/gpu=all",
    ]) {
        no_toolkit(engine)
    } else if says(&[
        "exec format error",
        "no matching manifest",
        "no image found in manifest list",
        "could not run on the host",
    ]) {
        error("container-wrong-arch", "it is for another processor", WRONG_ARCH_FIX)
    } else if says(&["no space left on device"]) {
        error("disk-full", "the disk is full", "free some space where the engine keeps its images")
    } else if says(&["glibc_2.", "torchup: no such file"]) {
        error(
            "glibc-too-old",
            "this torchup does not run on the image's C library",
            "use a newer image, or a static build of torchup",
        )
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
