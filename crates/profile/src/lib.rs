//! Turns TOML into one validated [`Profile`], and a profile and a machine into the [`Target`] that
//! is to be installed.
//!
//! Loading has three steps. `document` parses one file into the structs of `keys`, `load` follows
//! `extends` to make a chain of documents, and `overlay` lays each document over its parent.
//!
//! This crate reads files and changes nothing: a [`Draft`] is edited in memory.
//! It depends on `torchup-base` and `torchup-host`.

mod build_choice;
pub mod builds;
mod cluster;
mod container;
mod device;
mod device_check;
mod document;
mod draft;
mod edit;
mod keys;
mod load;
mod located;
mod model;
mod origin;
mod overlay;
mod schema;
pub mod speeds;
mod spelling;
mod stored;
mod target;
mod torch_target;
mod track_status;
pub mod tracks;
mod values;
mod variables;
mod verification;

pub use builds::name::BuildName;
pub use cluster::{Cluster, Launcher, Scheduler};
pub use container::{Container, EngineName};
pub use device::Device;
pub use draft::Draft;
pub use edit::Edit;
pub use model::{Extension, Profile, Source, Torch};
pub use origin::Origin;
pub use schema::json_schema;
pub use target::Target;
pub use torch_target::TorchTarget;
pub use values::image::ImageName;
pub use values::package::{Name, Requirement};
pub use values::python::{PythonRange, PythonVersion};
pub use values::version::{Specifiers, TorchVersion};
pub use variables::DeclaredVariables;
pub use verification::{CheckCommand, UnknownCheck, Verification};
