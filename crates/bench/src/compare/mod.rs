//! Results side by side, with ratios to a baseline.

mod charts;
mod rows;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

pub use charts::{Bar, Chart, figure};
pub use rows::Row;
use serde::Serialize;
use torchup_base::text::some_of;
use torchup_base::{Error, ErrorKind, Result};

use crate::{NOT_LAMBDAS, Precision};

#[derive(Default)]
pub struct Wishes {
    pub baseline: Option<String>,
    /// Dollars an hour, each for the rows whose name holds a text.
    pub prices: Vec<(String, f64)>,
    /// For our records, which hold several.
    pub precision: Option<Precision>,
    /// Empty for all models.
    pub only: Vec<String>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub rows: Vec<Row>,
    pub baseline: String,
    /// Between the environments of our records.
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Difference {
    pub key: String,
    /// One for each record, in order. `None` where it lacks the key.
    pub values: Vec<Option<String>>,
}

impl Comparison {
    pub fn of(files: &[PathBuf], wishes: &Wishes) -> Result<Self> {
        let precision = wishes
            .precision
            .or(files.iter().find_map(|file| rows::precision_of(file)))
            .unwrap_or(Precision::Fp16);
        let read = files
            .iter()
            .map(|file| rows::read(file, precision, wishes.precision.is_some()));
        let mut rows: Vec<Row> = read
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        let known: BTreeSet<_> = rows
            .iter()
            .flat_map(|row| row.results.keys().cloned())
            .collect();
        if known.is_empty() {
            return Err(Error::bad_input(
                ErrorKind::BadTable,
                format!(
                    "there are no results in {}",
                    some_of(files.iter().map(|file| file.display()), 3, ", ")
                ),
                "check --precision, and that the runs passed",
            ));
        }
        if let Some(unknown) = wishes.only.iter().find(|model| !known.contains(*model)) {
            return Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!("no row has a result for `{unknown}`"),
                format!("they have {}", some_of(&known, 20, ", ")),
            ));
        }
        rows.iter_mut().for_each(|row| {
            row.results
                .retain(|model, _| wishes.only.is_empty() || wishes.only.contains(model))
        });
        tell_apart(&mut rows);

        let baseline = match &wishes.baseline {
            Some(text) => only_one(&rows, text)?,
            None => rows
                .iter()
                .position(|row| !row.results.is_empty())
                .unwrap_or(0),
        };
        let (reference, is_of_sizes) = (
            rows[baseline].results.clone(),
            rows[baseline].is_batch_sizes,
        );
        for row in rows
            .iter_mut()
            .filter(|row| row.is_batch_sizes == is_of_sizes)
        {
            row.ratios = row
                .results
                .iter()
                .filter_map(|(model, value)| Some((model.clone(), value / reference.get(model)?)))
                .collect();
        }
        for (text, dollars) in &wishes.prices {
            for index in named(&rows, text)? {
                let speeds = rows[index]
                    .results
                    .iter()
                    .filter(|_| !rows[index].is_batch_sizes);
                rows[index].per_dollar = speeds
                    .map(|(model, value)| (model.clone(), value / dollars))
                    .collect();
            }
        }
        Ok(Self {
            baseline: rows[baseline].name.clone(),
            differences: differences(&rows),
            notes: notes(&rows),
            rows,
        })
    }

    /// The rows that [`Self::differences`] is about.
    pub fn records(&self) -> Vec<&str> {
        self.rows
            .iter()
            .filter(|row| !row.environment.is_empty())
            .map(|row| row.name.as_str())
            .collect()
    }
}

