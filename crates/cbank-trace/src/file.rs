//! A trace as a file: a signature, the format version, and a record for each event.

use std::io::{self, BufReader, Read, Write};

use cbank_inject::wire::{Wire, encode_record};

use crate::{Error, Event};

const SIGNATURE: &[u8; 12] = b"cbank-trace\0";
const VERSION: u32 = 1;

pub(crate) fn header() -> Vec<u8> {
    [&SIGNATURE[..], &VERSION.to_le_bytes()].concat()
}

pub(crate) fn record(event: &Event) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_record(event, &mut bytes);
    bytes
}

/// Writes a whole trace of these events, and its end mark.
pub fn write(mut out: impl Write, events: impl IntoIterator<Item = Event>) -> io::Result<()> {
    out.write_all(&header())?;
    for event in events.into_iter().chain([Event::End]) {
        out.write_all(&record(&event))?;
    }
    out.flush()
}

/// A trace's events, with one in memory at a time. It stops at the end mark, or after one error.
pub struct Reader<R> {
    source: BufReader<R>,
    record: Vec<u8>,
    offset: u64,
    has_ended: bool,
}

impl<R: Read> Reader<R> {
    /// Checks the signature and the version.
    pub fn new(source: R) -> Result<Self, Error> {
        let mut reader = Self {
            source: BufReader::with_capacity(1 << 16, source),
            record: Vec::new(),
            offset: 0,
            has_ended: false,
        };
        match reader.fill(SIGNATURE.len() as u32) {
            Ok(()) if reader.record == SIGNATURE => {}
            Ok(()) | Err(Error::Cut(_)) => return Err(Error::NotATrace),
            Err(error) => return Err(error),
        }
        match reader.number()? {
            VERSION => Ok(reader),
            other => Err(Error::Version {
                found: other,
                known: VERSION,
            }),
        }
    }

    /// Memory grows with what is really there, so a damaged length cannot exhaust it.
    fn fill(&mut self, length: u32) -> Result<(), Error> {
        self.record.clear();
        let read = (&mut self.source)
            .take(length.into())
            .read_to_end(&mut self.record)?;
        self.offset += read as u64;
        match read == length as usize {
            true => Ok(()),
            false => Err(Error::Cut(self.offset)),
        }
    }

    fn number(&mut self) -> Result<u32, Error> {
        self.fill(4)?;
        Ok(u32::from_le_bytes(self.record.as_chunks().0[0]))
    }

    fn event(&mut self) -> Result<Event, Error> {
        let start = self.offset;
        let length = self.number()?;
        self.fill(length)?;
        let mut rest = &self.record[..];
        let event = Event::take(&mut rest).filter(|_| rest.is_empty());
        event.ok_or(Error::Damaged(start))
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let event = self.event();
        self.has_ended = matches!(event, Ok(Event::End) | Err(_));
        Some(event).filter(|event| !matches!(event, Ok(Event::End)))
    }
}
