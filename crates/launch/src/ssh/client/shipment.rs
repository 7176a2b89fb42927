//! The list of the user's files that go to the other machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ignore::{DirEntry, WalkBuilder};
use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, IoContext, Result, files, process};

use super::credentials::{how_to_send, is_in_secret_folder};
use super::shipped_file::{Clearance, Role, ShippedFile};
use crate::ssh::protocol::{Source, stamp};

/// A project beyond these limits almost surely holds data that was meant to be ignored.
const MAX_PROJECT_FILES: usize = 200_000;
const MAX_PROJECT_BYTES: u64 = 20 << 30;
const GIT_DEADLINE: Duration = Duration::from_secs(30);

/// All of its paths are absolute, and have no `..` in them.
#[derive(Default)]
pub struct Shipment {
    pub(super) files: BTreeMap<PathBuf, ShippedFile>,
    folders: BTreeSet<PathBuf>,
    /// The paths that were added one by one, and so may be spelt out in a definition.
    pub(super) named: BTreeSet<PathBuf>,
    /// The files that cannot be sent, because their names are not UTF-8.
    pub(super) unsendable: Vec<PathBuf>,
    /// The profile or project that the command names, for later commands to send again.
    pub source: Option<Source>,
}

impl Shipment {
    /// Adds a file, or a folder with all that is in it. A link at `path` itself is followed.
    pub fn add(&mut self, path: &Path, role: Role) -> Result<()> {
        let metadata = path.metadata().or_could_not("read", path)?;
        self.named.insert(path.to_owned());
        if metadata.is_file() {
            self.insert(path, &metadata, role);
            return Ok(());
        }
        if !metadata.is_dir() {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} is neither a file nor a folder", path.display()),
                "save it as a file, which can be sent",
            ));
        }
        self.folders.insert(path.to_owned());
        for entry in WalkBuilder::new(path).standard_filters(false).build() {
            let entry = entry.map_err(|cause| walk_error(path, cause))?;
            // The links in a wheelhouse lead to the wheels, which are not on that machine.
            if let Ok(metadata) = entry.path().metadata()
                && metadata.is_file()
            {
                self.insert(entry.path(), &metadata, Role::Content);
            }
        }
        Ok(())
    }

    /// Adds the files of a folder of source code that git does not ignore. Links stay links.
    pub fn add_project(&mut self, folder: &Path) -> Result<()> {
        self.named.insert(folder.to_owned());
        if !self.folders.insert(folder.to_owned()) {
            return Ok(());
        }
        let walk = WalkBuilder::new(folder)
            .hidden(false)
            .ignore(false)
            .require_git(folder.ancestors().any(|one| one.join(".git").exists()))
            .filter_entry(|entry| !is_never_sent(entry))
            .build();
        let mut size = ProjectSize::default();
        for entry in walk {
            let entry = entry.map_err(|cause| walk_error(folder, cause))?;
            self.add_from_project(entry.path(), &mut size);
            size.require_within_limits(folder)?;
        }
        // git ignores no file that it tracks, whatever the patterns say.
        for path in tracked_files(folder) {
            self.add_from_project(&path, &mut size);
        }
        size.require_within_limits(folder)
    }

    fn add_from_project(&mut self, path: &Path, size: &mut ProjectSize) {
        if !self.files.contains_key(path)
            && let Ok(metadata) = path.symlink_metadata()
            && (metadata.is_file() || metadata.is_symlink())
        {
            size.files += 1;
            size.bytes += metadata.len();
            self.insert(path, &metadata, Role::Content);
        }
    }

    fn insert(&mut self, path: &Path, metadata: &Metadata, role: Role) {
        if path.to_str().is_none() {
            self.unsendable.push(path.to_owned());
            return;
        }
        let (role, clearance) = match self.files.get(path) {
            Some(earlier) => (role.max(earlier.role), earlier.clearance),
            None => (role, Clearance::Unknown),
        };
        let file = ShippedFile {
            role,
            clearance,
            stamp: stamp(metadata),
            bytes: metadata.len(),
            mode: metadata.permissions().mode() & 0o777,
            is_link: metadata.is_symlink(),
        };
        self.files.insert(path.to_owned(), file);
    }

    /// Lets the file at `path` go even if it holds a credential.
    ///
    /// Whoever names a folder may not know that it holds one. So a folder's files are approved only
    /// if credentials are what the folder is for, as with `.aws`.
    pub fn approve(&mut self, path: &Path) {
        let approves_folder = is_in_secret_folder(path);
        for (file_path, file) in &mut self.files {
            if file_path == path || (approves_folder && file_path.starts_with(path)) {
                file.clearance = Clearance::Approved;
            }
        }
    }

    /// Records that a file holds a credential which only the caller can recognise.
    pub fn mark_as_secret(&mut self, path: &Path) {
        if let Some(file) = self.files.get_mut(path) {
            file.clearance = Clearance::Secret;
        }
    }

    /// Fails if a file without which the command cannot work holds a credential.
    pub fn refuse_credentials(&self) -> Result<()> {
        for (path, file) in &self.files {
            if file.role == Role::Definition && file.must_be_withheld(path) {
                return Err(Error::bad_input(
                    ErrorKind::BadArguments,
                    format!(
                        "{} holds a credential, which is sent only if you say so",
                        path.display()
                    ),
                    how_to_send(path),
                ));
            }
        }
        Ok(())
    }

    /// Says whether the path lies in a folder whose files are all listed.
    pub(super) fn covers(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
    }

    pub(super) fn folders(&self) -> Vec<PathBuf> {
        self.folders.iter().cloned().collect()
    }
}

#[derive(Default)]
struct ProjectSize {
    files: usize,
    bytes: u64,
}

impl ProjectSize {
    fn require_within_limits(&self, folder: &Path) -> Result<()> {
        if self.files <= MAX_PROJECT_FILES && self.bytes <= MAX_PROJECT_BYTES {
            return Ok(());
        }
        Err(Error::bad_input(
            ErrorKind::BadProject,
            format!(
                "{} has more than {MAX_PROJECT_FILES} files or {} that git does not ignore",
                folder.display(),
                human_bytes(MAX_PROJECT_BYTES)
            ),
            "list its data in .gitignore, and name with --send what that machine needs of it",
        ))
    }
}

/// A venv and bytecode belong to this machine, and git's own folder can hold logins.
fn is_never_sent(entry: &DirEntry) -> bool {
    let name = files::name_of(entry.path());
    let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
    let is_venv = !is_file && entry.path().join("pyvenv.cfg").exists();
    is_venv || name == ".git" || name == "__pycache__"
}

/// Returns nothing if there is no git, or if the folder is in no repository.
fn tracked_files(folder: &Path) -> Vec<PathBuf> {
    let mut git = Command::new("git");
    git.args([
        "ls-files",
        "-z",
        "--cached",
        "--ignored",
        "--exclude-standard",
    ]);
    let names = process::capture_stdout(git.current_dir(folder), GIT_DEADLINE).unwrap_or_default();
    names
        .split_terminator('\0')
        .map(|name| folder.join(name))
        .collect()
}

fn walk_error(folder: &Path, cause: ignore::Error) -> Error {
    Error::io("list", folder, &std::io::Error::other(cause))
}
