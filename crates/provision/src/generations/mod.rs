//! The states that a venv has been in, and the files that it takes to return to them.
//!
//! [`History`] lists the generations, and `store` keeps their packages. Both lie inside the venv,
//! so a rollback needs neither a network nor a cache.

mod changes;
mod contents;
mod history;
mod model;
mod store;

pub use changes::PackageChange;
pub(crate) use changes::{Versions as PackageVersions, version_changes, versions_in};
pub(crate) use contents::{Contents, package_key};
pub use history::{History, SinceLastPass};
pub use model::Generation;
pub(crate) use store::PackageStore;
