//! A scratch machine for each test, with its own home, cache, PATH and wheelhouse.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::files::{TORCHUP, copy_tree};
use super::output::Output;
use super::server::{Server, closed_port};
use super::tools;
use super::wheel::Wheel;

/// The variables that name a place to download from.
const DOWNLOAD_ADDRESSES: [&str; 5] = [
    "UV_DEFAULT_INDEX",
    "UV_INSTALLER_GITHUB_BASE_URL",
    "UV_PYTHON_INSTALL_MIRROR",
    "TORCHUP_TORCH_INDEX",
    "TORCHUP_CONDA_CHANNEL",
];

pub(crate) struct World {
    _folder: tempfile::TempDir,
    /// The working folder of every command. Relative paths start here.
    pub(crate) root: PathBuf,
    pub(crate) venv: PathBuf,
    /// The whole environment of every command.
    pub(crate) env: BTreeMap<String, String>,
}

impl World {
    /// Makes a machine with no GPU, one Python and uv. Every download address is a closed port on loopback.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "bin", "wheels", "sysroot"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        symlink(tools::uv(), root.join("bin/uv")).unwrap();
        symlink(&tools::python().path, root.join("bin/python3")).unwrap();
        let path = std::env::join_paths([&root.join("bin"), tools::system_folder()]).unwrap();

