//! Whether a command belongs in a container, and taking it there.

mod up;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Result, dirs};
use torchup_host::{Host, Image};
use torchup_launch::container::{self, CommandKind, Container, Engine, Invocation};
use torchup_profile::{EngineName, ImageName, Profile, Source};
use torchup_provision::{ContainerRecord, Receipt, Venv};

pub(crate) use self::up::{bring_up, step};
use crate::args::Place;
use crate::selection::Selection;
use crate::ui::Ui;

/// The container that a command is meant for.
pub(crate) struct Wish {
    image: ImageName,
    engine: Option<EngineName>,
    by_flag: bool,
    is_named: bool,
}

impl Wish {
    /// The flag's; else the one that the venv was built in by that flag; else the profile's, if it always has one.
    pub(crate) fn of(
        place: &Place,
        profile: &Profile,
        last: Option<&ContainerRecord>,
    ) -> Result<Option<Self>> {
        let last_by_flag = last.filter(|last| last.by_flag);
        let by_flag = place.container.is_some() || last_by_flag.is_some();
        if place.no_container || !(by_flag || profile.container.always == Some(true)) {
            return Ok(None);
        }
        let typed = place.container.clone().flatten();
        let typed =
            typed.map(|image| image.with_path(|path| dirs::absolute(&dirs::expand_home(path))));
        let named = typed.or_else(|| {
            last_by_flag
                .filter(|last| last.is_named)?
                .image
                .name
                .parse()
                .ok()
        });
        let image = named
            .as_ref()
            .or(profile.container.image.as_ref())
            .cloned()
            .ok_or_else(|| {
                let message = format!("{} names no container image", profile.origin);
                Error::bad_input(
                    ErrorKind::BadArguments,
                    message,
                    "give one, as in `--container IMAGE`, or set `image` under [container]",
                )
            })?;
        let last_engine = last
            .filter(|last| last.image.name == image.as_str())
            .and_then(|last| last.image.engine.parse().ok());
        let engine = place.engine.or(profile.container.engine).or(last_engine);
        Ok(Some(Self {
            image,
            engine,
            by_flag,
            is_named: named.is_some(),
        }))
    }

    /// Where a command must go to use a built venv: the container that it was built in, unless a flag says otherwise.
    /// `None` where that is here.
    pub(crate) fn elsewhere(
        place: &Place,
        profile: &Profile,
        receipt: Option<&Receipt>,
        venv: &Venv,
    ) -> Result<Option<Self>> {
        let last = receipt.and_then(|receipt| receipt.container.clone());
        if Image::current(torchup_base::Settings::of_process()).is_some()
            || (place.container.is_none() && last.is_none())
        {
            return Ok(None);
        }
        let last = last.map(|last| ContainerRecord {
            by_flag: true,
            is_named: true,
            ..last
        });
        Ok(Self::of(place, profile, last.as_ref())?
            .filter(|wish| !wish.is_met(place, profile, venv)))
    }

    /// Whether this already is the container: torchup's own, or one with a torch that the user has started.
    pub(crate) fn is_met(&self, place: &Place, profile: &Profile, venv: &Venv) -> bool {
        Image::current(torchup_base::Settings::of_process()).is_some()
            || (place.container.is_none()
                && torchup_host::is_container(torchup_base::Settings::of_process())
                && torchup_provision::can_inherit(profile, venv))
    }

    /// What the receipt keeps. In a container that the user has started, the image can only be taken on trust.
    pub(crate) fn record(&self, last: Option<&ContainerRecord>) -> ContainerRecord {
        let same = last
            .map(|last| last.image.clone())
            .filter(|last| last.name == self.image.as_str());
        let assumed = || {
            let engine = self.engine.map_or("", EngineName::as_str).into();
            Image {
                engine,
                name: self.image.to_string(),
                digest: None,
            }
        };
        let image = Image::current(torchup_base::Settings::of_process())
            .or(same)
            .unwrap_or_else(assumed);
        ContainerRecord {
            image,
            by_flag: self.by_flag,
            is_named: self.is_named,
        }
    }

