//! uv, which resolves and installs: getting it, and running it.

mod client;
mod install;
mod obtain;
mod program;

pub(crate) use client::{Uv, file_url, is_unavailable, may_be_from_spoiled_cache};
pub(crate) use install::{Destination, InstallRequest, TargetPlatform};
pub(crate) use obtain::{UvOrigin, fetch_uv, no_uv, uv_in_wheelhouse};
pub(crate) use program::{UvProgram, minimum_version, requirement};
