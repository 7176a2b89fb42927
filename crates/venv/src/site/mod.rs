//! What a site-packages folder holds, read without starting Python.

mod dist;
mod folder;
pub mod record;
mod torch;

pub use dist::Dist;
pub(crate) use dist::modified_ms;
pub use folder::Site;
pub use torch::{InstalledTorch, torch_name};
