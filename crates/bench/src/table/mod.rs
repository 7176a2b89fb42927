//! A table of results in CSV, with a row for each system and a column for each model, as a spreadsheet may have saved it.

mod numbers;

use std::path::Path;

use torchup_base::{Error, ErrorKind, Result, text};

use crate::models;

pub(crate) const MAX_BYTES: u64 = 64 << 20;
/// The header of Lambda's second tables. A 0 is a run that is missing or has failed.
const LAYOUT: &str = ",ssd,bert_base_squad,bert_large_squad,gnmt,resnet50,tacotron2,waveglow";
/// Lambda's columns that are no models.
pub(crate) const FACTS: [&str; 3] = ["num_gpu", "watt", "price"];
/// The names of the rows that a spreadsheet computes from the others.
const SUMMARIES: [&str; 6] = ["total", "totals", "grand_total", "sum", "average", "mean"];
/// How far down the header may stand.
const MAX_TITLE_ROWS: usize = 100;
/// A spreadsheet would take a cell that begins so for a formula.
const FORMULA: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// It keeps every cell as it was written, so that adding a row loses nothing.
pub(crate) struct Table {
    delimiter: u8,
    decimal: char,
    /// Each with its line in the file.
    records: Vec<(u64, Vec<String>)>,
    header: usize,
    name_column: usize,
    /// Columns of the user's own that hold words alone.
    remarks: Vec<usize>,
}

pub(crate) fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase().replace([' ', '-'], "_")
}

fn is_header(cells: &[String]) -> bool {
    let is_known = |name: String| {
        !name.is_empty()
            && (LAYOUT.split(',').any(|known| known == name)
                || name == "name_gpu"
                || models().iter().any(|model| model.name == name))
    };
    cells.len() > 1 && cells.iter().any(|cell| is_known(column_name(cell)))
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    reader.into_records().flatten().map(|record| {
        (
            record.position().map_or(0, csv::Position::line),
            record.iter().map(Into::into).collect(),
        )
    })
}

