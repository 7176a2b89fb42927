//! Lets the venv see an inherited torch, and keeps anything in the venv from hiding it.

use std::path::PathBuf;

use torchup_base::text::{count, some_of};
use torchup_base::{Result, files};

use super::{Need, Step};
use crate::inherit::Base;
use crate::inherit::links::{self, PTH_FILE};
use crate::job::Job;
use crate::repair::saved;
use crate::site::Dist;
use crate::uv;

pub(super) struct Inherit;

impl Step for Inherit {
    fn id(&self) -> String {
        "inherit".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let written = job
            .python
            .as_ref()
            .and_then(|_| std::fs::read_to_string(job.site().path.join(PTH_FILE)).ok());
        let Some(base) = &job.base else {
            let had_launchers = job
                .receipt
                .as_ref()
                .is_some_and(|receipt| receipt.inherited.is_some());
            return if job.inherits() {
                Need::Work("use the torch that is there".into())
            } else if written.is_some()
                || (had_launchers && !links::launcher_changes(job).is_empty())
            {
                Need::Work("torch is no longer inherited".into())
            } else {
                Need::Absent
            };
        };
        let source = format!("torch {} of {}", base.torch.version, base.program.display());
        let hiding = copies(job, base).map(|dist| format!("{} {}", dist.name, dist.version));
        let hiding: Vec<_> = hiding
            .chain(
                loose_torch(job)
                    .iter()
                    .map(|file| files::name_of(file).into()),
            )
            .collect();
        let before = written
            .as_ref()
            .and_then(|text| text.lines().next()?.strip_prefix("# torch "));
        Need::Work(match (&written, before) {
            _ if !hiding.is_empty() => format!(
                "{} in the venv hides the inherited one",
                some_of(hiding, 3, ", ")
            ),
            (None, _) => format!("the venv does not see {source} yet"),
            (_, Some(before)) if before != base.torch.version.to_string() => {
                format!("the inherited torch was {before}")
            }
            (Some(text), _) if *text != links::pth_text(base) => {
                format!("{PTH_FILE} names other folders")
            }
            _ => match links::launcher_changes(job).len() {
                0 => return Need::Met(source),
                number => format!("{} to mend", count(number, "launcher")),
            },
        })
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let removed = remove_copies(job)?;
        let pth = job.site().path.join(PTH_FILE);
        for (file, text) in links::launcher_changes(job) {
            text.map_or_else(
                || files::remove(&file),
                |text| files::write_program_atomically(&file, text.as_bytes()),
            )?;
        }
        let result = match &job.base {
            Some(base) => {
                files::write_atomically(&pth, links::pth_text(base).as_bytes())?;
                format!(
                    "{removed}torch {} comes from {}",
                    base.torch.version,
                    base.site.path.display()
                )
            }
            None => files::remove(&pth).map(|()| "the venv sees only its own packages".into())?,
        };
        job.forget_disk();
        Ok(result)
    }
}

fn copies<'a>(job: &'a Job, base: &'a Base) -> impl Iterator<Item = &'a Dist> {
    job.site()
        .dists
        .iter()
        .filter(|dist| base.kept.contains(&dist.name))
}

/// What Python would import as torch, though no package owns it.
fn loose_torch(job: &Job) -> Vec<PathBuf> {
    let is_there =
        |file: &&str| job.site().torch().is_none() && job.site().path.join(file).is_file();
    let tops = ["torch/__init__.py", "torch.py"]
        .into_iter()
        .filter(is_there)
        .filter_map(|file| file.split('/').next());
    tops.map(|top| job.site().path.join(top)).collect()
}

/// Says what it removed, as the start of a sentence.
fn remove_copies(job: &mut Job) -> Result<String> {
    let Some(base) = &job.base else {
        return Ok(String::new());
    };
    let names: Vec<_> = copies(job, base)
        .map(|dist| dist.name.to_string())
        .collect();
    if !names.is_empty() {
        saved::edits(job, |name| base.kept.contains(name))?;
        copies(job, base)
            .filter(|dist| !dist.is_readable())
            .try_for_each(|dist| saved::move_aside(job, &dist.folder))?;
        uv::uninstall(job, &names)?;
        job.forget_disk();
    }
    loose_torch(job)
        .iter()
        .try_for_each(|file| saved::move_aside(job, file))?;
    Ok(if names.is_empty() {
        String::new()
    } else {
        format!("removed {}; ", some_of(names, 3, ", "))
    })
}
