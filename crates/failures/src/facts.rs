//! What a signature's cause and fix can use besides the log: this machine, and the environment that the log names.
//!
//! Each fact is looked up only when a template asks for it. A log can come from another machine, so any may be absent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use minijinja::value::Object;
use minijinja::{Environment, Value};
use pep440_rs::Version;
use torchup_base::text::{major_of, shell_word};
use torchup_base::{dirs, files};
use torchup_host::{Host, resources, system_path, toolchain};
use torchup_profile::{Origin, Profile, Target, tracks};

use crate::packages::Packages;

static HOST: LazyLock<Host> =
    LazyLock::new(|| torchup_host::detect(torchup_base::Settings::of_process()));

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    of_log: BTreeMap<String, String>,
    packages: Option<Packages>,
    /// False for the manual, which is for every machine.
    knows_machine: bool,
}

impl Facts {
    pub(crate) fn here(of_log: BTreeMap<String, String>, environment: Option<&Path>) -> Self {
        let named = of_log
            .get("site")
            .map(|site| Packages { site: site.into() })
            .filter(|named| named.site.is_dir());
        let active = || {
            Packages::of_prefix(&dirs::env_path("VIRTUAL_ENV")?)
                .filter(|_| !of_log.contains_key("site"))
        };
        let packages = environment
            .and_then(Packages::of_prefix)
            .or(named)
            .or_else(active);
        Self {
            of_log,
            packages,
            knows_machine: true,
        }
    }

    pub(crate) fn fill(&self, template: &str) -> String {
        self.try_fill(template).unwrap_or_else(|_| template.into())
    }

    pub(crate) fn try_fill(&self, template: &str) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.add_filter("quote", |text: String| shell_word(text));
        jinja.add_filter("basename", |path: String| {
            files::name_of(Path::new(&path)).to_owned()
        });
        jinja.add_function("is_older", |a: String, b: String| {
            a.parse::<Version>().ok() < b.parse().ok()
        });
        jinja.render_str(template, Value::from_object(self.clone()))
    }

    fn of_packages(&self, name: &str) -> Option<Value> {
        let with = |look_up: fn(&Packages, &str) -> Option<String>| {
            let packages = self.packages.clone();
            Value::from_function(move |word: Option<String>| look_up(packages.as_ref()?, &word?))
        };
        let packages = self.packages.as_ref();
        Some(match name {
            "up" => packages
                .and_then(Packages::up)
                .unwrap_or("torchup up".into())
                .into(),
            "pip_install" => packages
                .map_or("pip install".into(), |packages| packages.pip("install"))
                .into(),
            "torch_cuda" => packages?.torch_cuda()?.into(),
            "matching_torchvision" => packages?.install_matching_torchvision()?.into(),
            "installed" => with(|packages, name| Some(packages.version_of(name)?.to_string())),
            "owner_of" => with(|packages, file| Some(packages.owner_of(file)?.0)),
            "reinstall" => with(|packages, name| Some(packages.reinstall(&[name.into()]))),
            "from_source" => with(Packages::source_of),
            _ => return None,
        })
    }

    fn function(&self, name: &str) -> Option<Value> {
        let look_up: fn(&Self, &str) -> Option<String> = match name {
            "folder_of" => |_, path| {
                Some(
                    files::nearest_existing(Path::new(path))
                        .display()
                        .to_string(),
                )
            },
            "on_library_path" => |_, library| {
                text(
                    library_path()
                        .into_iter()
                        .find(|folder| folder.join(library).exists())?,
                )
            },
            "without_folder" => |_, folder| Some(without_folders(&[folder.into()])),
            "found_at" => Self::folder_with,
            "toolkit_of" => |_, cuda| {
                let same_major = |version: &str| major_of(version) == major_of(cuda);
                text(
                    toolchain::cuda_toolkits(torchup_base::Settings::of_process(), None)
                        .into_iter()
                        .find(|(_, version)| same_major(version))?
                        .0,
                )
            },
            "gcc_up_to" => |_, newest| {
                let mut versions = (7..=newest.parse::<u8>().ok()?).rev();
                versions
                    .find(|version| which::which(format!("g++-{version}")).is_ok())
                    .map(|version| version.to_string())
            },
            "python_headers" => |_, version| text(python_headers(version)?),
            _ => return None,
        };
        let facts = self.clone();
        Some(Value::from_function(move |word: Option<String>| {
            look_up(&facts, &word.filter(|_| facts.knows_machine)?)
        }))
    }

    /// Where a library that the loader missed does lie: among the packages, or in a toolkit.
    fn folder_with(&self, library: &str) -> Option<String> {
        let of_packages = self
            .packages
            .as_ref()
            .and_then(|packages| packages.owner_of(library))
            .map(|(_, file)| file);
        let in_toolkits = || {
            toolchain::cuda_toolkits(torchup_base::Settings::of_process(), None)
                .into_iter()
                .map(|(home, _)| home.join("lib64").join(library))
                .collect()
        };
        let files: Vec<_> = of_packages.map_or_else(in_toolkits, |file| vec![file]);
        text(
            files
                .into_iter()
                .find(|file| file.exists())?
                .parent()?
                .to_owned(),
        )
    }
}

