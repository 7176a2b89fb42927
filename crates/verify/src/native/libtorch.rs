//! The libtorch inside an environment's torch.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_base::{files, process, text};

/// This prints where Python would find torch, without importing it.
const FIND_TORCH: &str =
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
const FIND_TORCH_DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Libtorch {
    /// The folder of the `torch` package, which holds `lib` and `include`.
    pub(super) folder: PathBuf,
    /// The major and minor version, as in "2.13".
    pub(super) release: String,
    /// The whole version, as in "2.13.0+cu130". A built program works only with this very one.
    pub(super) version: String,
}

impl Libtorch {
    /// Finds an interpreter's libtorch. The usual places come first, since Python may be what is
    /// broken.
    pub(super) fn find(python: &Path) -> Option<Self> {
        Self::find_in_site_packages(python).or_else(|| Self::find_by_asking(python))
    }

    fn find_in_site_packages(python: &Path) -> Option<Self> {
        let lib = python.parent()?.parent()?.join("lib");
        let mut found = Vec::new();
        for folder in files::list(&lib) {
            if files::name_of(&folder).starts_with("python3")
                && let Some(torch) = Self::from_folder(folder.join("site-packages/torch"))
            {
                found.push(torch);
            }
        }
        // With several, only Python knows which one it uses.
        if found.len() == 1 { found.pop() } else { None }
    }

    fn find_by_asking(python: &Path) -> Option<Self> {
        let mut command = Command::new(python);
        command.args(["-c", FIND_TORCH]).current_dir("/");
        let output = process::capture_stdout(&mut command, FIND_TORCH_DEADLINE)?;
        Self::from_folder(output.lines().last()?.into())
    }

    fn from_folder(folder: PathBuf) -> Option<Self> {
        let source = fs::read_to_string(folder.join("version.py")).ok()?;
        let version = text::python_constant(&source, "__version__")?;
        // The version becomes part of a file name.
        if version.contains('/') {
            return None;
        }
        let release: Vec<&str> = version.split('.').take(2).collect();
        Some(Self {
            folder,
            release: release.join("."),
            version: version.to_owned(),
        })
    }

    /// Wheels up to torch 2.6 use libstdc++'s old strings, and their CMake file says so.
    pub(super) fn has_old_abi(&self) -> bool {
        let config = fs::read_to_string(self.folder.join("share/cmake/Torch/TorchConfig.cmake"));
        config.is_ok_and(|config| config.contains("_GLIBCXX_USE_CXX11_ABI=0"))
    }
}
