//! From TOML to one validated [`Profile`], and from a profile and a machine to the [`Target`] to install.
//!
//! Everything here is a pure function of files and host data. Depends on `torchup-host` alone.

pub mod builds;
mod document;
mod load;
mod model;
mod target;
pub mod tracks;
mod values;
mod verification;

pub use document::Origin;
pub use model::{Device, Extension, Profile, Source, Torch};
pub use target::{Target, TorchTarget};
pub use values::{BuildName, Name, PythonRange, PythonVersion, Requirement, Specifiers, TorchVersion};
pub use verification::{CHECK_IDS, CheckCommand, Verification};