impl Table {
    pub(crate) fn read_or_new(path: &Path) -> Result<Self> {
        let text = path
            .exists()
            .then(|| text::read_input_up_to(path, "table", ErrorKind::BadTable, MAX_BYTES))
            .transpose()?;
        Self::parse(
            path,
            text.as_deref()
                .filter(|text| !text.trim().is_empty())
                .unwrap_or(LAYOUT),
        )
    }

    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        let refuse = |problem: String, fix: &str| {
            Error::bad_input(
                ErrorKind::BadTable,
                format!("{}{problem}", path.display()),
                fix,
            )
        };
        let find = |delimiter| {
            Some((
                delimiter,
                records(text, delimiter)
                    .take(MAX_TITLE_ROWS)
                    .position(|(_, cells)| is_header(&cells))?,
            ))
        };
        let (delimiter, header) = b",;\t|".iter().copied().filter_map(find).min_by_key(|&(_, header)| header).ok_or_else(|| {
            refuse(" has no header that names a model, such as resnet50".into(), "give a table or a JSON file of `torchup bench`, a report of `torchup verify --json`, or one of Lambda's tables")
        })?;
        let mut table = Self {
            delimiter,
            decimal: '.',
            records: records(text, delimiter).collect(),
            header,
            name_column: 0,
            remarks: Vec::new(),
        };
        let names: Vec<_> = table.records[header]
            .1
            .iter()
            .map(|cell| column_name(cell))
            .collect();
        let is_text = |cell: &String| {
            !numbers::is_blank(cell)
                && ['.', ',']
                    .iter()
                    .all(|&mark| numbers::parse(cell, mark).is_none())
        };
        let has_text = |&column: &usize| {
            table
                .body()
                .filter(|(_, cells)| cells.len() > 1)
                .any(|(_, cells)| cells.get(column).is_some_and(is_text))
        };
        let is_candidate = |&column: &usize| !is_header(&[String::new(), names[column].clone()]);
        let with_text: Vec<_> = (0..names.len())
            .filter(is_candidate)
            .filter(has_text)
            .collect();
        let holds_figures = !is_candidate(&0) || FACTS.contains(&names[0].as_str());
        table.name_column = (names.iter().position(|name| name == "name_gpu"))
            .or(with_text.first().copied())
            .or((!holds_figures).then_some(0))
            .ok_or_else(|| {
                refuse(
                    " has no column of names".into(),
                    "put each row's name in a first column",
                )
            })?;
        let has_no_number = |&column: &usize| {
            table
                .body()
                .filter_map(|(_, cells)| cells.get(column))
                .all(|cell| numbers::is_blank(cell) || is_text(cell))
        };
        table.remarks = with_text.into_iter().filter(has_no_number).collect();
        if let Some((_, twice)) = table
            .columns()
            .find(|(index, name)| names[..*index].contains(name))
        {
            return Err(refuse(
                format!(
                    ":{}: the column {twice} stands twice",
                    table.records[header].0
                ),
                "remove one",
            ));
        }
        if let Some((line, _)) = table.data().find(|(_, cells)| {
            cells
                .iter()
                .skip(names.len())
                .any(|cell| !cell.trim().is_empty())
        }) {
            return Err(refuse(
                format!(":{line}: this row has more cells than the header"),
                "put a cell that holds the separator in double quotes",
            ));
        }
        table.decimal = table.decimal_mark().map_err(|(line, problem)| {
            refuse(format!(":{line}: {problem}"), "write numbers as in 1234.5")
        })?;
        Ok(table)
    }

    fn body(&self) -> impl Iterator<Item = &(u64, Vec<String>)> {
        self.records[self.header + 1..].iter()
    }

    /// Without empty rows, notes, totals, and the header where it is repeated.
    fn data(&self) -> impl Iterator<Item = &(u64, Vec<String>)> {
        self.body().filter(|(_, cells)| {
            !is_header(cells)
                && !SUMMARIES.contains(&column_name(&self.name_in(cells)).trim_end_matches(':'))
                && self
                    .columns()
                    .any(|(index, _)| cells.get(index).is_some_and(|cell| !cell.trim().is_empty()))
        })
    }

    /// Those that have a heading, other than the names' and the remarks'.
    fn columns(&self) -> impl Iterator<Item = (usize, String)> {
        let headings = self.records[self.header]
            .1
            .iter()
            .map(|cell| column_name(cell))
            .enumerate();
        headings.filter(|(index, name)| {
            *index != self.name_column && !self.remarks.contains(index) && !name.is_empty()
        })
    }

    /// The one that all numbers agree on.
    fn decimal_mark(&self) -> std::result::Result<char, (u64, String)> {
        let columns: Vec<_> = self.columns().collect();
        let (mut marks, mut ambiguous) = (vec!['.', ','], None);
        for (line, cells) in self.data() {
            for (cell, column) in columns
                .iter()
                .filter_map(|(index, name)| Some((cells.get(*index)?, name)))
                .filter(|(cell, _)| !numbers::is_blank(cell))
            {
                marks.retain(|&mark| numbers::parse(cell, mark).is_some());
                if marks.is_empty() {
                    return Err((
                        *line,
                        format!("{cell:?} under {column} is not a number like the others"),
                    ));
                }
                // Between commas, a point is the decimal mark.
                if marks.len() == 2
                    && cell.contains([',', '.'])
                    && (self.delimiter != b',' || cell.contains(','))
                {
                    ambiguous.get_or_insert((
                        *line,
                        format!("the mark in {cell:?} could be for decimals or for thousands"),
                    ));
                }
            }
        }
        ambiguous
            .filter(|_| marks.len() == 2)
            .map_or(Ok(marks[0]), Err)
    }

    fn name_in(&self, cells: &[String]) -> String {
        let name = cells.get(self.name_column).map_or("", |name| name.trim());
        name.strip_prefix('\'')
            .filter(|rest| rest.starts_with(FORMULA))
            .unwrap_or(name)
            .into()
    }

    /// Each row's line and name, and its numbers by column.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (u64, String, Vec<(String, f64)>)> {
        let columns: Vec<_> = self.columns().collect();
        self.data().map(move |(line, cells)| {
            let numbers = columns.iter().filter_map(|(index, name)| {
                Some((
                    name.clone(),
                    numbers::parse(cells.get(*index)?, self.decimal)?,
                ))
            });
            (*line, self.name_in(cells), numbers.collect())
        })
    }

    /// Adds the row if it is new. False where the table has no column for that model.
    pub(crate) fn set(&mut self, name: &str, model: &str, throughput: f64) -> bool {
        let Some((column, _)) = self.columns().find(|(_, heading)| heading == model) else {
            return false;
        };
        let (width, decimal) = (self.records[self.header].1.len(), self.decimal.to_string());
        let number = |value: f64| format!("{value:.1}").replace('.', &decimal);
        let known = self
            .body()
            .position(|(_, cells)| self.name_in(cells) == name.trim());
        if known.is_none() {
            let mut cells = vec![String::new(); width];
            self.columns()
                .for_each(|(index, _)| cells[index] = number(0.0));
            cells[self.name_column] =
                format!("{}{name}", if name.starts_with(FORMULA) { "'" } else { "" });
            self.records.push((0, cells));
        }
        let row = known.map_or(self.records.len() - 1, |index| self.header + 1 + index);
        let cells = &mut self.records[row].1;
        cells.resize(width.max(cells.len()), String::new());
        cells[column] = number(throughput);
        true
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(self.delimiter)
            .flexible(true)
            .from_writer(Vec::new());
        self.records
            .iter()
            .for_each(|(_, cells)| drop(writer.write_record(cells)));
        writer.into_inner().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Table> {
        Table::parse(Path::new("t.csv"), text)
    }

    #[test]
    fn a_spreadsheets_table_reads_like_a_clean_one() {
        let expected = [(
            "a, b".to_owned(),
            vec![("resnet50".to_owned(), 1234.5), ("gnmt".to_owned(), 7.0)],
        )];
        for text in [
            ",resnet50,gnmt\n\"a, b\",1234.5,7.0",
            "sep=;\nResults, December;;\n;;\n;ResNet50 ; gnmt\n\na, b;1.234,5;7\n;;\nmeasured at night",
            "\tname\tresnet50\tgnmt\t\n\ta, b\t1,234.50\t7\t",
            ",resnet50,gnmt\n\"a, b\",1234.5,7\nTotal,=SUM(B2:B2),7",
            ",resnet50,remarks,gnmt\n\"a, b\",1234.5,run twice,7",
            "resnet50,name_gpu,gnmt,ssd\n\"1234,5\",\"a, b\",7,N/A",
        ] {
            assert_eq!(
                Vec::from_iter(
                    parse(text)
                        .unwrap()
                        .rows()
                        .map(|(_, name, numbers)| (name, numbers))
                ),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (text, words) in [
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
            assert!(parse(text).err().unwrap().message.contains(words), "{text}");
        }
    }

    #[test]
    fn a_new_row_is_text_and_leaves_the_rest_as_it_was() {
        let mut table = parse("My runs\n;resnet50;ssd\nold;1,5;2").unwrap();
        assert!(
            table.set("=cmd;x", "resnet50", 9.0)
                && table.set("=cmd;x", "ssd", 8.0)
                && !table.set("=cmd;x", "decoder", 1.0)
        );
        assert_eq!(
            String::from_utf8(table.to_bytes()).unwrap(),
            "My runs\n;resnet50;ssd\nold;1,5;2\n\"'=cmd;x\";9,0;8,0\n"
        );
    }

    #[test]
    fn property_a_new_row_leaves_the_others_numbers_as_they_were() {
        torchup_mutate::check(
            &[
                ",ssd,resnet50\na,1.5,2.0\n\"b, c\",0,7e3\n",
                "Title\nname_gpu;watt;resnet50\na;300;1.234,5\n",
            ],
            |bytes| {
                let Ok(mut table) = parse(&String::from_utf8_lossy(bytes)) else {
                    return;
                };
                let numbers = |table: &Table| {
                    Vec::from_iter(table.rows().map(|(_, name, numbers)| (name, numbers)))
                };
                let before = numbers(&table);
                assert!(
                    before
                        .iter()
                        .flat_map(|(_, numbers)| numbers)
                        .all(|(_, number)| number.is_finite())
                );
                if table.set("a new row", "resnet50", 12.5) {
                    assert_eq!(numbers(&table)[..before.len()], before);
                    assert!(table.to_bytes().ends_with(b"\n"));
                }
            },
        );
    }
}