        let mut world = Self {
            _folder: folder,
            venv: root.join("venv"),
            root,
            env: BTreeMap::new(),
        };
        world.set("HOME", world.path("home"));
        world.set("TORCHUP_SYSROOT", world.path("sysroot"));
        world.set("PATH", path);
        world.set("PIP_CONFIG_FILE", "/dev/null");
        world.set("UV_HTTP_RETRIES", "0");
        for name in DOWNLOAD_ADDRESSES {
            world.set(name, closed_port());
        }
        world
    }

    /// Makes a machine on which `up` has built a venv with the packages of [`World::add_app`].
    pub(crate) fn with_app() -> Self {
        let world = Self::new();
        world.add_app();
        world.up().succeeds();
        world
    }

    /// Adds two wheels and a profile. `app` is pinned, has a script and needs `lib`.
    /// `lib` is not pinned, and has a shared library.
    pub(crate) fn add_app(&self) {
        self.add(Wheel::app("1.0"));
        self.add(Wheel::lib("1.0"));
        self.profile("packages = [\"app==1.0\"]");
    }

    /// Sets an environment variable.
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let value = value.as_ref().to_str().unwrap();
        self.env.insert(name.into(), value.into());
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Returns a path in the venv's site-packages.
    pub(crate) fn site(&self, relative: &str) -> PathBuf {
        let site_packages = format!("lib/python3.{}/site-packages", tools::python().minor);
        self.venv.join(site_packages).join(relative)
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a new file in place of the old, as an editor does. That leaves the hard-linked copy in uv's cache intact.
    pub(crate) fn replace(&self, path: PathBuf, contents: impl AsRef<[u8]>) {
        fs::remove_file(&path).unwrap();
        self.write(path, contents);
    }

    /// Writes an executable shell script.
    pub(crate) fn script(&self, path: &str, body: &str) -> PathBuf {
        let draft = self.write(format!("{path}.draft"), format!("#!/bin/sh\n{body}\n"));
        let script = self.path(path);
        // There may be a link here, and the copy must not write through it.
        let _ = fs::remove_file(&script);
        // Another process writes the script. If this one did, the child of a parallel test could inherit
        // the open file, and a file that is open for writing cannot be run.
        copy_tree(&draft, &script);
        fs::remove_file(draft).unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        script
    }

    /// Writes the profile that [`World::up`] uses.
    pub(crate) fn profile(&self, toml: &str) {
        self.write("profile.toml", toml);
    }

    /// Puts a wheel in the wheelhouse.
    pub(crate) fn add(&self, wheel: Wheel) -> PathBuf {
        wheel.write(&self.path("wheels"))
    }

    /// Runs a script that ends at its first error, with the venv active and `torchup` on PATH.
    pub(crate) fn bash(&self, script: &str) -> Output {
        let venv = self.venv.display();
        let torchup_folder = Path::new(TORCHUP).parent().unwrap().display();
        let script = format!("PATH='{venv}/bin':'{torchup_folder}':$PATH\n{script}");
        self.run("bash", &["-ec", &script])
    }

    /// Makes the wheelhouse the default index. A `login` has the form "user:password".
    pub(crate) fn serve_wheels(&mut self, login: Option<&str>) -> Server {
        let server = Server::new(&self.root, login);
        let address = match login {
            Some(login) => server.url.replace("://", &format!("://{login}@")),
            None => server.url.clone(),
        };
        self.set("UV_DEFAULT_INDEX", format!("{address}/wheels"));
        server
    }

    /// Makes a venv that torchup has never seen, and serves the wheelhouse as the index.
    pub(crate) fn foreign_venv(&mut self, packages: &[&str]) -> Server {
        let server = self.serve_wheels(None);
        self.run("uv", &["venv", "--python", "python3", "venv"])
            .succeeds();
        if !packages.is_empty() {
            self.pip(&[&["install", "--no-deps"], packages].concat());
        }
        server
    }

    /// Installs a CUDA toolkit whose nvcc only says its version, and returns its folder.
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
        if wheels.is_empty() {
            return;
        }
        let store = tempfile::tempdir().unwrap();
        let mut uv = self.command("uv", &["pip", "install"]);
        uv.args(["--no-deps", "--no-cache", "--reinstall"]);
        uv.arg("--python").arg(&tools::python().path);
        uv.arg("--target").arg(folder);
        for wheel in wheels {
            uv.arg(wheel.clone().write(store.path()));
        }
        Output::capture(&mut uv).succeeds();
    }

    /// Stands in for an NVIDIA GPU. A `capability` has the form "9.0".
    pub(crate) fn gpu(&self, name: &str, capability: &str, driver: &str) {
        self.script(
            "bin/nvidia-smi",
            &format!("echo '{driver}, 81920, {capability}, 0, Disabled, {name}'"),
        );
    }

    /// Stands in for an AMD GPU. The `version` of gfx1151 is 110501.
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
        Output::capture(&mut self.command(program, args))
    }

    pub(crate) fn torchup(&self, args: &[&str]) -> Output {
        self.run(TORCHUP, args)
    }

    /// Returns a command for the machine `box`.
    pub(crate) fn ssh_command(&self, args: &[&str]) -> Command {
        self.command(TORCHUP, &[&["--ssh", "box"], args].concat())
    }

    pub(crate) fn ssh(&self, args: &[&str]) -> Output {
        Output::capture(&mut self.ssh_command(args))
    }

    /// Runs `up` on `box` from this machine's wheelhouse alone, followed by `args`.
    pub(crate) fn ssh_up(&self, args: &[&str]) -> Output {
        self.ssh(&[&["up", "--offline", "--wheelhouse", "wheels"], args].concat())
    }

    /// Packs `program` as a release for a Linux processor, in the folder `dist`.
    pub(crate) fn write_release(&self, arch: &str, program: &Path) {
        let program = program.display();
        self.bash(&format!(
            "mkdir -p dist pack/torchup/bin; ln -sf '{program}' pack/torchup/bin/torchup
            tar -C pack -ch torchup | gzip -1 >dist/torchup-{arch}-unknown-linux-musl.tar.gz
            cd dist; sha256sum torchup-* >SHA256SUMS"
        ))
        .succeeds();
    }

    /// Writes a small program that hands over to this torchup, and is quick to pack and to send.
    pub(crate) fn torchup_stand_in(&self) -> PathBuf {
        self.script("stand-in", &format!("exec '{TORCHUP}' \"$@\""))
    }

    /// Returns the command `up --json` with the profile and the venv, followed by `args`.
    pub(crate) fn up_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(TORCHUP, &["up", "--json", "--profile", "profile.toml"]);
        command.arg("--venv").arg(&self.venv).args(args);
        command
    }

    /// Runs `up` from the index, without the checks.
    pub(crate) fn up_online(&self) -> Output {
        Output::capture(&mut self.up_command(&["--no-verify"]))
    }

    /// Runs `up` from the wheelhouse alone. The checks run too, unless `args` turn them off.
    pub(crate) fn up_and(&self, args: &[&str]) -> Output {
        let mut command = self.up_command(&["--offline", "--wheelhouse", "wheels"]);
        Output::capture(command.args(args))
    }

    /// Runs `up` from the wheelhouse alone, without the checks.
    pub(crate) fn up(&self) -> Output {
        self.up_and(&["--no-verify"])
    }

    /// Returns a command such as `add` or `rollback` for the venv and the wheelhouse, with `--json`.
    pub(crate) fn change_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(TORCHUP, args);
        command.args(["--json", "--offline", "--wheelhouse", "wheels"]);
        command.arg("--venv").arg(&self.venv);
        command
    }

    /// Runs such a command, with the checks.
    pub(crate) fn change(&self, args: &[&str]) -> Output {
        Output::capture(&mut self.change_command(args))
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Runs `doctor --json` on the venv.
    pub(crate) fn examine(&self) -> Output {
        self.torchup(&["doctor", "--json", "--venv", self.venv.to_str().unwrap()])
    }

    /// Runs `uv pip ARGS` on the venv, as the user would, and asserts that it succeeds.
    pub(crate) fn pip(&self, args: &[&str]) -> Output {
        let mut uv = self.command("uv", &["pip"]);
        uv.args(args);
        uv.arg("--python").arg(self.venv.join("bin/python"));
        if args[0] == "install" {
            uv.args(["--no-index", "--find-links", "wheels"]);
        }
        Output::capture(&mut uv).succeeds()
    }

    /// Returns what the venv's Python prints, or `None` if it fails or does not start.
    pub(crate) fn python(&self, code: &str) -> Option<String> {
        self.stdout_of("bin/python", &["-c", code])
    }

    /// Returns what a program in the venv prints, or `None` if it fails or does not start.
    pub(crate) fn stdout_of(&self, program: &str, args: &[&str]) -> Option<String> {
        let output = self.command(self.venv.join(program), args).output().ok()?;
        if !output.status.success() {
            return None;
        }
        Some(String::from_utf8(output.stdout).unwrap().trim().into())
    }

    /// Says whether `app`'s script runs from this venv, with the right answer and at the first versions.
    pub(crate) fn app_works(&self) -> bool {
        let expected = format!("app 1.0 lib 1.0 42 {}", self.venv.display());
        self.stdout_of("bin/app", &[]) == Some(expected)
    }

    pub(crate) fn freeze_file(&self) -> PathBuf {
        format!("{}.freeze.txt", self.venv.display()).into()
    }

    pub(crate) fn freeze(&self) -> String {
        fs::read_to_string(self.freeze_file()).unwrap()
    }
}
