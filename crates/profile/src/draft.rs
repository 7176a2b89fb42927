//! A profile's file, as it is being edited in memory.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pep508_rs::PackageName;
use toml_edit::{DocumentMut, Item};
use torchup_base::{Error, ErrorKind, IoContext, Result, text};

use crate::edit::{Edit, Key, name_in, torch_version_in};
use crate::values::package::Requirement;
use crate::values::version::TorchVersion;

const BYTE_ORDER_MARK: &str = "\u{feff}";

const UTF16_LE: [u8; 2] = [0xFF, 0xFE];
const UTF16_BE: [u8; 2] = [0xFE, 0xFF];

#[derive(Clone)]
pub struct Draft {
    path: PathBuf,
    /// Its lines end in LF, whatever those of the file do.
    text: String,
    has_byte_order_mark: bool,
    has_crlf: bool,
    /// The byte order of a file in UTF-16, which its mark gives.
    utf16: Option<[u8; 2]>,
    edits: Vec<Edit>,
}

impl Draft {
    /// Makes a draft of TOML that has no file of its own.
    pub fn from_text(text: String) -> Self {
        Self {
            path: PathBuf::new(),
            text,
            has_byte_order_mark: false,
            has_crlf: false,
            utf16: None,
            edits: Vec::new(),
        }
    }

    /// Reads the file at `path`. Where there is none, the draft is empty.
    pub fn read(path: &Path) -> Result<Self> {
        let mut draft = Self::from_text(String::new());
        draft.path = path.to_owned();
        if !path.exists() {
            return Ok(draft);
        }
        draft.text = text::read_input(path, "profile", ErrorKind::BadProfile)?;
        let is_toml = path
            .extension()
            .is_some_and(|extension| extension == "toml");
        if is_toml && let Err(cause) = draft.text.parse::<DocumentMut>() {
            let message = format!("{}: {}", path.display(), cause.message().trim());
            return Err(Error::bad_input(
                ErrorKind::BadProfile,
                message,
                "correct that file",
            ));
        }
        let bytes = fs::read(path).or_could_not("read", path)?;
        draft.has_byte_order_mark = bytes.starts_with(BYTE_ORDER_MARK.as_bytes());
        draft.utf16 = bytes
            .first_chunk()
            .copied()
            .filter(|mark| [UTF16_LE, UTF16_BE].contains(mark));
        draft.has_crlf = bytes.contains(&b'\r');
        Ok(draft)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the edits that have been made since the file was read.
    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// Returns the text as it is to be saved, with the encoding and line endings that the file had.
    pub fn to_bytes(&self) -> Vec<u8> {
        let text = self.to_file_text();
        let Some(mark) = self.utf16 else {
            return text.into_bytes();
        };
        let mut bytes = mark.to_vec();
        for unit in text.encode_utf16() {
            bytes.extend(if mark == UTF16_LE {
                unit.to_le_bytes()
            } else {
                unit.to_be_bytes()
            });
        }
        bytes
    }

    fn to_file_text(&self) -> String {
        let mark = if self.has_byte_order_mark {
            BYTE_ORDER_MARK
        } else {
            ""
        };
        let line_end = if self.has_crlf { "\r\n" } else { "\n" };
        format!("{mark}{}", self.text.replace('\n', line_end))
    }

    /// Makes `requirements` the file's only ones on the package `name`.
    pub fn set_requirements(&mut self, name: &PackageName, requirements: &[Requirement]) {
        let added = requirements.iter().map(ToString::to_string).collect();
        self.change(Key::Packages, self.listed(&["packages"], name), added);
    }

    /// Does the same for the list under these keys, such as `project` and `dependencies`.
    pub fn set_in_list(&mut self, keys: &[&str], name: &PackageName, requirements: &[Requirement]) {
        let added = requirements.iter().map(ToString::to_string).collect();
        let key = Key::List(keys.iter().map(ToString::to_string).collect());
        self.change(key, self.listed(keys, name), added);
    }

    /// Puts `added` in place of these lines, which count from 0.
    pub fn replace_lines(&mut self, range: Range<usize>, added: Vec<String>) {
        let edit = Edit::of_lines(range, added, &self.text);
        if edit.removed != edit.added {
            self.apply(&edit);
        }
    }

    /// Says whether the file leaves out an inherited package or extension.
    pub fn set_left_out(&mut self, name: &PackageName, is_left_out: bool) {
        let mut added = Vec::new();
        if is_left_out {
            added.push(name.to_string());
        }
        self.change(Key::Without, self.listed(&["without"], name), added);
    }

    pub fn set_torch_version(&mut self, version: &TorchVersion) {
        let old = torch_version_in(&self.document()).map(str::to_owned);
        self.change(
            Key::TorchVersion,
            Vec::from_iter(old),
            vec![version.to_string()],
        );
    }

    pub fn apply(&mut self, edit: &Edit) {
        self.text = edit.apply(&self.text);
        self.edits.push(edit.clone());
    }

    fn change(&mut self, key: Key, removed: Vec<String>, added: Vec<String>) {
        if removed != added {
            self.apply(&Edit::new(key, removed, added, &self.text));
        }
    }

    /// Returns the values of the list under `keys` that are about the package `name`.
    pub fn listed(&self, keys: &[&str], name: &PackageName) -> Vec<String> {
        let mut values = Vec::new();
        let document = self.document();
        let item = keys
            .iter()
            .try_fold(document.as_item(), |item, key| item.get(key));
        if let Some(list) = item.and_then(Item::as_array) {
            for text in list.iter().filter_map(|value| value.as_str()) {
                if name_in(text).as_ref() == Some(name) {
                    values.push(text.to_owned());
                }
            }
        }
        values
    }

    fn document(&self) -> DocumentMut {
        // The text was TOML when it was read, and every edit keeps it so.
        self.text.parse().unwrap_or_default()
    }
}
