//! Numbers as spreadsheets write them.

const NO_VALUE: [&str; 8] = ["", "-", "n/a", "na", "#n/a", "nan", "null", "none"];

pub(super) fn is_blank(cell: &str) -> bool {
    NO_VALUE.contains(&cell.trim().to_lowercase().as_str())
}

/// With `decimal` as the decimal mark. The other mark, a space or an apostrophe may group the thousands.
pub(super) fn parse(cell: &str, decimal: char) -> Option<f64> {
    let cell = cell.trim().trim_matches(['$', '€', '£']).trim();
    let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, ""));
    let groups: Vec<_> = whole
        .split(['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}'])
        .collect();
    let is_grouped_well = groups.len() == 1
        || ((1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    let plain = if fraction.is_empty() {
        groups.concat()
    } else {
        format!("{}.{fraction}", groups.concat())
    };
    plain
        .parse::<f64>()
        .ok()
        .filter(|number| is_grouped_well && number.is_finite() && *number >= 0.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mark_is_read_only_where_it_can_stand() {
        let both = |cell| ['.', ','].map(|decimal| super::parse(cell, decimal));
        assert_eq!(both("6501.0"), [Some(6501.0), None]);
        assert_eq!(both("6.501,5"), [None, Some(6501.5)]);
        assert_eq!(both("6,501"), [Some(6501.0), Some(6.501)]);
        assert_eq!(both("1 234"), [Some(1234.0); 2]);
        assert_eq!(both("3,98E+06"), [None, Some(3.98e6)]);
        assert_eq!(
            [both("inf"), both("-3"), both("12,34,5"), both("")],
            [[None; 2]; 4]
        );
    }
}
