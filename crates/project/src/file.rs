//! One of a project's files, and the errors that point into it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use torchup_base::{Error, ErrorKind, Result, Settings, files, text};
use torchup_profile::Draft;

/// Where a project's files are read from.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub(crate) settings: &'a Settings,
    /// The project's folder. Messages give paths from there.
    pub(crate) folder: &'a Path,
    /// These take the place of the files that they were read from.
    pub(crate) drafts: &'a [Draft],
}

#[derive(Clone)]
pub(crate) struct File {
    pub(crate) path: PathBuf,
    /// Its path as messages give it.
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Files<'_> {
    pub(crate) fn read(&self, path: &Path) -> Result<File> {
        self.read_up_to(path, text::MAX_INPUT_BYTES)
    }

    pub(crate) fn read_up_to(&self, path: &Path, max_bytes: u64) -> Result<File> {
        let path = files::absolute(path);
        let text = match self.drafts.iter().find(|draft| draft.path() == path) {
            Some(draft) => draft.text().to_owned(),
            None => {
                text::read_input_up_to(&path, "project file", ErrorKind::BadProject, max_bytes)?
            }
        };
        let name = path
            .strip_prefix(self.folder)
            .unwrap_or(&path)
            .display()
            .to_string();
        Ok(File { path, name, text })
    }
}

impl File {
    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Returns words such as `requirements.txt:3`.
    pub(crate) fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.name)
    }

    pub(crate) fn line_at(&self, offset: usize) -> usize {
        text::line_at(self.text.as_bytes(), offset)
    }

    /// Returns the first line that holds `words`, or 1 if none does.
    pub(crate) fn line_of(&self, words: &str) -> usize {
        self.line_at(self.text.find(words).unwrap_or(0))
    }

    pub(crate) fn error(&self, line: usize, problem: impl Display, fix: &str) -> Error {
        // A whole line of a wrong file can be very long, and the message may quote it.
        let problem = torchup_base::redact(&problem.to_string());
        let problem: String = problem
            .chars()
            .filter(|c| !c.is_control())
            .take(400)
            .collect();
        Error::bad_input(
            ErrorKind::BadProject,
            format!("{}: {problem}", self.place(line)),
            fix,
        )
    }

    pub(crate) fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            let problem = error
                .message()
                .trim()
                .replace("a sequence", "a list")
                .replace('\n', "; ");
            self.error(line, problem, "correct that line")
        })
    }
}
