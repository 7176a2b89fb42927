//! Works out which column of a table has the rows' names, and which columns have numbers.

use super::numbers;
use super::sheet::{self, NAME_HEADING, Sheet};

/// These columns of Lambda's tables have numbers about a system, and not results of a model.
pub(crate) const FACT_HEADINGS: [&str; 3] = ["num_gpu", "watt", "price"];

/// A column of numbers.
pub(super) struct Column {
    pub(super) index: usize,
    /// The heading, normalised.
    pub(super) heading: String,
}

pub(super) struct Columns {
    pub(super) name_index: usize,
    /// The columns that have a heading, apart from the names and any column of remarks.
    pub(super) numeric: Vec<Column>,
}

impl Columns {
    /// Returns `None` if no column can be the one with the names.
    pub(super) fn detect(sheet: &Sheet) -> Option<Self> {
        let headings = headings(sheet);
        // A model's column is left out: text in it is a mistake, which is reported later.
        let mut text_columns = Vec::new();
        for (index, heading) in headings.iter().enumerate() {
            if !sheet::is_known_heading(heading) && has_text(sheet, index) {
                text_columns.push(index);
            }
        }
        let name_index = find_name_column(&headings, &text_columns)?;

        let mut numeric = Vec::new();
        for (index, heading) in headings.into_iter().enumerate() {
            let is_remarks = text_columns.contains(&index) && !has_number(sheet, index);
            if index != name_index && !is_remarks && !heading.is_empty() {
                numeric.push(Column { index, heading });
            }
        }
        Some(Self {
            name_index,
            numeric,
        })
    }

    /// Returns the first numeric column whose heading an earlier column has too.
    pub(super) fn find_duplicate(&self, sheet: &Sheet) -> Option<&Column> {
        let headings = headings(sheet);
        self.numeric
            .iter()
            .find(|column| headings[..column.index].contains(&column.heading))
    }
}

fn headings(sheet: &Sheet) -> Vec<String> {
    let cells = &sheet.header().cells;
    cells
        .iter()
        .map(|cell| sheet::normalise_heading(cell))
        .collect()
}

/// Prefers the column with Lambda's heading for names, then the first one with text. Failing both,
/// it takes the very first column, unless its heading shows that it has numbers.
fn find_name_column(headings: &[String], text_columns: &[usize]) -> Option<usize> {
    if let Some(index) = headings.iter().position(|heading| heading == NAME_HEADING) {
        return Some(index);
    }
    if let Some(&index) = text_columns.first() {
        return Some(index);
    }
    let first = headings.first()?.as_str();
    if sheet::is_known_heading(first) || FACT_HEADINGS.contains(&first) {
        return None;
    }
    Some(0)
}

/// A row with only one cell is a note under the table, so its text does not count.
fn has_text(sheet: &Sheet, column: usize) -> bool {
    sheet
        .body()
        .iter()
        .any(|row| row.cells.len() > 1 && numbers::is_text(row.cell(column)))
}

fn has_number(sheet: &Sheet, column: usize) -> bool {
    sheet.body().iter().any(|row| {
        let cell = row.cell(column);
        !numbers::is_blank(cell) && !numbers::is_text(cell)
    })
}
