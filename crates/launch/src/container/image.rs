//! An image on this machine: whether it is there, and what it is.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use torchup_base::dirs::{self};
use torchup_base::{Error, ErrorKind, IoContext, Layer, Result, digest, files};
use torchup_host::canonical_arch;
use torchup_profile::EngineName;

use super::{Container, failure};

pub struct Found {
    /// What the engine is told to run. A tag could move between the look and the start.
    pub(super) reference: String,
    pub digest: Option<String>,
    pub(super) search_path: String,
    arch: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    repo_digests: Option<Vec<String>>,
    architecture: Option<String>,
    #[serde(default)]
    config: serde_json::Value,
}

impl Container<'_> {
    /// `None` where it has to be pulled.
    pub fn find(&self, host_arch: &str) -> Result<Option<Found>> {
        let found = if self.engine.name == EngineName::Apptainer {
            self.find_file()?
        } else {
            self.inspect()?
        };
        match found
            .as_ref()
            .and_then(|found| found.arch.as_ref())
            .filter(|&arch| arch != host_arch)
        {
            Some(arch) => {
                let message = format!(
                    "{} is for {arch}, and this machine is {host_arch}",
                    self.name
                );
                Err(Error::new(
                    ErrorKind::ContainerWrongArch,
                    message,
                    failure::WRONG_ARCH_FIX,
                )
                .in_layer(Layer::Driver))
            }
            None => Ok(found),
        }
    }

    fn inspect(&self) -> Result<Option<Found>> {
        let answer = self.engine.ask(&["image", "inspect", self.name.as_str()])?;
        let Some(image) = serde_json::from_str::<Vec<Inspected>>(&answer.stdout)
            .ok()
            .and_then(|mut all| all.pop())
        else {
            let is_absent = ["o such image", "image not known"]
                .iter()
                .any(|words| answer.mentions(words));
            return if is_absent {
                Ok(None)
            } else {
                Err(failure::explain(
                    &self.engine,
                    &answer,
                    &format!("look for {}", self.name),
                ))
            };
        };
        // The registry's digest can be pulled elsewhere. An image that was built here has only its id.
        let of_registry = image
            .repo_digests
            .iter()
            .flatten()
            .filter_map(|named| Some(named.split_once('@')?.1))
            .min();
        let id = format!("sha256:{}", image.id.trim_start_matches("sha256:"));
        let variables = image.config["Env"].as_array().into_iter().flatten();
        Ok(Some(Found {
            digest: Some(of_registry.map_or_else(|| id.clone(), Into::into)),
            reference: id,
            search_path: variables
                .filter_map(|line| line.as_str()?.strip_prefix("PATH="))
                .collect(),
            arch: image.architecture.as_deref().map(canonical_arch),
        }))
    }

    /// Where Apptainer's image lies, or will once it is pulled.
    pub(super) fn file(&self) -> PathBuf {
        let pulled = || {
            format!(
                "images/{}-{}.sif",
                digest::key([self.name.as_str()]),
                std::env::consts::ARCH
            )
        };
        self.name
            .path()
            .map_or_else(|| dirs::cache().join(pulled()), Path::to_owned)
    }

    fn find_file(&self) -> Result<Option<Found>> {
        let file = self.file();
        if !file.exists() {
            let missing = || {
                Error::bad_input(
                    ErrorKind::ImageNotFound,
                    format!("there is no image at {}", file.display()),
                    "check its path",
                )
            };
            return if self.name.path().is_some() {
                Err(missing())
            } else {
                Ok(None)
            };
        }
        let (digest, arch) = if file.is_dir() {
            (None, None)
        } else {
            (Some(digest_of(&file)?), arch_of_sif(&file))
        };
        Ok(Some(Found {
            reference: file.display().to_string(),
            digest,
            search_path: String::new(),
            arch,
        }))
    }
}

/// Hashing takes seconds, so the result is kept for as long as the file is the same.
fn digest_of(file: &Path) -> Result<String> {
    let found = file.metadata().or_could_not("read", file)?;
    let stamp = format!(
        "{} {} {} {}.{}",
        file.display(),
        found.ino(),
        found.len(),
        found.ctime(),
        found.ctime_nsec()
    );
    let memo = dirs::cache().join("images").join(digest::key([stamp]));
    std::fs::read_to_string(&memo).or_else(|_| {
        let digest = format!("sha256:{}", digest::hex_of_file(file)?);
        let _ = files::write_atomically(&memo, digest.as_bytes());
        Ok(digest)
    })
}

/// A SIF header has 32 bytes of shebang, the magic, a version, and the processor as two digits.
fn arch_of_sif(file: &Path) -> Option<String> {
    let mut header = [0; 47];
    std::fs::File::open(file)
        .ok()?
        .read_exact(&mut header)
        .ok()
        .filter(|()| header[32..].starts_with(b"SIF_MAGIC"))?;
    [(b"02", "x86_64"), (b"04", "aarch64")]
        .iter()
        .find(|(code, _)| header.ends_with(*code))
        .map(|(_, arch)| (*arch).into())
}
