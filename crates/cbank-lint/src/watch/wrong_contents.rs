//! `host-pointer` and `wrong-element-type`: an upload's bytes are not the kind of thing that a kernel takes them for.

use std::rc::Rc;

use cbank_trace::{Access, Read, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const POINTER_BYTES: u64 = 8;
const MOST_SUSPECTS: usize = 16;

const READS_HOST_MEMORY: &str =
    "this GPU can read pageable host memory, so it works here, though not on most others";
const OTHER_MEMBER: &str =
    "the upload holds device addresses too, and the kernel may follow only those";
const BY_VALUES: &str = "this is a guess from the values, which may be meant";

/// The uploads that are still in place, and that hold a host address or look like another type.
#[derive(Default)]
pub(super) struct History(Vec<(Submitter, Upload, Option<Looks>)>);

/// What some bytes seem to be, where they make poor `float`s.
#[derive(Clone, Copy)]
enum Looks {
    Integers,
    Doubles,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        self.0.retain(|it| !it.1.overlaps(upload));
        let start = upload
            .contents
            .as_ref()
            .filter(|_| upload.is_from_host && !access.symbol.is_arena);
        let looks = start.and_then(|it| looks(&it.start));
        if (looks.is_some() || !upload.host_pointers.is_empty()) && self.0.len() < MOST_SUSPECTS {
            self.0.push((access.submitter, upload.clone(), looks));
        }
    }

    pub fn read(&self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let name = &access.symbol.name;
        for (submitter, upload, looks) in &self.0 {
            let mut found = |rule, doubt, explain: &dyn Fn() -> [String; 3]| {
                let explain = || {
                    let [message, use_made, fix] = explain();
                    let launch = tally::launches(access.submitter, kernel);
                    Explanation {
                        message,
                        steps: vec![
                            tally::uploads(*submitter, upload, access.symbol),
                            format!("{launch}, which {use_made}"),
                        ],
                        fixes: vec![fix],
                    }
                };
                report(Hit {
                    rule,
                    symbol: name,
                    kernel,
                    doubt,
                    times: 1,
                    explain: &explain,
                });
            };
            if let Some((offset, read)) = followed_pointer(access, upload) {
                let doubt = match access.symbol.reads_host_memory {
                    true => Some(READS_HOST_MEMORY),
                    false => (read.stride % POINTER_BYTES != 0 && upload.has_device_pointers)
                        .then_some(OTHER_MEMBER),
                };
                found(Rule::HostPointer, doubt, &|| {
                    [
                    format!("{} of `{name}` hold a pageable host address, which `{kernel}` follows", tally::bytes(&word(offset))),
                    "uses those bytes as an address".into(),
                    "copy what it points to into device memory, and upload that address instead".into(),
                ]
                });
            } else if is_pointer_for_data(access, upload) {
                found(Rule::HostPointer, None, &|| {
                    [
                    format!("`{name}` holds a host address in place of its data"),
                    format!("reads {} as numbers", tally::bytes(&word(upload.bytes.start))),
                    "pass the pointer as the source, and not its address: `data` or `vector.data()`, with no `&`".into(),
                ]
                });
            } else if let Some(looks) = looks.filter(|_| reads_only_floats(access, upload)) {
                let kind = match looks {
                    Looks::Integers => "integers",
                    Looks::Doubles => "`double`s",
                };
                found(Rule::WrongElementType, Some(BY_VALUES), &|| {
                    [
                        format!(
                            "the upload to `{name}` seems to hold {kind}, which `{kernel}` reads as `float`s"
                        ),
                        "loads them as `float`s".into(),
                        "a copy converts nothing: give the source the symbol's element type".into(),
                    ]
                });
            }
        }
    }
}

fn word(offset: u64) -> std::ops::Range<u64> {
    offset..offset.saturating_add(POINTER_BYTES)
}

fn followed_pointer<'a>(access: &Access<'a>, upload: &Upload) -> Option<(u64, &'a Read)> {
    upload.host_pointers.iter().find_map(|&offset| {
        let follows =
            |it: &&Read| it.is_followed && it.may_touch(&word(offset), access.block_width);
        Some((offset, access.reads.iter().find(follows)?))
    })
}

/// Only the first word counts: the rest of a buffer may be left over from earlier use of the stack.
fn is_pointer_for_data(access: &Access, upload: &Upload) -> bool {
    let (symbol, start) = (access.symbol, upload.bytes.start);
    // A type that is aligned to less cannot hold a pointer, unless it is a block of bytes.
    let holds_no_pointer = matches!(symbol.align, Some(2 | 4));
    let takes_for_data = |it: &Read| {
        let is_placed = it.stride == 0 || it.stride >= it.width;
        holds_no_pointer
            || (it.is_float && is_placed && it.may_touch(&word(start), access.block_width))
    };
    upload.host_pointers.first() == Some(&start)
        && !symbol.is_arena
        && access.reads.iter().any(takes_for_data)
}

fn reads_only_floats(access: &Access, upload: &Upload) -> bool {
    let start = upload.bytes.start;
    let known = upload
        .contents
        .as_ref()
        .map_or(0, |it| it.start.len() as u64);
    // A read of zeros says nothing of the other words, which may be a structure's integers.
    let words = upload
        .contents
        .iter()
        .flat_map(|it| it.start.as_chunks::<4>().0);
    let mut set = words
        .zip((start..start + known).step_by(4))
        .filter(|it| *it.0 != [0; 4]);
    let is_read = |offset: u64| {
        access
            .reads
            .iter()
            .any(|it| it.may_touch(&(offset..offset + 4), access.block_width))
    };
    access.reads.iter().all(|it| it.is_float && it.element == 4) && set.any(|it| is_read(it.1))
}

fn looks(bytes: &[u8]) -> Option<Looks> {
    const SMALL: u32 = 1 << 20;
    let words = || bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it));
    if words().all(|it| it.unsigned_abs() < SMALL) {
        return words().any(|it| it != 0).then_some(Looks::Integers);
    }
    let is_ordinary = |number: f64| number == 0.0 || (1e-9..1e9).contains(&number.abs());
    let doubles = || bytes.as_chunks().0.iter().map(|&it| f64::from_le_bytes(it));
    let floats = || {
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&it| f64::from(f32::from_le_bytes(it)))
    };
    // A short `double` leaves every other `float` zero, and any other makes most of those absurd.
    let absurd = floats()
        .step_by(2)
        .filter(|&it| it == 0.0 || !is_ordinary(it))
        .count();
    let set = doubles().filter(|&it| it != 0.0).count();
    (set >= 3 && doubles().all(is_ordinary) && 4 * absurd >= 3 * doubles().count())
        .then_some(Looks::Doubles)
}
