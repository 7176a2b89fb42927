//! Validates and formats the values in a script's `#PBS` and `#SBATCH` lines.

use torchup_base::{Error, ErrorKind, Result};
use torchup_profile::Scheduler;

/// Formats a value as one word of a directive. `label` names the value in the error.
///
/// The scheduler splits a directive at spaces, so anything unusual is quoted. The line is a comment
/// to the shell, and neither of them can escape a newline or a quote, so those are refused.
pub(super) fn quote(label: &str, value: &str) -> Result<String> {
    let needs_escaping = value.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    if value.is_empty() || value.starts_with('-') || needs_escaping {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the {label} {value:?} cannot stand in a scheduler's directive"),
            "use one line without double quotes or backslashes, that does not begin with `-`",
        ));
    }
    let is_plain = value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.@,+/".contains(c));
    if is_plain {
        Ok(value.to_owned())
    } else {
        Ok(format!("\"{value}\""))
    }
}

/// Does what [`quote`] does, for a value that may be unset.
pub(super) fn quote_optional(label: &str, value: Option<&str>) -> Result<Option<String>> {
    match value {
        Some(value) => Ok(Some(quote(label, value)?)),
        None => Ok(None),
    }
}

/// Accepts only the full form `HH:MM:SS`, because `1:30` means minutes to the users of one
/// scheduler and hours to those of the other.
pub(super) fn validate_walltime(walltime: &str) -> Result<()> {
    let fields: Vec<Option<u32>> = walltime.split(':').map(parse_digits).collect();
    match fields[..] {
        [Some(_hours), Some(minutes), Some(seconds)] if minutes < 60 && seconds < 60 => Ok(()),
        _ => Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the walltime {walltime:?} is not hours, minutes and seconds"),
            "write it as in 02:30:00",
        )),
    }
}

/// Parses a number without the leading `+` that `str::parse` would accept.
fn parse_digits(text: &str) -> Option<u32> {
    if text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

/// Spells a size such as `480 gb` as the scheduler does: `480GB` for PBS and `480G` for Slurm.
pub(super) fn format_memory(size: &str, scheduler: Scheduler) -> Result<String> {
    let unit_start = size
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(size.len());
    let (number, unit) = size.split_at(unit_start);
    let unit = unit.trim().to_uppercase();
    let prefix = unit.trim_end_matches('B');
    if number.is_empty() || !matches!(prefix, "M" | "G" | "T") {
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the memory {size:?} is not a size"),
            "write it as in 480GB",
        ));
    }
    match scheduler {
        Scheduler::Pbs => Ok(format!("{number}{prefix}B")),
        Scheduler::Slurm => Ok(format!("{number}{prefix}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walltime_needs_all_three_fields() {
        assert!(validate_walltime("100:59:00").is_ok());
        for walltime in ["1:30", "01:60:00", "+1:00:00", "1:00:00:00", ""] {
            assert!(validate_walltime(walltime).is_err(), "{walltime}");
        }
    }

    #[test]
    fn each_scheduler_gets_its_own_spelling_of_a_size() {
        assert_eq!(format_memory("480 gb", Scheduler::Pbs).unwrap(), "480GB");
        assert_eq!(format_memory("480GB", Scheduler::Slurm).unwrap(), "480G");
        assert!(format_memory("480", Scheduler::Slurm).is_err());
        assert!(format_memory("GB", Scheduler::Slurm).is_err());
    }
}
