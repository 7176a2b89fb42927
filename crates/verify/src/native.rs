//! The tch program: finding this environment's libtorch, building the program for it, and running it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_host::dirs::{self, Scratch};
use torchup_host::{Error, Log, Result, digest, files, process};
use torchup_profile::Device;

use crate::Subject;
use crate::probe::{self, Answer};
use crate::transcript::Transcript;

const MANIFEST: &str = include_str!("../../native-probe/Cargo.toml");
const SOURCE: &str = include_str!("../../native-probe/src/main.rs");
const PROGRAM: &str = "torchup-native";

struct Libtorch {
    /// The `torch` package, which holds `lib` and `include`.
    folder: PathBuf,
    /// As in "2.13".
    release: String,
    /// The program is tied to the very version, as in "2.13.0+cu130".
    version: String,
}

impl Libtorch {
    /// By looking in the usual places, since Python may be what is broken.
    fn beside(python: &Path) -> Option<Self> {
        let versions = files::list(&python.parent()?.parent()?.join("lib"));
        let folders = versions.iter().filter(|folder| files::name_of(folder).starts_with("python3"));
        let mut found: Vec<_> = folders.filter_map(|folder| Self::at(folder.join("site-packages/torch"))).collect();
        found.pop().filter(|_| found.is_empty())
    }

    /// Else by asking Python where it would find torch, without importing it.
    fn of(python: &Path) -> Option<Self> {
        const QUESTION: &str = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
        let ask =
            || process::ask(Command::new(python).args(["-c", QUESTION]).current_dir("/"), Duration::from_secs(60));
        Self::beside(python).or_else(|| Self::at(ask()?.lines().last()?.into()))
    }

    fn at(folder: PathBuf) -> Option<Self> {
        let source = std::fs::read_to_string(folder.join("version.py")).ok()?;
        let line = source.lines().find(|line| line.starts_with("__version__"))?;
        let version = line.split(['\'', '"']).nth(1).filter(|version| !version.contains('/'))?.to_owned();
        Some(Self { release: version.split('.').take(2).collect::<Vec<_>>().join("."), version, folder })
    }

    fn cached_program(&self) -> PathBuf {
        let key = format!("torch{}-{}-{}", self.version, std::env::consts::ARCH, digest::key([MANIFEST, SOURCE]));
        dirs::cache().join("native").join(key).join(PROGRAM)
    }

    /// A prebuilt one beside torchup, else the cached one.
    fn program(&self) -> Option<PathBuf> {
        let shipped = std::env::current_exe().ok().map(|own| own.with_file_name(format!("{PROGRAM}-{}", self.version)));
        shipped.into_iter().chain([self.cached_program()]).find(|program| program.is_file())
    }
}

/// The program for this environment, built now if that is allowed; or the answer that takes its place.
pub(crate) fn prepare(subject: &Subject, log: &Log, progress: &dyn Fn(&str)) -> std::result::Result<Command, Answer> {
    if subject.device == Some(Device::Mps) {
        return Err(Answer::NotApplicable("the native probe does not use Apple's GPU".into()));
    }
    let torch = Libtorch::of(&subject.python);
    let built = torch.as_ref().and_then(Libtorch::program);
    if built.is_none() && !subject.options.may_build {
        return Err(Answer::NotBuiltYet);
    }
    let torch = torch.ok_or_else(|| Answer::Died("this environment has no torch".into()))?;
    let program = match built {
        Some(program) => program,
        None => {
            let releases: BTreeMap<String, String> =
                toml::from_str(include_str!("../../../configs/native-probe.toml")).unwrap_or_default();
            let tch = releases.get(&torch.release).ok_or_else(|| {
                Answer::NotApplicable(format!("torchup knows no release of tch for torch {}", torch.release))
            })?;
            progress(&format!("building the native probe for torch {}, once", torch.version));
            build(&torch, tch, log).map_err(Answer::Refused)?
        }
    };
    let mut command = Command::new(program);
    let search_path = if cfg!(target_os = "macos") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };
    let folders = [torch.folder.join("lib")].into_iter().chain(dirs::env_path(search_path));
    command.env(search_path, folders.map(PathBuf::into_os_string).collect::<Vec<_>>().join(":".as_ref()));
    let device = subject.device.unwrap_or(Device::Cpu);
    let has_bf16 = device == Device::Cuda && subject.host.sms().first().is_some_and(|&oldest| oldest >= 80);
    command
        .args([device.to_string().as_str(), if has_bf16 { "bf16" } else { "fp32" }])
        .envs(torchup_host::gpu_variables());
    Ok(command)
}

pub(crate) fn run(mut command: Command, folder: &Path, subject: &Subject, log: &Transcript) -> Answer {
    let answer_file = folder.join("native.json");
    // Under TF32, which images turn on, an fp32 product is not one.
    command.env("NVIDIA_TF32_OVERRIDE", "0").arg(&answer_file);
    probe::collect(&mut command, "the native probe", &answer_file, subject, log)
}

fn build(torch: &Libtorch, tch: &str, log: &Log) -> Result<PathBuf> {
    let usual = [dirs::home().join(".cargo/bin"), dirs::cache().join("rust/bin")];
    let cargo = which::which("cargo")
        .ok()
        .or_else(|| usual.iter().map(|folder| folder.join("cargo")).find(|cargo| cargo.is_file()));
    let cargo = cargo.ok_or_else(|| {
        let fix = format!("install Rust, or put a prebuilt {PROGRAM}-{} beside torchup", torch.version);
        Error::new("no-cargo", "there is no cargo to build the native probe with", fix)
    })?;
    let project = Scratch::new()?;
    files::create_dir(&project.path().join("src"))?;
    let lines = MANIFEST
        .lines()
        .map(|line| if line.starts_with("tch =") { format!("tch = \"{tch}\"\n") } else { format!("{line}\n") });
    project.write("Cargo.toml", lines.collect::<String>())?;
    project.write("src/main.rs", SOURCE)?;

    let mut command = Command::new(&cargo);
    command.args(["build", "--release", "--target-dir", "target"]).current_dir(project.path());
    command
        .env("PATH", dirs::path_with(cargo.parent().unwrap_or(Path::new("/"))))
        .env("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback");
    // tch insists on one patch release, though the others of its series have the same interface.
    command.env("LIBTORCH", &torch.folder).env("LIBTORCH_BYPASS_VERSION_CHECK", "1").env_remove("LIBTORCH_USE_PYTORCH");
    command.env("LIBTORCH_CXX11_ABI", if has_old_abi(torch) { "0" } else { "1" });
    let finished = process::run_logged(&mut command, None, log, &mut |_| {})?;
    if !finished.succeeded() {
        let cause = finished
            .lines
            .iter()
            .find(|line| line.starts_with("error") || line.contains(" error: "))
            .cloned()
            .unwrap_or_default();
        return Err(Error::new(
            "build-failed",
            format!("the native probe did not build: {cause}"),
            "it needs crates and a C++ compiler; see the log",
        ));
    }
    files::rename(&project.path().join("target/release").join(PROGRAM), &torch.cached_program())?;
    Ok(torch.cached_program())
}

/// Wheels up to torch 2.6 use libstdc++'s old strings, and their CMake file says so.
fn has_old_abi(torch: &Libtorch) -> bool {
    let settings = std::fs::read_to_string(torch.folder.join("share/cmake/Torch/TorchConfig.cmake"));
    settings.is_ok_and(|settings| settings.contains("_GLIBCXX_USE_CXX11_ABI=0"))
}
