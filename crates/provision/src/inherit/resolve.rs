//! What to install beside an inherited torch.
//!
//! uv sees only a venv's own packages, and would add a second torch. So it resolves against a folder that holds the
//! metadata of both environments, and what it would add there is installed into the venv.

use std::path::Path;

use pep508_rs::PackageName;
use regex::Regex;
use torchup_base::Scratch;
use torchup_base::{Error, ErrorKind, IoContext, Layer, Result, files};
use torchup_profile::Requirement;

use super::Base;
use crate::job::Job;
use crate::site::{Dist, torch_name};
use crate::uv::install::Install;

/// `wanted`, as exact versions of only the packages that both environments lack.
pub(crate) fn beside(job: &Job, base: &Base, wanted: &Install, doing: &str) -> Result<Install> {
    let view = Scratch::new(torchup_base::Settings::of_process())?;
    for dist in job
        .site()
        .dists
        .iter()
        .filter(|dist| !base.kept.contains(&dist.name))
    {
        link_metadata(dist, view.path())?;
    }
    for dist in base
        .site
        .dists
        .iter()
        .filter(|dist| base.kept.contains(&dist.name) || job.site().get(&dist.name).is_none())
    {
        write_metadata(dist, view.path())?;
    }

    let mut trial = Install {
        flags: Vec::new(),
        ..wanted.clone()
    }
    .with_flags(["--dry-run".as_ref(), "--target".as_ref(), view.path()]);
    trial
        .requirements
        .push(format!("torch==={}", base.torch.version));
    trial.constraints.retain(|line| {
        line.parse::<Requirement>()
            .is_ok_and(|pin| !base.kept.contains(&pin.name))
    });
    trial.constraints.extend(
        base.kept
            .iter()
            .filter_map(|name| Some(format!("{name}==={}", base.site.get(name)?.version))),
    );
    // A torch that was compiled against NumPy 1 cannot use NumPy 2.
    let numpy = base
        .site
        .dists
        .iter()
        .find(|dist| dist.name.as_ref() == "numpy");
    trial.constraints.extend(
        numpy
            .filter(|numpy| numpy.version.release()[0] == 1)
            .map(|_| "numpy<2".into()),
    );
    let plan = trial
        .run(job, doing)
        .map_err(|error| name_the_conflict(base, error))?;

    let mut requirements = Vec::new();
    for line in plan
        .lines
        .iter()
        .filter_map(|line| line.strip_prefix(" + "))
    {
        let Some(name) = name_in(line) else { continue };
        if base.kept.contains(&name) {
            return Err(conflict(base, &format!("uv would install {line}"), &name));
        }
        // uv masks the credentials in the addresses that it prints.
        let with_address = wanted
            .requirements
            .iter()
            .find(|own| own.contains('@') && name_in(own).as_ref() == Some(&name));
        requirements.push(
            with_address
                .cloned()
                .unwrap_or_else(|| line.replacen("==", "===", 1)),
        );
    }
    Ok(Install {
        requirements,
        constraints: Vec::new(),
        ..wanted.clone()
    }
    .with_flags(["--no-deps"]))
}

/// A package of the profile that cannot be had beside this torch, which is known without resolving.
pub(crate) fn obstacles(job: &Job, base: &Base) -> Vec<Error> {
    let is_refused = |need: &&Requirement| {
        base.kept.contains(&need.name)
            && need.evaluate_markers(&base.python.markers, &[])
            && base
                .site
                .get(&need.name)
                .is_some_and(|dist| need.url().is_some() || !need.allows(&dist.version))
    };
    let refused = job.profile().packages.iter().filter(is_refused);
    refused
        .map(|need| conflict(base, &format!("the profile asks for {need}"), &need.name))
        .collect()
}

fn name_in(line: &str) -> Option<PackageName> {
    line.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c))
        .next()?
        .parse()
        .ok()
}

fn conflict(base: &Base, demand: &str, kept: &PackageName) -> Error {
    let version = base
        .site
        .get(kept)
        .map(|dist| dist.version.to_string())
        .unwrap_or_default();
    Error::new(
        ErrorKind::NoSolution,
        format!("{demand}, but the inherited {kept} is {version}, and is never replaced"),
        "take a version of that package which fits, or an image or a Python with another torch",
    )
    .in_layer(Layer::TorchBuild)
}

/// From uv's "… greedy>=2.0 depends on torch>=2.14 …".
fn name_the_conflict(base: &Base, error: Error) -> Error {
    let sentence = Regex::new(r"([A-Za-z0-9][\w.-]*)\S* depends? on (\S+?),?(?: |$)")
        .expect("a valid pattern");
    let text = error.excerpt.join(" ");
    let found = sentence.captures_iter(&text).find_map(|words| {
        let (package, kept) = (
            name_in(&words[1])?,
            name_in(&words[2]).filter(|name| base.kept.contains(name))?,
        );
        (package != torch_name())
            .then(|| conflict(base, &format!("{package} needs {}", &words[2]), &kept))
    });
    match found.filter(|_| {
        matches!(
            error.kind.to_string().as_str(),
            "no-solution" | "package-not-found"
        )
    }) {
        Some(conflict) => conflict
            .with_excerpt(&error.excerpt)
            .with_log(error.log.clone()),
        None => error,
    }
}

fn link_metadata(dist: &Dist, view: &Path) -> Result<()> {
    let folder = view.join(files::name_of(&dist.folder));
    files::create_dir(&folder)?;
    files::list(&dist.folder).iter().try_for_each(|file| {
        std::os::unix::fs::symlink(file, folder.join(files::name_of(file)))
            .or_could_not("write", &folder)
    })
}

fn write_metadata(dist: &Dist, view: &Path) -> Result<()> {
    let Dist { name, version, .. } = dist;
    let folder = view.join(format!("{}-{version}.dist-info", name.as_dist_info_name()));
    files::create_dir(&folder)?;
    let requires: String = dist
        .requirement_lines()
        .iter()
        .map(|line| format!("Requires-Dist: {line}\n"))
        .collect();
    let text = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}");
    std::fs::write(folder.join("METADATA"), text).or_could_not("write", &folder)
}
