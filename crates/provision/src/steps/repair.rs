//! Audits every file, and mends what is damaged.

use torchup_base::Result;
use torchup_base::text::{count, some_of};

use super::{Need, Step};
use crate::job::Job;
use crate::repair;

pub(super) struct Repair;

impl Step for Repair {
    fn id(&self) -> String {
        "files".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        let audit = job.audit();
        let mut faults = Vec::new();
        let packages = repair::to_restore(job);
        if !packages.is_empty() {
            faults.push(format!("damage in {}", some_of(&packages, 5, ", ")));
        }
        if !audit.bad_bytecode.is_empty() {
            faults.push(count(audit.bad_bytecode.len(), "corrupt .pyc file"));
        }
        faults.extend(
            audit
                .strays
                .iter()
                .filter(|stray| stray.breaks)
                .map(|stray| format!("{} {}", stray.name, stray.effect)),
        );
        if !faults.is_empty() {
            Need::Work(faults.join("; "))
        } else if !audit.damaged.is_empty() {
            Need::Met(format!(
                "nothing to mend in this step; {} still damaged",
                some_of(audit.damaged.keys(), 5, ", ")
            ))
        } else if audit.files == 0 {
            Need::Skipped("nothing is installed yet".into())
        } else {
            Need::Met(format!(
                "{} intact{}",
                count(audit.files, "file"),
                if job.request.deep { ", all hashed" } else { "" }
            ))
        }
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        repair::mend(job)
    }

    fn report_findings(&self, job: &Job) {
        job.report_damage(job.audit().findings());
        for stray in job.audit().strays.iter().filter(|stray| !stray.breaks) {
            job.warn(&format!(
                "{} in site-packages belongs to no package and {}; left alone",
                stray.name, stray.effect
            ));
        }
    }
}
