//! `wrong-element-type`: an upload's first bytes look like another type than a kernel reads them as.

use std::rc::Rc;

use cbank_trace::{Access, Read, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const MOST_UPLOADS: usize = 16;
const BY_VALUES: &str = "this is a guess from the values, which may be meant";

/// The uploads that are still in place.
#[derive(Default)]
pub(super) struct History(Vec<(Submitter, Upload)>);

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Integer,
    Float,
    Double,
}

impl Element {
    fn of(read: &Read) -> Option<Self> {
        match (read.is_float, read.is_integer, read.element) {
            (false, true, 4) => Some(Self::Integer),
            (true, false, 4) => Some(Self::Float),
            (true, false, 8) => Some(Self::Double),
            _ => None,
        }
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Integer => "integers",
            Self::Float => "`float`s",
            Self::Double => "`double`s",
        }
    }
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        self.0.retain(|it| !it.1.overlaps(upload));
        let has_address = upload.has_device_pointers || !upload.host_pointers.is_empty();
        if upload.is_from_host
            && !has_address
            && !access.symbol.is_arena
            && self.0.len() < MOST_UPLOADS
        {
            self.0.push((access.submitter, upload.clone()));
        }
    }

    pub fn read(&self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let mut elements = access.reads.iter().map(Element::of);
        let Some(read_as) = elements
            .next()
            .flatten()
            .filter(|&first| elements.all(|it| it == Some(first)))
        else {
            return;
        };
        let name = &access.symbol.name;
        for (submitter, upload) in &self.0 {
            let bytes = upload.contents.as_ref().map_or(&[][..], |it| &it.start);
            let Some(held) =
                other_type(bytes, read_as).filter(|_| reads_some(access, upload, bytes))
            else {
                continue;
            };
            let (held, read_as) = (held.plural(), read_as.plural());
            let explain = || Explanation {
                message: format!(
                    "the upload to `{name}` seems to hold {held}, which `{kernel}` reads as {read_as}"
                ),
                steps: vec![
                    tally::uploads(*submitter, upload, access.symbol),
                    format!(
                        "{}, which loads them as {read_as}",
                        tally::launches(access.submitter, kernel)
                    ),
                ],
                fixes: vec![
                    "a copy converts nothing: give the source the symbol's element type".into(),
                ],
            };
            report(Hit {
                rule: Rule::WrongElementType,
                symbol: name,
                kernel,
                doubt: Some(BY_VALUES),
                times: 1,
                explain: &explain,
            });
        }
    }
}

/// A read of zeros says nothing of the other words, which may be a structure's members of another type.
fn reads_some(access: &Access, upload: &Upload, bytes: &[u8]) -> bool {
    let words = bytes.as_chunks::<4>().0.iter();
    let mut set = words
        .zip(upload.bytes.clone().step_by(4))
        .filter(|it| *it.0 != [0; 4]);
    set.any(|(_, offset)| {
        let word = offset..offset.saturating_add(4);
        access
            .reads
            .iter()
            .any(|it| it.may_touch(&word, access.block_width))
    })
}

/// What some bytes seem to be, where they make poor values of the type that they are read as.
fn other_type(bytes: &[u8], read_as: Element) -> Option<Element> {
    const SMALL: u32 = 1 << 20;
    let words = || bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
    let set = || words().filter(|&it| it != 0);
    if words().all(|it| it.cast_signed().unsigned_abs() < SMALL) {
        return (read_as != Element::Integer).then_some(Element::Integer);
    }
    // About one word in eight is such a number by chance.
    let are_floats = || set().all(|it| (1e-4..1e6).contains(&f32::from_bits(it).abs()));
    let lower_halves = || words().step_by(2);
    match read_as {
        Element::Integer => {
            let is_telling = set().count() >= 4
                || set().all(|it| it.trailing_zeros() >= 16 && !it.is_power_of_two());
            (are_floats() && is_telling).then_some(Element::Float)
        }
        // A double's lower half is zero or noise, which repeats if its value does.
        Element::Double => {
            let mut halves = Vec::from_iter(lower_halves().filter(|&it| it != 0));
            let are_round = !halves.is_empty() && halves.iter().all(|it| it.trailing_zeros() >= 16);
            halves.dedup();
            (are_floats() && (are_round || halves.len() >= 4)).then_some(Element::Float)
        }
        Element::Float => {
            let is_ordinary = |number: f64| (1e-9..1e9).contains(&number.abs());
            let doubles = || bytes.as_chunks().0.iter().map(|&it| f64::from_le_bytes(it));
            let set = || doubles().filter(|&it| it != 0.0);
            // A short `double` leaves every other `float` zero, and any other makes most of those absurd.
            let absurd = lower_halves().filter(|&it| !is_ordinary(f32::from_bits(it).into()));
            (set().count() >= 3
                && set().all(is_ordinary)
                && 4 * absurd.count() >= 3 * doubles().count())
            .then_some(Element::Double)
        }
    }
}
