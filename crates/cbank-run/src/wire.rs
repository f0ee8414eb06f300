//! The words and bytes of the hook's protocol, which also frame what goes into the cache and to a worker.

use std::ffi::OsString;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a hook sends.
pub type Input<'s> = BufReader<&'s UnixStream>;

pub trait Receive: Read {
    fn word(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    /// Memory is taken only as the bytes arrive.
    fn counted(&mut self) -> io::Result<Vec<u8>> {
        let (length, mut bytes) = (self.word()?, Vec::new());
        match self.take(length).read_to_end(&mut bytes)? as u64 == length {
            true => Ok(bytes),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn list(&mut self) -> io::Result<Vec<Vec<u8>>> {
        (0..self.word()?).map(|_| self.counted()).collect()
    }

    /// The bytes of an array of numbers.
    fn numbers<const N: usize, T>(&mut self, read: fn([u8; N]) -> T) -> io::Result<Vec<T>> {
        Ok(self
            .counted()?
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(read)
            .collect())
    }

    /// Each `CUjit_option`, with its value.
    fn jit_options(&mut self) -> io::Result<Vec<(u32, u32)>> {
        let keys = self.numbers(u32::from_ne_bytes)?.into_iter();
        Ok(keys
            .zip(self.numbers(|it| u64::from_ne_bytes(it) as u32)?)
            .collect())
    }

    fn path(&mut self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.counted()?).into())
    }

    fn json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.counted()?)?)
    }
}

impl<R: Read> Receive for R {}

pub trait Transmit: Write {
    fn put_word(&mut self, word: u64) -> io::Result<()> {
        self.write_all(&word.to_ne_bytes())
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put_word(bytes.len() as u64)?;
        self.write_all(bytes)
    }

    fn put_list(&mut self, items: &[Vec<u8>]) -> io::Result<()> {
        self.put_word(items.len() as u64)?;
        items.iter().try_for_each(|it| self.put(it))
    }

    fn put_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.put(&serde_json::to_vec(value)?)
    }
}

impl<W: Write> Transmit for W {}
