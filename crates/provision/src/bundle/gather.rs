//! Makes a bundle. A run that is cut off is finished by the next.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;
use torchup_base::text::human_bytes;
use torchup_base::{Error, ErrorKind, IoContext, Log, Result, digest, files};
use torchup_host::{Os, resources};
use torchup_profile::{Device, Extension, builds};

use super::{Entry, FORMAT, LOCK, MANIFEST, Manifest, SOURCES, WHEELS};
use crate::extension::{source, toolchain, tools};
use crate::job::Job;
use crate::lock::resolve::Resolver;
use crate::lock::{self, Package};
use crate::site::torch_name;
use crate::uv::failure::is_unavailable;
use crate::uv::install::Install;
use crate::uv::{obtain, wheelhouse};
use crate::{Event, Lock, Request, archive, download};

/// Marks a folder as a bundle under way.
const UNFINISHED: &str = ".unfinished";

/// `output` is a folder, or a file whose name ends in `.tar`.
pub fn bundle(
    request: Request,
    output: &Path,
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
    refuse_foreign(&root, output, is_tar)?;
    let resolver = Resolver::new(request, log, events)?;
    let (job, (lock, trees)) = (&resolver.job, resolver.lock()?);
    if let Some(package) = lock
        .packages()
        .iter()
        .find(|package| package.is_a_source_tree())
    {
        let message = format!(
            "{} comes from a repository or a folder, and has no file to bundle",
            package.name
        );
        return Err(Error::new(
            ErrorKind::CannotBundle,
            message,
            "list it as an [[extension]], or build its wheel and use --wheelhouse",
        ));
    }
    let extensions = lock.profile()?.extensions;
    let mut gatherer = Gatherer {
        resolver: &resolver,
        lock: &lock,
        root: &root,
        kept: BTreeSet::new(),
        needs: needs_of(job, &lock, resolver.minor),
    };
    files::write_atomically(&root.join(UNFINISHED), b"")?;
    files::remove(&root.join(MANIFEST))?;
    gatherer.add(lock.packages())?;
    for (extension, tree) in extensions.iter().zip(&trees) {
        gatherer.add_extension(extension, tree)?;
    }
    for package in lock
        .packages()
        .iter()
        .filter(|package| package.wheels.is_empty())
    {
        gatherer.add_tools_of_sdist(package)?;
    }
    gatherer.add_uv()?;
    gatherer.add_torchup()?;
    let manifest = gatherer.finish()?;
    if is_tar {
        job.progress("packing", None);
        pack(&root, &manifest, output)?;
    }
    Ok((lock, manifest))
}

fn refuse_foreign(root: &Path, output: &Path, is_tar: bool) -> Result<()> {
    let is_ours = files::list(root).is_empty()
        || [MANIFEST, UNFINISHED]
            .iter()
            .any(|mark| root.join(mark).is_file());
    if is_ours && !root.is_file() && !(is_tar && output.is_dir()) {
        return Ok(());
    }
    let message = format!(
        "{} is neither empty nor a bundle; nothing was touched",
        output.display()
    );
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        message,
        "give -o a new folder, or a name that ends in .tar",
    ))
}

fn needs_of(job: &Job, lock: &Lock, minor: u64) -> Vec<String> {
    let (host, torch) = (job.request.host, job.target.torch.as_ref());
    let glibc = lock
        .glibc()
        .map(|version| format!(" with glibc {version} or later"))
        .unwrap_or_default();
    let headers = if torch.is_some() || !job.profile().extensions.is_empty() {
        " with its headers"
    } else {
        ""
    };
    let image = job.request.container.as_ref().map(|record| {
        format!(
            "a container engine that has the image {}",
            record.image.name
        )
    });
    let driver = torch
        .filter(|torch| torch.device == Device::Cuda)
        .and_then(|torch| torch.build.driver_for(&torch.hardware));
    let needs = [
        Some(format!("{} {}{glibc}", host.os, host.arch)),
        Some(image.unwrap_or_else(|| format!("Python 3.{minor}{headers}"))),
        driver.map(|driver| format!("NVIDIA driver {driver} or later")),
        torch
            .filter(|torch| torch.device == Device::Rocm)
            .map(|_| "the amdgpu driver".into()),
        (job.inherits() && job.request.container.is_none()).then(|| "a torch to inherit".into()),
        (!headers.is_empty()).then(|| "a C and a C++ compiler".into()),
    ];
    needs.into_iter().flatten().collect()
}

