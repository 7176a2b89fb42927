//! The agent's copies of the client's files.
//!
//! A record says what was last written to each path. A file is replaced only while its content is
//! still that, so nothing that was written or edited on this machine is ever lost.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use torchup_base::{IoContext, Result, Settings, digest, files, outputs};

use crate::ssh::protocol::{FileEntry, OWN_FOLDER, Request, Source, Wanted, mirrored, stamp};

/// The number in these names is the version of the file's format.
const RECORDS_FILE: &str = "files-1.json";
const SOURCES_FILE: &str = "sources-1.json";
const DELETED_FOLDER: &str = "deleted";

#[derive(Deserialize, Serialize)]
struct Record {
    /// The stamp that the client gave the file.
    client_stamp: String,
    /// The hash of what the client sent.
    content: String,
    /// The stamp of the file here, when it last had that content.
    stamp: String,
}

/// Why a file here differs from the client's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    ChangedHere,
    ChangedOnBothSides,
}

pub(super) struct Mirror {
    root: PathBuf,
    /// The keys are the client's paths.
    records: BTreeMap<PathBuf, Record>,
    has_new_records: bool,
    differences: Vec<(PathBuf, Outcome)>,
}

impl Mirror {
    pub(super) fn root(settings: &Settings) -> PathBuf {
        settings.home().join("torchup-work")
    }

    pub(super) fn sources(root: &Path) -> Vec<Source> {
        read_state(root, SOURCES_FILE)
    }

    pub(super) fn open(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            records: read_state(root, RECORDS_FILE),
            has_new_records: false,
            differences: Vec::new(),
        }
    }

    pub(super) fn save(&self) -> Result<()> {
        if !self.has_new_records {
            return Ok(());
        }
        write_state(&self.root, RECORDS_FILE, &self.records)
    }

    /// Makes `source` the one profile or project of its folder.
    pub(super) fn remember(&self, source: &Source) -> Result<()> {
        let mut sources = Self::sources(&self.root);
        if sources.contains(source) {
            return Ok(());
        }
        sources.retain(|old| old.folder != source.folder || old.is_project != source.is_project);
        sources.push(source.clone());
        write_state(&self.root, SOURCES_FILE, &sources)
    }

    pub(super) fn create_folders(&self, folders: &[PathBuf]) -> Result<()> {
        for folder in folders {
            files::create_dir(&mirrored(&self.root, folder))?;
        }
        Ok(())
    }

    /// Returns the paths, on this machine, of the files that differ from the client's in this way.
    pub(super) fn paths_with(&self, wanted: Outcome) -> Vec<String> {
        let mut paths = Vec::new();
        for (path, outcome) in &self.differences {
            if *outcome == wanted {
                paths.push(path.display().to_string());
            }
        }
        paths
    }

    /// Works out which files must be sent. Stamps decide that, so an unchanged file is read on
    /// neither machine.
    pub(super) fn wanted(&mut self, request: &Request) -> Result<Wanted> {
        let mut wanted = Wanted {
            files: Vec::new(),
            outdated: Vec::new(),
            unlisted: self.unlisted(request),
        };
        for (index, entry) in request.files.iter().enumerate() {
            let path = mirrored(&self.root, &entry.path);
            let (Some(record), Ok(metadata)) =
                (self.records.get(&entry.path), path.symlink_metadata())
            else {
                wanted.files.push(index);
                continue;
            };
            if record.client_stamp != entry.stamp {
                wanted.files.push(index);
                wanted.outdated.push(index);
            } else if stamp(&metadata) != record.stamp && !has_content(&path, &record.content)? {
                self.differences.push((path, Outcome::ChangedHere));
            }
        }
        Ok(wanted)
    }

    fn unlisted(&self, request: &Request) -> Vec<(PathBuf, String)> {
        let invocation = &request.invocation;
        let listed: HashSet<&PathBuf> = request.files.iter().map(|file| &file.path).collect();
        let mut unlisted = Vec::new();
        for (path, record) in &self.records {
            if listed.contains(path) {
                continue;
            }
            let is_in_sent_folder = request.folders.iter().any(|one| path.starts_with(one));
            // The user's own command may read any file in its working folder.
            let is_in_working_folder = invocation.command == "run"
                && mirrored(&self.root, path).starts_with(&invocation.folder);
            if is_in_sent_folder || is_in_working_folder {
                unlisted.push((path.clone(), record.client_stamp.clone()));
            }
        }
        unlisted
    }

    /// Takes in one file, whose pieces `next_chunk` returns.
    pub(super) fn receive(
        &mut self,
        entry: &FileEntry,
        mut next_chunk: impl FnMut() -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let path = mirrored(&self.root, &entry.path);
        let nearest = files::nearest_existing(path.parent().unwrap_or(&path));
        if !nearest.is_dir() {
            // A file of this machine stands where the client has a folder.
            let conflict = (nearest.to_owned(), Outcome::ChangedOnBothSides);
            if !self.differences.contains(&conflict) {
                self.differences.push(conflict);
            }
            while next_chunk()?.is_some() {}
            return Ok(());
        }
        // The draft lies beside its place, because a rename cannot cross file systems.
        let draft = path.with_file_name(".torchup-incoming");
        let outcome = match write_draft(&draft, entry, next_chunk) {
            Ok(()) => self.place(entry, &draft, path),
            Err(error) => Err(error),
        };
        files::remove(&draft)?;
        outcome
    }

    fn place(&mut self, entry: &FileEntry, draft: &Path, path: PathBuf) -> Result<()> {
        let new = content_hash(draft)?;
        let present = content_hash(&path)?;
        let last_sent = self.records.get(&entry.path).map(|old| old.content.clone());
        self.has_new_records = true;
        if present.is_none() || present == new || present == last_sent {
            files::rename(draft, &path)?;
            let metadata = path.symlink_metadata().or_could_not("read", &path)?;
            let record = Record {
                client_stamp: entry.stamp.clone(),
                content: new.unwrap_or_default(),
                stamp: stamp(&metadata),
            };
            self.records.insert(entry.path.clone(), record);
        } else if new == last_sent
            && let Some(record) = self.records.get_mut(&entry.path)
        {
            // The client's file has only been touched.
            record.client_stamp = entry.stamp.clone();
            self.differences.push((path, Outcome::ChangedHere));
        } else {
            self.differences.push((path, Outcome::ChangedOnBothSides));
        }
        Ok(())
    }

    /// Moves the unchanged copies of files that the client has deleted out of the way, since an old
    /// module could hide a new one. They are kept, because each may now be the only copy.
    ///
    /// Returns the number of files that were moved and their new folder, if there were any.
    pub(super) fn set_aside(&mut self, deleted: &[PathBuf]) -> Result<Option<(usize, PathBuf)>> {
        let folder = self.root.join(OWN_FOLDER).join(DELETED_FOLDER);
        let mut moved = 0;
        for client_path in deleted {
            let Some(record) = self.records.remove(client_path) else {
                continue;
            };
            self.has_new_records = true;
            let path = mirrored(&self.root, client_path);
            if !has_content(&path, &record.content)? {
                continue;
            }
            let mut new_path = mirrored(&folder, client_path);
            if new_path.symlink_metadata().is_ok() {
                new_path = outputs::unused_name_for_saving(&new_path);
            }
            // A file that cannot be moved, as on another disk, stays where it is.
            if files::rename(&path, &new_path).is_ok() {
                moved += 1;
                remove_empty_parents(&path, &self.root);
            }
        }
        if moved == 0 {
            return Ok(None);
        }
        Ok(Some((moved, folder)))
    }
}

