//! Starts torchup itself inside a container, where it finds the user's files at their own paths.

mod command;
mod engine;
mod failure;
mod image;
mod mounts;
mod pull;
mod settings;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

pub use engine::Engine;
pub use image::Found;
pub use pull::Progress;
use torchup_base::{Error, ErrorKind, Layer, Result, process};
use torchup_host::{Host, Image, Os, Vendor};
use torchup_profile::ImageName;

/// An Apptainer image may have to be unpacked first.
const TRIAL_DEADLINE: Duration = Duration::from_secs(600);

/// Everything about a container but the command that it runs.
pub struct Container<'a> {
    pub engine: Engine,
    pub name: &'a ImageName,
    /// Whose GPUs to pass in.
    pub gpus: Option<Vendor>,
    /// The profile's, for Docker and Podman.
    pub args: &'a [String],
    /// Must be there inside. The working folder, the home and the settings come by themselves.
    pub needs: Vec<PathBuf>,
}

/// Docker's machine on a Mac is a Linux one, without Metal.
pub fn require_linux(host: &Host) -> Result<()> {
    if host.os == Os::Linux {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::NoContainerOnMac,
        "a container on macOS runs in a virtual machine that cannot reach Metal, so torch in it would have only the CPU",
        "leave out --container: the mac track trains on the GPU, with MLX and MPS",
    )
    .in_layer(Layer::Driver))
}

impl Container<'_> {
    /// What can be known to be wrong before the image is downloaded.
    pub fn obstacles(&self) -> Vec<Error> {
        let gpu = match self.gpus {
            Some(Vendor::Nvidia) => (!self.engine.seems_to_have_nvidia_toolkit())
                .then(|| failure::no_toolkit(&self.engine)),
            _ => self.amd_obstacle(),
        };
        gpu.into_iter()
            .chain(mounts::obstacles(&self.needs))
            .collect()
    }

    fn amd_obstacle(&self) -> Option<Error> {
        (self.gpus == Some(Vendor::Amd))
            .then(|| torchup_host::amd_access(torchup_base::Settings::of_process()))?
            .map(|finding| finding.to_error())
    }

    /// Starts it once, so that the engine's complaints are told apart from those of the command.
    pub fn try_out(&self, found: &Found) -> Result<()> {
        self.amd_obstacle().map_or(Ok(()), Err)?;
        let mut command = command::build(
            self,
            found,
            &["--version".into()],
            command::Streams::Captured,
        )?;
        let finished = process::run(&mut command, Some(TRIAL_DEADLINE), &mut |_| {})?;
        if finished.succeeded() {
            return Ok(());
        }
        Err(failure::explain(
            &self.engine,
            &finished,
            &format!("start {}", self.name),
        ))
    }

    /// Becomes the engine, which runs `torchup ARGS` and passes on its status, signals and terminal.
    /// Returns only if that cannot be started.
    pub fn exec(
        &self,
        found: &Found,
        args: &[OsString],
        reads_input: bool,
        variables: &[(&str, &str)],
    ) -> Error {
        let streams = command::Streams::Shared {
            reads_input,
            variables,
        };
        match command::build(self, found, args, streams) {
            Ok(mut command) => Error::io("run", &self.engine.program, &command.exec()),
            Err(error) => error,
        }
    }

    pub fn image(&self, found: Option<&Found>) -> Image {
        let digest = found.and_then(|found| found.digest.clone());
        Image {
            engine: self.engine.name.as_str().into(),
            name: self.name.to_string(),
            digest,
        }
    }
}
