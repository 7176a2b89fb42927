//! Finds a uv, or puts one into torchup's cache. Nothing is installed into any Python.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use pep440_rs::Version;
use regex::Regex;
use serde::Deserialize;
use torchup_base::{Error, Result, files, process};
use torchup_base::{ErrorKind, Scratch, dirs};
use torchup_host::Os;
use torchup_profile::{Profile, Specifiers};
use url::Url;

use super::{PATIENCE_SECONDS, Uv, wheelhouse};
use crate::job::Job;
use crate::python::search;
use crate::{Request, archive, download};

#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) minimum: Version,
    pub(crate) from_index: Specifiers,
    archive: ReleaseArchive,
}

#[derive(Deserialize)]
struct ReleaseArchive {
    version: String,
    base: String,
    sha256: BTreeMap<String, String>,
}

pub(crate) static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../configs/uv.toml"))
        .expect("the embedded table is valid")
});

/// A recent enough uv on PATH, else the one in the cache.
pub(crate) fn find() -> Option<Uv> {
    let programs = which::which_all("uv")
        .into_iter()
        .flatten()
        .chain([dirs::cached_uv()]);
    programs
        .filter_map(Uv::at)
        .find(|uv| uv.version >= CONFIG.minimum)
}

pub(crate) fn in_wheelhouse(job: &Job) -> Option<PathBuf> {
    wheelhouse::wheels_of(job, "uv")
        .into_iter()
        .find(|(version, _)| version >= &CONFIG.minimum)
        .map(|(_, wheel)| wheel)
}

/// For a job whose host may be another machine.
pub(crate) fn install_for_this_machine(job: &Job) -> Result<()> {
    let (here, bare) = (
        torchup_host::detect(torchup_base::Settings::of_process()),
        Profile::from_toml(
            job.profile().origin.clone(),
            None,
            "packages = []",
            torchup_base::Settings::of_process(),
        )?,
    );
    let request = Request {
        offline: job.request.offline,
        wheelhouse: job.request.wheelhouse.clone(),
        ..Request::new(&bare, &here, job.venv())
    };
    install(&Job::new(request, job.log, job.events)).map(drop)
}

/// Tries each source in turn, and says which one served.
pub(crate) fn install(job: &Job) -> Result<&'static str> {
    let scratch = Scratch::new(torchup_base::Settings::of_process())?;
    if let Some(wheel) = in_wheelhouse(job) {
        return keep(&wheel, &scratch).map(|()| "the wheelhouse");
    }
    let from_index = from_index(job, &scratch).and_then(|wheel| keep(&wheel, &scratch));
    let Err(index_error) = from_index else {
        return Ok("the package index");
    };
    job.log.line(&index_error.message);
    let Err(release_error) =
        from_release(job, &scratch).and_then(|archive| keep(&archive, &scratch))
    else {
        return Ok("its release archive");
    };
    let first = if index_error.kind == torchup_base::ErrorKind::NoUv
        || release_error.kind == torchup_base::ErrorKind::ChecksumMismatch
    {
        &release_error
    } else {
        &index_error
    };
    let fix = format!(
        "{}; or put uv {} or later on PATH",
        first.fix, CONFIG.minimum
    );
    let message = format!(
        "could not get uv from the package index ({index_error}), nor from its release ({release_error})"
    );
    Err(Error::new(&first.kind, message, fix))
}

fn from_index(job: &Job, scratch: &Scratch) -> Result<PathBuf> {
    let mut outcome = Err(no_uv(
        "no index is configured, and there is no pip to ask for the default one",
    ));
    for index in job.indexes().urls() {
        outcome = from_simple_index(job, index, scratch);
        if outcome.is_ok() {
            return outcome;
        }
    }
    if job.indexes().has_default() {
        outcome
    } else {
        through_pip(job, scratch).unwrap_or(outcome)
    }
}

