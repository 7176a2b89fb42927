//! `torchup kernel`: registers a venv as a Jupyter kernel.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use torchup_base::{Error, ErrorKind, IoContext, Result, Settings, digest, files, outputs};
use torchup_provision::add_shims;
use torchup_venv::site::Site;
use torchup_venv::{Receipt, Venv};

use super::packages::{PackagesCommand, change_packages};
use crate::change::run::ChangeOptions;
use crate::context::Context;
use crate::environment::purpose::Purpose;
use crate::environment::resolver::Resolver;
use crate::output::Report;

const KERNEL_PACKAGE: &str = "ipykernel";

/// The result of `torchup kernel`.
#[derive(Serialize, JsonSchema)]
pub struct KernelReport {
    pub venv: PathBuf,
    /// The name by which Jupyter knows the kernel.
    pub name: String,
    /// The name that Jupyter shows.
    pub display_name: String,
    /// Its `kernel.json`.
    pub file: PathBuf,
}

impl Report for KernelReport {}

/// Adds ipykernel to the venv if it lacks that, and writes the kernel's file for this user.
pub fn kernel(
    context: &Context,
    options: &ChangeOptions,
    name: Option<&str>,
) -> Result<KernelReport> {
    let settings = context.settings;
    let resolver = Resolver::new(context, &options.env, Purpose::Use)?;
    let venv = resolver.venv();
    if resolver.may_need_container() {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!(
                "{} works only in its container, which a Jupyter outside cannot reach",
                venv.path().display()
            ),
            format!(
                "run Jupyter inside: `{}`, then `{} -- jupyter lab`",
                venv.command("add jupyterlab"),
                venv.command("run")
            ),
        ));
    }
    venv.require_usable()?;
    let name = match name {
        Some(name) => validate_name(name)?,
        None => default_name(venv),
    };
    let file = kernels_folder(settings).join(&name).join("kernel.json");
    let is_edited = check_previous(&file, venv)?;

    if !has_kernel_package(venv) {
        let requirement = KERNEL_PACKAGE.parse().expect("a valid requirement");
        let report = change_packages(context, options, &PackagesCommand::Add(vec![requirement]))?;
        if let Some(error) = report.error {
            return Err(error);
        }
    }
    // Someone who may only read the venv can still use it as a kernel.
    let _ = add_shims(venv, settings);

    let mut variables = match resolver.profile_for_variables() {
        Some(profile) => profile.public_env(),
        None => BTreeMap::new(),
    };
    // Jupyter expands ${NAME} in these values, and takes $$ for a dollar sign.
    variables.insert("VIRTUAL_ENV".into(), venv.path().display().to_string());
    for value in variables.values_mut() {
        *value = value.replace('$', "$$");
    }
    let bin = venv.bin().display().to_string().replace('$', "$$");
    variables.insert("PATH".into(), format!("{bin}:${{PATH}}"));

    let display_name = format!("Python ({name})");
    let mut spec = json!({
        "argv": [venv.python(), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": display_name,
        "language": "python",
        "env": variables,
        "metadata": {"debugger": true},
    });
    spec["metadata"]["torchup"] = json!({"venv": venv.path(), "checksum": checksum(&spec)});
    if is_edited {
        context
            .reporter
            .warning(&outputs::saved_warning(&file, &outputs::save_copy(&file)?));
    }
    outputs::replace(&file, format!("{spec:#}\n").as_bytes())?;
    Ok(KernelReport {
        venv: venv.path().to_owned(),
        name,
        display_name,
        file,
    })
}

/// Fails if the file is not torchup's kernel for this venv. Returns true if it has been edited.
fn check_previous(file: &Path, venv: &Venv) -> Result<bool> {
    if !file.exists() {
        return Ok(false);
    }
    let bytes = fs::read(file).or_could_not("read", file)?;
    if let Ok(mut spec) = serde_json::from_slice::<Value>(&bytes)
        && let Some(metadata) = spec.get_mut("metadata").and_then(Value::as_object_mut)
        && let Some(ours) = metadata.remove("torchup")
        && ours["venv"].as_str() == venv.path().to_str()
    {
        return Ok(ours["checksum"] != checksum(&spec));
    }
    Err(outputs::refusal(file, "this venv's kernel", "--name"))
}

fn checksum(spec: &Value) -> String {
    digest::key([spec.to_string()])
}

fn has_kernel_package(venv: &Venv) -> bool {
    let mut folders: Vec<PathBuf> = venv
        .site_minors()
        .iter()
        .map(|&minor| venv.site_packages(minor))
        .collect();
    if let Some(inherited) = Receipt::read(venv).and_then(|receipt| receipt.inherited) {
        folders.extend(inherited.folders);
    }
    let name = KERNEL_PACKAGE.parse().expect("a valid name");
    folders
        .into_iter()
        .any(|folder| Site::read(folder).get(&name).is_some())
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

/// Jupyter takes a kernel's name in lower case.
fn validate_name(name: &str) -> Result<String> {
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_name_character)
    {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Error::bad_input(
        ErrorKind::BadArguments,
        format!("{name:?} cannot be the name of a kernel"),
        "use letters, digits, `.`, `_` and `-`, and begin with a letter or a digit",
    ))
}

/// Many venvs are called `.venv`, so such a one takes the name of the folder that it lies in.
fn default_name(venv: &Venv) -> String {
    let mut folder = venv.path();
    if matches!(files::name_of(folder), ".venv" | "venv") {
        folder = folder.parent().unwrap_or(folder);
    }
    let name = files::name_of(folder).replace(|c| !is_name_character(c), "-");
    format!("torchup-{}", name.to_ascii_lowercase())
}

/// Returns the folder in which every Jupyter of this user looks for kernels.
fn kernels_folder(settings: &Settings) -> PathBuf {
    let data = match settings.path("JUPYTER_DATA_DIR") {
        Some(folder) => files::absolute(&folder),
        None if cfg!(target_os = "macos") => settings.home().join("Library/Jupyter"),
        None => settings
            .xdg_dir("XDG_DATA_HOME", ".local/share")
            .join("jupyter"),
    };
    data.join("kernels")
}
