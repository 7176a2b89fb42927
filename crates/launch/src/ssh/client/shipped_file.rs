//! One of the user's files that is meant for the other machine.

use std::path::Path;

use super::credentials::holds_credential;

/// Why a file is sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It lies in a folder that is sent, or is named by a file that is.
    Content,
    /// torchup itself reads it, as it does a profile. The absolute paths in it are adjusted.
    Definition,
}

/// What is known of a file's credentials before its content is looked at.
#[derive(Clone, Copy)]
pub(super) enum Clearance {
    Unknown,
    Secret,
    /// The user has named it with `--send`, so it goes even if it holds a credential.
    Approved,
}

pub(super) struct ShippedFile {
    pub(super) role: Role,
    pub(super) clearance: Clearance,
    pub(super) stamp: String,
    pub(super) bytes: u64,
    pub(super) mode: u32,
    pub(super) is_link: bool,
}

impl ShippedFile {
    pub(super) fn must_be_withheld(&self, path: &Path) -> bool {
        match self.clearance {
            Clearance::Approved => false,
            Clearance::Secret => true,
            // Of a link, only the path that it leads to is sent.
            Clearance::Unknown if self.is_link => false,
            Clearance::Unknown => holds_credential(path, self.role == Role::Definition),
        }
    }
}
