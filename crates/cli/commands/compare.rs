//! `torchup compare`.

use torchup_base::{Error, ErrorKind, Result, dirs, files};
use torchup_bench::compare::{CompareOptions, Comparison, HourlyPrice};

use crate::args::Compare;
use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn compare(args: Compare, ui: &Ui) -> Result<Outcome> {
    let Compare {
        files,
        baseline,
        price,
        precision,
        only,
        html,
    } = args;
    let comparison = Comparison::from_files(
        &files,
        &CompareOptions {
            baseline,
            prices: price
                .into_iter()
                .map(|(name, dollars)| HourlyPrice { name, dollars })
                .collect(),
            precision,
            only,
        },
    )?;
    let page = html.as_deref().map(dirs::expand_home);
    if let Some(page) = &page {
        if files
            .iter()
            .any(|file| file.canonicalize().ok() == page.canonicalize().ok())
        {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} is one of the files to compare", page.display()),
                "give --html another name",
            ));
        }
        files::write_atomically(&dirs::absolute(page), comparison.to_html()?.as_bytes())?;
    }
    ui.comparison(&comparison);
    page.iter()
        .for_each(|page| ui.result_line(&format!("Wrote {}.", page.display())));
    Ok(Outcome::default().with_all(&comparison).with("html", page))
}
