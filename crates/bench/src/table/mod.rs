//! A table of results in CSV, with a row for each system and a column for each model.
//!
//! A table may have been through a spreadsheet, and so have titles, notes, totals, another
//! delimiter or a decimal comma. All of that is read, and is kept when a row is added. A table that
//! could be misread is refused.

mod columns;
mod numbers;
mod sheet;

use std::io;
use std::path::Path;

use torchup_base::{Error, ErrorKind, Result, text};

use self::columns::Columns;
pub(crate) use self::columns::FACT_HEADINGS;
use self::sheet::{CsvRow, LAMBDA_HEADER, Sheet};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// A row with one of these names was computed by a spreadsheet from the other rows.
const SUMMARY_NAMES: [&str; 6] = ["total", "totals", "grand_total", "sum", "average", "mean"];
/// A spreadsheet takes a cell that begins with one of these for a formula, unless an apostrophe
/// comes first.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub(crate) struct Table {
    sheet: Sheet,
    columns: Columns,
    decimal_mark: char,
}

/// One system's row of a table.
pub(crate) struct TableRow {
    pub(crate) line: u64,
    pub(crate) name: String,
    /// Each number in the row, with its column's heading.
    pub(crate) numbers: Vec<(String, f64)>,
}

/// Reads a file of results, which may be a table or JSON.
pub(crate) fn read_results_file(path: &Path) -> Result<String> {
    text::read_input_up_to(path, "table", ErrorKind::BadTable, MAX_FILE_BYTES)
}

impl Table {
    /// Reads a table. If the file is missing or empty, the table has only Lambda's header.
    pub(crate) fn read_or_new(path: &Path) -> Result<Self> {
        if path.exists() {
            let text = read_results_file(path)?;
            if !text.trim().is_empty() {
                return Self::parse(path, &text);
            }
        }
        Self::parse(path, LAMBDA_HEADER)
    }

