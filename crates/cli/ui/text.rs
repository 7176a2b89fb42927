//! Text as a terminal should get it.

use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};

/// Removes escapes and control characters: a file name or a tool's output must not drive the terminal.
pub(super) fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).replace(char::is_control, " ")
}

/// Returns a time such as "4.2s" or "1m05s".
pub(super) fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    if whole >= 60 {
        format!("{}m{:02}s", whole / 60, whole % 60)
    } else {
        format!("{seconds:.1}s")
    }
}

/// Wraps `text` to `width` columns, and indents each line but the first.
pub(super) fn wrap(text: &str, width: usize, indent: usize) -> String {
    const MIN_COLUMNS: usize = 20;
    let options = Options::new(width.saturating_sub(indent).max(MIN_COLUMNS))
        .break_words(false)
        .word_separator(WordSeparator::Custom(split_words))
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).join(&format!("\n{}", " ".repeat(indent)))
}

/// A command in backticks counts as one word, so that it can be copied whole.
fn split_words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    for (index, character) in line.char_indices() {
        if character == '`' {
            is_quoted = !is_quoted;
        } else if character == ' ' && !is_quoted {
            words.push(Word::from(&line[start..=index]));
            start = index + 1;
        }
    }
    if start < line.len() {
        words.push(Word::from(&line[start..]));
    }
    Box::new(words.into_iter())
}

/// Cuts letters out of the middle of a name that is too long, since names differ at both ends.
pub(super) fn shorten(name: &str, columns: usize) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= columns {
        return name.into();
    }
    let head_length = columns / 3;
    let tail_length = columns.saturating_sub(head_length + 1);
    let head: String = letters[..head_length].iter().collect();
    let tail: String = letters[letters.len() - tail_length..].iter().collect();
    format!("{head}…{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_in_backticks_is_not_wrapped() {
        assert_eq!(
            wrap(
                "to repair it, run `torchup up --venv a --deep` again",
                24,
                2
            ),
            "to repair it, run\n  `torchup up --venv a --deep`\n  again"
        );
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        assert_eq!(shorten("abcdefghijklmnop", 12), "abcd…jklmnop");
        assert_eq!(shorten("abc", 12), "abc");
    }
}
