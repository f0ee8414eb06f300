//! The program and its libraries, and which of them holds an address.

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::system::{Descriptor, EXECUTABLE, READABLE, WRITABLE, number};

/// The public start of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    /// What is added to each address of the file.
    pub bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

impl LinkMap {
    pub fn address(&self) -> usize {
        &raw const *self as usize
    }

    /// The linker gives the program itself no name.
    pub fn is_program(&self) -> bool {
        // SAFETY: a name is a string that lives as long as its link map.
        self.name.is_null() || unsafe { *self.name } == 0
    }

    pub fn path(&self) -> &CStr {
        match self.is_program() {
            true => c"/proc/self/exe",
            // SAFETY: as above.
            false => unsafe { CStr::from_ptr(self.name) },
        }
    }

    pub fn file_name(&self) -> &[u8] {
        let mut parts = self.path().to_bytes().rsplit(|&it| it == b'/');
        parts.next().unwrap_or_default()
    }

    /// The value of an entry of the dynamic section.
    pub fn dynamic(&self, tag: usize) -> Option<usize> {
        // SAFETY: the section is mapped, and ends in an entry with the tag 0.
        let entries = (0..).map_while(|at| unsafe { self.dynamic.wrapping_add(at).as_ref() });
        let mut entries = entries.take_while(|it| it[0] != 0 && !self.dynamic.is_null());
        entries.find(|it| it[0] == tag).map(|it| it[1])
    }
}

const SEGMENT_BYTES: usize = 56;
const MOST_SEGMENTS: usize = 24;
const LOAD: usize = 1;
const DYNAMIC: usize = 2;
const TLS: usize = 7;

/// An object's program headers. The link map does not say where they are mapped, so they come from the file.
pub struct Segments {
    table: [u8; SEGMENT_BYTES * MOST_SEGMENTS],
    bias: usize,
}

impl Segments {
    pub fn read(object: &LinkMap) -> Option<Self> {
        let ((file, _), mut header) = (Descriptor::open(object.path())?, [0; 64]);
        file.read_exactly(0, &mut header)?;
        let (table, bias) = ([0; _], object.bias);
        let mut segments = Self { table, bias };
        let length = number::<2>(&header, 56)? * SEGMENT_BYTES;
        file.read_exactly(number::<8>(&header, 32)?, segments.table.get_mut(..length)?)?;
        // The path may lead to another file by now.
        let dynamic = segments.of_kind(DYNAMIC).next()?.0.start;
        (dynamic == object.dynamic as usize).then_some(segments)
    }

    /// The addresses and the header of each.
    fn of_kind(&self, kind: usize) -> impl Iterator<Item = (Range<usize>, &[u8])> {
        let headers = self.table.as_chunks::<SEGMENT_BYTES>().0.iter();
        headers.filter_map(move |header| {
            let start = self.bias.wrapping_add(number::<8>(header, 16)?);
            let end = start.checked_add(number::<8>(header, 40)?)?;
            (number::<4>(header, 0)? == kind).then_some((start..end, header.as_slice()))
        })
    }

    /// With room to align it.
    pub fn tls_bytes(&self) -> usize {
        let size =
            |(range, header): (Range<_>, _)| range.len() + number::<8>(header, 48).unwrap_or(0);
        self.of_kind(TLS).map(size).sum()
    }

    /// The flags for `mprotect` of the segment that holds these addresses.
    pub fn protection(&self, addresses: &Range<usize>) -> Option<usize> {
        let holds = |it: &Range<usize>| it.start <= addresses.start && addresses.end <= it.end;
        let flags = number::<4>(self.of_kind(LOAD).find(|it| holds(&it.0))?.1, 4)?;
        let pairs = [(4, READABLE), (2, WRITABLE), (1, EXECUTABLE)].into_iter();
        Some(pairs.filter(|it| flags & it.0 != 0).map(|it| it.1).sum())
    }
}

/// The start and end of each object's addresses, and its link map. The linker's lock orders the writers.
static OBJECTS: [[AtomicUsize; 3]; 8192] = [const { [const { AtomicUsize::new(0) }; 3] }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn add(object: &LinkMap, segments: &Segments) -> Option<()> {
    let mut rows = OBJECTS.iter().enumerate();
    let (index, [start, end, map]) = rows.find(|(_, [.., map])| map.load(SeqCst) == 0)?;
    map.store(object.address(), SeqCst);
    start.store(segments.of_kind(LOAD).next()?.0.start, SeqCst);
    end.store(segments.of_kind(LOAD).last()?.0.end, SeqCst);
    COUNT.fetch_max(index + 1, SeqCst);
    Some(())
}

pub fn remove(link_map: usize) {
    for [_, end, map] in OBJECTS.iter().take(COUNT.load(SeqCst)) {
        if map.load(SeqCst) == link_map {
            end.store(0, SeqCst);
            map.store(0, SeqCst);
        }
    }
}

/// The address has to be one that the program is using, so that its object stays loaded.
pub fn holding(address: usize) -> Option<&'static LinkMap> {
    let mut rows = OBJECTS.iter().take(COUNT.load(SeqCst));
    let holds = |[start, end, _]: &&[AtomicUsize; 3]| {
        address < end.load(SeqCst) && start.load(SeqCst) <= address && address < end.load(SeqCst)
    };
    // SAFETY: a link map lives as long as its object.
    unsafe { (rows.find(holds)?[2].load(SeqCst) as *const LinkMap).as_ref() }
}
