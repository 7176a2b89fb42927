//! Which container an environment belongs in.

use torchup_base::{Error, ErrorKind, Result, Settings, files};
use torchup_host::Image;
use torchup_profile::{EngineName, ImageName, Profile};
use torchup_venv::ContainerRecord;
use tracing::info;

use super::options::{ContainerChoice, EnvOptions};

/// The container that a command is meant for.
#[derive(Clone, Debug)]
pub(crate) struct ContainerRequest {
    pub(crate) image: ImageName,
    /// `None` leaves the choice to whichever engine works.
    pub(crate) engine: Option<EngineName>,
    /// The image that the venv was last built in.
    pub(crate) last_image: Option<Image>,
    /// `--container` asked for it, in this run or in an earlier one.
    by_flag: bool,
    /// That flag named the image too.
    is_named: bool,
}

impl ContainerRequest {
    /// Returns the container that `--container` asks for; else the one that it asked for when the
    /// venv was built, which `last` records; else the profile's, if the profile always uses one.
    pub(super) fn new(
        options: &EnvOptions,
        profile: &Profile,
        last: Option<&ContainerRecord>,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        if matches!(options.container, ContainerChoice::Never) {
            info!("No container is used, because of --no-container.");
            return Ok(None);
        }
        let remembered = last.filter(|last| last.by_flag);
        let reason = if options.container.is_requested() {
            "--container asks for it"
        } else if remembered.is_some() {
            "the venv was built in a container"
        } else if profile.container.always == Some(true) {
            "the profile always uses one"
        } else {
            return Ok(None);
        };

        let named = named_image(&options.container, remembered, settings);
        let is_named = named.is_some();
        let Some(image) = named.or_else(|| profile.container.image.clone()) else {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} names no container image", profile.origin),
                "give one, as in `--container IMAGE`, or set `image` under [container]",
            ));
        };
        info!("The environment belongs in the container {image}, because {reason}.");

        // The engine that has run this image before is the one that has it.
        let last_engine = match last {
            Some(last) if last.image.name == image.as_str() => last.image.engine.parse().ok(),
            _ => None,
        };
        Ok(Some(Self {
            image,
            engine: options.engine.or(profile.container.engine).or(last_engine),
            last_image: last.map(|last| last.image.clone()),
            by_flag: options.container.is_requested() || remembered.is_some(),
            is_named,
        }))
    }

    /// Returns what a receipt keeps of this container.
    pub(crate) fn to_record(&self, settings: &Settings) -> ContainerRecord {
        ContainerRecord {
            image: Image::current(settings).unwrap_or_else(|| self.assumed_image()),
            by_flag: self.by_flag,
            is_named: self.is_named,
        }
    }

    /// Outside a container, and in one that the user has started, the image is taken on trust.
    fn assumed_image(&self) -> Image {
        match &self.last_image {
            Some(last) if last.name == self.image.as_str() => last.clone(),
            _ => Image {
                engine: self.engine.map_or("", EngineName::as_str).into(),
                name: self.image.to_string(),
                digest: None,
            },
        }
    }
}

/// Returns the image that `--container` names in this run, or else named in the remembered one.
fn named_image(
    choice: &ContainerChoice,
    remembered: Option<&ContainerRecord>,
    settings: &Settings,
) -> Option<ImageName> {
    if let ContainerChoice::Image(image) = choice {
        let image = image.clone();
        return Some(image.with_path(|path| files::absolute(&settings.expand_home(path))));
    }
    match remembered {
        Some(record) if record.is_named => record.image.name.parse().ok(),
        _ => None,
    }
}
