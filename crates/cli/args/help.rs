//! Fits the help of the arguments that commands share to each command.

use clap::{Args, Command, CommandFactory};
use torchup_workflow::SSH_COMMANDS;

use super::command::Cli;
use super::ssh::SshArgs;

/// These commands use a venv as it is, so a profile does not say what to install.
const USING_COMMANDS: &[&str] = &["verify", "bench", "run", "shell", "job"];
const EDITING_COMMANDS: &[&str] = &["add", "remove", "upgrade"];
const EXPORTING_COMMANDS: &[&str] = &["lock", "bundle"];

/// Each row has the commands, the id of an argument, and its help there.
const OWN_HELP: [(&[&str], &str, &str); 15] = [
    (
        &["up"],
        "host",
        "Only print the plan for the machine in this file from `torchup detect --json`",
    ),
    (
        USING_COMMANDS,
        "track",
        "Take the settings of this built-in profile [default: those that the venv was built with]",
    ),
    (
        USING_COMMANDS,
        "profile",
        "Take the settings of this profile of your own",
    ),
    (
        USING_COMMANDS,
        "container",
        "Run in a container of this image [default: the venv's image, or the profile's]",
    ),
    (
        EDITING_COMMANDS,
        "track",
        "Start from this built-in profile [default: the profile that the venv was built from]",
    ),
    (
        EDITING_COMMANDS,
        "profile",
        "The profile to edit [default: the one that the venv was built from]",
    ),
    (
        EXPORTING_COMMANDS,
        "venv",
        "Take the profile and the versions from this venv [default: the one that `up` would use]",
    ),
    (
        EXPORTING_COMMANDS,
        "container",
        "Choose the packages in a container of this image [default: the profile's image]",
    ),
    (
        &["lock"],
        "host",
        "Lock for the machine in this file from `torchup detect --json` [default: this one, or that of a project's lock]",
    ),
    (
        &["bundle"],
        "host",
        "Bundle for the machine in this file from `torchup detect --json` [default: this machine]",
    ),
    (&["lock"], "output", "The lock file to write"),
    (
        &["rollback"],
        "dry_run",
        "Print what returning to that generation would change, and change nothing",
    ),
    (
        &["rollback"],
        "offline",
        "Use no network, even if a stored package is damaged",
    ),
    (
        &["rollback"],
        "wheelhouse",
        "If a stored package is damaged, also look for it in this folder",
    ),
    (
        &["kernel"],
        "wheelhouse",
        "If ipykernel is missing, also look for it in this folder; with --offline, only there",
    ),
];

/// Returns the definition of the whole command line.
pub(crate) fn definition() -> Command {
    Cli::command().mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let command = command.mut_args(|arg| match own_help(&name, arg.get_id().as_str()) {
            Some(help) => arg.help(help),
            None => arg,
        });
        if SSH_COMMANDS.contains(&name.as_str()) {
            return command;
        }
        // A hidden copy of a global flag keeps it out of the help of a command that refuses it.
        let ssh = SshArgs::augment_args(Command::new("ssh"));
        command.args(ssh.get_arguments().map(|arg| arg.clone().hide(true)))
    })
}

fn own_help(command: &str, id: &str) -> Option<&'static str> {
    for (commands, argument, help) in OWN_HELP {
        if argument == id && commands.contains(&command) {
            return Some(help);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn help_of(name: &str) -> String {
        let help = definition().try_get_matches_from(["torchup", name, "--help"]);
        help.unwrap_err()
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn each_command_shows_its_own_help() {
        for (commands, _, help) in OWN_HELP {
            for name in commands {
                assert!(help_of(name).contains(help), "{name}: {help}");
            }
        }
        assert!(help_of("up").contains("--ssh"));
        assert!(!help_of("lock").contains("--ssh"));
    }
}
