//! Opens a bundle, and proves it whole before anything is installed from it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::GzDecoder;
use rayon::prelude::*;
use torchup_base::Scratch;
use torchup_base::{Error, ErrorKind, Result, files, text};

use super::{Entry, FORMAT, LOCK, MANIFEST, Manifest, SOURCES, WHEELS};
use crate::Lock;
use crate::extension::source;

pub struct Bundle {
    pub lock: Lock,
    pub wheelhouse: PathBuf,
    _unpacked: Option<Scratch>,
}

impl Bundle {
    /// `path` is its folder, or a tar archive of that, gzipped or not.
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |problem: String| {
            let fix =
                "copy it again, or run the same `torchup bundle` again; the venv was not touched";
            Error::bad_input(
                ErrorKind::BadBundle,
                format!("the bundle {} {problem}", path.display()),
                fix,
            )
        };
        let given = path
            .canonicalize()
            .map_err(|cause| refuse(format!("cannot be read: {cause}")))?;
        let unpacked = given
            .is_file()
            .then(|| Scratch::new(torchup_base::Settings::of_process()))
            .transpose()?;
        let root = match &unpacked {
            Some(folder) => unpack(&given, &folder.path().join("bundle")).map_err(|cause| {
                match cause.kind() {
                    io::ErrorKind::StorageFull => Error::io("unpack into", folder.path(), &cause),
                    _ => refuse(format!("is not a sound tar archive: {cause}")),
                }
            })?,
            None => given,
        };
        if !root.join(MANIFEST).is_file() {
            return Err(refuse(format!(
                "is incomplete, or is none: it has no {MANIFEST}"
            )));
        }
        let manifest: Manifest = serde_json::from_str(&text::read_input(
            &root.join(MANIFEST),
            "bundle",
            ErrorKind::BadBundle,
        )?)
        .map_err(|cause| refuse(format!("has a garbled {MANIFEST}: {cause}")))?;
        if manifest.format > FORMAT {
            return Err(Error::bad_input(
                ErrorKind::BadBundle,
                format!(
                    "{} has format {}, from a later torchup",
                    path.display(),
                    manifest.format
                ),
                "update torchup",
            ));
        }
        if let Some(fault) = manifest
            .files
            .par_iter()
            .find_map_first(|entry| fault_of(&root, entry))
            .or_else(|| unlisted(&root, &manifest))
        {
            return Err(refuse(fault));
        }
        let mut lock = Lock::read(&root.join(LOCK))?;
        lock.sources = Some(root.join(SOURCES));
        lacking(&lock, &manifest)?.map_or(Ok(()), |what| Err(refuse(format!("lacks {what}"))))?;
        Ok(Self {
            lock: lock.named(path),
            wheelhouse: root.join(WHEELS),
            _unpacked: unpacked,
        })
    }
}

fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Gives the folder that holds the manifest.
fn unpack(archive: &Path, folder: &Path) -> io::Result<PathBuf> {
    let mut file = BufReader::new(File::open(archive)?);
    let stream: Box<dyn Read> = if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        Box::new(GzDecoder::new(file))
    } else {
        Box::new(file)
    };
    std::fs::create_dir(folder)?;
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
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
    Ok(files::list(folder)
        .into_iter()
        .find(|inner| inner.join(MANIFEST).is_file())
        .unwrap_or_else(|| folder.into()))
}

fn fault_of(root: &Path, entry: &Entry) -> Option<String> {
    let (name, file) = (entry.path.display(), root.join(&entry.path));
    if !stays_inside(&entry.path)
        || file
            .canonicalize()
            .is_ok_and(|real| !real.starts_with(root.canonicalize().unwrap_or_default()))
    {
        return Some(format!("has an entry that points outside it: {name}"));
    }
    match file
        .metadata()
        .ok()
        .filter(|found| found.is_file())
        .map(|found| found.len())
    {
        None => Some(format!("is incomplete: {name} is missing")),
        Some(size) if size != entry.size => Some(format!(
            "is damaged: {name} has {size} bytes, not {}",
            entry.size
        )),
        Some(_) => (Entry::of(root, &entry.path).ok().as_ref() != Some(entry))
            .then(|| format!("is damaged: {name} has another hash")),
    }
}

/// A build could take such a file for one of its tools. Hidden files are what a Mac leaves when it copies.
fn unlisted(root: &Path, manifest: &Manifest) -> Option<String> {
    let is_listed = |file: &PathBuf| {
        files::name_of(file).starts_with('.')
            || manifest
                .files
                .iter()
                .any(|entry| root.join(&entry.path) == *file)
    };
    let file = files::list(&root.join(WHEELS))
        .into_iter()
        .chain([root.join(LOCK)])
        .find(|file| !is_listed(file))?;
    Some(format!(
        "holds {}, which {MANIFEST} does not list",
        files::name_of(&file)
    ))
}

fn lacking(lock: &Lock, manifest: &Manifest) -> Result<Option<String>> {
    let listed = |folder: &str, name: &str| {
        manifest
            .files
            .iter()
            .find(|entry| entry.path == Path::new(folder).join(name))
    };
    let is_there = |file: &crate::lock::File| {
        listed(WHEELS, &file.name())
            .is_some_and(|entry| entry.sha256.eq_ignore_ascii_case(file.sha256()))
    };
    let package = lock
        .packages()
        .iter()
        .find(|package| package.is_a_source_tree() || !package.files().all(is_there));
    let extension = lock
        .profile()?
        .extensions
        .into_iter()
        .find(|extension| listed(SOURCES, &source::bundled_name(extension)).is_none());
    Ok(package
        .map(|package| format!("the locked file of {}", package.name))
        .or(extension.map(|extension| format!("the source of {}", extension.name))))
}