/// Rows of one name get their precision, else their file, else a number.
fn tell_apart(rows: &mut [Row]) {
    let labels: [fn(&Row) -> String; 2] = [
        |row| {
            if row.is_batch_sizes {
                "batch size"
            } else {
                row.precision.map_or("", Precision::as_str)
            }
            .into()
        },
        |row| {
            std::path::Path::new(&row.file)
                .file_stem()
                .unwrap_or_default()
                .display()
                .to_string()
        },
    ];
    for label in labels {
        let mut seen: HashMap<String, BTreeSet<String>> = HashMap::new();
        rows.iter().for_each(|row| {
            seen.entry(row.name.clone())
                .or_default()
                .extend([label(row)])
        });
        for row in rows
            .iter_mut()
            .filter(|row| seen[&row.name].len() > 1 && !label(row).is_empty())
        {
            row.name = format!("{} ({})", row.name, label(row));
        }
    }
    let mut counts: HashMap<String, usize> = HashMap::new();
    for row in rows {
        let count = counts
            .entry(row.name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if *count > 1 {
            row.name = format!("{} ({count})", row.name);
        }
    }
}

/// The row of that very name, else all that hold the text.
fn named(rows: &[Row], text: &str) -> Result<Vec<usize>> {
    let all = |is_it: &dyn Fn(&str) -> bool| {
        Some(Vec::from_iter(
            (0..rows.len()).filter(|&index| is_it(&rows[index].name)),
        ))
        .filter(|found| !found.is_empty())
    };
    all(&|name| name == text)
        .or_else(|| all(&|name| name.to_lowercase().contains(&text.to_lowercase())))
        .ok_or_else(|| {
            Error::bad_input(
                ErrorKind::BadArguments,
                format!("no row's name holds `{text}`"),
                format!(
                    "the rows are {}",
                    some_of(rows.iter().map(|row| &row.name), 5, ", ")
                ),
            )
        })
}

fn only_one(rows: &[Row], text: &str) -> Result<usize> {
    match named(rows, text)?[..] {
        [only] => Ok(only),
        ref several => {
            let names = some_of(several.iter().map(|&index| &rows[index].name), 4, ", ");
            Err(Error::bad_input(
                ErrorKind::BadArguments,
                format!(
                    "{} rows hold `{text}`, and the baseline must be one",
                    several.len()
                ),
                format!("choose among {names}"),
            ))
        }
    }
}

fn differences(rows: &[Row]) -> Vec<Difference> {
    let environments: Vec<_> = rows
        .iter()
        .map(|row| &row.environment)
        .filter(|environment| !environment.is_empty())
        .collect();
    let keys: BTreeSet<_> = environments
        .iter()
        .flat_map(|environment| environment.keys())
        .collect();
    let all = keys.into_iter().map(|key| Difference {
        key: key.clone(),
        values: environments
            .iter()
            .map(|environment| environment.get(key).cloned())
            .collect(),
    });
    // A model that only one of them ran is no difference of the environment.
    let differs = |one: &Difference| {
        one.values.iter().any(|value| *value != one.values[0])
            && !(one.key.starts_with("batch_size.") && one.values.contains(&None))
    };
    all.filter(differs).collect()
}

fn notes(rows: &[Row]) -> Vec<String> {
    let trains =
        |row: &&Row| !row.is_torchups || row.precision.is_some() || row.name.ends_with("_v2");
    let makers: BTreeSet<_> = rows
        .iter()
        .filter(trains)
        .map(|row| row.is_torchups)
        .collect();
    let precisions: BTreeSet<_> = rows
        .iter()
        .filter_map(|row| row.precision)
        .map(Precision::as_str)
        .collect();
    let precisions = match precisions.len() {
        0 => None,
        1 => Some(format!("The precision is {}.", some_of(precisions, 1, ""))),
        _ => Some(format!(
            "These rows differ in precision: {}.",
            some_of(precisions, 3, ", ")
        )),
    };
    let tiny = rows
        .iter()
        .any(|row| row.is_torchups && row.name.contains("_tiny_v2"));
    let tiny = tiny.then(|| {
        "Rows with `tiny` in their name ran small stand-ins for the models, and compare only with each other.".into()
    });
    [
        (makers.len() > 1).then(|| NOT_LAMBDAS.into()),
        tiny,
        precisions,
    ]
    .into_iter()
    .flatten()
    .collect()
}
