//! The libtorch inside an environment's torch.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_base::{files, process, text};

pub(super) struct Libtorch {
    /// The `torch` package, which holds `lib` and `include`.
    pub(super) folder: PathBuf,
    /// As in "2.13".
    pub(super) release: String,
    /// The program is tied to the very version, as in "2.13.0+cu130".
    pub(super) version: String,
}

impl Libtorch {
    /// By looking in the usual places, since Python may be what is broken.
    fn beside(python: &Path) -> Option<Self> {
        let versions = files::list(&python.parent()?.parent()?.join("lib"));
        let folders = versions
            .iter()
            .filter(|folder| files::name_of(folder).starts_with("python3"));
        let mut found: Vec<_> = folders
            .filter_map(|folder| Self::at(folder.join("site-packages/torch")))
            .collect();
        found.pop().filter(|_| found.is_empty())
    }

    /// Else by asking Python where it would find torch, without importing it.
    pub(super) fn of(python: &Path) -> Option<Self> {
        const QUESTION: &str =
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
        let ask = || {
            process::capture_stdout(
                Command::new(python).args(["-c", QUESTION]).current_dir("/"),
                Duration::from_secs(60),
            )
        };
        Self::beside(python).or_else(|| Self::at(ask()?.lines().last()?.into()))
    }

    fn at(folder: PathBuf) -> Option<Self> {
        let source = std::fs::read_to_string(folder.join("version.py")).ok()?;
        let version = text::python_constant(&source, "__version__")
            .filter(|version| !version.contains('/'))?
            .to_owned();
        Some(Self {
            release: version.split('.').take(2).collect::<Vec<_>>().join("."),
            version,
            folder,
        })
    }

    /// Wheels up to torch 2.6 use libstdc++'s old strings, and their CMake file says so.
    pub(super) fn has_old_abi(&self) -> bool {
        let settings =
            std::fs::read_to_string(self.folder.join("share/cmake/Torch/TorchConfig.cmake"));
        settings.is_ok_and(|settings| settings.contains("_GLIBCXX_USE_CXX11_ABI=0"))
    }
}
