//! The name of a container image.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use torchup_base::secrets::mask_urls;

use crate::values::argument::Argument;
use crate::values::string::string_value;

/// A container image: a name in a registry, or the path of an Apptainer image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageName {
    text: String,
}

string_value!(ImageName, "an image's name in quotes");

impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if mask_urls(text) != text {
            return Err("an image's name cannot hold credentials; log in with the engine".into());
        }
        let argument: Argument = text.parse()?;
        Ok(Self {
            text: argument.to_string(),
        })
    }
}

impl ImageName {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the path of an Apptainer image on disk, or `None` for a name in a registry.
    pub fn path(&self) -> Option<&Path> {
        let starts_like_path = self.text.starts_with(['/', '.', '~']);
        let is_local_sif = self.text.ends_with(".sif") && !self.text.contains("://");
        if starts_like_path || is_local_sif {
            Some(Path::new(&self.text))
        } else {
            None
        }
    }

    /// Returns this image with its path, if it has one, made absolute by `make_absolute`.
    ///
    /// The image stays as it was written if the absolute path would not be a valid name.
    pub fn with_path(&self, make_absolute: impl Fn(&Path) -> PathBuf) -> Self {
        if let Some(path) = self.path()
            && let Some(absolute) = make_absolute(path).to_str()
            && let Ok(image) = absolute.parse()
        {
            return image;
        }
        self.clone()
    }
}
