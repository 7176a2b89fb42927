//! `torchup cache` and `torchup cache clear`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::cache::{self, Part};
use torchup_base::{Error, ErrorKind, Result};
use torchup_provision::{History, clear_history, known_venvs};

use crate::context::Context;
use crate::output::Report;

/// These cannot be made again, so they are deleted only when they are named.
const GENERATIONS: &str = "generations";

/// The result of `torchup cache`.
#[derive(Serialize, JsonSchema)]
pub struct CacheReport {
    pub folder: PathBuf,
    /// Every part of the cache, including the empty ones.
    pub parts: Vec<Part>,
    /// The earlier generations, which each venv keeps inside itself.
    pub generations: Vec<KeptGenerations>,
}

#[derive(Serialize, JsonSchema)]
pub struct KeptGenerations {
    pub venv: PathBuf,
    /// The number of generations, the current one included.
    pub count: usize,
    /// The size of the packages that only the other generations need.
    pub bytes: u64,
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
    let mut generations = Vec::new();
    for venv in known_venvs(context.settings) {
        if let Ok(history) = History::read(&venv)
            && history.current().is_some()
        {
            generations.push(KeptGenerations {
                venv: venv.path().to_owned(),
                count: history.generations().len(),
                bytes: history.bytes(),
            });
        }
    }
    CacheReport {
        generations,
        folder: context.settings.cache_dir(),
        parts: cache::parts(context.settings),
    }
}

/// Deletes the named parts of the cache, or all of it if none is named.
pub fn clear_cache(context: &Context, names: &[String]) -> Result<CacheClearReport> {
    let parts = cache::parts(context.settings);
    let mut known: Vec<&str> = parts.iter().map(|part| part.name).collect();
    known.push(GENERATIONS);
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the cache has no part `{unknown}`"),
            format!("the parts are {}", known.join(", ")),
        ));
    }
    let mut freed_bytes = 0;
    if names.iter().any(|name| name == GENERATIONS) {
        for venv in known_venvs(context.settings) {
            freed_bytes += clear_history(&venv)?;
        }
    }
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
