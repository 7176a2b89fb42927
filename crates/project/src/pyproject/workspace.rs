//! The uv workspace that a project is the root or a member of.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use toml::{Table, Value};
use torchup_base::Result;
use torchup_profile::Name;

use super::manifest::{Manifest, list};
use crate::file::{File, Files};

/// The file whose `[tool.uv]` holds for a project. That is its own unless it is in a workspace.
pub(super) struct Root {
    pub(super) file: File,
    pub(super) uv: Table,
    /// The name and the folder of each member, which are read when one is first looked for.
    names: OnceCell<Vec<(Name, PathBuf)>>,
}

impl Root {
    pub(super) fn new(file: File, uv: Table) -> Self {
        Self {
            file,
            uv,
            names: OnceCell::new(),
        }
    }

    pub(super) fn find(files: Files, file: &File, manifest: &Manifest) -> Result<Self> {
        let own = Self::new(file.clone(), manifest.tool.uv.clone());
        if own.uv.contains_key("workspace") || !file.path.ends_with("pyproject.toml") {
            return Ok(own);
        }
        let mut above = file
            .folder()
            .ancestors()
            .skip(1)
            .map(|folder| folder.join("pyproject.toml"));
        // A file above that cannot be read is not this project's concern.
        if let Some(path) = above.find(|path| path.is_file())
            && let Ok(outer) = files.read(&path)
            && let Ok(manifest) = outer.parse_toml::<Manifest>()
        {
            let root = Self::new(outer, manifest.tool.uv);
            if root.members().iter().any(|member| member == file.folder()) {
                return Ok(root);
            }
        }
        Ok(own)
    }

    /// Returns the folders of the members, without the root's own.
    pub(super) fn members(&self) -> Vec<PathBuf> {
        let excluded = self.folders_matching("exclude");
        let mut members = self.folders_matching("members");
        members
            .retain(|folder| !excluded.contains(folder) && folder.join("pyproject.toml").is_file());
        members
    }

    /// Returns the folder of the member that has this name.
    pub(super) fn member(&self, files: Files, name: &Name) -> Option<PathBuf> {
        let names = self.names.get_or_init(|| {
            let mut names = Vec::new();
            for folder in self
                .members()
                .into_iter()
                .chain([self.file.folder().to_owned()])
            {
                if let Ok(file) = files.read(&folder.join("pyproject.toml"))
                    && let Ok(manifest) = file.parse_toml::<Manifest>()
                    && let Some(name) = manifest.project.and_then(|project| project.name)
                {
                    names.push((name, folder));
                }
            }
            names
        });
        let (_, folder) = names.iter().find(|(other, _)| other == name)?;
        Some(folder.clone())
    }

    fn folders_matching(&self, key: &str) -> Vec<PathBuf> {
        let patterns = list(
            self.uv
                .get("workspace")
                .and_then(|workspace| workspace.get(key)),
        );
        let root = glob::Pattern::escape(&self.file.folder().to_string_lossy());
        let mut folders = Vec::new();
        for pattern in patterns.iter().filter_map(Value::as_str) {
            if let Ok(paths) = glob::glob(&Path::new(&root).join(pattern).to_string_lossy()) {
                folders.extend(paths.flatten().filter_map(|path| path.canonicalize().ok()));
            }
        }
        folders
    }
}
