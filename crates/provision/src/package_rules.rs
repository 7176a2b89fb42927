//! Holds the catalogue against a spec: which of its packages cannot work here, and the way out.

use torchup_base::{Error, ErrorKind, Layer};
use torchup_profile::catalogue::{self, Entry};
use torchup_profile::markers::markers_for;
use torchup_profile::{Device, Requirement, Source, TorchTarget, builds, family_of};
use torchup_venv::site::Site;

use crate::spec::Spec;

#[derive(Default)]
pub(crate) struct Objections {
    pub(crate) problems: Vec<Error>,
    pub(crate) warnings: Vec<String>,
}

/// Judges the catalogued packages that are about to be installed. One that the venv already has
/// beside this torch is left to its check.
pub(crate) fn judge(spec: &Spec, site: &Site) -> Objections {
    let mut objections = Objections::default();
    let Some(torch) = spec.torch_target() else {
        return objections;
    };
    if spec.generation().is_some() {
        return objections;
    }
    let keeps_torch = spec.inherits()
        || site
            .torch
            .as_ref()
            .is_some_and(|own| own.incompatibility(torch).is_none());
    let wanted = catalogued(spec);
    for (entry, requirement) in &wanted {
        let is_there = |name| {
            site.get(name).is_some()
                || spec
                    .base()
                    .is_some_and(|base| base.site.get(name).is_some())
        };
        for conflict in &entry.conflicts {
            let other = &conflict.name.normalized;
            let are_both_there = is_there(&requirement.name) && is_there(other);
            let is_other_wanted = wanted
                .iter()
                .any(|(entry, own)| own.name == *other && entry.describes(own));
            if is_other_wanted && entry.describes(requirement) && !are_both_there {
                objections.problems.push(Error::new(
                    ErrorKind::NoSolution,
                    format!(
                        "{} and {other} cannot share a venv: {}",
                        entry.name, conflict.reason
                    ),
                    "remove one of them, or give each a venv of its own",
                ));
            }
        }
        if !(keeps_torch && is_there(&requirement.name)) {
            let package = Package {
                spec,
                site,
                torch,
                entry,
                requirement,
            };
            package.judge_device(&mut objections);
            objections.problems.extend(package.wrong_torch());
            objections.problems.extend(package.wrong_cuda());
        }
    }
    objections
}

/// Returns the catalogued packages that are asked for, and that no `[[extension]]` describes.
pub(crate) fn catalogued(spec: &Spec) -> Vec<(&'static Entry, &Requirement)> {
    let mut requirements: Vec<&Requirement> = Vec::new();
    // An extension's source has all that the files say of its version.
    for extension in &spec.profile.extensions {
        if (extension.is_automatic || extension.follows_catalogue())
            && let Source::Package { package } = &extension.source
        {
            requirements.push(package);
        }
    }
    requirements.extend(&spec.named);

    let mut found: Vec<(&Entry, &Requirement)> = Vec::new();
    for requirement in requirements {
        let name = &requirement.name;
        if let Some(entry) = catalogue::find(name)
            && spec.skip.iter().all(|skipped| skipped.normalized != *name)
            && found.iter().all(|(_, earlier)| earlier.name != *name)
            && spec
                .python
                .minors()
                .any(|minor| requirement.evaluate_markers(&markers_for(&spec.host, minor), &[]))
        {
            found.push((entry, requirement));
        }
    }
    found
}

struct Package<'a> {
    spec: &'a Spec,
    site: &'a Site,
    torch: &'a TorchTarget,
    entry: &'a Entry,
    requirement: &'a Requirement,
}

impl Package<'_> {
    fn is_compiled(&self) -> bool {
        self.entry
            .compiled_name()
            .is_some_and(|name| self.spec.extension(&name.normalized).is_some())
    }

    /// A package that installs without a GPU may be there for its Python code, as on a laptop. So it
    /// is refused only where it would be compiled, or where there is a GPU that it cannot use.
    fn judge_device(&self, objections: &mut Objections) {
        let Self { entry, torch, .. } = self;
        let Some(reason) = entry.reason_against_device(torch.device, &torch.hardware) else {
            return;
        };
        let name = &entry.name;
        let has_gpu = matches!(torch.device, Device::Cuda | Device::Rocm);
        if !(self.is_compiled() || has_gpu) || !entry.describes(self.requirement) {
            objections
                .warnings
                .push(format!("{name} {reason}, so its kernels may not run here"));
            return;
        }
        let mut fix = format!("remove {}, or use `--skip {name}`", self.requirement.cite());
        let is_named = self
            .spec
            .named
            .iter()
            .any(|named| named.name == name.normalized);
        if !is_named
            && self
                .spec
                .blank_receipt
                .compiled
                .contains_key(&name.normalized)
        {
            fix = "remove the package that needs it, or the extra".to_owned();
        }
        if let Some(instead) = &entry.instead {
            fix = format!("{instead}; {fix}");
        }
        let kind = if has_gpu {
            ErrorKind::UnsupportedGpu
        } else {
            ErrorKind::NoGpu
        };
        objections
            .problems
            .push(Error::new(kind, format!("{name} {reason}"), fix).in_layer(Layer::Libraries));
    }

    fn wrong_torch(&self) -> Option<Error> {
        let Self { entry, spec, .. } = self;
        let version = spec.torch_version(self.site)?;
        let reason = entry.reason_against_torch(&version)?;
        // A wheel that was compiled elsewhere has got around a limit of the source.
        let may_be_prebuilt =
            entry.build.is_some() && (!self.is_compiled() || spec.profile.prebuilt_index.is_some());
        if may_be_prebuilt || !entry.describes(self.requirement) {
            return None;
        }
        Some(entry.torch_mismatch(&version, reason))
    }

    fn wrong_cuda(&self) -> Option<Error> {
        let Self {
            entry, spec, torch, ..
        } = self;
        // An older release may yet move torch to one whose default build runs here.
        let is_settled = entry.describes(self.requirement) || spec.other_torches.is_empty();
        let is_own_wheel = self.requirement.url().is_some()
            || self
                .requirement
                .versions_named()
                .iter()
                .any(|version| version.is_local());
        if !entry.needs_default_cuda || !is_settled || is_own_wheel || spec.inherits() {
            return None;
        }
        let version = spec.torch_version(self.site)?;
        let default = builds::table().default_build(&version, &spec.host)?;
        let own = spec.cuda_of_torch(self.site)?;
        let cuda = &default.cuda.as_ref()?.version;
        if family_of(&own.build) == family_of(&default.name) {
            return None;
        }
        let name = &entry.name;
        let message = format!("{name} for torch {version} is built for CUDA {cuda}");
        let other_wheel = format!(
            "name a wheel of {name} for CUDA {} by its address",
            own.version
        );
        Some(
            match default.incompatibility(&version, torch.device, &torch.hardware) {
                Some(why) => Error::new(
                    ErrorKind::DriverTooOld,
                    format!("{message}, and {why}"),
                    format!("update the driver, pin an older torch and {name}, or {other_wheel}"),
                )
                .in_layer(Layer::Driver),
                None => Error::new(
                    ErrorKind::WrongTorchBuild,
                    format!("{message}, and torch is the {} build", own.build),
                    format!("use `--torch-build {}`, or {other_wheel}", default.name),
                ),
            },
        )
    }
}
