//! From TOML to one validated [`Profile`], and from a profile and a machine to the [`Target`] to install.
//!
//! Everything here is a pure function of files and host data. Depends on `torchup-host` alone.

pub mod builds;
mod cluster;
mod container;
mod device;
mod document;
mod load;
mod model;
pub mod speeds;
mod target;
pub mod tracks;
mod values;
mod verification;

pub use cluster::{Cluster, Launcher, Scheduler};
pub use container::{Container, EngineName};
pub use device::Device;
pub use document::Origin;
pub use model::{Extension, Profile, Source, Torch};
pub use target::{Target, TorchTarget};
pub use values::{
    BuildName, ImageName, Name, PythonRange, PythonVersion, Requirement, Specifiers, TorchVersion,
};
pub use verification::{CHECK_IDS, CheckCommand, UnknownCheck, Verification};