    /// `files` are those that the command's own arguments name.
    pub(crate) fn container<'a>(
        &'a self,
        selection: &'a Selection,
        venv: &Venv,
        host: &'a Host,
        files: Vec<PathBuf>,
    ) -> Result<Container<'a>> {
        container::require_linux(host)?;
        let (profile, device) = (&selection.profile, selection.device(host));
        device.map_or(Ok(()), |device| device.require(host))?;
        if let Some(pipe) = profile.files.iter().find(|file| Selection::is_gone(file)) {
            let message = format!(
                "{} cannot be read a second time, inside the container",
                pipe.display()
            );
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                message,
                "save the profile as a file",
            ));
        }
        let sources = profile
            .extensions
            .iter()
            .filter_map(|extension| match &extension.source {
                Source::Path { path } => Some(path.clone()),
                Source::Git { git, .. } if git.starts_with('/') => Some(git.into()),
                _ => None,
            });
        let commands = profile
            .verify
            .commands
            .iter()
            .map(|command| command.folder.clone());
        let named = profile
            .files
            .iter()
            .chain(&profile.container.mounts)
            .cloned()
            .chain(sources)
            .chain(commands);
        let needs = named
            .chain(files.iter().map(|file| dirs::absolute(file)))
            .filter(|path| path.exists());
        Ok(Container {
            settings: torchup_base::Settings::of_process(),
            host,
            engine: Engine::find(
                torchup_base::Settings::of_process(),
                host,
                self.engine,
                &self.image,
            )?,
            image: &self.image,
            gpu_vendor: device.and_then(|device| device.vendor()),
            engine_args: profile.container.args.as_deref().unwrap_or_default(),
            required_paths: needs
                .chain(written_folders(venv))
                .chain([venv.path().into()])
                .collect(),
        })
    }

    /// Runs this very command inside. It does not pull.
    pub(crate) fn enter(
        &self,
        selection: &Selection,
        venv: &Venv,
        host: &Host,
        files: Vec<PathBuf>,
        is_command: bool,
    ) -> Result<std::convert::Infallible> {
        let container = self.container(selection, venv, host, files)?;
        let found = container.find_image()?.ok_or_else(|| {
            let message = format!(
                "{} has no image {}",
                container.engine.name.as_str(),
                self.image
            );
            Error::new(
                ErrorKind::ImageNotFound,
                message,
                format!("`{}` pulls it", venv.command("up")),
            )
        })?;
        // A command of the user's starts without that delay.
        if !is_command {
            container.test_start(&found)?;
        }
        let kind = if is_command {
            CommandKind::User
        } else {
            CommandKind::Torchup
        };
        Err(container.exec(
            &found,
            &Invocation {
                kind,
                args: &own_arguments(),
                variables: &[],
            },
        ))
    }
}

/// Inside the container: says so if it is not the one that the venv was built in.
pub(crate) fn warn_if_changed(receipt: Option<&Receipt>, venv: &Venv, ui: &Ui) {
    let last = receipt
        .and_then(|receipt| receipt.container.as_ref())
        .map(|last| &last.image);
    if let Some((now, last)) = Image::current(torchup_base::Settings::of_process())
        .zip(last)
        .filter(|(now, last)| last.digest.is_some() && now.digest != last.digest)
    {
        ui.warning(&format!(
            "this venv was built in {last}, and this is {now}: run `{}`",
            venv.command("up")
        ));
    }
}

/// The freeze file lies beside the venv.
fn written_folders(venv: &Venv) -> impl Iterator<Item = PathBuf> {
    venv.path()
        .parent()
        .map(Path::to_owned)
        .into_iter()
        .chain([dirs::cache(), torchup_provision::uv_cache_dir()])
}

fn own_arguments() -> Vec<OsString> {
    std::env::args_os().skip(1).collect()
}