    /// Parses a table. `path` is used only in errors.
    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        let Some(sheet) = Sheet::parse(text) else {
            return Err(Error::bad_input(
                ErrorKind::BadTable,
                format!(
                    "{} has no header that names a model, such as resnet50",
                    path.display()
                ),
                "give a table or a JSON file of `torchup bench`, a report of \
                 `torchup verify --json`, or one of Lambda's tables",
            ));
        };
        let Some(columns) = Columns::detect(&sheet) else {
            return Err(Error::bad_input(
                ErrorKind::BadTable,
                format!("{} has no column of names", path.display()),
                "put each row's name in a first column",
            ));
        };
        if let Some(column) = columns.find_duplicate(&sheet) {
            let problem = format!("the column {} stands twice", column.heading);
            return Err(row_error(path, sheet.header(), &problem, "remove one"));
        }
        let mut table = Self {
            sheet,
            columns,
            decimal_mark: '.',
        };
        table.validate_row_lengths(path)?;
        table.decimal_mark = table.detect_decimal_mark(path)?;
        Ok(table)
    }

    fn validate_row_lengths(&self, path: &Path) -> Result<()> {
        let width = self.sheet.header().cells.len();
        for row in self.data_rows() {
            let mut extra_cells = row.cells.iter().skip(width);
            if extra_cells.any(|cell| !cell.trim().is_empty()) {
                return Err(row_error(
                    path,
                    row,
                    "this row has more cells than the header",
                    "put a cell that holds the separator in double quotes",
                ));
            }
        }
        Ok(())
    }

    /// Returns the decimal mark with which every cell is a number. It fails if there is none, or if
    /// both marks would do and they give different numbers.
    fn detect_decimal_mark(&self, path: &Path) -> Result<char> {
        const FIX: &str = "write numbers as in 1234.5";
        let mut possible_marks = numbers::DECIMAL_MARKS.to_vec();
        let mut first_ambiguity = None;
        for row in self.data_rows() {
            for column in &self.columns.numeric {
                let cell = row.cell(column.index);
                if numbers::is_blank(cell) {
                    continue;
                }
                possible_marks.retain(|&mark| numbers::parse(cell, mark).is_some());
                if possible_marks.is_empty() {
                    let heading = &column.heading;
                    let problem =
                        format!("{cell:?} under {heading} is not a number like the others");
                    return Err(row_error(path, row, &problem, FIX));
                }
                if first_ambiguity.is_none() && self.has_ambiguous_mark(cell) {
                    first_ambiguity = Some((row, cell));
                }
            }
        }
        if possible_marks.len() > 1
            && let Some((row, cell)) = first_ambiguity
        {
            let problem = format!("the mark in {cell:?} could be for decimals or for thousands");
            return Err(row_error(path, row, &problem, FIX));
        }
        Ok(possible_marks[0])
    }

    /// In a file that is delimited by commas, a point is taken to be the decimal mark.
    fn has_ambiguous_mark(&self, cell: &str) -> bool {
        cell.contains(',') || (cell.contains('.') && self.sheet.delimiter != b',')
    }

    /// Returns the rows that are systems. Empty rows, notes, totals and repeated headers are not.
    fn data_rows(&self) -> impl Iterator<Item = &CsvRow> {
        self.sheet
            .body()
            .iter()
            .filter(|row| !row.is_header() && !self.is_summary(row) && self.has_values(row))
    }

    fn is_summary(&self, row: &CsvRow) -> bool {
        let name = sheet::normalise_heading(self.row_name(row));
        SUMMARY_NAMES.contains(&name.trim_end_matches(':'))
    }

    fn has_values(&self, row: &CsvRow) -> bool {
        self.columns
            .numeric
            .iter()
            .any(|column| !row.cell(column.index).trim().is_empty())
    }

    /// Returns a row's name, without an apostrophe that keeps it from being a formula.
    fn row_name<'a>(&self, row: &'a CsvRow) -> &'a str {
        let name = row.cell(self.columns.name_index).trim();
        match name.strip_prefix('\'') {
            Some(unescaped) if unescaped.starts_with(FORMULA_STARTS) => unescaped,
            _ => name,
        }
    }

    pub(crate) fn rows(&self) -> Vec<TableRow> {
        let mut rows = Vec::new();
        for row in self.data_rows() {
            let mut numbers = Vec::new();
            for column in &self.columns.numeric {
                if let Some(number) = numbers::parse(row.cell(column.index), self.decimal_mark) {
                    numbers.push((column.heading.clone(), number));
                }
            }
            rows.push(TableRow {
                line: row.line,
                name: self.row_name(row).to_owned(),
                numbers,
            });
        }
        rows
    }

    /// Returns the index of a model's column, if the table has one.
    pub(crate) fn find_column(&self, model: &str) -> Option<usize> {
        let columns = &self.columns.numeric;
        let column = columns.iter().find(|column| column.heading == model)?;
        Some(column.index)
    }

    /// Sets one cell of the row with this name, and adds that row if it is new. `column` must come
    /// from [`Self::find_column`].
    pub(crate) fn set(&mut self, name: &str, column: usize, value: f64) {
        let existing_row = self
            .sheet
            .body()
            .iter()
            .position(|row| self.row_name(row) == name.trim());
        let row_index = match existing_row {
            Some(index) => index,
            None => self.append_row(name),
        };
        let width = self.sheet.header().cells.len();
        let number = self.format_number(value);
        let cells = &mut self.sheet.body_mut()[row_index].cells;
        if cells.len() < width {
            cells.resize(width, String::new());
        }
        cells[column] = number;
    }

    /// Adds a row of zeroes, which stand for missing runs. Returns its index in the sheet's body.
    fn append_row(&mut self, name: &str) -> usize {
        let mut cells = vec![String::new(); self.sheet.header().cells.len()];
        for column in &self.columns.numeric {
            cells[column.index] = self.format_number(0.0);
        }
        cells[self.columns.name_index] = if name.starts_with(FORMULA_STARTS) {
            format!("'{name}")
        } else {
            name.to_owned()
        };
        self.sheet.append(cells);
        self.sheet.body().len() - 1
    }

    fn format_number(&self, value: f64) -> String {
        format!("{value:.1}").replace('.', &self.decimal_mark.to_string())
    }

    /// Returns the whole file, in which every other cell is as it was read.
    pub(crate) fn to_csv(&self) -> io::Result<Vec<u8>> {
        self.sheet.to_csv()
    }
}

