//! The engine's command line.

use std::ffi::OsString;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getegid, geteuid, getgroups};
use torchup_base::{Error, IoContext, Result, dirs, files};
use torchup_host::{Image, Vendor};
use torchup_profile::EngineName;

use super::settings::SETTINGS;
use super::{Container, Found, mounts};

/// On PATH in nearly every image, so that `torchup` works inside too.
const TORCHUP_INSIDE: &str = "/usr/local/bin/torchup";

pub(super) enum Streams<'a> {
    Captured,
    Shared {
        reads_input: bool,
        variables: &'a [(&'a str, &'a str)],
    },
}

pub(super) fn build(
    container: &Container,
    found: &Found,
    args: &[OsString],
    streams: Streams,
) -> Result<Command> {
    Error::all(mounts::obstacles(&container.needs).collect()).map_or(Ok(()), Err)?;
    let engine = &container.engine;
    let mut command = Command::new(&engine.program);
    command.env(
        Image::VARIABLE,
        serde_json::to_string(&container.image(Some(found))).unwrap_or_default(),
    );
    // torch asks for the user's name, which the image does not know.
    command.env("USER", user_name()).env("HOME", dirs::home());
    if let Streams::Shared { variables, .. } = streams {
        command.envs(variables.iter().copied());
    }
    let paths = mounts::paths(&container.needs, found);
    let here = std::env::current_dir()
        .ok()
        .filter(|here| paths.iter().any(|path| here.starts_with(path)));
    if engine.name == EngineName::Apptainer {
        apptainer_options(&mut command, here);
    } else {
        docker_options(&mut command, container, here, &streams);
    }

    let flags = SETTINGS.gpu_flags.get(engine.name.as_str());
    command.args(
        flags
            .zip(container.gpus)
            .into_iter()
            .flat_map(|(flags, vendor)| {
                if vendor == Vendor::Amd {
                    &flags.amd
                } else {
                    &flags.nvidia
                }
            }),
    );
    command.args(
        paths
            .iter()
            .map(|path| mounts::flag(path, path, path.starts_with("/etc"))),
    );
    let torchup = std::env::current_exe().or_could_not("find", Path::new("torchup"))?;
    command.arg(mounts::flag(&torchup, Path::new(TORCHUP_INSIDE), true));
    command.args(
        host_uv()
            .map(|uv| mounts::flag(&uv, &Path::new(TORCHUP_INSIDE).with_file_name("uv"), true)),
    );
    command
        .arg(&found.reference)
        .args((engine.name == EngineName::Apptainer).then_some(TORCHUP_INSIDE))
        .args(args);
    Ok(command)
}

/// Apptainer shares the user, the network, the processes and the terminal by itself.
fn apptainer_options(command: &mut Command, here: Option<PathBuf>) {
    // Without --no-eval, a shell would expand `$(…)` in the arguments.
    command
        .args(["--quiet", "exec", "--no-eval", "--pwd"])
        .arg(here.unwrap_or("/".into()));
    // Apptainer itself needs these two, and replaces them inside.
    for name in variable_names().filter(|name| {
        SETTINGS.stays_outside(name) && !["PATH", "LD_LIBRARY_PATH"].contains(&name.as_str())
    }) {
        command.env_remove(name);
    }
}

fn docker_options(
    command: &mut Command,
    container: &Container,
    here: Option<PathBuf>,
    streams: &Streams,
) {
    let engine = &container.engine;
    // Among the host's processes the command is not process 1, which would ignore signals.
    // The image's own entry point is left out, since NVIDIA's prints a banner to stdout.
    command.args([
        "run",
        "--rm",
        "--pid=host",
        "--network=host",
        "--security-opt=label=disable",
        "--entrypoint",
        TORCHUP_INSIDE,
    ]);
    // The engine would keep all output until the container ends.
    command
        .arg("--log-driver=none")
        .arg("--workdir")
        .arg(here.unwrap_or("/".into()));
    if let Streams::Shared { reads_input, .. } = streams {
        // A terminal inside would merge the two streams, so it takes all three being one.
        let is_terminal = std::io::stdin().is_terminal()
            && std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal();
        command.args((is_terminal || *reads_input).then_some("--interactive"));
        // The default keys would take Ctrl-P from the shell.
        command.args(
            ["--tty", "--detach-keys=ctrl-@,ctrl-@,ctrl-@"]
                .iter()
                .filter(|_| is_terminal),
        );
    }
    match (engine.name, engine.is_rootless) {
        (EngineName::Podman, true) => {
            command
                .arg("--userns=keep-id")
                .args((container.gpus == Some(Vendor::Amd)).then_some("--group-add=keep-groups"));
        }
        (_, true) => {}
        (_, false) => {
            command.arg(format!(
                "--user={}:{}",
                geteuid().as_raw(),
                getegid().as_raw()
            ));
            command.args(
                getgroups()
                    .unwrap_or_default()
                    .iter()
                    .map(|group| format!("--group-add={}", group.as_raw())),
            );
            let is_shared = matches!(
                streams,
                Streams::Shared {
                    reads_input: true,
                    ..
                }
            );
            command.args(
                is_shared
                    .then(passwd_file)
                    .flatten()
                    .map(|file| mounts::flag(&file, Path::new("/etc/passwd"), true)),
            );
        }
    }
    let raises_a_limit = |arg: &&String| engine.is_rootless && arg.starts_with("--ulimit=memlock");
    command.args(container.args.iter().filter(|arg| !raises_a_limit(arg)));
    // By name, which keeps their values out of the process list.
    let own: Vec<_> = command
        .get_envs()
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .collect();
    let names = variable_names()
        .filter(|name| !SETTINGS.stays_outside(name))
        .chain(own);
    command.args(names.map(|name| format!("--env={name}")));
}

fn variable_names() -> impl Iterator<Item = String> {
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(is_plain)
}

fn user_name() -> String {
    let is_plain = |name: &String| !name.contains([':', '\n']);
    dirs::env_text("USER")
        .filter(is_plain)
        .unwrap_or_else(|| if geteuid().is_root() { "root" } else { "user" }.into())
}

/// ssh and git refuse a user who has no line in it.
fn passwd_file() -> Option<PathBuf> {
    let (user, file) = (geteuid(), dirs::cache().join("shell/passwd"));
    let line = format!(
        "{}:x:{}:{}::{}:/bin/sh",
        user_name(),
        user.as_raw(),
        getegid().as_raw(),
        dirs::home().display()
    );
    let text = format!("root:x:0:0::/root:/bin/sh\n{line}\n");
    let is_written = || {
        std::fs::read_to_string(&file).is_ok_and(|old| old == text)
            || files::write_atomically(&file, text.as_bytes()).is_ok()
    };
    (!user.is_root() && is_written()).then_some(file)
}

/// So that a machine without a network has its uv inside too. A shim would not run there.
fn host_uv() -> Option<PathBuf> {
    let (uv, mut magic) = (which::which("uv").ok()?.canonicalize().ok()?, [0; 4]);
    std::fs::File::open(&uv).ok()?.read_exact(&mut magic).ok()?;
    (&magic == b"\x7fELF").then_some(uv)
}
