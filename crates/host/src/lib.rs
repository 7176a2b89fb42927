//! What this machine is: its GPUs and their driver, its compilers, and its place in a job.
//!
//! This crate depends only on `torchup-base`. It knows nothing of profiles or venvs.

mod detect;
pub mod environment;
mod gpu_state;
mod image;
mod machine;
mod rank;
pub mod resources;
pub mod toolchain;

pub use detect::{amd_access, detect, gpu_variables, is_container, nvidia_access, system_path};
pub use gpu_state::{GpuProcess, GpuState};
pub use image::Image;
pub use machine::{Finding, Gpu, Host, Os, Vendor, canonical_arch};
pub use rank::Rank;