struct Gatherer<'a> {
    resolver: &'a Resolver<'a>,
    lock: &'a Lock,
    root: &'a Path,
    /// Relative to the root.
    kept: BTreeSet<PathBuf>,
    needs: Vec<String>,
}

impl Gatherer<'_> {
    fn job(&self) -> &Job<'_> {
        &self.resolver.job
    }

    fn add(&mut self, packages: &[Package]) -> Result<()> {
        let wanted: Vec<&lock::File> = packages.iter().flat_map(Package::files).collect();
        let place = |file: &lock::File| Path::new(WHEELS).join(file.name());
        let root = self.root;
        let is_there = |file: &&lock::File| {
            digest::hex_of_file(&root.join(place(file)))
                .is_ok_and(|found| found.eq_ignore_ascii_case(file.sha256()))
        };
        let missing: Vec<_> = wanted
            .par_iter()
            .copied()
            .filter(|file| !is_there(file))
            .collect();
        let bytes: u64 = missing.iter().filter_map(|file| file.size).sum();
        if let Some(disk) = resources::disk(root).filter(|disk| disk.free_bytes < bytes) {
            let message = format!(
                "{} needs {} more, and {} is free",
                root.display(),
                human_bytes(bytes),
                human_bytes(disk.free_bytes)
            );
            return Err(Error::new(
                ErrorKind::DiskFull,
                message,
                "free some space there, or choose another -o",
            ));
        }
        files::create_dir(&root.join(WHEELS))?;
        for file in missing {
            let url = self.lock.address_of(self.job(), file).ok_or_else(|| {
                crate::steps::had_no_effect(&format!("{} has no address", file.name()))
            })?;
            download::resumably(self.job(), &url, file.sha256(), &root.join(place(file)))?;
        }
        self.kept.extend(wanted.into_iter().map(place));
        Ok(())
    }

    fn add_tools(&mut self, requirements: Vec<String>) -> Result<()> {
        self.add(&self.resolver.resolve(Install {
            requirements,
            excludes: vec![torch_name()],
            ..Install::default()
        })?)
    }

    /// As at build time: the versions that the source names, else any.
    fn add_build_needs(&mut self, tree: &Path) -> Result<()> {
        let needs: Vec<_> = tools::declared(tree)
            .into_iter()
            .filter(|need| need.name != torch_name())
            .collect();
        match self.add_tools(needs.iter().map(ToString::to_string).collect()) {
            Err(error) if is_unavailable(&error) => {
                self.add_tools(needs.iter().map(|need| need.name.to_string()).collect())
            }
            outcome => outcome,
        }
    }

    /// Where the index lacks it, the target must have it.
    fn add_or_need(&mut self, requirement: String, need: String) -> Result<()> {
        match self.add_tools(vec![requirement]) {
            Err(error) if is_unavailable(&error) => self.needs.push(need),
            outcome => outcome?,
        }
        Ok(())
    }

    fn add_extension(&mut self, extension: &Extension, tree: &Path) -> Result<()> {
        let path = Path::new(SOURCES).join(source::bundled_name(extension));
        let file = self.root.join(&path);
        files::create_dir(&self.root.join(SOURCES))?;
        // A repository's settings can hold credentials.
        let repositories: Vec<_> = walkdir::WalkDir::new(tree)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_name() == ".git")
            .collect();
        repositories
            .iter()
            .try_for_each(|entry| files::remove(entry.path()))?;
        let write = || -> io::Result<()> {
            let mut tar =
                tar::Builder::new(GzEncoder::new(File::create(&file)?, Compression::fast()));
            tar.append_dir_all("source", tree)?;
            tar.into_inner()?.finish().map(drop)
        };
        write().or_could_not("write", &file)?;
        self.kept.insert(path);
        self.add_build_needs(tree)?;
        let Some(torch) = &self.resolver.job.target.torch else {
            return Ok(());
        };
        self.add_or_need(
            "ninja".into(),
            format!("ninja, or {} compiles one file at a time", extension.name),
        )?;
        if !toolchain::needs_nvcc(self.job(), extension, Some(tree)) {
            return Ok(());
        }
        let build = self
            .job()
            .torch()
            .and_then(|torch| builds::table().find(&torch.build))
            .unwrap_or(torch.build);
        let toolkit = format!(
            "the CUDA {}toolkit, for {}",
            build
                .cuda
                .as_ref()
                .map(|cuda| format!("{} ", cuda.version))
                .unwrap_or_default(),
            extension.name
        );
        match &build.nvcc {
            Some(wheels) => self.add_or_need(wheels.requirement.to_string(), toolkit)?,
            None => self.needs.push(toolkit),
        }
        Ok(())
    }

    fn add_tools_of_sdist(&mut self, package: &Package) -> Result<()> {
        let Some(file) = package.files().find(|file| !file.name().ends_with(".whl")) else {
            return Ok(());
        };
        let folder = self
            .resolver
            .scratch
            .path()
            .join(format!("sdist-{}", package.name));
        self.add_build_needs(&archive::unpack(
            &self.root.join(WHEELS).join(file.name()),
            &folder,
        )?)
    }

    fn is_for_this_platform(&self) -> bool {
        let host = self.job().request.host;
        host.arch == std::env::consts::ARCH && (host.os == Os::Macos) == cfg!(target_os = "macos")
    }

    /// From the index; else, for a machine like this one, the uv that is at work here.
    fn add_uv(&mut self) -> Result<()> {
        match self.add_tools(vec![format!("uv{}", obtain::CONFIG.from_index)]) {
            Err(error) if is_unavailable(&error) && self.is_for_this_platform() => {
                let uv = self.resolver.job.uv()?;
                let path =
                    Path::new(WHEELS).join(wheelhouse::name_for(self.job(), "uv", &uv.version));
                archive::zip_one(&uv.path, "uv", &self.root.join(&path))?;
                self.kept.insert(path);
            }
            Err(error) if is_unavailable(&error) => self
                .needs
                .push(format!("uv {} or later", obtain::CONFIG.minimum)),
            outcome => outcome?,
        }
        Ok(())
    }

    fn add_torchup(&mut self) -> Result<()> {
        let host = self.job().request.host;
        match std::env::current_exe()
            .and_then(std::fs::read)
            .ok()
            .filter(|_| self.is_for_this_platform())
        {
            Some(program) => {
                files::write_program_atomically(&self.root.join("torchup"), &program)?;
                self.kept.insert("torchup".into());
            }
            None => self
                .needs
                .push(format!("torchup for {} {}", host.os, host.arch)),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Manifest> {
        files::write_atomically(&self.root.join(LOCK), self.lock.to_toml().as_bytes())?;
        self.kept.insert(LOCK.into());
        // What an earlier run gathered for other versions.
        let present = [WHEELS, SOURCES]
            .into_iter()
            .flat_map(|folder| files::list(&self.root.join(folder)));
        present
            .filter(|file| !self.kept.iter().any(|kept| file.ends_with(kept)))
            .try_for_each(|file| files::remove(&file))?;
        self.job().progress("hashing the files", None);
        let root = self.root;
        let entries = self
            .kept
            .par_iter()
            .map(|path| Entry::of(root, path))
            .collect::<Result<_>>()?;
        let manifest = Manifest {
            format: FORMAT,
            needs: self.needs,
            files: entries,
        };
        files::write_atomically(
            &root.join(MANIFEST),
            &serde_json::to_vec_pretty(&manifest).unwrap_or_default(),
        )?;
        files::remove(&root.join(UNFINISHED)).map(|()| manifest)
    }
}

fn pack(root: &Path, manifest: &Manifest, output: &Path) -> Result<()> {
    let draft = root.join("bundle.tar");
    let write = || -> io::Result<()> {
        let mut tar = tar::Builder::new(io::BufWriter::new(File::create(&draft)?));
        for path in [Path::new(MANIFEST)]
            .into_iter()
            .chain(manifest.files.iter().map(|entry| entry.path.as_path()))
        {
            tar.append_path_with_name(root.join(path), path)?;
        }
        tar.into_inner()?.into_inner()?.sync_all()
    };
    write().or_could_not("write", &draft)?;
    files::rename(&draft, output)?;
    files::remove(root)
}
