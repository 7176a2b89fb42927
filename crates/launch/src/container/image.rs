//! Finds out whether an image is on this machine, and which one it is.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use torchup_base::{Error, ErrorKind, IoContext, Layer, Result, Settings, digest, files};
use torchup_host::canonical_arch;
use torchup_profile::EngineName;

use super::failure::EngineAction;
use super::spec::Container;

/// An image that is on this machine.
pub struct LocalImage {
    /// The id or the path that the engine is told to run. A tag is not used for that, because it
    /// could move to another image before the container starts.
    pub(super) reference: String,
    /// An image that is a folder has no digest.
    pub(super) digest: Option<String>,
    /// The value of PATH in the image, or an empty string if it is unknown.
    pub(super) search_path: String,
    arch: Option<String>,
}

/// One element of the answer to `docker image inspect`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedImage {
    id: String,
    /// Each has the form `repository@sha256:…`.
    repo_digests: Option<Vec<String>>,
    architecture: Option<String>,
    config: Option<InspectedConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InspectedConfig {
    /// Each has the form `NAME=value`.
    env: Option<Vec<String>>,
}

impl InspectedImage {
    fn to_local_image(&self) -> LocalImage {
        let id = format!("sha256:{}", self.id.trim_start_matches("sha256:"));
        // The registry's digest is preferred, because another machine can pull it. An image that
        // was built here has only its id.
        let digest = self.registry_digest().unwrap_or(&id).to_owned();
        LocalImage {
            reference: id,
            digest: Some(digest),
            search_path: self.search_path().unwrap_or_default().to_owned(),
            arch: self.architecture.as_deref().map(canonical_arch),
        }
    }

    /// Returns the smallest of the digests, so that the engine's order does not matter.
    fn registry_digest(&self) -> Option<&str> {
        self.repo_digests
            .as_ref()?
            .iter()
            .filter_map(|entry| entry.split_once('@'))
            .map(|(_repository, digest)| digest)
            .min()
    }

    fn search_path(&self) -> Option<&str> {
        let variables = self.config.as_ref()?.env.as_ref()?;
        variables
            .iter()
            .find_map(|entry| entry.strip_prefix("PATH="))
    }
}

impl Container<'_> {
    /// Looks for the image on this machine. Returns `None` if it has to be pulled.
    pub fn find_image(&self) -> Result<Option<LocalImage>> {
        let found = if self.engine.name == EngineName::Apptainer {
            self.find_apptainer_image()?
        } else {
            self.find_docker_image()?
        };
        let Some(image) = found else {
            tracing::info!("The image {} is not on this machine.", self.image);
            return Ok(None);
        };
        self.require_host_arch(&image)?;
        tracing::info!(
            "The image {} is on this machine as {}, so that copy is used.",
            self.image,
            image.reference
        );
        Ok(Some(image))
    }

    fn require_host_arch(&self, image: &LocalImage) -> Result<()> {
        let host_arch = &self.host.arch;
        if let Some(arch) = &image.arch
            && arch != host_arch
        {
            let name = self.image;
            let error = Error::new(
                ErrorKind::ContainerWrongArch,
                format!("{name} is for {arch}, and this machine is {host_arch}"),
                "use an image that is built for this processor, such as a multi-arch one",
            );
            return Err(error.in_layer(Layer::Driver));
        }
        Ok(())
    }

    /// Asks Docker or Podman about the image.
    fn find_docker_image(&self) -> Result<Option<LocalImage>> {
        let finished = self
            .engine
            .run(&["image", "inspect", self.image.as_str()])?;
        if let Ok(images) = serde_json::from_str::<Vec<InspectedImage>>(&finished.stdout)
            && let Some(image) = images.last()
        {
            return Ok(Some(image.to_local_image()));
        }
        // Docker says "No such image" or "no such image", and Podman says "image not known".
        if finished.mentions("o such image") || finished.mentions("image not known") {
            return Ok(None);
        }
        Err(self.explain_failure(EngineAction::Inspect(self.image), &finished))
    }

    /// Returns where Apptainer's image is, or will be once it is pulled.
    pub(super) fn apptainer_image_path(&self) -> PathBuf {
        if let Some(path) = self.image.path() {
            return path.to_owned();
        }
        let key = digest::key([self.image.as_str()]);
        let file_name = format!("{key}-{}.sif", std::env::consts::ARCH);
        self.settings.cache_dir().join("images").join(file_name)
    }

    fn find_apptainer_image(&self) -> Result<Option<LocalImage>> {
        let path = self.apptainer_image_path();
        if !path.exists() {
            let can_be_pulled = self.image.path().is_none();
            if can_be_pulled {
                return Ok(None);
            }
            return Err(Error::bad_input(
                ErrorKind::ImageNotFound,
                format!("there is no image at {}", path.display()),
                "check its path",
            ));
        }
        let mut image = LocalImage {
            reference: path.display().to_string(),
            digest: None,
            search_path: String::new(),
            arch: None,
        };
        if !path.is_dir() {
            image.digest = Some(cached_digest(self.settings, &path)?);
            image.arch = read_sif_arch(&path);
        }
        Ok(Some(image))
    }
}

/// Returns a file's digest. Hashing an image takes seconds, so the result is cached for as long as
/// the file stays the same.
fn cached_digest(settings: &Settings, file: &Path) -> Result<String> {
    let metadata = file.metadata().or_could_not("read", file)?;
    let identity = format!(
        "{} {} {} {}.{}",
        file.display(),
        metadata.ino(),
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec()
    );
    let cache_file = settings
        .cache_dir()
        .join("images")
        .join(digest::key([identity]));
    if let Ok(digest) = fs::read_to_string(&cache_file) {
        return Ok(digest);
    }
    let digest = format!("sha256:{}", digest::hex_of_file(file)?);
    // If the cache cannot be written, the next run only has to hash the file again.
    let _ = files::write_atomically(&cache_file, digest.as_bytes());
    Ok(digest)
}

/// Returns the processor that a SIF file is built for.
///
/// The header has 32 bytes of shebang, 10 of magic and 3 of version. Two digits for the processor
/// come next.
fn read_sif_arch(file: &Path) -> Option<String> {
    let mut header = [0; 47];
    File::open(file).ok()?.read_exact(&mut header).ok()?;
    if !header[32..].starts_with(b"SIF_MAGIC") {
        return None;
    }
    match &header[45..] {
        b"02" => Some("x86_64".to_owned()),
        b"04" => Some("aarch64".to_owned()),
        _ => None,
    }
}
