//! The package indexes from which torch's builds are downloaded.

use torchup_base::Settings;

use crate::builds::table::{Build, table};

/// The index that holds one build's releases, or its nightlies.
#[derive(Clone, Copy, Debug)]
pub struct Index {
    pub build: &'static Build,
    pub is_nightly: bool,
}

impl Index {
    /// Returns the index's address: on the mirror that `TORCHUP_TORCH_INDEX` names, or at PyTorch.
    pub fn url(&self, settings: &Settings) -> String {
        let root = match settings.text("TORCHUP_TORCH_INDEX") {
            Some(mirror) => mirror,
            None => &table().index,
        };
        let root = root.trim_end_matches('/');
        let name = &self.build.name;
        if self.is_nightly {
            format!("{root}/nightly/{name}")
        } else {
            format!("{root}/{name}")
        }
    }
}

impl PartialEq for Index {
    fn eq(&self, other: &Self) -> bool {
        self.build.name == other.build.name && self.is_nightly == other.is_nightly
    }
}

impl Eq for Index {}
