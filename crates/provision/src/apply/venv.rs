//! Changes to the venv itself: its Python, its scripts, and its ties to an inherited torch.

use std::path::Path;

use torchup_base::{Error, Result, digest, files};
use torchup_venv::links::PTH_FILE;
use torchup_venv::site::record::{self, SCRIPT_PREFIX};
use torchup_venv::{Receipt, scripts};

use super::context::ApplyContext;
use super::install;
use super::records::{write_receipt, write_record};
use crate::plan::{CreateVenv, LinkChanges};
use crate::python::how_to_install;

pub(super) fn install_python(context: &ApplyContext, request: &str) -> Result<()> {
    let ApplyContext { spec, snapshot, .. } = context;
    let uv = context.tools.uv()?;
    let mut command = uv.command(&["python", "install", "--no-bin", request]);
    let doing = format!("download Python {}", spec.python);
    if let Err(error) = uv.runner.run(uv.with_short_timeout(&mut command), &doing) {
        let by_hand = how_to_install(spec, &snapshot.records, &snapshot.layout);
        let fix = format!("{by_hand}; or set UV_PYTHON_INSTALL_MIRROR");
        return Err(
            Error::new(error.kind.clone(), &error.message, fix).with_excerpt(&error.excerpt)
        );
    }
    Ok(())
}

/// Creates the venv, or mends it in place. Whatever else is in its folder stays.
pub(super) fn create(context: &ApplyContext, create: &CreateVenv) -> Result<String> {
    let ApplyContext { spec, snapshot, .. } = context;
    let python = context.python()?;
    if let Some(trial) = &create.trial_install {
        install::as_trial(context, trial, &python.executable)?;
    }
    if snapshot.receipt().is_none() {
        // With this, a plain `torchup up` can finish the work if it is cut off.
        let receipt = Receipt {
            python: Some(python.clone()),
            ..spec.blank_receipt.clone()
        };
        write_receipt(spec, &receipt)?;
    }
    if let Some(old_place) = &create.moved_from {
        repoint_scripts(context, old_place)?;
    }

    let uv = context.tools.uv()?;
    let mut command = uv.command(&[
        "venv",
        "--allow-existing",
        "--no-project",
        "--no-python-downloads",
    ]);
    command
        .arg("--python")
        .arg(&python.executable)
        .arg(&create.path);
    if let Some(config) = &snapshot.layout.config {
        if config.sees_system_packages {
            command.arg("--system-site-packages");
        }
        if let Some(prompt) = &config.prompt {
            command.arg(format!("--prompt={prompt}"));
        }
    }
    // uv would leave the links to the old interpreter as they are.
    for file in files::list(&spec.venv.bin()) {
        if is_name_of_python(files::name_of(&file)) {
            files::remove(&file)?;
        }
    }
    uv.runner.run(&mut command, "create the venv")?;

    let verb = if snapshot.layout.site_minors.is_empty() {
        "created"
    } else {
        "mended"
    };
    Ok(format!("{verb} {}", create.path.display()))
}

fn is_name_of_python(name: &str) -> bool {
    match name.strip_prefix("python") {
        Some(version) => version.chars().all(|c| c.is_ascii_digit() || c == '.'),
        None => false,
    }
}

/// Rewrites a moved venv's scripts in place, so that a move needs no package and no network.
fn repoint_scripts(context: &ApplyContext, old_place: &Path) -> Result<()> {
    let venv = &context.spec.venv;
    for script in scripts::starting_python_of(venv, old_place) {
        let new_text = script.text_for(&venv.python());
        files::write_program_atomically(&script.path, new_text.as_bytes())?;

        // A script that was edited keeps its old row in RECORD, so that the audit still reports it.
        let row = format!("{SCRIPT_PREFIX}{}", files::name_of(&script.path));
        let old_hash = Some(digest::of_bytes(script.text.as_bytes()));
        for dist in &context.snapshot.site.dists {
            if let Ok(mut entries) = record::read(&dist.folder)
                && let Some(entry) = entries
                    .iter_mut()
                    .find(|entry| entry.path == row && entry.sha256 == old_hash)
            {
                entry.sha256 = Some(digest::of_bytes(new_text.as_bytes()));
                entry.size = Some(new_text.len() as u64);
                write_record(&dist.folder, &entries)?;
            }
        }
    }
    Ok(())
}

pub(super) fn change_links(context: &ApplyContext, changes: &LinkChanges) -> Result<String> {
    for path in &changes.move_aside {
        context.move_aside(path)?;
    }
    for path in &changes.remove_launchers {
        files::remove(path)?;
    }
    for (path, text) in &changes.write_launchers {
        files::write_program_atomically(path, text.as_bytes())?;
    }
    let pth = context.snapshot.site.path.join(PTH_FILE);
    match &changes.pth {
        Some(text) => files::write_atomically(&pth, text.as_bytes())?,
        None => files::remove(&pth)?,
    }
    Ok(match context.spec.base() {
        Some(base) => format!(
            "torch {} comes from {}",
            base.torch.version,
            base.site.path.display()
        ),
        None => "the venv sees only its own packages".into(),
    })
}
