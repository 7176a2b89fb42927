//! The commands that the help and the manual show are ones that torchup takes.

use std::path::Path;

use clap::{Command, CommandFactory, Parser};

use super::Cli;

fn with_subcommands(command: Command) -> Vec<Command> {
    let inner: Vec<_> = command
        .get_subcommands()
        .cloned()
        .flat_map(with_subcommands)
        .collect();
    [vec![command], inner].concat()
}

fn manual() -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = torchup_base::files::list(&root.join("docs"))
        .into_iter()
        .chain([root.join("README.md")]);
    pages
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect()
}

/// Parses each line from its `torchup` up to any redirection, and gives the number of such lines.
fn assert_accepted(lines: &str) -> usize {
    let commands = lines.lines().filter_map(|line| {
        let words = shlex::split(line)
            .unwrap()
            .into_iter()
            .skip_while(|word| word != "torchup");
        Some(Vec::from_iter(words.take_while(|word| word != ">"))).filter(|words| !words.is_empty())
    });
    let commands: Vec<_> = commands.collect();
    for words in &commands {
        Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
    }
    commands.len()
}

#[test]
fn every_help_has_an_example_that_is_accepted() {
    for command in with_subcommands(Cli::command()) {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        assert!(
            assert_accepted(&help) > 0,
            "{} has no example",
            command.get_name()
        );
    }
}

#[test]
fn every_command_in_the_manual_is_accepted() {
    let manual = manual();
    let blocks = manual
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    assert!(blocks.map(assert_accepted).sum::<usize>() > 10);
}
