//! Opens a bundle, and proves it whole before anything is installed from it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::GzDecoder;
use rayon::prelude::*;
use torchup_base::{Error, ErrorKind, Result, Scratch, Settings, files, text};
use torchup_profile::Profile;

use super::manifest::{BundledFile, FORMAT, LOCK, MANIFEST, Manifest, SOURCES, WHEELS};
use super::space::require_space;
use crate::extension::bundled_name;
use crate::lock::Lock;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Bundle {
    pub lock: Lock,
    pub wheelhouse: PathBuf,
    /// The folder into which an archive was unpacked lives as long as the bundle.
    _unpacked: Option<Scratch>,
}

impl Bundle {
    /// `path` is the bundle's folder, or a tar archive of that, gzipped or not.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        let mut root = path
            .canonicalize()
            .map_err(|cause| bad_bundle(path, &format!("cannot be read: {cause}")))?;
        let mut unpacked = None;
        if root.is_file() {
            // An archive that cannot be measured is reported when it cannot be unpacked either.
            let alternative = "unpack it on another disk and give --bundle that folder";
            if let Ok(bytes) = unpacked_size(&root) {
                require_space(&settings.cache_dir().join("tmp"), bytes, alternative)?;
            }
            let scratch = Scratch::new(settings)?;
            root = match unpack(&root, &scratch.path().join("bundle")) {
                Ok(folder) => folder,
                Err(cause) if cause.kind() == io::ErrorKind::StorageFull => {
                    return Err(Error::io("unpack into", scratch.path(), &cause));
                }
                Err(cause) => {
                    return Err(bad_bundle(
                        path,
                        &format!("is not a sound tar archive: {cause}"),
                    ));
                }
            };
            unpacked = Some(scratch);
        }

        let manifest = read_manifest(path, &root)?;
        if let Some(problem) = manifest
            .files
            .par_iter()
            .find_map_first(|file| file_problem(&root, file))
        {
            return Err(bad_bundle(path, &problem));
        }
        if let Some(file) = unlisted_file(&root, &manifest) {
            let problem = format!(
                "holds {}, which {MANIFEST} does not list",
                files::name_of(&file)
            );
            return Err(bad_bundle(path, &problem));
        }
        let mut lock = Lock::read(&root.join(LOCK), settings)?;
        if let Some(what) = lacking(&lock, &lock.profile(settings)?, &manifest) {
            return Err(bad_bundle(path, &format!("lacks {what}")));
        }
        lock.sources = Some(root.join(SOURCES));
        lock.path = files::absolute(path);
        Ok(Self {
            lock,
            wheelhouse: root.join(WHEELS),
            _unpacked: unpacked,
        })
    }
}

fn bad_bundle(path: &Path, problem: &str) -> Error {
    Error::bad_input(
        ErrorKind::BadBundle,
        format!("the bundle {} {problem}", path.display()),
        "copy it again, or run the same `torchup bundle` again; the venv was not touched",
    )
}

/// `path` is the bundle as the user named it, and `root` is its folder.
fn read_manifest(path: &Path, root: &Path) -> Result<Manifest> {
    let file = root.join(MANIFEST);
    if !file.is_file() {
        return Err(bad_bundle(
            path,
            &format!("is incomplete, or is none: it has no {MANIFEST}"),
        ));
    }
    let manifest: Manifest =
        serde_json::from_str(&text::read_input(&file, "bundle", ErrorKind::BadBundle)?)
            .map_err(|cause| bad_bundle(path, &format!("has a garbled {MANIFEST}: {cause}")))?;
    if manifest.format > FORMAT {
        let message = format!(
            "{} has format {}, from a later torchup",
            path.display(),
            manifest.format
        );
        return Err(Error::bad_input(
            ErrorKind::BadBundle,
            message,
            "update torchup",
        ));
    }
    Ok(manifest)
}

fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Adds up the sizes that the archive's entries declare. An archive that is cut short has the size
/// of those before the cut.
fn unpacked_size(archive: &Path) -> io::Result<u64> {
    let mut file = BufReader::new(File::open(archive)?);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Ok(total_size(
            tar::Archive::new(GzDecoder::new(file)).entries()?,
        ))
    } else {
        Ok(total_size(tar::Archive::new(file).entries_with_seek()?))
    }
}

fn total_size(entries: tar::Entries<impl Read>) -> u64 {
    let mut bytes: u64 = 0;
    for entry in entries.map_while(io::Result::ok) {
        bytes = bytes.saturating_add(entry.size());
    }
    bytes
}

/// Unpacks only plain files, and returns the folder that holds the manifest.
fn unpack(archive: &Path, folder: &Path) -> io::Result<PathBuf> {
    let mut file = BufReader::new(File::open(archive)?);
    let stream: Box<dyn Read> = if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Box::new(GzDecoder::new(file))
    } else {
        Box::new(file)
    };
    fs::create_dir(folder)?;
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        if !stays_inside(&path) || kind.is_symlink() || kind.is_hard_link() {
            return Err(io::Error::other(format!(
                "its entry {} points outside it",
                path.display()
            )));
        }
        if kind.is_file() || kind.is_gnu_sparse() {
            entry.unpack_in(folder)?;
        }
    }
    // An archive that someone made from a bundle's folder has that folder at its top.
    let inner = files::list(folder)
        .into_iter()
        .find(|inner| inner.join(MANIFEST).is_file());
    Ok(inner.unwrap_or_else(|| folder.into()))
}

fn file_problem(root: &Path, listed: &BundledFile) -> Option<String> {
    let name = listed.path.display();
    let file = root.join(&listed.path);
    if !stays_inside(&listed.path) || links_outside(&file, root) {
        return Some(format!("has an entry that points outside it: {name}"));
    }
    let size = match file.metadata() {
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => return Some(format!("is incomplete: {name} is missing")),
    };
    if size != listed.size {
        return Some(format!(
            "is damaged: {name} has {size} bytes, not {}",
            listed.size
        ));
    }
    match BundledFile::describe(&listed.path, &file) {
        Ok(found) if found == *listed => None,
        Ok(_) => Some(format!("is damaged: {name} has another hash")),
        Err(error) => Some(format!("cannot be checked: {error}")),
    }
}

fn links_outside(file: &Path, root: &Path) -> bool {
    match (file.canonicalize(), root.canonicalize()) {
        (Ok(file), Ok(root)) => !file.starts_with(root),
        _ => false,
    }
}

/// A build could take a file that is not listed, and so not checked, for one of its tools.
fn unlisted_file(root: &Path, manifest: &Manifest) -> Option<PathBuf> {
    let mut present = files::list(&root.join(WHEELS));
    present.push(root.join(LOCK));
    // A Mac leaves hidden files behind when it copies.
    present.retain(|file| !files::name_of(file).starts_with('.'));
    present.into_iter().find(|file| {
        manifest
            .files
            .iter()
            .all(|listed| root.join(&listed.path) != *file)
    })
}

/// Returns something that the lock needs and the manifest does not list.
fn lacking(lock: &Lock, profile: &Profile, manifest: &Manifest) -> Option<String> {
    for package in lock.packages() {
        let has_all_files = package
            .files()
            .all(|file| match manifest.find(WHEELS, &file.name()) {
                Some(listed) => listed.sha256.eq_ignore_ascii_case(file.sha256()),
                None => false,
            });
        if package.is_source_tree() || !has_all_files {
            return Some(format!("the locked file of {}", package.name));
        }
    }
    for extension in &profile.extensions {
        if manifest.find(SOURCES, &bundled_name(extension)).is_none() {
            return Some(format!("the source of {}", extension.name));
        }
    }
    None
}
