//! A scratch machine for each test, with its own home, cache, PATH and wheelhouse.

mod image;
mod output;
mod server;
pub(crate) mod tools;
mod wheel;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) use image::Image;
pub(crate) use output::Output;
pub(crate) use server::{Server, closed_port};
pub(crate) use wheel::{Wheel, tar_gz};

pub(crate) const TORCHUP: &str = env!("CARGO_BIN_EXE_torchup");
pub(crate) const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// As NVIDIA's images have it.
pub(crate) const NGC_TORCH: &str = "2.8.0a0+34c6371d24.nv25.08";
pub(crate) const TORCH: &str = "[torch]\nversion = \"2.13.0\"\n";

pub(crate) struct World {
    _folder: tempfile::TempDir,
    pub(crate) root: PathBuf,
    pub(crate) venv: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
}

impl World {
    /// No GPU, one Python, uv on PATH, and every download address a closed port on loopback.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "bin", "wheels", "sysroot"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        symlink(tools::uv(), root.join("bin/uv")).unwrap();
        symlink(&tools::python().path, root.join("bin/python3")).unwrap();
        let mut world = Self {
            _folder: folder,
            venv: root.join("venv"),
            root,
            env: BTreeMap::new(),
        };
        world.set("HOME", world.path("home"));
        world.set("TORCHUP_SYSROOT", world.path("sysroot"));
        world.set(
            "PATH",
            format!(
                "{}:{}",
                world.path("bin").display(),
                tools::system_folder().display()
            ),
        );
        world.set("PIP_CONFIG_FILE", "/dev/null");
        world.set("UV_HTTP_RETRIES", "0");
        for name in [
            "UV_DEFAULT_INDEX",
            "UV_INSTALLER_GITHUB_BASE_URL",
            "UV_PYTHON_INSTALL_MIRROR",
            "TORCHUP_TORCH_INDEX",
        ] {
            world.set(name, closed_port());
        }
        world
    }

    /// A venv with `app`, which is pinned, has a script and needs `lib`, which is not and has a shared library.
    pub(crate) fn with_app() -> Self {
        let world = Self::new();
        world.add_app();
        world.up().succeeds();
        world
    }

    pub(crate) fn add_app(&self) {
        self.add(Wheel::app("1.0"));
        self.add(Wheel::lib("1.0"));
        self.profile("packages = [\"app==1.0\"]");
    }

    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env
            .insert(name.into(), value.as_ref().to_str().unwrap().into());
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub(crate) fn site(&self, relative: &str) -> PathBuf {
        self.venv
            .join(format!(
                "lib/python3.{}/site-packages",
                tools::python().minor
            ))
            .join(relative)
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a new file in place of the old, as an editor does. The hard link to uv's cache is broken, not written through.
    pub(crate) fn replace(&self, path: PathBuf, contents: impl AsRef<[u8]>) {
        fs::remove_file(&path).unwrap();
        self.write(path, contents);
    }

    pub(crate) fn script(&self, path: &str, body: &str) -> PathBuf {
        // Written by another process: a file that this one holds open for writing cannot be run by a parallel test's child.
        let draft = self.write(format!("{path}.draft"), format!("#!/bin/sh\n{body}\n"));
        let script = self.path(path);
        let _ = fs::remove_file(&script);
        assert!(
            Command::new("cp")
                .arg(&draft)
                .arg(&script)
                .status()
                .unwrap()
                .success()
        );
        fs::remove_file(draft).unwrap();
        fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        script
    }

    pub(crate) fn profile(&self, toml: &str) {
        self.write("profile.toml", toml);
    }

    pub(crate) fn add(&self, wheel: Wheel) -> PathBuf {
        wheel.write(&self.path("wheels"))
    }

    /// Runs a script that ends at its first error, with the venv active and `torchup` on PATH.
    pub(crate) fn bash(&self, script: &str) -> Output {
        let folder = Path::new(TORCHUP).parent().unwrap().display();
        self.run(
            "bash",
            &[
                "-ec",
                &format!(
                    "PATH='{}/bin':'{folder}':$PATH\n{script}",
                    self.venv.display()
                ),
            ],
        )
    }

    /// Makes the wheelhouse the default index. `login` is as in "user:password".
    pub(crate) fn serve_wheels(&mut self, login: Option<&str>) -> Server {
        let server = Server::new(&self.root, login);
        let address = server.url.replace(
            "://",
            &login.map_or("://".into(), |login| format!("://{login}@")),
        );
        self.set("UV_DEFAULT_INDEX", format!("{address}/wheels"));
        server
    }

    /// A venv that torchup has never seen, and an index with the wheelhouse's packages.
    pub(crate) fn foreign_venv(&mut self, packages: &[&str]) -> Server {
        let server = self.serve_wheels(None);
        self.run("uv", &["venv", "--python", "python3", "venv"])
            .succeeds();
        if !packages.is_empty() {
            self.pip(&[&["install", "--no-deps"], packages].concat());
        }
        server
    }

    /// A toolkit whose nvcc only says its version.
    pub(crate) fn toolkit(&self, version: &str) -> PathBuf {
        let home = format!("sysroot/usr/local/cuda-{version}");
        self.script(
            &format!("{home}/bin/nvcc"),
            &format!("echo 'Cuda compilation tools, release {version}, V{version}.1'"),
        );
        self.path(&home)
    }

    /// Installs `wheels` as they are, whatever they require, into a folder that is not the venv.
    pub(crate) fn install_into(&self, folder: &Path, wheels: &[Wheel]) {
        let store = tempfile::tempdir().unwrap();
        let files: Vec<_> = wheels
            .iter()
            .map(|wheel| wheel.clone().write(store.path()))
            .collect();
        let mut command = self.command(
            "uv",
            &[
                "pip",
                "install",
                "--no-deps",
                "--no-cache",
                "--reinstall",
                "--python",
            ],
        );
        if !files.is_empty() {
            Output::of(
                command
                    .arg(&tools::python().path)
                    .arg("--target")
                    .arg(folder)
                    .args(files),
            )
            .succeeds();
        }
    }

    /// Stands in for the hardware: `capability` is as in "9.0".
    pub(crate) fn gpu(&self, name: &str, capability: &str, driver: &str) {
        self.script(
            "bin/nvidia-smi",
            &format!("echo '{driver}, 81920, {capability}, 0, Disabled, {name}'"),
        );
    }

    /// `version` is as in 110501 for gfx1151.
    pub(crate) fn amd_gpu(&self, node: u32, version: u32, simds: u32, vram_gib: u64, gtt_gib: u64) {
        let minor = 127 + node;
        self.write(
            format!("sysroot/sys/class/kfd/kfd/topology/nodes/{node}/properties"),
            format!("simd_count {simds}\ngfx_target_version {version}\ndrm_render_minor {minor}\n"),
        );
        for (pool, gib) in [("vram", vram_gib), ("gtt", gtt_gib)] {
            self.write(
                format!("sysroot/sys/class/drm/renderD{minor}/device/mem_info_{pool}_total"),
                (gib << 30).to_string(),
            );
        }
        self.write(format!("sysroot/dev/dri/renderD{minor}"), "");
        self.write("sysroot/dev/kfd", "");
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.root);
        command
    }

    pub(crate) fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Output {
        Output::of(&mut self.command(program, args))
    }

    pub(crate) fn torchup(&self, args: &[&str]) -> Output {
        self.run(TORCHUP, args)
    }

    /// `up --json` with the profile, from the index.
    pub(crate) fn up_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(
            TORCHUP,
            &[
                "up",
                "--json",
                "--profile",
                "profile.toml",
                "--venv",
                self.venv.to_str().unwrap(),
            ],
        );
        command.args(args);
        command
    }

    pub(crate) fn up_online(&self) -> Output {
        Output::of(&mut self.up_command(&["--no-verify"]))
    }

    /// From the wheelhouse alone, with the checks.
    pub(crate) fn up_and(&self, args: &[&str]) -> Output {
        Output::of(
            self.up_command(&["--offline", "--wheelhouse", "wheels"])
                .args(args),
        )
    }

    pub(crate) fn up(&self) -> Output {
        self.up_and(&["--no-verify"])
    }

    /// `uv pip ARGS`, as the user would run it on the venv.
    pub(crate) fn pip(&self, args: &[&str]) -> Output {
        let mut command = self.command("uv", &["pip"]);
        command
            .args(args)
            .arg("--python")
            .arg(self.venv.join("bin/python"));
        command.args(if args[0] == "install" {
            &["--no-index", "--find-links", "wheels"][..]
        } else {
            &[]
        });
        Output::of(&mut command).succeeds()
    }

    /// What the venv's Python prints; `None` if it fails or does not start.
    pub(crate) fn python(&self, code: &str) -> Option<String> {
        self.stdout_of("bin/python", &["-c", code])
    }

    pub(crate) fn stdout_of(&self, program: &str, args: &[&str]) -> Option<String> {
        let output = self
            .command(self.venv.join(program), args)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).unwrap().trim().into())
    }

    /// Whether `app`'s script runs, from this venv, with the right answer and at the first versions.
    pub(crate) fn app_works(&self) -> bool {
        self.stdout_of("bin/app", &[])
            == Some(format!("app 1.0 lib 1.0 42 {}", self.venv.display()))
    }

    pub(crate) fn freeze(&self) -> String {
        fs::read_to_string(format!("{}.freeze.txt", self.venv.display())).unwrap()
    }
}

/// Each path under `folder`, with what changes when it is written or replaced.
pub(crate) fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u64, u64, i64, i64)> {
    let entries = walkdir::WalkDir::new(folder)
        .into_iter()
        .filter_entry(|entry| entry.file_name() != "__pycache__")
        .flatten();
    let stamp = |found: fs::Metadata| {
        if found.is_dir() {
            (0, 0, 0, 0)
        } else {
            (found.ino(), found.len(), found.mtime(), found.mtime_nsec())
        }
    };
    entries
        .map(|entry| (entry.path().to_owned(), stamp(entry.metadata().unwrap())))
        .collect()
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(from)
            .arg(to)
            .status()
            .unwrap()
            .success()
    );
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/fixtures").join(name)
}

/// Polls for up to a minute.
pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let has_happened = (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        condition()
    });
    assert!(has_happened, "never happened: {what}");
}
