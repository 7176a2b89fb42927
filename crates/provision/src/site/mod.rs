//! What a site-packages folder holds, read without starting Python.

mod dist;
mod needs;
pub(crate) mod record;
mod torch;

use std::path::PathBuf;

pub(crate) use dist::{Dist, modified_ms};
pub(crate) use needs::{Gap, Needs};
use pep508_rs::PackageName;
pub(crate) use torch::InstalledTorch;
use torchup_base::files;

#[derive(Default)]
pub(crate) struct Site {
    pub(crate) path: PathBuf,
    /// By name, then version. A name stands twice where its dist-info is doubled.
    pub(crate) dists: Vec<Dist>,
    /// The names of everything directly in the folder.
    pub(crate) entries: Vec<String>,
}

impl Site {
    pub(crate) fn read(path: PathBuf) -> Self {
        let listing = files::list(&path);
        let mut dists: Vec<_> = listing
            .iter()
            .filter_map(|folder| Dist::read(folder))
            .collect();
        dists.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
        Self {
            path,
            dists,
            entries: listing
                .iter()
                .map(|entry| files::name_of(entry).to_owned())
                .collect(),
        }
    }

    pub(crate) fn named(&self, name: &PackageName) -> &[Dist] {
        let start = self.dists.partition_point(|dist| &dist.name < name);
        &self.dists[start..start + self.dists[start..].partition_point(|dist| &dist.name == name)]
    }

    pub(crate) fn get(&self, name: &PackageName) -> Option<&Dist> {
        self.named(name).last()
    }

    /// The text of `uv pip freeze`.
    pub(crate) fn freeze(&self) -> String {
        let line = |dist: &Dist| {
            dist.direct
                .clone()
                .unwrap_or_else(|| format!("{}=={}", dist.name, dist.version))
                + "\n"
        };
        self.dists.iter().map(line).collect()
    }
}

pub(crate) fn torch_name() -> PackageName {
    "torch".parse().expect("a valid name")
}
