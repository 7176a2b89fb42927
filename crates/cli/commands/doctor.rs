//! `torchup doctor`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use torchup_base::text::{count, shell_word};
use torchup_base::{Error, ErrorKind, Layer, Result};
use torchup_diagnose::{Diagnosis, Finding};
use torchup_host::environment::Environment;
use torchup_host::{Host, Image};
use torchup_provision::{Receipt, Venv};

use super::verify::find_python;
use crate::args::{Doctor, Place};
use crate::bug_report;
use crate::container::Wish;
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

/// The packages whose versions a report shows.
const NOTABLE: [&str; 12] = [
    "torchvision",
    "torchaudio",
    "triton",
    "numpy",
    "transformers",
    "accelerate",
    "peft",
    "trl",
    "flash-attn",
    "deepspeed",
    "xformers",
    "mlx",
];

pub(crate) fn doctor(args: &Doctor, ui: &Ui) -> Result<Outcome> {
    let (program, host) = (
        program(args)?,
        torchup_profile::tracks::detect(torchup_base::Settings::of_process()),
    );
    let surveyed = enter_container(&program, &host, ui)
        .and_then(|()| torchup_provision::survey(&program, &host, args.deep));
    let mut diagnosis = torchup_diagnose::examine(
        &host,
        surveyed.as_ref().ok(),
        torchup_base::Settings::of_process(),
    );
    diagnosis
        .findings
        .extend(surveyed.as_ref().err().map(Finding::from));
    let results: Vec<Value> =
        torchup_verify::last_results(torchup_base::Settings::of_process(), &program)
            .iter()
            .filter_map(|result| serde_json::to_value(result).ok())
            .collect();
    add_last_failures(&results, &program, &mut diagnosis);

    let facts = facts(&host, &program, surveyed.as_ref().ok(), &results);
    if args.markdown {
        ui.result_line(&bug_report::markdown(&facts, &diagnosis));
    } else {
        facts.iter().for_each(|(name, value)| ui.field(name, value));
        ui.diagnosis(&diagnosis);
        ui.result_paragraph(&match diagnosis.findings.len() {
            0 => format!(
                "No fault found. `{}` proves that it trains.",
                verify_command(&program)
            ),
            1 => "1 fault.".into(),
            faults => format!("{faults} faults. Begin with the first: it may cause the others."),
        });
    }
    let environment = surveyed.ok();
    let mut outcome = Outcome::default()
        .with("python", &program)
        .with("host", &host)
        .with(
            "packages",
            environment
                .as_ref()
                .map_or(&[][..], |environment| &environment.packages),
        )
        .with("last_checks", results)
        .with_all(&diagnosis);
    if args.markdown {
        outcome = outcome.with("markdown", bug_report::markdown(&facts, &diagnosis));
    }
    outcome.is_negative = !diagnosis.findings.is_empty();
    Ok(outcome)
}

fn program(args: &Doctor) -> Result<PathBuf> {
    if let Some(python) = &args.python {
        // A venv whose Python is gone is a finding, not a wrong argument.
        let dangling = std::path::absolute(python)
            .ok()
            .filter(|path| path.is_symlink());
        return dangling.map_or_else(|| find_python(python), Ok);
    }
    let venv = Venv::at(args.venv.as_deref())?;
    match (venv.path().join("bin").is_dir(), &args.venv) {
        (true, _) => Ok(venv.python()),
        (false, None) => Ok(find_python(Path::new("python3")).unwrap_or_else(|_| venv.python())),
        (false, Some(_)) => Err(Error::bad_input(
            ErrorKind::NoVenv,
            format!("there is no environment at {}", venv.path().display()),
            "check its path, or name its interpreter with --python",
        )),
    }
}

/// A venv that was built in a container works only there. This goes there and does not return, or says why it cannot.
fn enter_container(program: &Path, host: &Host, ui: &Ui) -> Result<()> {
    let venv = Venv::at(program.ancestors().nth(2))?;
    let Some(receipt) = Receipt::read(&venv).filter(|receipt| {
        receipt.container.is_some()
            && Image::current(torchup_base::Settings::of_process()).is_none()
    }) else {
        return Ok(());
    };
    let (place, selection) = (
        Place::default(),
        Selection::new(None, Some(receipt.clone()), host, ui)?,
    );
    match Wish::elsewhere(&place, &selection.profile, Some(&receipt), &venv)? {
        Some(wish) if host.findings.is_empty() => wish
            .enter(&selection, &venv, host, Vec::new(), false)
            .map(drop),
        _ => Ok(()),
    }
}

fn verify_command(program: &Path) -> String {
    match Venv::at(program.ancestors().nth(2))
        .ok()
        .filter(|venv| Receipt::read(venv).is_some())
    {
        Some(venv) => venv.command("verify"),
        None => format!("torchup verify --python {}", shell_word(program)),
    }
}

/// The fourth layer. A failed check counts until it has passed.
fn add_last_failures(results: &[Value], program: &Path, diagnosis: &mut Diagnosis) {
    let text = |check: &Value, key: &str| check[key].as_str().unwrap_or_default().to_owned();
    let failed: Vec<_> = results
        .iter()
        .filter(|check| check["status"] == "fail")
        .collect();
    let Some(first) = failed.first() else { return };
    let ids = failed
        .iter()
        .map(|check| text(check, "id"))
        .collect::<Vec<_>>()
        .join(",");
    let cause = format!(
        "{ids} failed when last checked, on {}: {}",
        text(first, "date"),
        text(first, "detail")
    );
    let fix = format!(
        "check again with `{} --only {ids}`. The fix was: {}",
        verify_command(program),
        text(first, "fix")
    );
    diagnosis.findings.push(Finding::new(
        ErrorKind::CheckFailed,
        Layer::TrainingStep,
        cause,
        fix,
    ));
}

fn facts(
    host: &Host,
    program: &Path,
    environment: Option<&Environment>,
    results: &[Value],
) -> Vec<(&'static str, String)> {
    let mut facts = super::detect::facts(host);
    facts.extend(
        Image::current(torchup_base::Settings::of_process())
            .map(|image| ("container", image.to_string())),
    );
    let version = environment
        .map(|environment| format!("{} at ", environment.python.version))
        .unwrap_or_default();
    facts.push(("Python", format!("{version}{}", program.display())));
    if let Some(environment) = environment {
        let build = environment.torch_build.as_deref().unwrap_or("unknown");
        facts.push((
            "torch",
            environment.get("torch").map_or("none".into(), |torch| {
                format!("{}, the {build} build", torch.version)
            }),
        ));
        let notable = NOTABLE
            .iter()
            .filter_map(|name| Some(format!("{name} {}", environment.get(name)?.version)));
        let audited = format!(
            "{}, {} audited",
            count(environment.packages.len(), "package"),
            count(environment.files, "file")
        );
        facts.push((
            "libraries",
            [audited]
                .into_iter()
                .chain(notable)
                .collect::<Vec<_>>()
                .join(", "),
        ));
    }
    let with = |status: &str| {
        results
            .iter()
            .filter(|check| check["status"] == status)
            .count()
    };
    let date = results
        .iter()
        .filter_map(|check| check["date"].as_str())
        .max();
    let summary = |date| {
        format!(
            "{} passed, {} warned, {} failed; last on {date}",
            with("pass"),
            with("warn"),
            with("fail")
        )
    };
    facts.push(("checks", date.map_or("never run".into(), summary)));
    facts
}
