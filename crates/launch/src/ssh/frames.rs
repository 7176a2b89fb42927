//! How a message is written to a stream of bytes.
//!
//! A frame is the length of the message, the length of its data, the message as JSON, and then the
//! data. Each length takes four bytes. The data stays outside the JSON because it may be binary.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Files and output travel in pieces of at most this size.
pub(super) const CHUNK_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 8;
/// The longest real message is a list of files. A greater length means that the stream is not ours.
const MAX_FRAME_BYTES: usize = 256 << 20;

pub(super) struct Frame<M> {
    pub(super) message: M,
    pub(super) data: Vec<u8>,
}

pub(super) fn encode(message: &impl Serialize, data: &[u8]) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    let mut bytes = Vec::with_capacity(HEADER_BYTES + json.len() + data.len());
    for part in [json.as_slice(), data] {
        let length = u32::try_from(part.len()).map_err(io::Error::other)?;
        bytes.extend(length.to_be_bytes());
    }
    bytes.extend(json);
    bytes.extend(data);
    Ok(bytes)
}

/// Collects bytes as they arrive, and hands them out as whole frames or whole lines.
#[derive(Default)]
pub(super) struct Decoder {
    bytes: Vec<u8>,
}

impl Decoder {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Returns `None` until a whole line has arrived.
    pub(super) fn next_line(&mut self) -> Option<String> {
        let end = self.bytes.iter().position(|&byte| byte == b'\n')?;
        let line = String::from_utf8_lossy(&self.bytes[..end]).into_owned();
        self.bytes.drain(..=end);
        Some(line)
    }

    /// Returns `None` until a whole frame has arrived.
    pub(super) fn next_frame<M: DeserializeOwned>(&mut self) -> io::Result<Option<Frame<M>>> {
        let Some(&[a, b, c, d, e, f, g, h]) = self.bytes.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let data_start = HEADER_BYTES + u32::from_be_bytes([a, b, c, d]) as usize;
        let end = data_start + u32::from_be_bytes([e, f, g, h]) as usize;
        if end > MAX_FRAME_BYTES {
            return Err(io::Error::other("the other side sent something unexpected"));
        }
        if self.bytes.len() < end {
            return Ok(None);
        }
        let frame = Frame {
            message: serde_json::from_slice(&self.bytes[HEADER_BYTES..data_start])?,
            data: self.bytes[data_start..end].to_vec(),
        };
        self.bytes.drain(..end);
        Ok(Some(frame))
    }

    /// Reads the next frame from `source`. Returns `None` at its end, and keeps any half frame for
    /// a later call, since a file may still be growing.
    pub(super) fn read_frame<M: DeserializeOwned>(
        &mut self,
        source: &mut impl Read,
    ) -> io::Result<Option<Frame<M>>> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            if let Some(frame) = self.next_frame()? {
                return Ok(Some(frame));
            }
            match source.read(&mut chunk)? {
                0 => return Ok(None),
                length => self.push(&chunk[..length]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_returned_only_once_all_of_it_has_arrived() {
        let bytes = encode(&"hello", b"\0\xff\n").unwrap();
        let (last, rest) = bytes.split_last().unwrap();
        let mut decoder = Decoder::default();
        for byte in rest {
            decoder.push(&[*byte]);
            assert!(decoder.next_frame::<String>().unwrap().is_none());
        }
        decoder.push(&[*last]);
        let frame = decoder.next_frame::<String>().unwrap().unwrap();
        assert_eq!(frame.message, "hello");
        assert_eq!(frame.data, b"\0\xff\n");
    }

    #[test]
    fn text_in_place_of_a_frame_is_an_error() {
        let mut decoder = Decoder::default();
        decoder.push(b"Welcome to Ubuntu\n");
        assert!(decoder.next_frame::<String>().is_err());
    }
}
