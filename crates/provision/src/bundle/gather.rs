//! Makes a bundle. A run that is cut off is finished by the next.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;
use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, IoContext, Log, Result, digest, files};
use torchup_host::{Os, resources};
use torchup_profile::{Device, Extension, builds};
use torchup_venv::site::{Site, torch_name};
use walkdir::WalkDir;

use super::manifest::{BundledFile, FORMAT, LOCK, MANIFEST, Manifest, SOURCES, WHEELS};
use crate::events::{Event, StepReporter};
use crate::lock::{Lock, LockedFile, LockedPackage};
use crate::lock_resolver::{LockResolver, Resolution, ThisMachine};
use crate::package_set::{Masked, PackageSet};
use crate::request::Request;
use crate::runner::ToolRunner;
use crate::spec::Spec;
use crate::step::had_no_effect;
use crate::uv::{self, is_unavailable};
use crate::wheelhouse::wheel_name;
use crate::{archive, extension};

/// This file marks a folder as a bundle that is under way.
const UNFINISHED: &str = ".unfinished";

/// `output` is a folder, or a file whose name ends in `.tar`.
pub fn bundle(
    request: Request,
    output: &Path,
    this_machine: ThisMachine,
    log: &Log,
    events: &dyn Fn(Event),
) -> Result<(Lock, Manifest)> {
    let is_tar = output
        .extension()
        .is_some_and(|extension| extension == "tar");
    let root = if is_tar {
        output.with_extension("tar.parts")
    } else {
        output.to_owned()
    };
    if !is_empty_or_a_bundle(&root) || (is_tar && output.is_dir()) {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!(
                "{} is neither empty nor a bundle; nothing was touched",
                output.display()
            ),
            "give -o a new folder, or a name that ends in .tar",
        ));
    }

    let spec = Spec::new(&request)?;
    let reporter = StepReporter::new(events);
    let resolver = LockResolver::new(&spec, ToolRunner::new(&spec, log, &reporter), this_machine)?;
    let Resolution { lock, sources } = resolver.resolve_profile()?;
    if let Some(package) = lock
        .packages()
        .iter()
        .find(|package| package.is_source_tree())
    {
        return Err(Error::new(
            ErrorKind::CannotBundle,
            format!(
                "{} comes from a repository or a folder, and has no file to bundle",
                package.name
            ),
            "list it as an [[extension]], or build its wheel and use --wheelhouse",
        ));
    }

    files::write_atomically(&root.join(UNFINISHED), b"")?;
    files::remove(&root.join(MANIFEST))?;
    let mut gatherer = Gatherer {
        spec: &spec,
        resolver: &resolver,
        lock: &lock,
        root: &root,
        gathered: BTreeSet::new(),
        needs: needs_of_target(&spec, &lock, resolver.minor),
    };
    gatherer.add_packages(lock.packages())?;
    for (extension, tree) in lock
        .profile(&spec.settings)?
        .extensions
        .iter()
        .zip(&sources)
    {
        gatherer.add_extension(extension, tree)?;
    }
    for package in lock
        .packages()
        .iter()
        .filter(|package| package.wheels.is_empty())
    {
        gatherer.add_tools_of_source_package(package)?;
    }
    gatherer.add_uv()?;
    gatherer.add_torchup()?;
    let manifest = gatherer.finish()?;

    if is_tar {
        reporter.progress("packing", None);
        let draft = root.join("bundle.tar");
        write_tar(&root, &manifest, &draft).or_could_not("write", &draft)?;
        files::rename(&draft, output)?;
        files::remove(&root)?;
    }
    Ok((lock, manifest))
}

fn is_empty_or_a_bundle(root: &Path) -> bool {
    let is_empty = !root.is_file() && files::list(root).is_empty();
    is_empty || root.join(MANIFEST).is_file() || root.join(UNFINISHED).is_file()
}

/// Lists what the target machine must have, because no bundle can bring it.
fn needs_of_target(spec: &Spec, lock: &Lock, python_minor: u64) -> Vec<String> {
    let mut system = format!("{} {}", spec.host.os, spec.host.arch);
    if let Some(version) = lock.minimum_glibc() {
        system += &format!(" with glibc {version} or later");
    }
    let mut needs = vec![system];

    let compiles = spec.torch_target().is_some() || !spec.profile.extensions.is_empty();
    needs.push(match &spec.container {
        Some(record) => format!(
            "a container engine that has the image {}",
            record.image.name
        ),
        None if compiles => format!("Python 3.{python_minor} with its headers"),
        None => format!("Python 3.{python_minor}"),
    });
    if let Some(torch) = spec.torch_target() {
        if torch.device == Device::Cuda
            && let Some(driver) = torch.build.driver_for(&torch.hardware)
        {
            needs.push(format!("NVIDIA driver {driver} or later"));
        }
        if torch.device == Device::Rocm {
            needs.push("the amdgpu driver".into());
        }
    }
    if spec.inherits() && spec.container.is_none() {
        needs.push("a torch to inherit".into());
    }
    if compiles {
        needs.push("a C and a C++ compiler".into());
    }
    needs
}