fn row_error(path: &Path, row: &CsvRow, problem: &str, fix: &str) -> Error {
    let message = format!("{}:{}: {problem}", path.display(), row.line);
    Error::bad_input(ErrorKind::BadTable, message, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Table> {
        Table::parse(Path::new("t.csv"), text)
    }

    /// Returns each row's name and numbers, without its line.
    fn contents(table: &Table) -> Vec<(String, Vec<(String, f64)>)> {
        let rows = table.rows().into_iter();
        rows.map(|row| (row.name, row.numbers)).collect()
    }

    #[test]
    fn a_spreadsheets_table_reads_like_a_clean_one() {
        let numbers = vec![("resnet50".to_owned(), 1234.5), ("gnmt".to_owned(), 7.0)];
        let expected = [("a, b".to_owned(), numbers)];
        for text in [
            ",resnet50,gnmt\n\"a, b\",1234.5,7.0",
            "sep=;\nResults, December;;\n;;\n;ResNet50 ; gnmt\n\na, b;1.234,5;7\n;;\nmeasured at night",
            "\tname\tresnet50\tgnmt\t\n\ta, b\t1,234.50\t7\t",
            ",resnet50,gnmt\n\"a, b\",1234.5,7\nTotal,=SUM(B2:B2),7",
            ",resnet50,remarks,gnmt\n\"a, b\",1234.5,run twice,7",
            "resnet50,name_gpu,gnmt,ssd\n\"1234,5\",\"a, b\",7,N/A",
        ] {
            assert_eq!(contents(&parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (text, expected) in [
            (";resnet50\na;1.234", "t.csv:2: the mark in \"1.234\""),
            (",resnet50\na,1\nb,fast", "t.csv:3: \"fast\" under resnet50"),
            (";resnet50\na;1.5\nb;1,5", "t.csv:3:"),
            (",resnet50\na,1234,5", "t.csv:2: this row has more cells"),
            (",resnet50,resnet50", "stands twice"),
            ("a,b\n1,2", "no header"),
            ("ssd,resnet50\n1,2", "no column of names"),
            (
                ",resnet50,ncf\na,1,2\nb,1,fast",
                "t.csv:3: \"fast\" under ncf",
            ),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.message.contains(expected), "{text}");
        }
    }

    #[test]
    fn a_new_row_is_text_and_leaves_the_rest_as_it_was() {
        let mut table = parse("My runs\n;resnet50;ssd\nold;1,5;2").unwrap();
        table.set("=cmd;x", table.find_column("resnet50").unwrap(), 9.0);
        table.set("=cmd;x", table.find_column("ssd").unwrap(), 8.0);
        assert_eq!(table.find_column("decoder"), None);
        assert_eq!(
            String::from_utf8(table.to_csv().unwrap()).unwrap(),
            "My runs\n;resnet50;ssd\nold;1,5;2\n\"'=cmd;x\";9,0;8,0\n"
        );
    }

    #[test]
    fn property_a_new_row_leaves_the_others_numbers_as_they_were() {
        let seeds = [
            ",ssd,resnet50\na,1.5,2.0\n\"b, c\",0,7e3\n",
            "Title\nname_gpu;watt;resnet50\na;300;1.234,5\n",
        ];
        torchup_mutate::check(&seeds, |bytes| {
            let Ok(mut table) = parse(&String::from_utf8_lossy(bytes)) else {
                return;
            };
            let before = contents(&table);
            for (_, numbers) in &before {
                assert!(numbers.iter().all(|(_, number)| number.is_finite()));
            }
            if let Some(column) = table.find_column("resnet50") {
                table.set("a new row", column, 12.5);
                assert_eq!(contents(&table)[..before.len()], before);
                assert!(table.to_csv().unwrap().ends_with(b"\n"));
            }
        });
    }
}