impl Object for Facts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let of_machine = || self.knows_machine.then(|| of_machine(name))?;
        self.of_log
            .get(name)
            .map(Value::from)
            .or_else(|| self.of_packages(name))
            .or_else(|| self.function(name))
            .or_else(of_machine)
    }
}

fn of_machine(name: &str) -> Option<Value> {
    Some(match name {
        "driver" => HOST.driver.clone()?.into(),
        "glibc" => HOST.glibc.clone()?.into(),
        "nvidia_arch" => format!("sm_{}", HOST.sms().first()?).into(),
        "amd_arch" => (*HOST.gfx_targets().first()?).into(),
        "fitting_build" => {
            let track = tracks::for_host(&HOST)
                .ok()
                .filter(|_| !HOST.gpus.is_empty())?;
            Target::new(
                &Profile::load(&Origin::Track(track.into())).ok()?,
                &HOST,
                None,
            )
            .torch?
            .build
            .name
            .clone()
            .into()
        }
        "kernel_module" => {
            let banner = std::fs::read_to_string(system_path(
                torchup_base::Settings::of_process(),
                "/proc/driver/nvidia/version",
            ))
            .ok()?;
            banner
                .split_whitespace()
                .find(|word| word.contains('.') && word.parse::<Version>().is_ok())?
                .into()
        }
        "hiding_variable" => format!(
            "CUDA_VISIBLE_DEVICES is {:?} here",
            std::env::var("CUDA_VISIBLE_DEVICES").ok()?
        )
        .into(),
        "toolkit" => text(
            toolchain::cuda_toolkits(torchup_base::Settings::of_process(), None)
                .into_iter()
                .next()?
                .0,
        )?
        .into(),
        "compilers" => {
            let find = |names: [&str; 2]| {
                let usual = names
                    .into_iter()
                    .filter_map(|name| which::which_in(name, Some("/usr/bin"), "/").ok());
                names
                    .into_iter()
                    .filter_map(|name| which::which(name).ok())
                    .chain(usual)
                    .next()
                    .map(shell_word)
            };
            format!(
                "CC={} CXX={}",
                find(["gcc", "clang"])?,
                find(["g++", "clang++"])?
            )
            .into()
        }
        "interfaces" => interfaces().into(),
        "free_port" => std::net::TcpListener::bind("127.0.0.1:0")
            .ok()?
            .local_addr()
            .ok()?
            .port()
            .into(),
        "roomiest" => {
            let free = |folder: &PathBuf| resources::disk(folder).map_or(0, |disk| disk.free_bytes);
            let others = ["SCRATCH", "WORK"]
                .into_iter()
                .filter_map(dirs::env_path)
                .chain(["/var/tmp".into(), dirs::home()]);
            let roomiest = others
                .filter(|folder| resources::can_write_into(folder))
                .max_by_key(free)?;
            text(roomiest.clone())
                .filter(|_| free(&roomiest) / 2 > free(&std::env::temp_dir()))?
                .into()
        }
        _ => return None,
    })
}

fn text(path: PathBuf) -> Option<String> {
    path.into_os_string().into_string().ok()
}

/// Those that are up, the real ones first.
fn interfaces() -> Vec<String> {
    let is_up = |folder: &PathBuf| {
        std::fs::read_to_string(folder.join("operstate")).is_ok_and(|state| state.trim() != "down")
    };
    let mut folders: Vec<_> = files::list(&system_path(
        torchup_base::Settings::of_process(),
        "/sys/class/net",
    ))
    .into_iter()
    .filter(is_up)
    .collect();
    folders.sort_by_key(|folder| {
        (
            !folder.join("device").exists(),
            files::name_of(folder) != "eth0",
        )
    });
    let names = folders
        .iter()
        .map(|folder| files::name_of(folder).to_owned());
    names
        .filter(|name| {
            !["docker", "veth", "br-"]
                .iter()
                .any(|start| name.starts_with(start))
        })
        .collect()
}

/// Those of another Python of this minor version will do.
fn python_headers(version: &str) -> Option<PathBuf> {
    let programs = which::which_all(format!("python{version}"))
        .ok()?
        .filter_map(|program| program.canonicalize().ok());
    let mut folders = programs.filter_map(|program| {
        Some(
            program
                .parent()?
                .with_file_name(format!("include/python{version}")),
        )
    });
    folders.find(|folder| folder.join("Python.h").is_file())
}

pub fn library_path() -> Vec<PathBuf> {
    dirs::env_path("LD_LIBRARY_PATH")
        .iter()
        .flat_map(std::env::split_paths)
        .filter(|folder| folder.is_absolute())
        .collect()
}

/// The command that takes these folders off LD_LIBRARY_PATH.
pub fn without_folders(folders: &[PathBuf]) -> String {
    let rest = library_path()
        .into_iter()
        .filter(|folder| !folders.contains(folder));
    match std::env::join_paths(rest) {
        Ok(rest) if !rest.is_empty() => format!("export LD_LIBRARY_PATH={}", shell_word(rest)),
        _ => "unset LD_LIBRARY_PATH".into(),
    }
}
