//! The commands that mend a Python environment's packages, whoever made it.

use std::path::{Path, PathBuf};

use pep440_rs::Version;
use torchup_base::text::{python_constant, shell_word};
use torchup_base::{dirs, files};
use torchup_host::environment::{Environment, Package};
use torchup_profile::builds::{self, Index, label_of};

/// torch 2.N goes with torchvision 0.(N+15).
const TORCHVISION_LEAD: u64 = 15;

#[derive(Clone, Debug)]
pub struct Packages {
    pub site: PathBuf,
}

impl Packages {
    /// Those in the folder that an install would write to.
    pub fn of(environment: &Environment) -> Self {
        Self {
            site: environment.folders.first().cloned().unwrap_or_default(),
        }
    }

    pub fn beside(package: &Package) -> Self {
        Self {
            site: package.site.clone(),
        }
    }

    pub(crate) fn of_prefix(prefix: &Path) -> Option<Self> {
        let mut sites = files::list(&prefix.join("lib"))
            .into_iter()
            .map(|version| version.join("site-packages"));
        sites.rfind(|site| site.is_dir()).map(|site| Self { site })
    }

    fn prefix(&self) -> &Path {
        self.site.ancestors().nth(3).unwrap_or(&self.site)
    }

    /// The command that builds it, if torchup did.
    pub fn up(&self) -> Option<String> {
        self.prefix()
            .join(".torchup/receipt.json")
            .is_file()
            .then(|| torchup_base::Settings::of_process().torchup_command("up", self.prefix()))
    }

    fn python(&self) -> String {
        let program = self.site.parent().map_or("python3", files::name_of);
        let own = [program, "python"]
            .map(|name| self.prefix().join("bin").join(name))
            .into_iter()
            .rfind(|file| file.exists());
        own.map_or(program.into(), shell_word)
    }

    fn has_pip(&self) -> bool {
        self.site.join("pip").is_dir()
    }

    /// The start of a command that installs into it. uv takes pip's flags.
    pub fn pip(&self, verb: &str) -> String {
        if self.has_pip() {
            format!(
                "{} -m pip {verb}{}",
                self.python(),
                if verb == "uninstall" { " -y" } else { "" }
            )
        } else {
            format!("{} pip {verb} --python {}", uv(), self.python())
        }
    }

    /// Each package's name, version and dist-info folder.
    fn all(&self) -> impl Iterator<Item = (String, Version, PathBuf)> {
        files::list(&self.site).into_iter().filter_map(|folder| {
            let (name, version) = files::name_of(&folder)
                .strip_suffix(".dist-info")?
                .rsplit_once('-')?;
            Some((
                name.to_lowercase().replace(['_', '.'], "-"),
                version.parse().ok()?,
                folder.clone(),
            ))
        })
    }

    pub(crate) fn version_of(&self, package: &str) -> Option<Version> {
        self.all()
            .find(|(name, ..)| name == package)
            .map(|(_, version, _)| version)
    }

    /// The package whose RECORD has a file of this name, and where that file belongs.
    pub(crate) fn owner_of(&self, file: &str) -> Option<(String, PathBuf)> {
        let row = format!("{},", files::name_of(Path::new(file)));
        self.all().find_map(|(name, _, folder)| {
            let record = std::fs::read_to_string(folder.join("RECORD")).ok()?;
            let mut paths = record
                .lines()
                .filter(|line| line.contains(&row))
                .filter_map(|line| line.split(',').next());
            let is_it =
                |path: &&str| Path::new(path).ends_with(file) || Path::new(file).ends_with(path);
            Some((name, self.site.join(paths.find(is_it)?)))
        })
    }

    /// Without the installer's cache, which a hard link may have damaged too.
    pub fn reinstall(&self, packages: &[String]) -> String {
        let versions: Vec<_> = packages
            .iter()
            .filter_map(|name| Some((name, self.version_of(name)?)))
            .collect();
        let pins: Vec<_> = versions
            .iter()
            .map(|(name, version)| format!("{name}=={version}"))
            .collect();
        let index = versions
            .iter()
            .find_map(|(_, version)| index_flag(version))
            .unwrap_or_default();
        self.up().unwrap_or_else(|| {
            format!(
                "{} --no-cache-dir --no-deps --force-reinstall{index} {}",
                self.pip("install"),
                pins.join(" ")
            )
        })
    }

    /// The end of an install command that compiles the installed version.
    pub fn source_of(&self, package: &str) -> Option<String> {
        Some(format!(
            "--no-binary {package} {package}=={}",
            self.version_of(package)?.without_local()
        ))
    }

    pub(crate) fn install_matching_torchvision(&self) -> Option<String> {
        let torch = self
            .version_of("torch")
            .filter(|torch| torch.release()[0] == 2 && !torch.any_prerelease())?;
        let (minor, patch) = (
            torch.release().get(1)?.checked_add(TORCHVISION_LEAD)?,
            torch.release().get(2)?,
        );
        let (index, label) = index_flag(&torch)
            .zip(label_of(&torch).map(|label| format!("+{label}")))
            .unwrap_or_default();
        // torch 2.0.0 came with 0.15.1, and 2.0.1 with 0.15.2.
        let patch = patch + u64::from(minor == TORCHVISION_LEAD);
        Some(format!(
            "{} --no-deps --force-reinstall{index} torchvision==0.{minor}.{patch}{label}",
            self.pip("install")
        ))
    }

    /// As in "13.0".
    pub(crate) fn torch_cuda(&self) -> Option<String> {
        let source = std::fs::read_to_string(self.site.join("torch/version.py")).ok()?;
        python_constant(&source, "cuda")
            .filter(|&cuda| cuda != "None")
            .map(Into::into)
    }
}

/// The one on PATH, else the one that torchup has fetched.
fn uv() -> String {
    let is_cached = which::which("uv").is_err() && dirs::cached_uv().is_file();
    if is_cached {
        shell_word(dirs::cached_uv())
    } else {
        "uv".into()
    }
}

fn index_flag(version: &Version) -> Option<String> {
    let build = builds::table().find(&label_of(version)?)?;
    Some(format!(
        " --extra-index-url {}",
        Index {
            build,
            is_nightly: version.is_dev()
        }
        .url()
    ))
}
