//! Finds a container engine that this user can use.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use torchup_base::process::{self, Finished};
use torchup_base::{Error, ErrorKind, Layer, Result, files};
use torchup_host::system_path;
use torchup_profile::{EngineName, ImageName};

use super::failure;

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Engine {
    pub name: EngineName,
    pub(super) program: PathBuf,
    /// The container's root is then the user, and its limits cannot be raised.
    pub(super) is_rootless: bool,
    lists_nvidia: bool,
}

impl Engine {
    /// The one asked for, else the first that works. The error is that of the first that is installed.
    pub fn find(asked: Option<EngineName>, image: &ImageName) -> Result<Self> {
        let asked = match (asked, image.path()) {
            (Some(EngineName::Docker | EngineName::Podman), Some(_)) => {
                let message =
                    format!("{image} is a path, and only Apptainer runs an image from one");
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    message,
                    "use `--engine apptainer`, or an image's name",
                ));
            }
            (_, Some(_)) => Some(EngineName::Apptainer),
            (asked, None) => asked,
        };
        let mut first_error = None;
        for name in EngineName::ALL
            .into_iter()
            .filter(|&name| asked.is_none_or(|asked| asked == name))
        {
            let older_name = (name == EngineName::Apptainer).then_some("singularity");
            let Some(program) = [name.as_str()]
                .into_iter()
                .chain(older_name)
                .find_map(|program| which::which(program).ok())
            else {
                continue;
            };
            match Self::examine(name, program) {
                Ok(engine) => return Ok(engine),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            let wanted = asked.map_or("docker, podman or apptainer", EngineName::as_str);
            Error::new(
                ErrorKind::NoContainerEngine,
                format!("{image} needs a container engine, and there is no {wanted} on PATH"),
                "install one (on a cluster `module load apptainer`), or use a track without a container",
            )
            .in_layer(Layer::Driver)
        }))
    }

    fn examine(name: EngineName, program: PathBuf) -> Result<Self> {
        let is_root = rustix::process::geteuid().is_root();
        let mut engine = Self {
            name,
            program,
            is_rootless: !is_root,
            lists_nvidia: false,
        };
        if name != EngineName::Docker {
            return Ok(engine);
        }
        // podman-docker installs a `docker` that is Podman.
        if engine
            .ask(&["--version"])?
            .stdout
            .to_lowercase()
            .contains("podman")
        {
            return Ok(Self {
                name: EngineName::Podman,
                ..engine
            });
        }
        let info = engine.ask(&[
            "info",
            "--format",
            "{{.ServerVersion}} {{json .SecurityOptions}} {{json .Runtimes}}",
        ])?;
        // Some releases exit with 0 though the daemon did not answer.
        if !info.succeeded() || !info.stdout.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(failure::explain(
                &engine,
                &engine.ask(&["version"])?,
                "reach Docker",
            ));
        }
        engine.is_rootless = info.stdout.contains("name=rootless");
        engine.lists_nvidia = info.stdout.contains("nvidia");
        Ok(engine)
    }

    pub(super) fn ask(&self, args: &[&str]) -> Result<Finished> {
        process::run(
            Command::new(&self.program).args(args),
            Some(DEADLINE),
            &mut |_| {},
        )
    }

    /// Only starting a container settles it, and that needs the image.
    pub(super) fn seems_to_have_nvidia_toolkit(&self) -> bool {
        let specifications = ["/etc/cdi", "/var/run/cdi"].into_iter().flat_map(|folder| {
            files::list(&system_path(torchup_base::Settings::of_process(), folder))
        });
        let has_cdi = specifications
            .filter_map(|file| std::fs::read_to_string(file).ok())
            .any(|text| text.contains("nvidia.com/gpu"));
        match self.name {
            EngineName::Docker => {
                has_cdi
                    || self.lists_nvidia
                    || which::which("nvidia-container-runtime-hook").is_ok()
            }
            EngineName::Podman => has_cdi,
            EngineName::Apptainer => true,
        }
    }
}
