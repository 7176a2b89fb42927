//! What this machine is, and the ground that every other crate stands on: errors, child processes, logs and files.
//!
//! Depends on no other torchup crate, and knows nothing of profiles, venvs or the terminal.

pub mod cache;
mod detect;
pub mod digest;
pub mod dirs;
pub mod environment;
mod error;
pub mod files;
mod gpu_state;
mod image;
mod log;
mod machine;
pub mod process;
mod rank;
mod redact;
pub mod resources;
pub mod signals;
pub mod text;
pub mod toolchain;

pub use detect::{amd_access, detect, gpu_variables, is_container, nvidia_access, system_path};
pub use error::{Error, IoContext, Layer, Result};
pub use gpu_state::{GpuProcess, GpuState};
pub use image::Image;
pub use log::Log;
pub use machine::{Finding, Gpu, Host, Os, Vendor, canonical_arch};
pub use rank::Rank;
pub use redact::{guard_variable, is_secret_name, redact};
