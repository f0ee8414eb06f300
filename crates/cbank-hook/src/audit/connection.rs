//! One exchange with cbank. Each step is `None` on any failure, and the program's call then goes on unchanged.

use core::sync::atomic::Ordering::Relaxed;

use super::environment::{self, PATH_BYTES, PATIENCE_SECONDS};
use super::objects::LinkMap;
use super::system::{self, CLOSE_ON_EXEC, Descriptor, NON_BLOCKING, Number, PAGE_BYTES, Pages};
use crate::protocol::YES;

const WOULD_BLOCK: usize = 11;

pub struct Connection(Descriptor);

/// `struct sockaddr_un`.
#[repr(C)]
struct Address(u16, [u8; PATH_BYTES]);

impl Connection {
    /// Connects, and says what the exchange is about.
    pub fn open(subject: u64) -> Option<Self> {
        const UNIX: u16 = 1;
        const STREAM: usize = 1;
        const SOCKET_LEVEL: usize = 1;
        const PEER_CREDENTIALS: usize = 17;
        (PATIENCE_SECONDS.load(Relaxed) > 0).then_some(())?;
        let address = Address(UNIX, environment::socket()?);
        let (mut peer, mut length) = ([0u32; 3], 12u32);
        // SAFETY: each pointer is to a local of the size that goes with it.
        let socket = unsafe {
            let kind = STREAM | CLOSE_ON_EXEC | NON_BLOCKING;
            let socket = Descriptor(system::call(Number::Socket, [UNIX.into(), kind]).ok()?);
            let to = [socket.0, &raw const address as usize, size_of::<Address>()];
            system::call(Number::Connect, to).ok()?;
            let (peer, length) = (&raw mut peer as usize, &raw mut length as usize);
            let query = [socket.0, SOCKET_LEVEL, PEER_CREDENTIALS, peer, length];
            system::call(Number::Getsockopt, query).ok()?;
            socket
        };
        // A process may outlive cbank, and another user may then take the socket's name.
        (peer[1] as usize == system::identity(Number::Geteuid)).then_some(())?;
        let connection = Self(socket);
        connection.put_word(subject)?;
        Some(connection)
    }

    pub fn put_word(&self, word: u64) -> Option<()> {
        self.send(&word.to_ne_bytes())
    }

    pub fn put(&self, bytes: &[u8]) -> Option<()> {
        self.put_word(bytes.len() as u64)?;
        self.send(bytes)
    }

    /// Sends an object's path, or no bytes for none.
    pub fn put_path(&self, object: Option<&LinkMap>) -> Option<()> {
        match object {
            Some(program) if program.is_program() => {
                let (link, path) = (program.path().as_ptr() as usize, Pages::new(PAGE_BYTES)?);
                // SAFETY: the kernel writes no more than the buffer's length.
                let length =
                    unsafe { system::call(Number::Readlink, [link, path.address, PAGE_BYTES]) };
                self.put(path.bytes().get(..length.ok()?)?)
            }
            Some(library) => self.put(library.path().to_bytes()),
            None => self.put(&[]),
        }
    }

    pub fn word(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.receive(&mut bytes)?;
        Some(u64::from_ne_bytes(bytes))
    }

    pub fn is_wanted(&self) -> Option<()> {
        (self.word()? == YES).then_some(())
    }

    fn send(&self, bytes: &[u8]) -> Option<()> {
        const NO_SIGNAL: usize = 0x4000;
        const CAN_WRITE: u16 = 4;
        // SAFETY: the kernel only reads the rest of the slice.
        self.transfer(bytes.len(), CAN_WRITE, |done| unsafe {
            let (start, length) = (bytes.as_ptr() as usize + done, bytes.len() - done);
            system::call(Number::Sendto, [self.0.0, start, length, NO_SIGNAL])
        })
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Option<()> {
        const CAN_READ: u16 = 1;
        let (start, length) = (buffer.as_mut_ptr() as usize, buffer.len());
        // SAFETY: the kernel writes no more than the rest of the slice.
        self.transfer(length, CAN_READ, |done| unsafe {
            system::call(Number::Read, [self.0.0, start + done, length - done])
        })
    }

    fn transfer(
        &self,
        length: usize,
        event: u16,
        step: impl Fn(usize) -> Result<usize, usize>,
    ) -> Option<()> {
        let mut done = 0;
        while done < length {
            match step(done) {
                Ok(bytes @ 1..) => done += bytes,
                Err(WOULD_BLOCK) => self.wait(event)?,
                _ => return None,
            }
        }
        Some(())
    }

    /// After one wait in vain, the process asks cbank nothing more.
    fn wait(&self, event: u16) -> Option<()> {
        /// `struct pollfd`.
        #[repr(C)]
        struct Poll(u32, u16, u16);
        let mut poll = Poll(self.0.0 as u32, event, 0);
        // The kernel counts this down, so a stream of signals does not prolong the wait.
        let mut time_left = [PATIENCE_SECONDS.load(Relaxed), 0];
        let arguments = [&raw mut poll as usize, 1, &raw mut time_left as usize];
        // SAFETY: both pointers are to locals with the layout that `ppoll` takes.
        if unsafe { system::call(Number::Ppoll, arguments) }.ok()? == 0 {
            PATIENCE_SECONDS.store(0, Relaxed);
            return None;
        }
        Some(())
    }
}
