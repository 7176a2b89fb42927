//! `pylock.toml` (PEP 751): every package's file and hash for one kind of machine, with torchup's
//! own facts in its tool table.

mod file;
mod fit;
mod format;
mod portable;
mod stored;

pub(crate) use file::LockedFile;
pub(crate) use format::{FORMAT, Facts, LockedExtension, LockedPackage, Pylock, Tool};
pub(crate) use portable::{machine_of, reduce_to_names};
pub use stored::{Lock, LockSummary};
