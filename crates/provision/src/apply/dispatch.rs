//! Hands each action to the code that carries it out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pep440_rs::Version;
use pep508_rs::PackageName;
use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};
use torchup_venv::Snapshot;
use torchup_venv::audit::Unpacked;

use super::context::ApplyContext;
use super::{carry_over, install, records, swap, venv};
use crate::extension;
use crate::package_set::{Masked, PinnedPackage};
use crate::plan::{Action, Build, Restore};
use crate::saved::SavedFiles;
use crate::spec::Spec;
use crate::step::had_no_effect;
use crate::tools::{Tools, changed_meanwhile};
use crate::uv::{UvOrigin, UvProgram, fetch_uv, file_url};

/// What an action has done, as far as the next look at the disk cannot tell.
pub(crate) enum Applied {
    /// It holds a few words for the report.
    Done(String),
    FetchedUv {
        program: UvProgram,
        source: UvOrigin,
    },
    DownloadedPython,
    Restored {
        restored: Vec<PinnedPackage>,
        /// The user's own packages of which there is no clean copy.
        beyond_repair: Vec<PackageName>,
    },
    Installed {
        /// Each is written as `name==version`.
        packages: Vec<String>,
        /// The time during which uv was unpacking.
        span: Unpacked,
    },
}

/// Carries out `action`, which was planned from `spec` and `snapshot`.
pub(crate) fn apply<'a>(
    action: &Action,
    spec: &'a Spec,
    snapshot: &'a Snapshot,
    tools: &'a Tools<'a>,
    saved: &'a SavedFiles,
) -> Result<Applied> {
    let context = &ApplyContext {
        spec,
        snapshot,
        tools,
        saved,
    };
    let done = match action {
        Action::FetchUv => {
            let source = fetch_uv(&tools.downloader, tools.runner, &spec.host)?;
            let program = UvProgram::find(&spec.settings).ok_or_else(|| changed_meanwhile("uv"))?;
            return Ok(Applied::FetchedUv { program, source });
        }
        Action::InstallPython { request } => {
            venv::install_python(context, request)?;
            return Ok(Applied::DownloadedPython);
        }
        Action::Restore(restore) => return restore_packages(context, restore),
        Action::Install(install) => {
            let (packages, span) = install::into_venv(context, install)?;
            return Ok(Applied::Installed { packages, span });
        }
        Action::CreateVenv(create) => venv::create(context, create)?,
        Action::Inherit(changes) | Action::StopInheriting(changes) => {
            venv::change_links(context, changes)?
        }
        Action::RemoveBytecode { files } => remove_bytecode(files)?,
        Action::MoveAside { files } => move_aside(context, files)?,
        Action::Remove {
            packages,
            displaced,
        } => {
            context.keep_displaced(displaced)?;
            tools.uv()?.uninstall(&spec.venv.python(), packages)?;
            format!("removed {}", some_of(packages, 5, ", "))
        }
        Action::CarryOver(carry) => carry_over::run(context, carry)?,
        Action::Build(build) => build_extension(context, build)?,
        Action::WriteFreeze { path, text } => {
            files::write_atomically(path, text.as_bytes())?;
            format!(
                "{} in {}",
                count(text.lines().count(), "package"),
                path.display()
            )
        }
        Action::WriteReceipt { receipt, .. } => {
            records::write_receipt(spec, receipt)?;
            format!("recorded {}", receipt.origin)
        }
    };
    Ok(Applied::Done(done))
}

fn restore_packages(context: &ApplyContext, restore: &Restore) -> Result<Applied> {
    swap::in_clean_copies(context, &restore.packages, &restore.ceded)?;
    let mut restored = restore.packages.clone();
    let mut beyond_repair = Vec::new();
    // These go one at a time, so that one without a clean copy does not hold up the others.
    for package in &restore.own_packages {
        match swap::in_clean_copies(context, std::slice::from_ref(package), &restore.ceded) {
            Ok(()) => restored.push(package.clone()),
            Err(error) => {
                context.warn(&format!(
                    "your own package {package} is damaged, and stays so: {error}"
                ));
                beyond_repair.push(package.name.clone());
            }
        }
    }
    Ok(Applied::Restored {
        restored,
        beyond_repair,
    })
}

fn remove_bytecode(paths: &[PathBuf]) -> Result<String> {
    for path in paths {
        files::remove(path)?;
    }
    Ok(format!(
        "removed {}",
        count(paths.len(), "corrupt .pyc file")
    ))
}

fn move_aside(context: &ApplyContext, paths: &[PathBuf]) -> Result<String> {
    let mut done = Vec::new();
    for path in paths {
        context.move_aside(path)?;
        done.push(format!("moved {} aside", files::name_of(path)));
    }
    Ok(done.join("; "))
}

fn build_extension(context: &ApplyContext, build: &Build) -> Result<String> {
    let name = &build.name;
    let extension = context
        .spec
        .extension(name)
        .expect("the plan was made from this spec");
    let wheel = extension::get_wheel(context.spec, context.snapshot, context.tools, extension)?;

    let file_name = files::name_of(&wheel.path);
    let Some(Ok(version)) = file_name.split('-').nth(1).map(str::parse::<Version>) else {
        return Err(had_no_effect(&format!(
            "the wheel {file_name} names no version"
        )));
    };
    let package = PinnedPackage {
        name: name.clone(),
        version,
        requirement: Masked::new(format!("{name} @ {}", file_url(&wheel.path))),
        torch_index: None,
    };
    let ceded = BTreeMap::from([(name.clone(), build.ceded.clone())]);
    swap::in_clean_copies(context, &[package], &ceded)?;
    Ok(wheel.description)
}
