//! Checks that a container can start, and starts it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use torchup_base::{Error, ErrorKind, Layer, Result, process};
use torchup_host::{Host, Os, Vendor};

use super::command::{self, CommandKind, Invocation};
use super::failure::{self, EngineAction};
use super::image::LocalImage;
use super::mounts;
use super::spec::Container;

/// This is long because Apptainer may have to unpack the image first.
const TEST_START_DEADLINE: Duration = Duration::from_secs(600);

/// Refuses containers on a Mac, where Docker runs them in a Linux virtual machine without Metal.
pub fn require_linux(host: &Host) -> Result<()> {
    if host.os == Os::Linux {
        return Ok(());
    }
    let error = Error::new(
        ErrorKind::NoContainerOnMac,
        "a container on macOS runs in a virtual machine that cannot reach Metal, so torch in it \
         would have only the CPU",
        "leave out --container: the mac track trains on the GPU, with MLX and MPS",
    );
    Err(error.in_layer(Layer::Driver))
}

impl Container<'_> {
    /// Returns every problem that can be known before the image is downloaded.
    pub fn preflight_errors(&self) -> Vec<Error> {
        let mut errors = Vec::new();
        if self.gpu_vendor == Some(Vendor::Nvidia)
            && !self.engine.seems_to_have_nvidia_toolkit(self.settings)
        {
            errors.push(failure::missing_nvidia_toolkit(self.engine.name));
        }
        if let Err(error) = self.require_amd_access() {
            errors.push(error);
        }
        errors.extend(mounts::unmountable_path_errors(&self.required_paths));
        errors
    }

    /// Runs `torchup --version` in the container, so that a failure of the engine is not mistaken
    /// later for a failure of the real command.
    pub fn test_start(&self, image: &LocalImage) -> Result<()> {
        self.require_amd_access()?;
        let invocation = Invocation {
            kind: CommandKind::Torchup,
            args: &[OsString::from("--version")],
            variables: &[],
        };
        let mut command = command::build(self, image, &invocation, command::Streams::Captured)?;
        let finished = process::run(&mut command, Some(TEST_START_DEADLINE), &mut |_| {})?;
        if finished.succeeded() {
            return Ok(());
        }
        Err(self.explain_failure(EngineAction::Start(self.image), &finished))
    }

    /// Replaces this process with the engine, which runs torchup inside and passes on its exit
    /// status, its signals and its terminal. Returns only if the engine cannot be started.
    pub fn exec(&self, image: &LocalImage, invocation: &Invocation) -> Error {
        match command::build(self, image, invocation, command::Streams::Inherited) {
            Ok(mut command) => {
                let cause = command.exec();
                Error::io("run", &self.engine.program, &cause)
            }
            Err(error) => error,
        }
    }

    /// Fails if AMD GPUs are to be passed in, and this user may not open their devices.
    fn require_amd_access(&self) -> Result<()> {
        if self.gpu_vendor != Some(Vendor::Amd) {
            return Ok(());
        }
        match torchup_host::amd_access(self.settings) {
            Some(finding) => Err(finding.to_error()),
            None => Ok(()),
        }
    }
}
