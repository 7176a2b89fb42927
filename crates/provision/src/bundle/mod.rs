//! All that a machine without a network needs: a lock, its files, the extensions' sources, their
//! build tools, and uv.

mod folder;
mod folders;
mod gather;
mod manifest;
mod open;
mod source;
mod space;
mod tarball;
mod uv_wheel;

pub use gather::bundle;
pub use manifest::Manifest;
pub use open::Bundle;
