//! A project in a temporary folder, and the machines to read it for.

use std::fs;
use std::path::PathBuf;

use torchup_base::{Result, Settings};
use torchup_host::{Gpu, Host, Os};
use torchup_profile::{Loader, Profile, Selection, Target, tracks};

use crate::{ProjectFile, Reader};

pub(super) const TORCH_INDEX: &str = "https://mirror.example/whl";

pub(super) struct Folder {
    _guard: tempfile::TempDir,
    pub(super) path: PathBuf,
    pub(super) selection: Selection,
}

impl Folder {
    /// `INDEX` in a text stands for PyTorch's index.
    pub(super) fn new(files: &[(&str, &str)]) -> Self {
        let guard = tempfile::tempdir().unwrap();
        let selection = Selection {
            is_folder: true,
            ..Selection::default()
        };
        let folder = Self {
            path: guard.path().canonicalize().unwrap(),
            _guard: guard,
            selection,
        };
        for (name, text) in files {
            folder.write(name, text.replace("INDEX", TORCH_INDEX));
        }
        folder
    }

    pub(super) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(super) fn with_reader<T>(
        &self,
        name: &str,
        host: &Host,
        work: impl FnOnce(Reader) -> Result<T>,
    ) -> Result<T> {
        let settings = Settings::from_variables(&[
            ("TORCHUP_TORCH_INDEX", TORCH_INDEX),
            ("LIB_VERSION", "3.1"),
        ]);
        let loader = Loader {
            settings: &settings,
            builtin_checks: &["train"],
            auto_track: &|| Ok(tracks::for_host(host)?.into()),
        };
        work(Reader {
            file: &ProjectFile::find(&self.path.join(name))?,
            selection: &self.selection,
            loader,
        })
    }

    /// Reads the file `name`, or the folder if that is empty.
    pub(super) fn read(&self, name: &str, host: &Host) -> Result<Profile> {
        self.with_reader(name, host, |reader| reader.profile(host))
    }

    pub(super) fn packages(&self, name: &str) -> Vec<String> {
        let profile = self.read(name, &h100()).unwrap();
        let named = profile.packages.iter().map(ToString::to_string);
        let lines = named.chain(profile.unnamed.iter().map(ToString::to_string));
        lines
            .map(|line| line.replace(self.path.to_str().unwrap(), "/HERE"))
            .collect()
    }

    /// Returns the torch as in "2.9.1 cu128", with the notes after it, or else the refusal.
    pub(super) fn plan(&self, host: &Host) -> String {
        let target = Target::new(&self.read("", host).unwrap(), host, None);
        if let Some(problem) = target.problems.first() {
            return format!("refused: {}; {}", problem.message, problem.fix);
        }
        let torch = target.torch.unwrap();
        let version = torch
            .version
            .map_or("nightly".into(), |version| version.to_string());
        let mut words = vec![format!("{version} {}", torch.build.name)];
        words.extend(target.notes);
        words.join("; ")
    }
}

pub(super) fn nvidia(processor: &str, arch: &str, driver: &str) -> Host {
    Host {
        driver: Some(driver.into()),
        ..with_gpu(processor, arch)
    }
}

fn with_gpu(processor: &str, arch: &str) -> Host {
    Host {
        gpus: vec![Gpu {
            arch: Some(arch.into()),
            ..Gpu::default()
        }],
        ..Host::new(Os::Linux, processor)
    }
}

pub(super) fn h100() -> Host {
    nvidia("x86_64", "sm_90", "580.65")
}

pub(super) fn gh200() -> Host {
    nvidia("aarch64", "sm_90", "580.65")
}

pub(super) fn rtx5090() -> Host {
    nvidia("x86_64", "sm_120", "580.65")
}

pub(super) fn mi300x() -> Host {
    with_gpu("x86_64", "gfx942")
}

pub(super) fn mac() -> Host {
    let gpu = Gpu {
        name: Some("Apple M3".into()),
        ..Gpu::default()
    };
    Host {
        gpus: vec![gpu],
        ..Host::new(Os::Macos, "aarch64")
    }
}

#[track_caller]
pub(super) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
