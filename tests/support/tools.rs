//! The real programs that the tests use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use torchup_base::{dirs, files};

pub(crate) struct Python {
    pub(crate) path: PathBuf,
    pub(crate) minor: u64,
}

/// One for each minor version with headers, the one that the tracks prefer first.
static PYTHONS: LazyLock<Vec<Python>> = LazyLock::new(|| {
    const QUESTION: &str = "import os, sys, sysconfig as c; assert os.path.exists(c.get_paths()['include'] + '/Python.h'); \
        print(os.path.realpath(sys._base_executable))";
    let installs = [
        dirs::home().join(".pyenv/versions"),
        Path::new(super::ROOT).join("target/pythons"),
    ];
    let prefixes = installs
        .iter()
        .flat_map(|folder| files::list(folder))
        .map(|prefix| prefix.join("bin"));
    let folders: Vec<_> = prefixes
        .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()))
        .collect();
    let find = |minor: u64| {
        folders.iter().find_map(|folder| {
            let answer = Command::new(folder.join(format!("python3.{minor}")))
                .args(["-c", QUESTION])
                .output()
                .ok()?;
            answer.status.success().then(|| Python {
                path: String::from_utf8_lossy(&answer.stdout).trim().into(),
                minor,
            })
        })
    };
    [12, 13, 11, 14, 10].into_iter().filter_map(find).collect()
});

pub(crate) fn pythons() -> &'static [Python] {
    assert!(
        PYTHONS.len() >= 2,
        "the tests need two Pythons from 3.10 to 3.14, with headers: run scripts/test.sh"
    );
    &PYTHONS
}

pub(crate) fn python() -> &'static Python {
    &pythons()[0]
}

pub(crate) fn other_python() -> &'static Python {
    &pythons()[1]
}

pub(crate) fn uv() -> PathBuf {
    let ours = Path::new(super::ROOT).join("target/tools/bin/uv");
    let found = dirs::env_path("TORCHUP_TEST_UV")
        .or(ours.exists().then_some(ours))
        .or_else(|| which::which("uv").ok());
    found.expect("the tests need uv: run scripts/test.sh")
}

/// The system's programs, less those that each test must provide for itself.
pub(crate) fn system_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system-bin");
        std::fs::create_dir_all(&folder).unwrap();
        let withheld = [
            "python",
            "pip",
            "uv",
            "nvidia",
            "nvcc",
            "cargo",
            "rust",
            "conda",
            "mamba",
            "micromamba",
        ];
        for program in ["/usr/bin", "/bin"]
            .into_iter()
            .flat_map(|system| files::list(Path::new(system)))
        {
            if !withheld
                .iter()
                .any(|start| files::name_of(&program).starts_with(start))
            {
                let _ = std::os::unix::fs::symlink(&program, folder.join(files::name_of(&program)));
            }
        }
        folder
    });
    &FOLDER
}

/// The venv with real torch that `scripts/test.sh` has built.
pub(crate) fn real_venv() -> PathBuf {
    dirs::env_path("TORCHUP_TEST_VENV").expect("run scripts/test.sh")
}

/// A real shared library, whose `answer()` is 42.
pub(crate) fn shared_library() -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), "int answer(void) { return 42; }").unwrap();
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "a.c", "-o", "a.so"])
            .current_dir(&folder)
            .status();
        assert!(built.unwrap().success());
        std::fs::read(folder.path().join("a.so")).unwrap()
    });
    &BYTES
}
