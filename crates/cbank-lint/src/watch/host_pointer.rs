//! `host-pointer`: a symbol holds an address that its kernel cannot use, an address for data, or data for an address.

use std::ops::Range;
use std::rc::Rc;

use cbank_trace::{Access, Read, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const POINTER_BYTES: u64 = 8;
const MOST_SUSPECTS: usize = 16;
/// A program that is not position-independent has addresses below this, and so do its sizes and counts.
const ORDINARY_NUMBERS: u64 = 1 << 40;
/// Where the driver maps memory. No address at all lies beyond.
const MAPPINGS: Range<u64> = 1 << 46..1 << 57;

const READS_HOST_MEMORY: &str =
    "this GPU can read pageable host memory, so it works here, though not on most others";
const OTHER_MEMBER: &str =
    "the upload holds device addresses too, and the kernel may follow only those";
const NUMBER: &str = "the value is small enough to be a number that only equals an address";
const IN_PIECES: &str = "the kernel may read the address on purpose, without following it";

/// The uploads that are still in place, and that hold an address or are all of a pointer.
#[derive(Default)]
pub(super) struct History(Vec<(Submitter, Upload)>);

enum Mistake {
    /// The word at this offset.
    Followed(u64),
    AddressForData,
    DataForAddress,
}

type Graded = (Mistake, Option<&'static str>);

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        self.0.retain(|it| !it.1.overlaps(upload));
        let has_address = !upload.host_pointers.is_empty() || starts_with_mapping(upload);
        if (has_address || access.symbol.size == POINTER_BYTES) && self.0.len() < MOST_SUSPECTS {
            self.0.push((access.submitter, upload.clone()));
        }
    }

    pub fn read(&self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        for (submitter, upload) in &self.0 {
            let found = followed(access, upload)
                .or_else(|| address_for_data(access, upload))
                .or_else(|| data_for_address(access, upload));
            if let Some((mistake, doubt)) = found {
                report(Hit {
                    rule: Rule::HostPointer,
                    symbol: &access.symbol.name,
                    kernel,
                    doubt,
                    times: 1,
                    explain: &|| explanation(&mistake, (*submitter, upload), access, kernel),
                });
            }
        }
    }
}

fn word(offset: u64) -> Range<u64> {
    offset..offset.saturating_add(POINTER_BYTES)
}

fn may_be_number(upload: &Upload, offset: u64) -> bool {
    upload
        .word_at(offset)
        .is_some_and(|it| it < ORDINARY_NUMBERS)
}

/// Whether its first word seems to point into pinned or device memory.
fn starts_with_mapping(upload: &Upload) -> bool {
    let first = upload.word_at(upload.bytes.start);
    upload.has_device_pointers && first.is_some_and(|it| MAPPINGS.contains(&it))
}

fn followed(access: &Access, upload: &Upload) -> Option<Graded> {
    let graded = upload.host_pointers.iter().flat_map(|&offset| {
        let follows =
            move |it: &&Read| it.is_followed && it.may_touch(&word(offset), access.block_width);
        access.reads.iter().filter(follows).map(move |read| {
            let doubt = if !read.is_base && may_be_number(upload, offset) {
                Some(NUMBER)
            } else if access.symbol.reads_host_memory {
                Some(READS_HOST_MEMORY)
            } else {
                // Only the start of a list need be filled, and the rest may be left over from the stack.
                let is_first = read.offset == offset as i64 && read.stride % POINTER_BYTES == 0;
                (read.stride != 0 && !is_first && upload.has_device_pointers)
                    .then_some(OTHER_MEMBER)
            };
            (Mistake::Followed(offset), doubt)
        })
    });
    graded.min_by_key(|it| it.1.is_some())
}

/// Only the first word counts: the rest of a buffer may be left over from earlier use of the stack.
fn address_for_data(access: &Access, upload: &Upload) -> Option<Graded> {
    let (symbol, start) = (access.symbol, upload.bytes.start);
    let is_on_host = upload.host_pointers.first() == Some(&start);
    if symbol.is_arena || access.reads.is_empty() || !(is_on_host || starts_with_mapping(upload)) {
        return None;
    }
    let upper_half = start.saturating_add(POINTER_BYTES / 2)..word(start).end;
    let touching = |bytes: Range<u64>| {
        let is_placed = |it: &Read| it.stride == 0 || it.stride >= it.width;
        (access.reads.iter())
            .filter(move |it| is_placed(it) && it.may_touch(&bytes, access.block_width))
    };
    // Only the host's words are known one by one. A `float` and a large integer can look like the driver's.
    let telling = if is_on_host { word(start) } else { upper_half };
    // A type that is aligned to less cannot hold a pointer, unless it is a block of bytes.
    let holds_no_pointer = matches!(symbol.align, Some(2 | 4));
    let is_never_followed = || is_on_host && access.reads.iter().all(|it| !it.is_followed);
    let doubt = if may_be_number(upload, start) {
        holds_no_pointer.then_some(Some(NUMBER))?
    } else if holds_no_pointer || touching(telling).any(|it| it.is_float) {
        None
    } else {
        let is_in_pieces = touching(word(start)).any(|it| it.element < POINTER_BYTES);
        (is_in_pieces && is_never_followed()).then_some(Some(IN_PIECES))?
    };
    Some((Mistake::AddressForData, doubt))
}

fn data_for_address(access: &Access, upload: &Upload) -> Option<Graded> {
    let is_no_address = upload
        .word_at(0)
        .is_some_and(|it| it >= MAPPINGS.end && it != u64::MAX);
    let is_pointer =
        access.symbol.size == POINTER_BYTES && access.reads.iter().any(|it| it.is_base);
    (is_no_address && is_pointer).then_some((Mistake::DataForAddress, None))
}

fn explanation(
    mistake: &Mistake,
    (submitter, upload): (Submitter, &Upload),
    access: &Access,
    kernel: &str,
) -> Explanation {
    let name = &access.symbol.name;
    let (message, use_made, fix) = match *mistake {
        Mistake::Followed(offset) => (
            format!(
                "{} of `{name}` hold a pageable host address, which `{kernel}` follows",
                tally::bytes(&word(offset))
            ),
            "uses those bytes as an address".into(),
            "copy what it points to into device memory, and upload that address instead",
        ),
        Mistake::AddressForData => (
            format!(
                "`{name}` holds {} address in place of its data",
                if upload.host_pointers.first() == Some(&upload.bytes.start) {
                    "a host"
                } else {
                    "an"
                }
            ),
            format!(
                "reads {} as numbers",
                tally::bytes(&word(upload.bytes.start))
            ),
            "pass the pointer as the source, and not its address: `data` or `vector.data()`, with no `&`",
        ),
        Mistake::DataForAddress => (
            format!("`{name}` holds data in place of an address, which `{kernel}` follows"),
            "uses those bytes as an address".into(),
            "declare it as an array, or copy the data to device memory and upload that pointer, with `&`",
        ),
    };
    let launch = tally::launches(access.submitter, kernel);
    Explanation {
        message,
        steps: vec![
            tally::uploads(submitter, upload, access.symbol),
            format!("{launch}, which {use_made}"),
        ],
        fixes: vec![fix.into()],
    }
}
