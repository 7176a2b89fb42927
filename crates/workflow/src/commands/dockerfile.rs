//! `torchup generate dockerfile`: a Dockerfile that installs a lock for a GPU which the build lacks.

use std::path::{Component, Path, PathBuf};

use torchup_base::text::{shell_word, some_of};
use torchup_base::{Error, ErrorKind, Result, files};
use torchup_host::{Host, Os};
use torchup_profile::ImageName;
use torchup_provision::Lock;

use crate::context::Context;
use crate::output::GenerateReport;

const TEMPLATE: &str = include_str!("Dockerfile.jinja");

pub struct DockerfileOptions {
    pub lock: PathBuf,
    /// The machine that will run the image. By default it is the one that the lock was made for.
    pub host_file: Option<PathBuf>,
    pub base: Option<ImageName>,
}

pub fn dockerfile(context: &Context, options: &DockerfileOptions) -> Result<GenerateReport> {
    let path = context.settings.expand_home(&options.lock);
    if !path.exists() {
        let message = format!("there is no lock at {}", path.display());
        return Err(Error::bad_input(
            ErrorKind::BadLock,
            message,
            "write one with `torchup lock .`, or name it with --lock",
        ));
    }
    let lock = Lock::read(&path, context.settings)?;
    let host = choose_host(options, &lock)?;
    let outside = lock.packages_outside_its_folder();
    if !outside.is_empty() {
        let names = some_of(outside, 5, ", ");
        context.reporter.warning(&format!(
            "the image's build cannot see the files from which the lock takes {names}"
        ));
    }

    let profile = lock.profile(context.settings)?;
    let inherits = profile
        .torch
        .as_ref()
        .is_some_and(|torch| torch.is_inherited(None));
    let base = match (&options.base, &profile.container.image) {
        (Some(base), _) => base.to_string(),
        (None, Some(image)) if inherits => image.to_string(),
        (None, _) => format!("python:{}-slim", lock.python()),
    };
    let lock_path = path_in_build_context(&path)?;
    let host_json = serde_json::to_string(&host).expect("a machine is plain data");
    let values = minijinja::context! {
        summary => lock.summary().to_string().replace(char::is_control, " "),
        arch => host.arch,
        base,
        needs_sources => lock.needs_its_folder(),
        // A list in JSON is how a Dockerfile takes a path with spaces.
        lock_to_copy => serde_json::json!([lock_path, format!("./{lock_path}")]).to_string(),
        lock => shell_word(&lock_path),
        host => shell_word(host_json),
    };
    let mut environment = minijinja::Environment::new();
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    let text = environment
        .render_str(TEMPLATE, values)
        .expect("the embedded template is valid");
    Ok(GenerateReport { text })
}

fn choose_host(options: &DockerfileOptions, lock: &Lock) -> Result<Host> {
    let host = match (&options.host_file, lock.machine()) {
        (Some(file), _) => Host::from_file(file)?,
        (None, Some(machine)) => machine.clone(),
        (None, None) => {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!(
                    "{} does not say which GPU it was made for",
                    options.lock.display()
                ),
                "name that machine with --for HOST_FILE",
            ));
        }
    };
    if host.os != Os::Linux {
        let message = "an image runs Linux, and this is for a Mac";
        return Err(Error::bad_input(
            ErrorKind::WrongPlatform,
            message,
            "lock for the GPU machine with `torchup lock --host HOST_FILE`",
        ));
    }
    match lock.wrong_platform(&host) {
        Some(error) => Err(error),
        None => Ok(host),
    }
}

/// Returns the lock's path from the working folder, in which the image is to be built.
fn path_in_build_context(path: &Path) -> Result<String> {
    let absolute = files::absolute(path);
    let relative = absolute
        .strip_prefix(files::absolute(Path::new(".")))
        .unwrap_or(&absolute);
    let is_inside = relative
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    match relative.to_str() {
        // Docker would expand these signs in a path, even inside quotes.
        Some(text)
            if is_inside && !text.contains(|c: char| c.is_control() || "$*?[\\\"'".contains(c)) =>
        {
            Ok(text.to_owned())
        }
        _ => Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("Docker cannot copy {path:?} from the working folder"),
            "put the lock into the folder that the image is built from, under a plain name",
        )),
    }
}
