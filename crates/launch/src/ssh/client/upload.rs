//! Sends one machine the files that it lacks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use torchup_base::text::{count, human_bytes, some_of};
use torchup_base::{Error, ErrorKind, IoContext, Result, digest};

use super::connection::Connection;
use super::credentials::how_to_send;
use super::event::{Event, Listener};
use super::failure::Attempt;
use super::relocation::relocate;
use super::shipment::Shipment;
use super::shipped_file::{Role, ShippedFile};
use crate::ssh::frames::CHUNK_BYTES;
use crate::ssh::protocol::{FileEntry, FromClient, Wanted, mirrored, stamp};

const MAX_NAMED_FILES: usize = 10;
/// In the stamp of a relocated file, this stands between the file's own stamp and the new text's hash.
const STAMP_SEPARATOR: char = '|';

/// A file that is to be sent, with its index in the request and its path.
type Outgoing<'a> = (usize, &'a Path, &'a ShippedFile);

pub(super) struct Upload {
    shipment: Rc<Shipment>,
    /// The folder under which the machine keeps its copies.
    root: PathBuf,
    /// The new text of each definition that spells out the absolute path of another file.
    relocated: BTreeMap<PathBuf, String>,
}

impl Upload {
    pub(super) fn new(shipment: Rc<Shipment>, root: PathBuf, home: &Path) -> Self {
        let mut relocated = BTreeMap::new();
        for (path, file) in &shipment.files {
            if file.role == Role::Definition
                && let Ok(text) = fs::read_to_string(path)
                && let Some(text) = relocate(&text, &shipment.named, &root, home)
            {
                relocated.insert(path.clone(), text);
            }
        }
        Self {
            shipment,
            root,
            relocated,
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn shipment(&self) -> &Shipment {
        &self.shipment
    }

    pub(super) fn entries(&self) -> Vec<FileEntry> {
        let mut entries = Vec::new();
        for (path, file) in &self.shipment.files {
            entries.push(FileEntry {
                path: path.clone(),
                stamp: match self.relocated.get(path) {
                    Some(text) => format!("{}{STAMP_SEPARATOR}{}", file.stamp, digest::key([text])),
                    None => file.stamp.clone(),
                },
                mode: file.mode,
                is_link: file.is_link,
            });
        }
        entries
    }

    /// Answers the agent's `Wanted`, and tells it to start.
    pub(super) async fn send(
        &self,
        connection: &mut Connection,
        wanted: &Wanted,
        listener: Listener<'_>,
    ) -> Attempt<()> {
        let files = self.without_credentials(wanted, listener)?;
        self.warn_of_what_stays_here(&files, &wanted.unlisted, listener);
        let mut deleted = Vec::new();
        for (path, _) in &wanted.unlisted {
            if self.shipment.covers(path) && is_deleted(path) {
                deleted.push(path.clone());
            }
        }
        connection.send(&FromClient::Deleted(deleted), &[]).await?;

        let total_bytes: u64 = files.iter().map(|(_, _, file)| file.bytes).sum();
        let summary = format!(
            "{} ({})",
            count(files.len(), "file"),
            human_bytes(total_bytes)
        );
        let text = format!("sending {summary}");
        let mut sent_bytes = 0;
        let mut chunk = vec![0; CHUNK_BYTES];
        for &(index, path, file) in &files {
            let mut content = self.open(path, file)?;
            connection.send(&FromClient::File(index), &[]).await?;
            while let length @ 1.. = content.read(&mut chunk).or_could_not("read", path)? {
                connection.send(&FromClient::Data, &chunk[..length]).await?;
                sent_bytes += length as u64;
                let done = Some(sent_bytes as f64 / total_bytes.max(sent_bytes) as f64);
                listener(Event::Progress { text: &text, done });
            }
            connection.send(&FromClient::FileEnd, &[]).await?;
        }
        if let Some(folder) = common_folder(files.iter().map(|(_, path, _)| *path)) {
            let folder = mirrored(&self.root, folder);
            listener(Event::Status(&format!(
                "Sent {summary} to {}.",
                folder.display()
            )));
        }
        Ok(connection.send(&FromClient::Start, &[]).await?)
    }

    /// Returns each wanted file that may go, and warns of the others.
    fn without_credentials(
        &self,
        wanted: &Wanted,
        listener: Listener,
    ) -> Result<Vec<Outgoing<'_>>> {
        let mut files = Vec::new();
        let mut withheld = Vec::new();
        for (index, (path, file)) in self.shipment.files.iter().enumerate() {
            if wanted.files.binary_search(&index).is_err() {
                continue;
            }
            if !file.must_be_withheld(path) {
                files.push((index, path.as_path(), file));
            } else if wanted.outdated.binary_search(&index).is_ok() {
                return Err(outdated_copy_error(path));
            } else {
                withheld.push(path.as_path());
            }
        }
        warn(
            listener,
            "not sent, as each may hold a credential",
            &withheld,
            "`--send FILE` sends one anyway",
        );
        Ok(files)
    }

    /// Warns wherever the command would see something else there than it would here.
    fn warn_of_what_stays_here(
        &self,
        files: &[Outgoing],
        unlisted: &[(PathBuf, String)],
        listener: Listener,
    ) {
        warn(
            listener,
            "not sent, as their names are not UTF-8",
            &self.shipment.unsendable,
            "rename them",
        );

        let mut links = Vec::new();
        for &(_, path, file) in files {
            if file.is_link
                && let Ok(target) = path.canonicalize()
                && !self.shipment.covers(&target)
                && !self.shipment.files.contains_key(&target)
            {
                links.push(path);
            }
        }
        warn(
            listener,
            "these links lead to files that are not sent",
            &links,
            "each may lead nowhere on that machine",
        );

        let mut changed = Vec::new();
        for (path, sent_stamp) in unlisted {
            if !is_deleted(path) && !has_stamp(path, sent_stamp) {
                changed.push(path);
            }
        }
        warn(
            listener,
            "changed here, but that machine keeps the version that was sent before",
            &changed,
            "`--send PATH` sends the new one",
        );
    }

    /// Returns the target that the copy of a link is to have.
    fn link_target(&self, path: &Path) -> Result<PathBuf> {
        let target = fs::read_link(path).or_could_not("read", path)?;
        if self.shipment.covers(&target) {
            return Ok(mirrored(&self.root, &target));
        }
        Ok(target)
    }

    fn open(&self, path: &Path, file: &ShippedFile) -> Result<Box<dyn Read>> {
        if let Some(text) = self.relocated.get(path) {
            return Ok(Box::new(Cursor::new(text.clone())));
        }
        if file.is_link {
            let target = self.link_target(path)?;
            return Ok(Box::new(Cursor::new(target.into_os_string().into_vec())));
        }
        Ok(Box::new(File::open(path).or_could_not("read", path)?))
    }
}

fn warn(listener: Listener, problem: &str, paths: &[impl AsRef<Path>], advice: &str) {
    if !paths.is_empty() {
        let names = paths.iter().map(|path| path.as_ref().display());
        let names = some_of(names, MAX_NAMED_FILES, ", ");
        listener(Event::Warning(&format!("{problem}: {names}; {advice}")));
    }
}

/// Leaving such a file out would have the command run its old copy, and report on that.
fn outdated_copy_error(path: &Path) -> Error {
    Error::new(
        ErrorKind::FileConflict,
        format!(
            "{} holds a credential, so it is not sent, but that machine has an earlier version",
            path.display()
        ),
        how_to_send(path),
    )
}

/// Says whether a file is as it was when it was sent. A link may have gone as a link or as a file.
fn has_stamp(path: &Path, sent_stamp: &str) -> bool {
    let sent_stamp = sent_stamp.split(STAMP_SEPARATOR).next().unwrap_or_default();
    [path.symlink_metadata(), path.metadata()]
        .into_iter()
        .flatten()
        .any(|metadata| stamp(&metadata) == sent_stamp)
}

/// Says whether a file that was sent before is gone. It is also gone if a folder has taken its
/// place, or a link has taken the place of its folder.
fn is_deleted(path: &Path) -> bool {
    let (Ok(metadata), Some(folder)) = (path.symlink_metadata(), path.parent()) else {
        return true;
    };
    metadata.is_dir() || folder.canonicalize().is_ok_and(|real| real != folder)
}

/// Returns the deepest folder that holds all of these files, if there are any.
fn common_folder<'a>(mut paths: impl Iterator<Item = &'a Path>) -> Option<&'a Path> {
    let mut folder = paths.next()?.parent()?;
    for path in paths {
        while !path.starts_with(folder) {
            folder = folder.parent()?;
        }
    }
    Some(folder)
}
