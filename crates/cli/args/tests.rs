//! The commands that the help and the manual show are ones that torchup takes.

use std::path::Path;

use clap::{CommandFactory, Parser};

use super::command::{Cli, Command};

/// Parses each line from its `torchup` up to any redirection, and returns the number of such lines.
fn assert_accepted(lines: &str) -> usize {
    let mut accepted = 0;
    for line in lines.lines().filter(|line| line.contains("torchup ")) {
        let words: Vec<String> = shlex::split(line)
            .unwrap()
            .into_iter()
            .skip_while(|word| word != "torchup")
            .take_while(|word| word != ">")
            .collect();
        if words.len() < 2 {
            continue;
        }
        if let Err(error) = Cli::try_parse_from(&words) {
            panic!("{words:?}: {error}");
        }
        accepted += 1;
    }
    accepted
}

fn assert_has_example(command: &clap::Command) {
    let name = command.get_name();
    let Some(help) = command.get_after_help() else {
        panic!("{name} has no example");
    };
    assert!(
        assert_accepted(&help.to_string()) > 0,
        "{name} has no example"
    );
    for subcommand in command.get_subcommands() {
        assert_has_example(subcommand);
    }
}

fn parse(line: &str) -> Cli {
    Cli::try_parse_from(line.split(' ')).unwrap()
}

#[test]
fn every_help_has_an_example_that_is_accepted() {
    assert_has_example(&Cli::command());
}

#[test]
fn every_command_in_the_manual_is_accepted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = torchup_base::files::list(&root.join("docs"));
    pages.push(root.join("README.md"));
    let mut accepted = 0;
    for page in pages {
        let text = std::fs::read_to_string(page).unwrap();
        for rest in text.split("```sh\n").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            accepted += assert_accepted(block);
        }
    }
    assert!(accepted > 10);
}

#[test]
fn verbose_is_taken_before_or_after_the_name_of_a_command() {
    assert!(parse("torchup -v up").verbose);
    assert!(parse("torchup up --container -v").verbose);
    assert!(parse("torchup run --verbose python").verbose);
}

#[test]
fn a_flag_in_the_users_own_command_is_left_to_it() {
    for line in ["torchup run python -v", "torchup run -- python -v"] {
        let cli = parse(line);
        let Command::Run(args) = cli.command else {
            panic!("{line}");
        };
        assert!(!cli.verbose);
        assert_eq!(args.command, ["python", "-v"]);
    }

    let cli = parse("torchup job --nodes 1 pytest --verbose -v");
    let Command::Job(args) = cli.command else {
        panic!("this is not `job`");
    };
    assert!(!cli.verbose);
    assert_eq!(
        torchup_workflow::JobOptions::from(args).command,
        ["pytest", "--verbose", "-v"]
    );
}