struct Gatherer<'a> {
    spec: &'a Spec,
    resolver: &'a LockResolver<'a>,
    lock: &'a Lock,
    root: &'a Path,
    /// The files that belong in the bundle, relative to its root.
    gathered: BTreeSet<PathBuf>,
    needs: Vec<String>,
}

impl Gatherer<'_> {
    /// Downloads the packages' files, except those that an earlier run has gathered.
    fn add_packages(&mut self, packages: &[LockedPackage]) -> Result<()> {
        let folder = self.root.join(WHEELS);
        let wanted: Vec<&LockedFile> = packages.iter().flat_map(LockedPackage::files).collect();
        let missing: Vec<&LockedFile> = wanted
            .par_iter()
            .copied()
            .filter(|file| !is_in(&folder, file))
            .collect();
        let bytes: u64 = missing.iter().filter_map(|file| file.size).sum();
        if let Some(disk) = resources::disk(self.root)
            && disk.free_bytes < bytes
        {
            let message = format!(
                "{} needs {} more, and {} is free",
                self.root.display(),
                human_bytes(bytes),
                human_bytes(disk.free_bytes)
            );
            return Err(Error::new(
                ErrorKind::DiskFull,
                message,
                "free some space there, or choose another -o",
            ));
        }

        files::create_dir(&folder)?;
        for file in missing {
            let Some(url) = self.lock.address_of(file, self.spec.wheelhouse.as_ref()) else {
                return Err(had_no_effect(&format!("{} has no address", file.name())));
            };
            let downloader = &self.resolver.tools.downloader;
            downloader.fetch_resumably(&url, file.sha256(), &folder.join(file.name()))?;
        }
        for file in wanted {
            self.gathered.insert(Path::new(WHEELS).join(file.name()));
        }
        Ok(())
    }

    fn add_tools(&mut self, requirements: Vec<Masked>) -> Result<()> {
        let set = PackageSet {
            requirements,
            excludes: vec![torch_name()],
            ..PackageSet::default()
        };
        let packages = self.resolver.resolve(set, Vec::new())?;
        self.add_packages(&packages)
    }

    /// Adds a tool if the index has it. Otherwise the target must have `instead`.
    fn add_tool_or_need(&mut self, requirement: Masked, instead: String) -> Result<()> {
        match self.add_tools(vec![requirement]) {
            Err(error) if is_unavailable(&error) => {
                self.needs.push(instead);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Takes what a build would take: the versions that the source names, else any.
    fn add_build_requirements(&mut self, tree: &Path) -> Result<()> {
        let mut requirements = extension::build_requirements(tree);
        requirements.retain(|requirement| requirement.name != torch_name());
        match self.add_tools(requirements.iter().map(Masked::new).collect()) {
            Err(error) if is_unavailable(&error) => self.add_tools(
                requirements
                    .iter()
                    .map(|requirement| Masked::new(&requirement.name))
                    .collect(),
            ),
            outcome => outcome,
        }
    }

    fn add_extension(&mut self, extension: &Extension, tree: &Path) -> Result<()> {
        // A repository's settings can hold credentials.
        let walk = WalkDir::new(tree).into_iter().flatten();
        let repositories: Vec<_> = walk.filter(|entry| entry.file_name() == ".git").collect();
        for repository in repositories {
            files::remove(repository.path())?;
        }
        let path = Path::new(SOURCES).join(extension::bundled_name(extension));
        let file = self.root.join(&path);
        files::create_dir(&self.root.join(SOURCES))?;
        write_source_archive(tree, &file).or_could_not("write", &file)?;
        self.gathered.insert(path);
        self.add_build_requirements(tree)?;

        let Some(torch) = self.spec.expected_torch(&Site::default()) else {
            return Ok(());
        };
        let name = &extension.name;
        self.add_tool_or_need(
            Masked::new("ninja"),
            format!("ninja, or {name} compiles one file at a time"),
        )?;
        if !extension::needs_nvcc(self.spec, extension, Some(tree)) {
            return Ok(());
        }
        let build = builds::table().find(&torch.build);
        let toolkit = match build.and_then(|build| build.cuda.as_ref()) {
            Some(cuda) => format!("the CUDA {} toolkit, for {name}", cuda.version),
            None => format!("the CUDA toolkit, for {name}"),
        };
        match build.and_then(|build| build.nvcc.as_ref()) {
            Some(wheels) => self.add_tool_or_need(Masked::new(&wheels.requirement), toolkit)?,
            None => self.needs.push(toolkit),
        }
        Ok(())
    }

    fn add_tools_of_source_package(&mut self, package: &LockedPackage) -> Result<()> {
        let Some(file) = package.files().find(|file| !file.name().ends_with(".whl")) else {
            return Ok(());
        };
        let folder = self
            .resolver
            .scratch
            .path()
            .join(format!("sdist-{}", package.name));
        let tree = archive::unpack(&self.root.join(WHEELS).join(file.name()), &folder)?;
        self.add_build_requirements(&tree)
    }

    fn is_for_this_platform(&self) -> bool {
        let host = &self.spec.host;
        host.arch == std::env::consts::ARCH && (host.os == Os::Macos) == cfg!(target_os = "macos")
    }

    /// Takes uv from the index. Failing that, a machine like this one gets the uv at work here.
    fn add_uv(&mut self) -> Result<()> {
        match self.add_tools(vec![Masked::new(uv::requirement())]) {
            Err(error) if is_unavailable(&error) => {}
            outcome => return outcome,
        }
        if !self.is_for_this_platform() {
            self.needs
                .push(format!("uv {} or later", uv::minimum_version()));
            return Ok(());
        }
        let program = &self.resolver.tools.uv()?.program;
        let path = Path::new(WHEELS).join(wheel_name("uv", &program.version, &self.spec.host));
        let file = self.root.join(&path);
        archive::zip_one_file(&program.path, "uv", &file).or_could_not("write", &file)?;
        self.gathered.insert(path);
        Ok(())
    }

    fn add_torchup(&mut self) -> Result<()> {
        if self.is_for_this_platform()
            && let Ok(program) = std::env::current_exe().and_then(fs::read)
        {
            files::write_program_atomically(&self.root.join("torchup"), &program)?;
            self.gathered.insert("torchup".into());
        } else {
            let host = &self.spec.host;
            self.needs
                .push(format!("torchup for {} {}", host.os, host.arch));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Manifest> {
        let root = self.root;
        files::write_atomically(&root.join(LOCK), self.lock.to_toml()?.as_bytes())?;
        self.gathered.insert(LOCK.into());
        // An earlier run may have gathered files of other versions.
        for folder in [WHEELS, SOURCES] {
            for file in files::list(&root.join(folder)) {
                if !self
                    .gathered
                    .iter()
                    .any(|gathered| file.ends_with(gathered))
                {
                    files::remove(&file)?;
                }
            }
        }

        self.resolver
            .tools
            .reporter()
            .progress("hashing the files", None);
        let manifest = Manifest {
            format: FORMAT,
            needs: self.needs,
            files: self
                .gathered
                .par_iter()
                .map(|path| BundledFile::read(root, path))
                .collect::<Result<_>>()?,
        };
        let file = root.join(MANIFEST);
        let json = serde_json::to_vec_pretty(&manifest)
            .map_err(io::Error::from)
            .or_could_not("write", &file)?;
        files::write_atomically(&file, &json)?;
        files::remove(&root.join(UNFINISHED))?;
        Ok(manifest)
    }
}

fn is_in(folder: &Path, file: &LockedFile) -> bool {
    digest::hex_of_file(&folder.join(file.name()))
        .is_ok_and(|hash| hash.eq_ignore_ascii_case(file.sha256()))
}

fn write_source_archive(tree: &Path, archive: &Path) -> io::Result<()> {
    let mut tar = tar::Builder::new(GzEncoder::new(File::create(archive)?, Compression::fast()));
    tar.append_dir_all("source", tree)?;
    tar.into_inner()?.finish()?;
    Ok(())
}

fn write_tar(root: &Path, manifest: &Manifest, archive: &Path) -> io::Result<()> {
    let mut tar = tar::Builder::new(BufWriter::new(File::create(archive)?));
    tar.append_path_with_name(root.join(MANIFEST), MANIFEST)?;
    for file in &manifest.files {
        tar.append_path_with_name(root.join(&file.path), &file.path)?;
    }
    tar.into_inner()?.into_inner()?.sync_all()
}
