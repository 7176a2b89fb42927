//! Puts results side by side, with ratios to a baseline.

mod charts;
mod comparison;
mod differences;
mod names;
mod notes;
mod read;
mod row;

pub use charts::{Bar, Chart, format_figure};
pub use comparison::{CompareOptions, Comparison, HourlyPrice};
pub use differences::Difference;
pub use row::ComparisonRow;
