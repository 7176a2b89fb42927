//! The latest lines of a log, as written and squeezed.
//!
//! Squeezed text has no white space and only ASCII. There a message reads the same whether it was wrapped between
//! words, inside a word, or into a box.

use std::ops::Range;

const MAX_QUOTE_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct Window {
    pub(super) squeezed: Vec<u8>,
    written: Vec<u8>,
    lines: Vec<Line>,
}

struct Line {
    number: u64,
    squeezed_start: usize,
    written_start: usize,
}

fn is_kept(byte: u8) -> bool {
    byte.is_ascii_graphic()
}

impl Window {
    pub(super) fn push(&mut self, line: &[u8], number: u64) {
        let start = self.squeezed.len();
        self.squeezed.resize(start + line.len(), 0);
        let (room, mut kept) = (&mut self.squeezed[start..], 0);
        // Without a branch, which spaces would make unpredictable.
        for &byte in line {
            room[kept] = byte;
            kept += usize::from(is_kept(byte));
        }
        self.squeezed.truncate(start + kept);
        if kept > 0 {
            self.lines.push(Line {
                number,
                squeezed_start: start,
                written_start: self.written.len(),
            });
            self.written.extend_from_slice(line.trim_ascii());
            self.written.push(b'\n');
        }
    }

    pub(super) fn written_bytes(&self) -> usize {
        self.written.len()
    }

    /// Drops the lines that end before `position`, and says by how much the positions have moved.
    pub(super) fn forget_before(&mut self, position: usize) -> usize {
        let index = self.line_at(position);
        let Some(&Line {
            squeezed_start,
            written_start,
            ..
        }) = self.lines.get(index)
        else {
            return 0;
        };
        self.lines.drain(..index);
        self.squeezed.drain(..squeezed_start);
        self.written.drain(..written_start);
        for line in &mut self.lines {
            line.squeezed_start -= squeezed_start;
            line.written_start -= written_start;
        }
        squeezed_start
    }

    fn line_at(&self, position: usize) -> usize {
        self.lines
            .partition_point(|line| line.squeezed_start <= position)
            .saturating_sub(1)
    }

    pub(super) fn number_at(&self, position: usize) -> u64 {
        self.lines[self.line_at(position)].number
    }

    /// The whole lines that `span` touches.
    pub(super) fn squeezed_lines(&self, span: &Range<usize>) -> &[u8] {
        let end = self
            .lines
            .get(self.line_at(span.end - 1) + 1)
            .map(|next| next.squeezed_start);
        &self.squeezed[self.lines[self.line_at(span.start)].squeezed_start
            ..end.unwrap_or(self.squeezed.len())]
    }

    pub(super) fn written_lines(&self, span: &Range<usize>) -> &[u8] {
        let end = self
            .lines
            .get(self.line_at(span.end - 1) + 1)
            .map(|next| next.written_start);
        &self.written[self.lines[self.line_at(span.start)].written_start
            ..end.unwrap_or(self.written.len()) - 1]
    }

    /// Those lines as one; of a long one, the part around `span`.
    pub(super) fn quote(&self, span: &Range<usize>) -> String {
        let text = self.written_lines(span);
        let before = span.start - self.lines[self.line_at(span.start)].squeezed_start;
        let at = text
            .iter()
            .enumerate()
            .filter(|&(_, &byte)| is_kept(byte))
            .nth(before)
            .map_or(0, |(at, _)| at);
        // Credentials are masked before the cut, which could part them from their address.
        let [head, tail] = [&text[..at], &text[at..]]
            .map(|part| torchup_base::redact(&String::from_utf8_lossy(part)));
        let room = MAX_QUOTE_BYTES
            .saturating_sub(tail.len())
            .max(MAX_QUOTE_BYTES / 3);
        let start = (head.len().saturating_sub(room)..)
            .find(|&at| head.is_char_boundary(at))
            .unwrap_or_default();
        let end = (0..=MAX_QUOTE_BYTES - (head.len() - start))
            .rfind(|&at| tail.is_char_boundary(at))
            .unwrap_or_default();
        let cut = |is_cut| if is_cut { "..." } else { "" };
        let quote = format!(
            "{}{}{}{}",
            cut(start > 0),
            &head[start..],
            &tail[..end],
            cut(end < tail.len())
        );
        quote.replace(char::is_control, " ")
    }
}
