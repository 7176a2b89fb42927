//! Walks Python's marshal format without building anything, to tell a whole code object from a
//! cut or garbled one.

/// The format is private to CPython. For later versions, only the first byte is judged.
const NEWEST_KNOWN_MINOR: u64 = 14;
/// This is CPython's own limit on nesting.
const MAX_DEPTH: usize = 2000;
/// A type code has this bit if later objects may refer to the object.
const REFERENCE_FLAG: u8 = 0x80;

pub(super) fn is_one_code_object(bytes: &[u8], minor: u64) -> bool {
    if bytes.first().map(|code| code & !REFERENCE_FLAG) != Some(b'c') {
        return false;
    }
    if minor > NEWEST_KNOWN_MINOR {
        return true;
    }
    let mut reader = Reader {
        rest: bytes,
        minor,
        references: 0,
    };
    reader.object(0).is_some() && reader.rest.is_empty()
}

/// Each method returns `None` if the bytes end early or make no sense.
struct Reader<'a> {
    rest: &'a [u8],
    minor: u64,
    /// How many objects can be referred to so far.
    references: usize,
}

impl Reader<'_> {
    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest = self.rest.get(bytes..)?;
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn int(&mut self) -> Option<i32> {
        let bytes = self.rest.split_off(..4)?;
        Some(i32::from_le_bytes(bytes.try_into().ok()?))
    }

    fn length(&mut self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    fn objects(&mut self, count: usize, depth: usize) -> Option<()> {
        for _ in 0..count {
            self.object(depth + 1)?;
        }
        Some(())
    }

    fn object(&mut self, depth: usize) -> Option<()> {
        if depth >= MAX_DEPTH {
            return None;
        }
        let code = self.byte()?;
        if code & REFERENCE_FLAG != 0 {
            self.references += 1;
        }
        match code & !REFERENCE_FLAG {
            // None, False, True, StopIteration and Ellipsis have no contents.
            b'N' | b'F' | b'T' | b'S' | b'.' => Some(()),
            // An int, a float and a complex number have fixed sizes.
            b'i' => self.skip(4),
            b'g' => self.skip(8),
            b'y' => self.skip(16),
            // A long integer has two bytes for each digit, and its count carries the sign.
            b'l' => {
                let digits = self.int()?.unsigned_abs() as usize;
                self.skip(2 * digits)
            }
            // A reference must point at an earlier object.
            b'r' => {
                if self.length()? < self.references {
                    Some(())
                } else {
                    None
                }
            }
            // Bytes and strings give their length in four bytes, or short ones in one.
            b's' | b't' | b'u' | b'a' | b'A' => {
                let bytes = self.length()?;
                self.skip(bytes)
            }
            b'z' | b'Z' => {
                let bytes = self.byte()?;
                self.skip(bytes.into())
            }
            // Tuples, lists and sets give their count in four bytes, or short tuples in one.
            b'(' | b'[' | b'<' | b'>' => {
                let items = self.length()?;
                self.objects(items, depth)
            }
            b')' => {
                let items = self.byte()?;
                self.objects(items.into(), depth)
            }
            // A slice has a start, a stop and a step.
            b':' => self.objects(3, depth),
            b'c' => self.code_object(depth),
            _ => None,
        }
    }

    /// A code object has some integers, eight objects, the number of its first line, and a table
    /// of lines. From Python 3.11 on, it has one integer fewer, and a table of exceptions too.
    fn code_object(&mut self, depth: usize) -> Option<()> {
        let integers = if self.minor >= 11 { 5 } else { 6 };
        let tables = if self.minor >= 11 { 2 } else { 1 };
        self.skip(4 * integers)?;
        self.objects(8, depth)?;
        self.skip(4)?;
        self.objects(tables, depth)
    }
}
