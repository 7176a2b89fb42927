//! The files that make a folder a venv: `pyvenv.cfg`, the links to Python and the activation scripts.
//!
//! uv makes a new venv in a stage. Of that, the real one gets only the parts that it needs.

use std::fs;
use std::path::Path;

use torchup_base::text::shell_word;
use torchup_base::{IoContext, Result, files};

use super::context::ApplyContext;
use super::stage::Stage;
use crate::transaction::Exchange;

/// These are all the keys that uv, virtualenv and Python's own module write into `pyvenv.cfg`.
const CONFIG_KEYS: [&str; 17] = [
    "base-exec-prefix",
    "base-executable",
    "base-prefix",
    "command",
    "executable",
    "extends-environment",
    "home",
    "implementation",
    "include-system-site-packages",
    "prompt",
    "python-version",
    "relocatable",
    "seed",
    "uv",
    "version",
    "version_info",
    "virtualenv",
];

/// Fills `stage` with the parts to bring in, and names to `exchange` those that they replace.
pub(super) fn prepare(
    context: &ApplyContext,
    stage: &Stage,
    exchange: &mut Exchange,
) -> Result<()> {
    let venv = &context.spec.venv;
    run_uv(context, stage)?;

    for file in files::list(&stage.path) {
        let name = files::name_of(&file);
        let is_needed = match name {
            "bin" | "lib" | "pyvenv.cfg" => true,
            "lib64" => venv.path().join(name).symlink_metadata().is_err(),
            // The folder may be a project's root, which git and backups must not begin to skip.
            _ => !context.snapshot.layout.exists,
        };
        if !is_needed {
            files::remove(&file)?;
        }
    }
    for file in files::list(&stage.path.join("bin")) {
        if !is_name_of_python(files::name_of(&file)) {
            prepare_script(
                context,
                stage,
                exchange,
                &venv.bin().join(files::name_of(&file)),
            )?;
        }
    }
    for file in files::list(&venv.bin()) {
        if !is_name_of_python(files::name_of(&file)) {
            continue;
        }
        if file.is_symlink() {
            exchange.discard(&file)?;
        } else {
            exchange.save(&file)?;
        }
    }
    if fs::read_to_string(venv.config_file()).is_ok_and(|text| text.lines().all(is_usual_setting)) {
        exchange.discard(&venv.config_file())?;
    }
    Ok(())
}

fn run_uv(context: &ApplyContext, stage: &Stage) -> Result<()> {
    let uv = context.tools.uv()?;
    let mut command = uv.command(&["venv", "--no-project", "--no-python-downloads"]);
    command
        .arg("--python")
        .arg(&context.python()?.executable)
        .arg(&stage.path);
    if let Some(config) = &context.snapshot.layout.config {
        if config.sees_system_packages {
            command.arg("--system-site-packages");
        }
        if config.is_relocatable {
            command.arg("--relocatable");
        }
        if let Some(prompt) = &config.prompt {
            command.arg(format!("--prompt={prompt}"));
        }
    }
    uv.runner.run(&mut command, "create the venv")?;
    Ok(())
}

/// Decides on one activation script. People add their own lines to these, so one that works stays.
fn prepare_script(
    context: &ApplyContext,
    stage: &Stage,
    exchange: &mut Exchange,
    script: &Path,
) -> Result<()> {
    let venv = context.spec.venv.path();
    let layout = &context.snapshot.layout;
    let staged = stage.place_of(script);
    // The stage lies inside the venv under a plain name, so this works whatever the quoting.
    let detour = &stage.path.to_string_lossy()[venv.as_os_str().len()..];
    let mut text = fs::read_to_string(&staged)
        .or_could_not("read", &staged)?
        .replace(detour, "");

    let is_faulty = layout
        .missing_parts
        .iter()
        .any(|part| venv.join(part) == script);
    if !is_faulty && let Ok(old) = fs::read(script) {
        let old = String::from_utf8(old).ok();
        match old
            .as_deref()
            .and_then(|old| brought_up_to_date(context, old))
        {
            Some(new) if Some(&new) == old.as_ref() => return files::remove(&staged),
            Some(new) => {
                text = new;
                exchange.discard(script)?;
            }
            None if layout.former_place.is_none() => return files::remove(&staged),
            None => {}
        }
    }
    fs::write(&staged, text).or_could_not("write", &staged)
}

/// Returns an activation script with the venv's new place and Python in the lines that name them.
/// Returns `None` if the places need quotes, which differ from shell to shell.
fn brought_up_to_date(context: &ApplyContext, text: &str) -> Option<String> {
    let snapshot = context.snapshot;
    let new_place = snapshot.venv.path().to_str()?;
    let mut places = None;
    if let Some(old_place) = &snapshot.layout.former_place {
        let old_place = old_place.to_str()?;
        if shell_word(old_place) != old_place || shell_word(new_place) != new_place {
            return None;
        }
        places = Some((old_place, new_place));
    }
    let new_library = format!(
        "/python3.{}/site-packages",
        snapshot.python.as_ref()?.minor()
    );

    let mut result = String::new();
    for line in text.split_inclusive('\n') {
        let mut line = line.to_owned();
        if let Some((old, new)) = places
            && line.to_uppercase().contains("VIRTUAL_ENV")
        {
            line = line.replace(old, new);
        }
        // Only activate_this.py names site-packages, relative to itself.
        for (minor, _) in &snapshot.other_sites {
            line = line.replace(
                &format!("../lib/python3.{minor}/site-packages"),
                &format!("../lib{new_library}"),
            );
        }
        result += &line;
    }
    Some(result)
}

/// Says whether a name is like `python`, `python3.12` or `python3.13t`.
fn is_name_of_python(name: &str) -> bool {
    match name.strip_prefix("python") {
        Some(version) => version
            .trim_end_matches('t')
            .chars()
            .all(|c| c.is_ascii_digit() || c == '.'),
        // Python 3.14 makes this link too.
        None => name == "𝜋thon",
    }
}

fn is_usual_setting(line: &str) -> bool {
    match line.split_once('=') {
        Some((key, _)) => CONFIG_KEYS.contains(&key.trim()),
        None => line.trim().is_empty(),
    }
}
