//! The arguments that say which environment a command works on.

use std::path::PathBuf;

use clap::Args;
use torchup_profile::{EngineName, ImageName, Origin};
use torchup_workflow::{ContainerChoice, EnvOptions};

/// Which environment, from which profile.
#[derive(Args)]
pub(crate) struct EnvArgs {
    /// Use this built-in profile [default: what the venv was last built from, or the track that fits this machine]
    #[arg(long, value_name = "NAME", conflicts_with = "profile")]
    track: Option<String>,

    /// Use this profile of your own
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,

    /// The venv's folder [default: $TORCHUP_VENV, else the project's .venv, else ~/venvs/train]
    #[arg(long, value_name = "DIR")]
    venv: Option<PathBuf>,

    /// Work in a container of this image, which the venv remembers [default: the profile's image]
    #[arg(long, value_name = "IMAGE", help_heading = "Container")]
    container: Option<Option<ImageName>>,

    /// Use no container, even if the venv or the profile names one
    #[arg(long, conflicts_with = "container", help_heading = "Container")]
    no_container: bool,

    /// docker, podman or apptainer [default: the first of these that works]
    #[arg(long, value_name = "NAME", help_heading = "Container")]
    engine: Option<EngineName>,
}

impl From<EnvArgs> for EnvOptions {
    fn from(args: EnvArgs) -> Self {
        let profile = match args.track {
            Some(track) => Some(Origin::Track(track)),
            None => args.profile.map(Origin::File),
        };
        let container = match args.container {
            Some(Some(image)) => ContainerChoice::Image(image),
            Some(None) => ContainerChoice::DefaultImage,
            None if args.no_container => ContainerChoice::Never,
            None => ContainerChoice::Unspecified,
        };
        Self {
            venv: args.venv,
            profile,
            project: None,
            container,
            engine: args.engine,
        }
    }
}
