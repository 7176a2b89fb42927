//! Renders a comparison as a web page.

use serde::Serialize;
use torchup_base::{Error, ErrorKind, Result};

use super::charts::Section;
use super::comparison::Comparison;
use super::differences::Difference;

const PAGE_TEMPLATE: &str = include_str!("page.html.jinja");

/// The variables of the page's template.
#[derive(Serialize)]
struct PageValues<'a> {
    sections: Vec<Section>,
    row_count: usize,
    has_any_price: bool,
    baseline: &'a str,
    findings: &'a [String],
    notes: &'a [String],
    differences: &'a [Difference],
    record_names: Vec<&'a str>,
}

impl Comparison {
    /// Renders the charts as one page, which loads nothing else and has no script.
    pub fn to_html(&self) -> Result<String> {
        let values = PageValues {
            sections: self.sections(),
            findings: &self.findings,
            has_any_price: self.rows.iter().any(|row| row.dollars_an_hour.is_some()),
            row_count: self.rows.len(),
            baseline: &self.baseline,
            notes: &self.notes,
            differences: &self.differences,
            record_names: self.record_names(),
        };
        // minijinja escapes the values because the template's name ends in `.html`.
        minijinja::Environment::new()
            .render_named_str("page.html", PAGE_TEMPLATE, values)
            .map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("could not write the page: {cause}"),
                    "report this",
                )
            })
    }

    /// Says whether a text is a page that [`Self::to_html`] has made, edited since or not.
    pub fn recognise_html(text: &str) -> bool {
        text.contains("Orange bars were measured by torchup.")
    }
}
