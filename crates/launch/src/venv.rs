//! A command in a venv.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use torchup_base::{Error, ErrorKind, Result, dirs, files};
use torchup_host::Rank;
use torchup_profile::Profile;

use crate::{Ended, watch};

const BASHRC: &str = "[ -f ~/.bashrc ] && . ~/.bashrc\n. \"$TORCHUP_ACTIVATE\"\n";
const ZSHENV: &str = "[ -f $TORCHUP_ZDOTDIR/.zshenv ] && . $TORCHUP_ZDOTDIR/.zshenv\n";
const ZSHRC: &str =
    "ZDOTDIR=$TORCHUP_ZDOTDIR\n[ -f $ZDOTDIR/.zshrc ] && . $ZDOTDIR/.zshrc\n. $TORCHUP_ACTIVATE\n";

/// Runs `program` with the venv active. Where its errors go to a terminal, this process becomes it, and returns only if
/// it cannot be started. Elsewhere it is watched, so that a failure can be explained.
pub fn run(
    venv: &Path,
    program: &OsStr,
    args: &[impl AsRef<OsStr>],
    profile: Option<&Profile>,
) -> Result<Ended> {
    let mut command = activated(venv, program, profile);
    command.args(args).envs(
        Rank::from_settings(torchup_base::Settings::of_process())
            .iter()
            .flat_map(Rank::variables),
    );
    if io::stderr().is_terminal() || dirs::env_flag("TORCHUP_NO_EXPLAIN") {
        return Err(replace_process(&mut command, venv));
    }
    watch::run(&mut command, venv).map_err(|cause| not_started(&command, venv, &cause))
}

fn replace_process(command: &mut Command, venv: &Path) -> Error {
    let cause = command.exec();
    not_started(command, venv, &cause)
}

fn not_started(command: &Command, venv: &Path, cause: &io::Error) -> Error {
    let name = command.get_program().to_string_lossy();
    match cause.kind() {
        io::ErrorKind::NotFound => {
            let message = format!(
                "there is no command `{name}` in {} or on PATH",
                venv.display()
            );
            Error::new(
                ErrorKind::CommandNotFound,
                message,
                "check its name, or add its package to the profile",
            )
        }
        _ => Error::new(
            ErrorKind::CommandNotRunnable,
            format!("could not run `{name}`: {cause}"),
            "check its permissions; start a script with `python`",
        ),
    }
}

/// Becomes the user's shell. Start-up files often put conda or pyenv first on PATH, so the venv is activated after them.
pub fn exec_shell(venv: &Path, profile: Option<&Profile>) -> Error {
    let shell = dirs::env_path("SHELL")
        .or_else(|| which::which("bash").ok())
        .unwrap_or_else(|| "/bin/sh".into());
    let mut command = activated(venv, shell.as_os_str(), profile);
    let start_up = dirs::cache().join("shell");
    let write = |name: &str, text: &str| {
        files::write_atomically(&start_up.join(name), text.as_bytes()).is_ok()
    };
    command.env("TORCHUP_ACTIVATE", venv.join("bin/activate"));
    match files::name_of(&shell) {
        "bash" if write("bashrc", BASHRC) => command.arg("--rcfile").arg(start_up.join("bashrc")),
        "zsh" if write(".zshenv", ZSHENV) && write(".zshrc", ZSHRC) => command
            .env(
                "TORCHUP_ZDOTDIR",
                dirs::env_path("ZDOTDIR").unwrap_or_else(dirs::home),
            )
            .env("ZDOTDIR", &start_up),
        "fish" => command.args(["--init-command", "source $TORCHUP_ACTIVATE.fish"]),
        _ => &mut command,
    };
    replace_process(&mut command, venv)
}

fn activated(venv: &Path, program: &OsStr, profile: Option<&Profile>) -> Command {
    let mut command = Command::new(program);
    command.envs(
        profile
            .into_iter()
            .flat_map(|profile| profile.default_env(torchup_base::Settings::of_process())),
    );
    command
        .env("VIRTUAL_ENV", venv)
        .env("PATH", dirs::path_with(&venv.join("bin")))
        .env_remove("PYTHONHOME");
    command.envs(torchup_host::gpu_variables(
        torchup_base::Settings::of_process(),
    ));
    command
}
