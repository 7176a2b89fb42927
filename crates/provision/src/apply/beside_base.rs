//! Works out what to install beside an inherited torch.
//!
//! uv sees only a venv's own packages, and would add a second torch. So it resolves against a
//! folder that holds the metadata of both environments, and what it would add there is installed
//! into the venv.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use regex::Regex;
use torchup_base::{Error, ErrorKind, IoContext, Result, Scratch, files};
use torchup_profile::Requirement;
use torchup_venv::BaseEnv;
use torchup_venv::site::{Dist, Site, torch_name};

use super::context::ApplyContext;
use crate::package_set::{Masked, name_in};
use crate::spec::conflict_with_base;
use crate::uv::{Destination, InstallRequest};

/// Returns `wanted` as exact versions of only the packages that both environments lack.
pub(super) fn narrow(
    context: &ApplyContext,
    base: &BaseEnv,
    mut wanted: InstallRequest,
    doing: &str,
) -> Result<InstallRequest> {
    let view = Scratch::new(&context.spec.settings)?;
    write_joint_metadata(&context.snapshot.site, base, view.path())?;
    let trial = trial_request(base, &wanted, view.path());
    let finished = match context.tools.uv()?.install(trial, doing) {
        Ok(finished) => finished,
        Err(error) => return Err(name_the_conflict(base, error)),
    };

    let mut requirements = Vec::new();
    for line in finished
        .lines
        .iter()
        .filter_map(|line| line.strip_prefix(" + "))
    {
        let Some(name) = name_in(line) else { continue };
        if base.protected.contains(&name) {
            return Err(conflict_with_base(
                base,
                &format!("uv would install {line}"),
                &name,
            ));
        }
        // uv masks the credentials in the addresses that it prints, so the original line is used.
        let with_address = wanted.packages.requirements.iter().find(|own| {
            own.expose().contains('@') && name_in(own.expose()).as_ref() == Some(&name)
        });
        // It does not say either that a folder is editable, or that a source has supplied a package.
        let address = line.rsplit(' ').next().unwrap_or(line);
        let mut unnamed = context.spec.profile.unnamed.iter();
        if let Some(own) = unnamed
            .find(|own| own.is_origin_of(address) || own.is_origin_of(&format!("-e {address}")))
        {
            requirements.push(Masked::new(own));
            continue;
        }
        let has_source = context
            .spec
            .project()
            .is_some_and(|project| project.has_source(name.as_ref()));
        requirements.push(match with_address {
            Some(own) => own.clone(),
            None if has_source && line.contains(" @ ") => Masked::new(name),
            None => Masked::new(line.replacen("==", "===", 1)),
        });
    }
    wanted.packages.requirements = requirements;
    wanted.constraints.clear();
    wanted.upgrade.clear();
    wanted.no_deps = true;
    Ok(wanted)
}

/// Returns a dry run of `wanted` into `view`, in which the inherited packages cannot change.
fn trial_request(base: &BaseEnv, wanted: &InstallRequest, view: &Path) -> InstallRequest {
    let mut trial = InstallRequest {
        destination: Destination::Target(view.to_owned()),
        dry_run: true,
        ..wanted.clone()
    };
    trial
        .packages
        .requirements
        .push(Masked::new(format!("torch==={}", base.torch.version)));
    trial
        .constraints
        .retain(|line| match line.parse::<Requirement>() {
            Ok(pin) => !base.protected.contains(&pin.name),
            Err(_) => false,
        });
    for dist in &base.site.dists {
        if base.protected.contains(&dist.name) {
            trial
                .constraints
                .push(format!("{}==={}", dist.name, dist.version));
        }
        // A torch that was compiled against NumPy 1 cannot use NumPy 2.
        if dist.name.as_ref() == "numpy" && dist.version.release()[0] == 1 {
            trial.constraints.push("numpy<2".into());
        }
    }
    trial
}

/// Fills `view` with the metadata of each package that the venv's Python would import.
fn write_joint_metadata(site: &Site, base: &BaseEnv, view: &Path) -> Result<()> {
    for dist in &site.dists {
        if !base.protected.contains(&dist.name) {
            link_metadata(dist, view)?;
        }
    }
    for dist in &base.site.dists {
        if base.protected.contains(&dist.name) || site.get(&dist.name).is_none() {
            write_metadata(dist, view)?;
        }
    }
    Ok(())
}

fn link_metadata(dist: &Dist, view: &Path) -> Result<()> {
    let folder = view.join(files::name_of(&dist.folder));
    files::create_dir(&folder)?;
    for file in files::list(&dist.folder) {
        symlink(&file, folder.join(files::name_of(&file))).or_could_not("write", &folder)?;
    }
    Ok(())
}

fn write_metadata(dist: &Dist, view: &Path) -> Result<()> {
    let Dist { name, version, .. } = dist;
    let folder = view.join(format!("{}-{version}.dist-info", name.as_dist_info_name()));
    files::create_dir(&folder)?;
    let mut text = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
    for line in dist.requirement_lines() {
        text += &format!("Requires-Dist: {line}\n");
    }
    fs::write(folder.join("METADATA"), text).or_could_not("write", &folder)
}

/// Finds the package that is at odds with the inherited torch, in a sentence of uv's such as
/// "greedy>=2.0 depends on torch>=2.14".
fn name_the_conflict(base: &BaseEnv, error: Error) -> Error {
    if !matches!(
        error.kind,
        ErrorKind::NoSolution | ErrorKind::PackageNotFound
    ) {
        return error;
    }
    let sentence = Regex::new(r"([A-Za-z0-9][\w.-]*)\S* depends? on (\S+?),?(?: |$)")
        .expect("a valid pattern");
    for words in sentence.captures_iter(&error.excerpt.join(" ")) {
        let requirement = &words[2];
        if let Some(package) = name_in(&words[1])
            && let Some(needed) = name_in(requirement)
            && base.protected.contains(&needed)
            && package != torch_name()
        {
            return conflict_with_base(base, &format!("{package} needs {requirement}"), &needed)
                .with_excerpt(&error.excerpt)
                .with_log(error.log.clone());
        }
    }
    error
}
