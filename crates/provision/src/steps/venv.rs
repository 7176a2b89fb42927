//! The venv itself: its configuration, its interpreter and its place. Whatever else is in it stays.

use torchup_base::Scratch;
use torchup_base::{Result, files};

use super::{Need, Step};
use crate::job::Job;
use crate::python::Interpreter;
use crate::venv::moved;
use crate::{Receipt, uv, wanted};

pub(super) struct MakeVenv;

impl Step for MakeVenv {
    fn id(&self) -> String {
        "venv".into()
    }

    fn inspect(&self, job: &mut Job) -> Need {
        fault(job).map_or_else(
            || Need::Met(job.venv().path().display().to_string()),
            Need::Work,
        )
    }

    fn apply(&self, job: &mut Job) -> Result<String> {
        let (venv, python) = (job.venv(), job.python()?);
        let minors = venv.site_minors();
        if !minors.is_empty() && !minors.contains(&python.minor()) {
            prove_packages_obtainable(job, python)?;
        }
        if job.receipt.is_none() {
            // So that a plain `torchup up` can finish this job if it is cut off.
            Receipt::begun(job).write(job)?;
        }
        if let Some(old) = moved::former_place(job) {
            moved::repoint_scripts(job, &old)?;
        }
        let mut command = uv::command(
            job,
            &[
                "venv",
                "--allow-existing",
                "--no-project",
                "--no-python-downloads",
                "--python",
            ],
        )?;
        command.arg(&python.executable).arg(venv.path());
        let config = venv.config().unwrap_or_default();
        if config
            .get("include-system-site-packages")
            .is_some_and(|value| value == "true")
        {
            command.arg("--system-site-packages");
        }
        command.args(
            config
                .get("prompt")
                .map(|prompt| format!("--prompt={}", prompt.trim_matches(['\'', '"']))),
        );
        let is_interpreter = |name: &str| {
            name.strip_prefix("python")
                .is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || c == '.'))
        };
        let links = files::list(&venv.bin());
        links
            .iter()
            .filter(|link| is_interpreter(files::name_of(link)))
            .try_for_each(|link| files::remove(link))?;
        uv::run(job, &mut command, "create the venv")?;
        job.forget_disk();
        Ok(format!(
            "{} {}",
            if minors.is_empty() {
                "created"
            } else {
                "mended"
            },
            venv.path().display()
        ))
    }
}

fn fault(job: &Job) -> Option<String> {
    let venv = job.venv();
    if job.request.host_is_remote || venv.is_empty() {
        return Some(format!("there is no venv at {}", venv.path().display()));
    }
    let Some(config) = venv.config() else {
        return Some("pyvenv.cfg is missing".into());
    };
    let Some(current) = Interpreter::of_venv(job) else {
        return Some(match std::fs::read_link(venv.python()) {
            Ok(target) if !venv.python().exists() => {
                format!("its Python, {}, is gone", target.display())
            }
            _ => "bin/python is missing or does not run".into(),
        });
    };
    let Some(wanted) = job
        .python
        .as_ref()
        .filter(|wanted| wanted.executable == current.executable)
    else {
        let why = current
            .objection(job)
            .unwrap_or_else(|| "is not the one that its packages were installed for".into());
        return Some(format!("its Python {} {why}", current.version()));
    };
    let version = config.get("version_info").or(config.get("version"));
    let minor = version.and_then(|version| version.split('.').nth(1)?.parse::<u64>().ok());
    if minor != Some(wanted.minor())
        || !config
            .get("home")
            .is_some_and(|home| std::path::Path::new(home).is_dir())
    {
        return Some("pyvenv.cfg does not describe the venv's Python".into());
    }
    if let Some(old) = moved::former_place(job) {
        return Some(format!("it was moved or copied from {}", old.display()));
    }
    let parts = [
        venv.bin().join("activate"),
        venv.bin().join("python3"),
        venv.site_packages(wanted.minor()),
    ];
    let missing = parts.iter().find(|part| {
        part.metadata()
            .map_or(true, |found| found.is_file() && found.len() == 0)
    })?;
    Some(format!(
        "{} is missing",
        missing
            .strip_prefix(venv.path())
            .unwrap_or(missing)
            .display()
    ))
}

/// Another Python needs all packages anew. Getting them first leaves the venv as it was if that fails.
fn prove_packages_obtainable(job: &Job, python: &Interpreter) -> Result<()> {
    let trial = Scratch::under(&job.venv().state().join("tmp"))?;
    let mut install = wanted::profile_install(job).with_flags(["--prefix".as_ref(), trial.path()]);
    install.python = Some(python.executable.clone());
    wanted::install_keeping_versions(job, install).map(drop)
}
