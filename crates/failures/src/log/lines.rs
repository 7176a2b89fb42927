//! Cuts bytes into lines, and removes colour codes and what launchers and loggers put before each.

use std::sync::LazyLock;

use memchr::{memchr2, memrchr};
use regex::bytes::{NoExpand, Regex};

/// A longer line is taken in pieces, as though it had been wrapped.
const MAX_LINE_BYTES: usize = 4096;
const ESCAPE: u8 = 0x1b;
const NUL: u8 = 0;

/// This matches a terminal's codes for colours, cursor movements and titles.
static TERMINAL_CODE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*\x07?|\x1b\(?.")
        .expect("the pattern is valid")
});

/// This matches the prefixes of a line. They matter only inside a wrapped message, where they
/// would split its words.
static PREFIXES: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // torchrun and mpirun write `[rank3]:` and `[1,0]<stderr>:`.
        r"\[(rank|default)?\d+(,\d+)?\](<std(out|err)>)?:?",
        // Ray and vLLM write `(Worker pid=9)`.
        r"\([\w-]+ pid=\d+[^)]*\)",
        // Many loggers write a time, with or without a date.
        r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?:?",
        // syslog writes `Dec 25 09:30:00 node1 train[7]:`.
        r"[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d [\w.-]+ [^\s:]+:",
        // vLLM writes `ERROR 12-25 09:30:00 [core.py:1]`.
        r"(ERROR|WARNING|INFO) \d\d-\d\d \d\d:\d\d:\d\d (\[[^\]]*\])?",
        // mpiexec writes a node and a rank, as in `node1.example.org 3:`.
        r"[\w.-]+\.[\w.-]+ \d+:",
        // `docker build` writes a step and a time, as in `#8 12.34`.
        r"#\d+ \d+\.\d+",
        // `docker compose` writes `trainer-1  |`.
        r"[\w.-]+ +\|",
        // `srun --label` writes `3: `.
        r"\d+: ",
        // pytest writes this before each line of an exception.
        r"E  ",
    ];
    Regex::new(&format!(r"(?-u)^(\s*({}))+", forms.join("|"))).expect("the pattern is valid")
});

#[derive(Default)]
pub(crate) struct LineSplitter {
    /// This is the start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    newlines_seen: u64,
    /// The next piece continues a line that was too long, so it has no prefix.
    is_continuation: bool,
}

impl LineSplitter {
    /// Calls `on_line` with each line that `bytes` completes, and with its number. A carriage
    /// return ends a line too, but does not advance the number.
    pub(crate) fn split(&mut self, mut bytes: &[u8], mut on_line: impl FnMut(&[u8], u64)) {
        while !bytes.is_empty() {
            let room = MAX_LINE_BYTES - self.unfinished.len();
            let piece = &bytes[..bytes.len().min(room)];
            match memchr2(b'\n', b'\r', piece) {
                Some(end) => {
                    self.end_line(&piece[..end], &mut on_line);
                    if piece[end] == b'\n' {
                        self.newlines_seen += 1;
                    }
                    bytes = &bytes[end + 1..];
                }
                None => {
                    self.unfinished.extend_from_slice(piece);
                    if self.unfinished.len() == MAX_LINE_BYTES {
                        self.wrap_long_line(&mut on_line);
                    }
                    bytes = &bytes[piece.len()..];
                }
            }
        }
    }

    /// Calls `on_line` with the unfinished line, if there is one.
    pub(crate) fn flush(&mut self, on_line: &mut impl FnMut(&[u8], u64)) {
        self.emit(&self.unfinished, on_line);
        self.unfinished.clear();
    }

    fn end_line(&mut self, last_part: &[u8], on_line: &mut impl FnMut(&[u8], u64)) {
        if self.unfinished.is_empty() {
            // Most lines arrive whole, and need not be copied.
            self.emit(last_part, on_line);
        } else {
            self.unfinished.extend_from_slice(last_part);
            self.flush(on_line);
        }
        self.is_continuation = false;
    }

    /// Cuts the line at a space if one is in its second half, so that a quote has whole words.
    fn wrap_long_line(&mut self, on_line: &mut impl FnMut(&[u8], u64)) {
        let cut = match memrchr(b' ', &self.unfinished) {
            Some(space) if space > MAX_LINE_BYTES / 2 => space,
            _ => MAX_LINE_BYTES,
        };
        let rest = self.unfinished.split_off(cut);
        self.flush(on_line);
        self.unfinished = rest;
        self.is_continuation = true;
    }

    fn emit(&self, line: &[u8], on_line: &mut impl FnMut(&[u8], u64)) {
        if memchr2(ESCAPE, NUL, line).is_some() {
            self.emit_without_prefixes(&without_noise(line), on_line);
        } else {
            self.emit_without_prefixes(line, on_line);
        }
    }

    fn emit_without_prefixes(&self, mut line: &[u8], on_line: &mut impl FnMut(&[u8], u64)) {
        if line.is_empty() {
            return;
        }
        if !self.is_continuation
            && let Some(prefixes) = PREFIXES.find(line)
        {
            line = &line[prefixes.end()..];
        }
        on_line(line, self.newlines_seen + 1);
    }
}

/// Removes terminal codes and NULs. NULs are what is left of UTF-16 that has no byte order mark.
fn without_noise(line: &[u8]) -> Vec<u8> {
    let without_nuls: Vec<u8> = line.iter().copied().filter(|&byte| byte != NUL).collect();
    TERMINAL_CODE
        .replace_all(&without_nuls, NoExpand(b""))
        .into_owned()
}
