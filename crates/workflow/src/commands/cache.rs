//! `torchup cache` and `torchup cache clear`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::cache::{self, Part};
use torchup_base::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::output::Report;

/// The result of `torchup cache`.
#[derive(Serialize, JsonSchema)]
pub struct CacheReport {
    pub folder: PathBuf,
    /// Every part of the cache, including the empty ones.
    pub parts: Vec<Part>,
}

impl Report for CacheReport {}

/// The result of `torchup cache clear`.
#[derive(Serialize, JsonSchema)]
pub struct CacheClearReport {
    pub folder: PathBuf,
    pub freed_bytes: u64,
}

impl Report for CacheClearReport {}

pub fn cache(context: &Context) -> CacheReport {
    CacheReport {
        folder: context.settings.cache_dir(),
        parts: cache::parts(context.settings),
    }
}

/// Deletes the named parts of the cache, or all of it if none is named.
pub fn clear_cache(context: &Context, names: &[String]) -> Result<CacheClearReport> {
    let parts = cache::parts(context.settings);
    let known: Vec<&str> = parts.iter().map(|part| part.name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the cache has no part `{unknown}`"),
            format!("the parts are {}", known.join(", ")),
        ));
    }
    let mut freed_bytes = 0;
    for part in &parts {
        if names.is_empty() || names.iter().any(|name| name == part.name) {
            freed_bytes += part.clear(context.settings)?;
        }
    }
    Ok(CacheClearReport {
        folder: context.settings.cache_dir(),
        freed_bytes,
    })
}
