//! `torchup generate`.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::args::{Cli, Generated};
use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn generate(what: Generated, ui: &Ui) -> Outcome {
    let mut bytes = Vec::new();
    let shell = match what {
        Generated::Man => None,
        Generated::Bash => Some(Shell::Bash),
        Generated::Zsh => Some(Shell::Zsh),
        Generated::Fish => Some(Shell::Fish),
    };
    match shell {
        Some(shell) => clap_complete::generate(shell, &mut Cli::command(), "torchup", &mut bytes),
        None => drop(man_page(&mut bytes)),
    }
    let text = String::from_utf8_lossy(&bytes);
    ui.verbatim(&text);
    Outcome::default().with("text", text)
}

/// One page, with a section for each command.
fn man_page(page: &mut Vec<u8>) -> std::io::Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let whole = Man::new(cli.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    whole.render_synopsis_section(page)?;
    whole.render_options_section(page)?;
    whole.render_extra_section(page)?;
    for command in cli.get_subcommands() {
        let (own, mut parts) = (Man::new(command.clone()), Vec::new());
        own.render_description_section(&mut parts)?;
        own.render_synopsis_section(&mut parts)?;
        own.render_options_section(&mut parts)?;
        own.render_extra_section(&mut parts)?;
        let parts = String::from_utf8_lossy(&parts)
            .replace(".SH DESCRIPTION\n", "")
            .replace(".SH EXTRA", ".PP")
            .replace(".SH ", ".SS ");
        page.extend(
            format!(
                ".SH \"TORCHUP {}\"\n{parts}",
                command.get_name().to_uppercase()
            )
            .bytes(),
        );
    }
    Ok(())
}