/// Python takes a folder for a package even if it is empty, or holds only bytecode.
fn remove_empty_parents(path: &Path, root: &Path) {
    for folder in path.ancestors().skip(1) {
        let bytecode = folder.join("__pycache__");
        if files::list(folder) == [bytecode.clone()] {
            // If this fails, the folder is not empty, and stays.
            let _ = files::remove(&bytecode);
        }
        if folder == root || fs::remove_dir(folder).is_err() {
            break;
        }
    }
}

fn write_draft(
    draft: &Path,
    entry: &FileEntry,
    mut next_chunk: impl FnMut() -> Result<Option<Vec<u8>>>,
) -> Result<()> {
    files::create_dir(draft.parent().unwrap_or(draft))?;
    files::remove(draft)?;
    if entry.is_link {
        let mut target = Vec::new();
        while let Some(chunk) = next_chunk()? {
            target.extend(chunk);
        }
        return symlink(std::ffi::OsStr::from_bytes(&target), draft).or_could_not("write", draft);
    }
    // The file may be a credential, so nobody else can read it until it has its own mode.
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(draft)
        .or_could_not("write", draft)?;
    while let Some(chunk) = next_chunk()? {
        file.write_all(&chunk).or_could_not("write", draft)?;
    }
    // Some file systems have no modes, and refuse to set one.
    let _ = file.set_permissions(Permissions::from_mode(entry.mode));
    Ok(())
}

/// Returns a text that stands for what is at `path`, or `None` if nothing is there.
fn content_hash(path: &Path) -> Result<Option<String>> {
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(None);
    };
    if metadata.is_symlink() {
        let target = fs::read_link(path).or_could_not("read", path)?;
        return Ok(Some(format!("a link to {}", target.display())));
    }
    if !metadata.is_file() {
        return Ok(Some("not a file".into()));
    }
    digest::hex_of_file(path).map(Some)
}

fn has_content(path: &Path, content: &str) -> Result<bool> {
    Ok(content_hash(path)?.as_deref() == Some(content))
}

/// A file that is missing or damaged counts as empty. That is safe, because a file without a record
/// is never replaced.
fn read_state<T: DeserializeOwned + Default>(root: &Path, name: &str) -> T {
    let bytes = fs::read(root.join(OWN_FOLDER).join(name)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn write_state(root: &Path, name: &str, state: &impl Serialize) -> Result<()> {
    let path = root.join(OWN_FOLDER).join(name);
    let json = serde_json::to_vec(state)
        .map_err(io::Error::from)
        .or_could_not("write", &path)?;
    files::write_atomically(&path, &json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_of_format_1_still_prove_a_file_to_be_ours() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/formats");
        files::create_dir(&root.join(OWN_FOLDER)).unwrap();
        for name in ["files-1.json", "sources-1.json"] {
            let copy = root.join(OWN_FOLDER).join(name);
            fs::copy(fixtures.join(format!("ssh-{name}")), copy).unwrap();
        }
        files::write_atomically(&root.join("project/train.py"), b"first").unwrap();
        assert!(Mirror::sources(root)[0].is_project);

        let entry = FileEntry {
            path: "/project/train.py".into(),
            stamp: "later".into(),
            mode: 0o644,
            is_link: false,
        };
        let mut content = Some(b"second".to_vec());
        let mut mirror = Mirror::open(root);
        mirror.receive(&entry, || Ok(content.take())).unwrap();
        assert_eq!(fs::read(root.join("project/train.py")).unwrap(), b"second");
    }
}
