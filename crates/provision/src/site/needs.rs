//! Walks the profile's requirements through the installed packages: what is in use, and what is unmet.

use std::collections::{BTreeSet, VecDeque};

use pep508_rs::{ExtraName, PackageName};
use torchup_profile::Requirement;

use super::{Dist, torch_name};
use crate::job::Job;

#[derive(Default)]
pub(crate) struct Needs {
    /// Every package that the profile needs, directly or not, installed or not.
    pub(crate) managed: BTreeSet<PackageName>,
    /// Those among them that torch needs.
    pub(crate) of_torch: BTreeSet<PackageName>,
    pub(crate) gaps: Vec<Gap>,
    followed: BTreeSet<(PackageName, Vec<ExtraName>)>,
}

pub(crate) struct Gap {
    pub(crate) name: PackageName,
    pub(crate) text: String,
    pub(crate) is_missing: bool,
    /// uv may know better, through the user's overrides or because it compares URLs.
    pub(crate) is_debatable: bool,
    /// The package that asks, and for what. `None` for the profile.
    pub(crate) demand: Option<(PackageName, String)>,
}

impl Needs {
    pub(crate) fn of(job: &Job) -> Self {
        let mut needs = Self::default();
        if let Some(wanted) = &job.target.torch {
            let name = torch_name();
            let installed = job.site().torch();
            let objection = match &installed {
                _ if job.inherits() => None,
                Some(torch) => torch.objection(wanted),
                None => Some("torch is not installed".into()),
            };
            match objection {
                Some(text) => needs.gaps.push(Gap {
                    name: name.clone(),
                    text,
                    is_missing: installed.is_none(),
                    is_debatable: false,
                    demand: None,
                }),
                None => needs.follow(
                    job,
                    job.importable(&name)
                        .last()
                        .iter()
                        .flat_map(|torch| required_by(job, torch, &[]))
                        .collect(),
                ),
            }
            needs.managed.insert(name);
            needs.of_torch = needs.managed.clone();
        }
        let roots = job
            .requirements()
            .into_iter()
            .filter(|root| applies(job, root, &[]));
        needs.follow(job, roots.map(|root| (root, None)).collect());
        needs.managed.extend(
            job.profile()
                .extensions
                .iter()
                .map(|extension| extension.name.normalized.clone()),
        );
        needs
            .gaps
            .retain(|gap| !(gap.is_debatable && job.tolerated.contains(&gap.text)));
        needs
    }

    /// The packages that `dists` need, directly or not.
    pub(crate) fn beneath<'a>(
        job: &Job,
        dists: impl Iterator<Item = &'a Dist>,
    ) -> BTreeSet<PackageName> {
        let mut needs = Self::default();
        needs.follow(
            job,
            dists.flat_map(|dist| required_by(job, dist, &[])).collect(),
        );
        needs.managed
    }

    /// Whether the installed copy of this package is about to be exchanged for another.
    pub(crate) fn will_replace(&self, name: &PackageName) -> bool {
        self.gaps
            .iter()
            .any(|gap| &gap.name == name && !gap.is_missing)
    }

    fn follow(&mut self, job: &Job, mut queue: VecDeque<(Requirement, Option<PackageName>)>) {
        while let Some((need, parent)) = queue.pop_front() {
            let name = &need.name;
            self.managed.insert(name.clone());
            if job.is_extension(name) || self.gaps.iter().any(|gap| &gap.name == name) {
                continue;
            }
            let asker = parent
                .as_ref()
                .map_or("the profile".into(), ToString::to_string);
            let mut gap = |text: String, is_missing, is_debatable| {
                let demand = parent.clone().map(|parent| (parent, bare(&need)));
                self.gaps.push(Gap {
                    name: name.clone(),
                    text,
                    is_missing,
                    is_debatable,
                    demand,
                })
            };
            let Some(dist) = job
                .importable(name)
                .iter()
                .rfind(|dist| need.allows(&dist.version))
            else {
                match job.importable(name).last() {
                    Some(dist) => gap(
                        format!(
                            "{name} is {}, but {asker} needs {}",
                            dist.version,
                            bare(&need)
                        ),
                        false,
                        parent.is_some(),
                    ),
                    None if parent.is_some() => gap(
                        format!("{name} is missing, which {asker} needs"),
                        true,
                        true,
                    ),
                    None => gap(format!("{name} is not installed"), true, false),
                }
                continue;
            };
            if let Some(url) = need.url().filter(|_| parent.is_none()) {
                let from = dist.direct.as_deref().unwrap_or("an index");
                gap(
                    torchup_base::redact(&format!(
                        "{name} must come from {url}, and came from {from}"
                    )),
                    false,
                    true,
                );
            }
            if self.followed.insert((name.clone(), need.extras.clone())) {
                queue.extend(required_by(job, dist, &need.extras));
            }
        }
    }
}

fn required_by(
    job: &Job,
    dist: &Dist,
    extras: &[ExtraName],
) -> Vec<(Requirement, Option<PackageName>)> {
    let needs = dist
        .requirements(extras)
        .into_iter()
        .filter(|need| applies(job, need, extras));
    needs.map(|need| (need, Some(dist.name.clone()))).collect()
}

fn applies(job: &Job, need: &Requirement, extras: &[ExtraName]) -> bool {
    job.python
        .as_ref()
        .is_none_or(|python| need.evaluate_markers(&python.markers, extras))
}

/// Without its marker.
fn bare(need: &Requirement) -> String {
    need.to_string()
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_owned()
}
