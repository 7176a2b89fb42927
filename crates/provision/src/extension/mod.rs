//! Turns an extension's source into a wheel for this environment, and compiles only what the
//! cache lacks.

mod build;
mod build_tools;
mod cache;
mod git;
mod metadata;
mod source;
mod toolchain;
mod tree;
mod variables;

pub(crate) use build::{build_problems, get_wheel};
pub(crate) use cache::{CacheKey, CachedOrigin};
pub(crate) use metadata::{build_requirements, run_time_requirements};
pub(crate) use source::{bundled_name, locate};
pub(crate) use toolchain::{HOW_TO_GET_CXX, needs_nvcc};
pub(crate) use tree::fingerprint;
