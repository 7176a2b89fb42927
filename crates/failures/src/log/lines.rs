//! From bytes to lines, without colour codes and without what launchers and loggers put before each.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// A longer line is taken in pieces, as though it had been wrapped.
const MAX_LINE_BYTES: usize = 4096;
const ESCAPE: u8 = 0x1b;

/// Colours, cursor movements and titles.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*\x07?|\x1b\(?.").expect("valid")
});

/// They matter only inside a wrapped message, where they would split its words.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\[(rank|default)?\d+(,\d+)?\](<std(out|err)>)?:?",
        r"\([\w-]+ pid=\d+[^)]*\)",
        r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?:?",
        r"[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d [\w.-]+ [^\s:]+:",
        r"(ERROR|WARNING|INFO) \d\d-\d\d \d\d:\d\d:\d\d (\[[^\]]*\])?",
        r"[\w.-]+\.[\w.-]+ \d+:",
        r"#\d+ \d+\.\d+",
        r"[\w.-]+ +\|",
        r"\d+: ",
        r"E  ",
    ];
    Regex::new(&format!(r"(?-u)^(\s*({}))+", forms.join("|"))).expect("a valid pattern")
});

#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
    ended: u64,
    is_continued: bool,
}

impl Lines {
    /// `each` gets a line and its number. A carriage return ends a line too, and leaves the number as it is.
    pub(crate) fn split(&mut self, mut bytes: &[u8], mut each: impl FnMut(&[u8], u64)) {
        while !bytes.is_empty() {
            let room = &bytes[..bytes.len().min(MAX_LINE_BYTES - self.unfinished.len())];
            let Some(end) = memchr::memchr2(b'\n', b'\r', room) else {
                self.unfinished.extend_from_slice(room);
                bytes = &bytes[room.len()..];
                if self.unfinished.len() == MAX_LINE_BYTES {
                    // At a space where there is one, so that a quote has whole words.
                    let space = memchr::memrchr(b' ', &self.unfinished)
                        .filter(|&at| at > MAX_LINE_BYTES / 2);
                    let rest = self.unfinished.split_off(space.unwrap_or(MAX_LINE_BYTES));
                    self.flush(&mut each);
                    (self.unfinished, self.is_continued) = (rest, true);
                }
                continue;
            };
            if self.unfinished.is_empty() {
                self.emit(&bytes[..end], &mut each);
            } else {
                self.unfinished.extend_from_slice(&bytes[..end]);
                self.flush(&mut each);
            }
            self.is_continued = false;
            self.ended += u64::from(bytes[end] == b'\n');
            bytes = &bytes[end + 1..];
        }
    }

    pub(crate) fn flush(&mut self, each: &mut impl FnMut(&[u8], u64)) {
        self.emit(&self.unfinished, each);
        self.unfinished.clear();
    }

    fn emit(&self, line: &[u8], each: &mut impl FnMut(&[u8], u64)) {
        let cleaned = memchr::memchr2(ESCAPE, 0, line).map(|_| without_noise(line));
        let line = cleaned.as_deref().unwrap_or(line);
        if !line.is_empty() {
            let start = if self.is_continued {
                0
            } else {
                PREFIX.find(line).map_or(0, |prefix| prefix.end())
            };
            each(&line[start..], self.ended + 1);
        }
    }
}

/// NUL is what is left of UTF-16 that has no byte order mark.
fn without_noise(line: &[u8]) -> Vec<u8> {
    let narrow: Vec<u8> = line.iter().copied().filter(|&byte| byte != 0).collect();
    NOISE
        .replace_all(&narrow, regex::bytes::NoExpand(b""))
        .into_owned()
}
