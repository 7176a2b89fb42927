//! Reads numbers as spreadsheets write them.

const BLANK_CELLS: [&str; 8] = ["", "-", "n/a", "na", "#n/a", "nan", "null", "none"];
const CURRENCY_SIGNS: [char; 3] = ['$', '€', '£'];
/// The last two are the no-break space and the narrow no-break space.
const THOUSANDS_SEPARATORS: [char; 7] = ['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}'];

pub(super) const DECIMAL_MARKS: [char; 2] = ['.', ','];

/// Says whether a cell is empty, or has a placeholder such as `N/A`.
pub(super) fn is_blank(cell: &str) -> bool {
    BLANK_CELLS.contains(&cell.trim().to_lowercase().as_str())
}

/// Says whether a cell holds something that is not a number with either decimal mark.
pub(super) fn is_text(cell: &str) -> bool {
    let is_number = DECIMAL_MARKS
        .iter()
        .any(|&mark| parse(cell, mark).is_some());
    !is_number && !is_blank(cell)
}

/// Parses a finite number that is not negative. Its thousands may be separated by the mark that is
/// not `decimal_mark`, by spaces or by apostrophes.
pub(super) fn parse(cell: &str, decimal_mark: char) -> Option<f64> {
    let cell = cell.trim().trim_matches(CURRENCY_SIGNS).trim();
    let (whole, fraction) = cell.split_once(decimal_mark).unwrap_or((cell, ""));
    let groups: Vec<&str> = whole.split(THOUSANDS_SEPARATORS).collect();
    if groups.len() > 1 && !are_groups_of_thousands(&groups) {
        return None;
    }
    let mut plain = groups.concat();
    if !fraction.is_empty() {
        plain.push('.');
        plain.push_str(fraction);
    }
    let number: f64 = plain.parse().ok()?;
    if number.is_finite() && number >= 0.0 {
        Some(number)
    } else {
        None
    }
}

/// Accepts the groups of `1,234,567`, but not those of `12,34` or `0,123`.
fn are_groups_of_thousands(groups: &[&str]) -> bool {
    let Some((first, rest)) = groups.split_first() else {
        return false;
    };
    let first_is_valid = (1..=3).contains(&first.len()) && !first.starts_with('0');
    first_is_valid && rest.iter().all(|group| group.len() == 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses a cell with a decimal point, and then with a decimal comma.
    fn parse_both_ways(cell: &str) -> [Option<f64>; 2] {
        [parse(cell, '.'), parse(cell, ',')]
    }

    #[test]
    fn a_mark_is_read_only_where_it_can_stand() {
        assert_eq!(parse_both_ways("6501.0"), [Some(6501.0), None]);
        assert_eq!(parse_both_ways("6.501,5"), [None, Some(6501.5)]);
        assert_eq!(parse_both_ways("6,501"), [Some(6501.0), Some(6.501)]);
        assert_eq!(parse_both_ways("1 234"), [Some(1234.0), Some(1234.0)]);
        assert_eq!(parse_both_ways("3,98E+06"), [None, Some(3.98e6)]);
        for cell in ["inf", "-3", "12,34,5", ""] {
            assert_eq!(parse_both_ways(cell), [None, None], "{cell}");
        }
    }
}
