//! Finds the inline metadata of a script (PEP 723), which is TOML inside comments.

use std::ops::Range;

use torchup_base::Result;

use crate::file::File;

const OPENING: &str = "# /// script";
const CLOSING: &str = "# ///";

/// Returns the lines between the block's first and last, which count from 0.
pub(crate) fn block_lines(file: &File) -> Result<Range<usize>> {
    let lines: Vec<&str> = file.text.lines().map(str::trim_end).collect();
    let Some(opening) = lines.iter().position(|&line| line == OPENING) else {
        return Err(file.error(
            1,
            format!("expected a script with a `{OPENING}` block that lists its dependencies"),
            "add one with `uv add --script`, or name the project's folder or its requirements file",
        ));
    };
    let mut closing = None;
    for (index, &line) in lines.iter().enumerate().skip(opening + 1) {
        if line != "#" && !line.starts_with("# ") {
            break;
        }
        if line == CLOSING {
            closing = Some(index);
        }
    }
    match closing {
        Some(closing) => Ok(opening + 1..closing),
        None => Err(file.error(
            opening + 1,
            format!("this block is not closed: expected `{CLOSING}`"),
            "begin each of its lines with `# `, and end it with that line",
        )),
    }
}

/// Returns the lines of the block without their comment signs.
pub(crate) fn uncommented(file: &File, block: Range<usize>) -> String {
    let mut text = String::new();
    for line in file.text.lines().take(block.end).skip(block.start) {
        text += line.get(2..).unwrap_or("");
        text.push('\n');
    }
    text
}

/// Returns the block as a TOML file in which every line keeps its number.
pub(crate) fn metadata(file: &File) -> Result<File> {
    let block = block_lines(file)?;
    Ok(File {
        text: "\n".repeat(block.start) + &uncommented(file, block),
        ..file.clone()
    })
}
