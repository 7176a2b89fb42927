//! `torchup generate`, which mostly describes the command line itself.

use std::io;
use std::path::Path;

use clap_complete::Shell;
use clap_mangen::Man;
use torchup_base::{IoContext, Result};
use torchup_workflow::{Context, DockerfileOptions, GenerateReport};

use crate::args::command::{GenerateArgs, Generated};
use crate::args::help::definition;

pub(crate) fn generate(context: &Context, args: GenerateArgs) -> Result<GenerateReport> {
    let text = match args.what {
        Generated::Dockerfile => {
            let options = DockerfileOptions {
                lock: args.lock,
                host_file: args.host_file,
                base: args.base,
            };
            return torchup_workflow::dockerfile(context, &options);
        }
        Generated::Man => man_page().or_could_not("write", Path::new("torchup.1"))?,
        Generated::Bash => completions(Shell::Bash),
        Generated::Zsh => completions(Shell::Zsh),
        Generated::Fish => completions(Shell::Fish),
    };
    Ok(GenerateReport { text })
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "torchup", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Returns one page, with a section for each command.
fn man_page() -> io::Result<String> {
    let mut cli = definition().disable_help_subcommand(true);
    cli.build();
    let man = Man::new(cli.clone());
    let mut head = Vec::new();
    man.render_title(&mut head)?;
    man.render_name_section(&mut head)?;
    man.render_synopsis_section(&mut head)?;
    man.render_options_section(&mut head)?;
    man.render_extra_section(&mut head)?;

    let mut page = String::from_utf8_lossy(&head).into_owned();
    for command in cli.get_subcommands() {
        page += &man_section(command)?;
    }
    Ok(page)
}

fn man_section(command: &clap::Command) -> io::Result<String> {
    let man = Man::new(command.clone());
    let mut body = Vec::new();
    man.render_description_section(&mut body)?;
    man.render_synopsis_section(&mut body)?;
    man.render_options_section(&mut body)?;
    man.render_extra_section(&mut body)?;
    // clap_mangen renders a page of its own, whose sections must become subsections here.
    let body = String::from_utf8_lossy(&body)
        .replace(".SH DESCRIPTION\n", "")
        .replace(".SH EXTRA", ".PP")
        .replace(".SH ", ".SS ");
    let name = command.get_name().to_uppercase();
    Ok(format!(".SH \"TORCHUP {name}\"\n{body}"))
}