/// From an index's HTML page (PEP 503).
fn from_simple_index(job: &Job, index: &Url, scratch: &Scratch) -> Result<PathBuf> {
    let page_url = Url::parse(&format!("{}/uv/", index.as_str().trim_end_matches('/')))
        .unwrap_or_else(|_| index.clone());
    let (base, html) = match page_url.to_file_path() {
        Ok(folder) if page_url.scheme() == "file" => (
            page_url,
            std::fs::read_to_string(folder.join("index.html")).unwrap_or_default(),
        ),
        _ => download::page(job, &page_url)?,
    };
    let anchor = Regex::new(r#"<a\s[^>]*?href\s*=\s*["']([^"']+)["'](?:"[^"]*"|[^>])*>"#)
        .expect("a valid pattern");
    let links = anchor
        .captures_iter(&html)
        .filter(|link| !link[0].contains("data-yanked"));
    let wheels = links.filter_map(|link| {
        let url = base.join(&link[1].replace("&amp;", "&")).ok()?;
        Some((
            wheelhouse::version_in(job, download::file_name(&url), "uv")?,
            url,
        ))
    });
    let wanted = wheels
        .filter(|(version, _)| CONFIG.from_index.contains(version) && !version.any_prerelease())
        .max();
    let (_, url) = wanted.ok_or_else(|| {
        no_uv(&format!(
            "{index} has no uv{} for this machine",
            CONFIG.from_index
        ))
    })?;
    let wheel = scratch.path().join("uv.whl");
    download::to_file(
        job,
        &url,
        url.fragment()
            .and_then(|fragment| fragment.strip_prefix("sha256=")),
        &wheel,
    )?;
    Ok(wheel)
}

/// `pip download` knows the default index, and is allowed under PEP 668. `None` where no Python has pip.
fn through_pip(job: &Job, scratch: &Scratch) -> Option<Result<PathBuf>> {
    let mut pip = search::installed(|_| true)
        .iter()
        .find_map(|python| pip_of(&python.executable))?;
    let folder = scratch.path().join("pip");
    pip.args([
        "download",
        "--no-deps",
        "--only-binary=:all:",
        "--disable-pip-version-check",
        "--no-input",
        "--no-cache-dir",
    ]);
    pip.args([
        "--retries=0",
        &format!("--timeout={PATIENCE_SECONDS}"),
        "--dest",
    ])
    .arg(&folder)
    .arg(format!("uv{}", CONFIG.from_index));
    job.progress("downloading uv", None);
    Some(super::attempt(job, &mut pip).and_then(|finished| {
        let wheel = files::list(&folder).pop().filter(|_| finished.succeeded());
        wheel.ok_or_else(|| no_uv(&format!("pip says: {}", finished.tail(1).concat())))
    }))
}

/// The interpreter's installed pip, or else the wheel that `ensurepip` carries, which runs as it is.
fn pip_of(python: &Path) -> Option<Command> {
    let library = python.parent()?.parent()?.join("lib");
    let bundled = files::list(&library)
        .into_iter()
        .flat_map(|version| files::list(&version.join("ensurepip/_bundled")));
    let wheels = bundled
        .chain(files::list(Path::new("/usr/share/python-wheels")))
        .filter(|wheel| files::name_of(wheel).starts_with("pip-"));
    let mut ways = std::iter::once(vec!["-m".into(), "pip".into()])
        .chain(wheels.map(|wheel| vec![wheel.join("pip")]));
    let command = |way: &[PathBuf]| {
        let mut command = Command::new(python);
        command.args(["-I", "-B"]).args(way);
        command
    };
    ways.find(|way| {
        process::capture_stdout(command(way).arg("--version"), Duration::from_secs(30)).is_some()
    })
    .map(|way| command(&way))
}

fn from_release(job: &Job, scratch: &Scratch) -> Result<PathBuf> {
    let ReleaseArchive {
        version,
        base,
        sha256,
    } = &CONFIG.archive;
    let host = job.request.host;
    let platform = format!(
        "{}-{}",
        host.arch,
        if host.os == Os::Macos {
            "apple-darwin"
        } else {
            "unknown-linux-musl"
        }
    );
    let checksum = sha256
        .get(&platform)
        .ok_or_else(|| no_uv(&format!("there is none for {platform}")))?;
    let base = dirs::env_text("UV_INSTALLER_GITHUB_BASE_URL").unwrap_or_else(|| base.clone());
    let address = format!(
        "{}/astral-sh/uv/releases/download/{version}/uv-{platform}.tar.gz",
        base.trim_end_matches('/')
    );
    let url =
        Url::parse(&address).map_err(|cause| no_uv(&format!("{address} is not a URL: {cause}")))?;
    let archive = scratch.path().join("uv.tar.gz");
    download::to_file(job, &url, Some(checksum), &archive)?;
    Ok(archive)
}

/// Moves the program out of a wheel or a release archive into the cache, once it has been seen to run.
fn keep(archive: &Path, scratch: &Scratch) -> Result<()> {
    let folder = scratch.path().join("unpacked");
    files::remove(&folder)?;
    archive::unpack(archive, &folder)?;
    let entries = walkdir::WalkDir::new(&folder).into_iter().flatten();
    let mut programs =
        entries.filter(|entry| entry.file_type().is_file() && entry.file_name() == "uv");
    let uv = programs.find_map(|entry| {
        std::fs::set_permissions(
            entry.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .ok()?;
        Uv::at(entry.into_path())
    });
    let uv = uv.ok_or_else(|| {
        no_uv(&format!(
            "{} holds no uv that runs on this machine",
            files::name_of(archive)
        ))
    })?;
    files::rename(&uv.path, &dirs::cached_uv())
}

pub(crate) fn no_uv(message: &str) -> Error {
    Error::new(
        ErrorKind::NoUv,
        message,
        format!(
            "put uv {} or later on PATH, or its wheel into the wheelhouse",
            CONFIG.minimum
        ),
    )
}
