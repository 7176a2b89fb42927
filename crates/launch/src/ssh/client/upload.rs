//! Sends one machine the files that it lacks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use torchup_base::text::{count, human_bytes, some_of};
use torchup_base::{IoContext, Result, digest};

use super::connection::Connection;
use super::event::{Event, Listener};
use super::failure::Attempt;
use super::relocation::relocate;
use super::shipment::Shipment;
use super::shipped_file::{Role, ShippedFile};
use crate::ssh::frames::CHUNK_BYTES;
use crate::ssh::protocol::{FileEntry, FromClient, mirrored};

const MAX_NAMED_FILES: usize = 10;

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
                    Some(text) => digest::key([text]),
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
        wanted: &[usize],
        unlisted: &[PathBuf],
        listener: Listener<'_>,
    ) -> Attempt<()> {
        let files = self.without_credentials(wanted, listener);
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

        let mut deleted = unlisted.to_vec();
        deleted.retain(|path| path.symlink_metadata().is_err());
        Ok(connection.send(&FromClient::Start { deleted }, &[]).await?)
    }

    /// Returns the index, the path and the facts of each wanted file that may go, and warns of the others.
    fn without_credentials(
        &self,
        wanted: &[usize],
        listener: Listener,
    ) -> Vec<(usize, &Path, &ShippedFile)> {
        let mut files = Vec::new();
        let mut withheld = Vec::new();
        for (index, (path, file)) in self.shipment.files.iter().enumerate() {
            if wanted.binary_search(&index).is_err() {
                continue;
            }
            if file.must_be_withheld(path) {
                withheld.push(path.display());
            } else {
                files.push((index, path.as_path(), file));
            }
        }
        if !withheld.is_empty() {
            listener(Event::Warning(&format!(
                "not sent, as each may hold a credential: {}; `--send FILE` sends one anyway",
                some_of(withheld, MAX_NAMED_FILES, ", ")
            )));
        }
        if !self.shipment.unsendable.is_empty() {
            let names = self.shipment.unsendable.iter().map(|path| path.display());
            let names = some_of(names, MAX_NAMED_FILES, ", ");
            listener(Event::Warning(&format!(
                "not sent, as their names are not UTF-8: {names}"
            )));
        }
        files
    }

    fn open(&self, path: &Path, file: &ShippedFile) -> Result<Box<dyn Read>> {
        if let Some(text) = self.relocated.get(path) {
            return Ok(Box::new(Cursor::new(text.clone())));
        }
        if file.is_link {
            let target = fs::read_link(path).or_could_not("read", path)?;
            return Ok(Box::new(Cursor::new(target.into_os_string().into_vec())));
        }
        Ok(Box::new(File::open(path).or_could_not("read", path)?))
    }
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
