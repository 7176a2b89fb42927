//! Fetches an archive of torchup itself from a release, for another machine.

use std::path::{Path, PathBuf};

use torchup_base::{Error, ErrorKind, Log, Result, Settings, digest, files, text};
use url::Url;

use crate::download::Downloader;
use crate::events::StepReporter;
use crate::sources::Sources;

const CHECKSUMS: &str = "SHA256SUMS";

/// Copies the archive called `name` into `folder`, and returns its path.
///
/// `release` is the address or the folder in `TORCHUP_RELEASE`. The archive must have the checksum
/// that the release lists for it.
pub fn fetch_release_archive(
    release: &str,
    name: &str,
    folder: &Path,
    settings: &Settings,
    log: &Log,
) -> Result<PathBuf> {
    let reporter = StepReporter::new(&|_| {});
    let downloader = Downloader::new(Sources::from_settings(settings), log, &reporter);
    let fetch = |name: &str| {
        let path = folder.join(name);
        files::remove(&path)?;
        match downloader.fetch(&address_of(release, name, settings)?, None, &path) {
            Ok(()) => Ok(path),
            Err(error) => {
                Err(error.with_fix("check TORCHUP_RELEASE, or unset it to build from source"))
            }
        }
    };

    let checksums = text::read_input(
        &fetch(CHECKSUMS)?,
        "list of checksums",
        ErrorKind::BadArchive,
    )?;
    let Some(expected) = checksum_of(name, &checksums) else {
        return Err(Error::new(
            ErrorKind::RemoteInstallFailed,
            format!("the release in TORCHUP_RELEASE has no {name}"),
            "name a release that has it, or unset TORCHUP_RELEASE to build from source",
        ));
    };
    let archive = fetch(name)?;
    if !expected.eq_ignore_ascii_case(&digest::hex_of_file(&archive)?) {
        return Err(Error::new(
            ErrorKind::ChecksumMismatch,
            format!("{name} does not have the checksum in the release's {CHECKSUMS}"),
            "get the release again; nothing was installed",
        ));
    }
    Ok(archive)
}

fn address_of(release: &str, name: &str, settings: &Settings) -> Result<Url> {
    let address = if release.contains("://") {
        Url::parse(&format!("{}/{name}", release.trim_end_matches('/'))).ok()
    } else {
        let folder = files::absolute(&settings.expand_home(Path::new(release)));
        Url::from_file_path(folder.join(name)).ok()
    };
    address.ok_or_else(|| {
        Error::bad_input(
            ErrorKind::BadArguments,
            "TORCHUP_RELEASE is neither an address nor a folder",
            "correct it, or unset it to build from source",
        )
    })
}

/// Reads the output of `sha256sum`, which may put a `*` before a name.
fn checksum_of<'a>(name: &str, checksums: &'a str) -> Option<&'a str> {
    for line in checksums.lines() {
        if let Some((checksum, listed)) = line.trim().split_once(char::is_whitespace)
            && listed.trim().trim_start_matches('*') == name
        {
            return Some(checksum);
        }
    }
    None
}
