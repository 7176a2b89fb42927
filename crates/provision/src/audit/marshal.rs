//! Walks Python's marshal format without building anything, to tell a whole code object from a cut or garbled one.

/// The format is private to CPython. For versions after this, only the first byte is judged.
const NEWEST_KNOWN_MINOR: u64 = 14;
/// CPython's own limit.
const MAX_DEPTH: usize = 2000;
const REFERENCE_FLAG: u8 = 0x80;

pub(super) fn is_one_code_object(bytes: &[u8], minor: u64) -> bool {
    let mut reader = Reader {
        rest: bytes,
        minor,
        references: 0,
    };
    let starts_as_code = bytes
        .first()
        .is_some_and(|kind| kind & !REFERENCE_FLAG == b'c');
    starts_as_code
        && (minor > NEWEST_KNOWN_MINOR || (reader.object(0).is_some() && reader.rest.is_empty()))
}

struct Reader<'a> {
    rest: &'a [u8],
    minor: u64,
    references: usize,
}

impl Reader<'_> {
    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest.split_off(..bytes).map(drop)
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn int(&mut self) -> Option<i32> {
        Some(i32::from_le_bytes(
            self.rest.split_off(..4)?.try_into().ok()?,
        ))
    }

    fn length(&mut self, is_short: bool) -> Option<usize> {
        if is_short {
            self.byte().map(Into::into)
        } else {
            self.int()?.try_into().ok()
        }
    }

    fn objects(&mut self, number: usize, depth: usize) -> Option<()> {
        (0..number).try_for_each(|_| self.object(depth + 1))
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        let code = self.byte().filter(|_| depth < MAX_DEPTH)?;
        self.references += usize::from(code & REFERENCE_FLAG != 0);
        match code & !REFERENCE_FLAG {
            b'N' | b'F' | b'T' | b'S' | b'.' => Some(()),
            b'i' => self.skip(4),
            b'g' => self.skip(8),
            b'y' => self.skip(16),
            b'l' => self
                .int()
                .and_then(|digits| self.skip(2 * digits.unsigned_abs() as usize)),
            b'r' => self
                .length(false)
                .filter(|&index| index < self.references)
                .map(drop),
            kind @ (b's' | b't' | b'u' | b'a' | b'A' | b'z' | b'Z') => self
                .length(matches!(kind, b'z' | b'Z'))
                .and_then(|bytes| self.skip(bytes)),
            kind @ (b'(' | b')' | b'[' | b'<' | b'>') => self
                .length(kind == b')')
                .and_then(|items| self.objects(items, depth)),
            b':' => self.objects(3, depth),
            b'c' => {
                // Some integers, eight objects, the first line's number, then the line table and, from 3.11, the exception table.
                let (integers, tables) = if self.minor >= 11 { (5, 2) } else { (6, 1) };
                self.skip(4 * integers)?;
                self.objects(8, depth)?;
                self.skip(4)?;
                self.objects(tables, depth)
            }
            _ => None,
        }
    }
}
