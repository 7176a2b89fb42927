//! `torchup compare`: puts results side by side.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_base::outputs::{self, TextFormat};
use torchup_base::{Error, ErrorKind, Result};
use torchup_bench::compare::{CompareOptions, Comparison};

use crate::context::Context;
use crate::output::Report;

const PAGE_FORMAT: TextFormat = TextFormat {
    description: "a page of `torchup compare`",
    option: "--html",
    comment: ("<!-- ", " -->"),
    recognise: Comparison::recognise_html,
};

/// The result of `torchup compare`.
#[derive(Serialize, JsonSchema)]
pub struct CompareReport {
    #[serde(flatten)]
    pub comparison: Comparison,
    /// The page that `--html` has written.
    pub html: Option<PathBuf>,
}

impl Report for CompareReport {}

/// Compares the results in `inputs`, and also writes them as a page if `html` names one.
pub fn compare(
    context: &Context,
    inputs: &[PathBuf],
    options: &CompareOptions,
    html: Option<&Path>,
) -> Result<CompareReport> {
    let comparison = Comparison::from_files(inputs, options)?;
    let html = html.map(|page| context.settings.expand_home(page));
    if let Some(page) = &html {
        refuse_to_overwrite_input(page, inputs)?;
        if let Some(saved) = PAGE_FORMAT.write(page, &comparison.to_html()?)? {
            context
                .reporter
                .warning(&outputs::saved_warning(page, &saved));
        }
    }
    Ok(CompareReport { comparison, html })
}

fn refuse_to_overwrite_input(page: &Path, inputs: &[PathBuf]) -> Result<()> {
    // A page that does not exist yet is none of the inputs.
    let Ok(real_page) = page.canonicalize() else {
        return Ok(());
    };
    for input in inputs {
        if input.canonicalize().is_ok_and(|input| input == real_page) {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("{} is one of the files to compare", page.display()),
                "give --html another name",
            ));
        }
    }
    Ok(())
}
