//! `short-upload`: a launch reads bytes that the uploads to its symbol left out.
//!
//! Many programs fill only the start of a table, so a warning needs both a read that is sure to matter and a
//! size that is a known slip. It is judged when the process ends, since the rest may be written later.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cbank_trace::{Access, Read, Submitter, Symbol, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const POINTER_BYTES: u64 = 8;
/// A symbol that is written in more pieces than this is not judged.
const MOST_PIECES: usize = 64;

const MAY_NOT_READ: &str =
    "an index or a condition decides which bytes the kernel uses, and may avoid these";
const MAY_BE_MEANT: &str = "the values that those bytes start with may be meant";
const POINTED_TO: &str = "a kernel has the symbol's address, and may have written the rest";

#[derive(Default)]
pub(super) struct History {
    /// The end of each run of written bytes, by its start.
    written: BTreeMap<u64, u64>,
    is_scattered: bool,
    /// Whether two uploads went to different bytes.
    has_parts: bool,
    latest: Option<(Submitter, Upload)>,
    /// The end of an upload and the start of the next, where that began inside it.
    overlap: Option<(u64, u64)>,
    /// For each kernel and width of block, its reads of unwritten bytes.
    readers: Vec<Reader>,
}

struct Reader {
    kernel: Rc<str>,
    block_width: Option<u32>,
    submitter: Submitter,
    reads: Vec<Read>,
    times: usize,
}

impl History {
    /// Whether the program treats the symbol as several slots.
    pub fn has_parts(&self) -> bool {
        self.has_parts
    }

    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        let Range { mut start, mut end } = upload.bytes;
        if let Some((_, Upload { bytes, .. })) =
            self.latest.replace((access.submitter, upload.clone()))
        {
            self.has_parts |= bytes != upload.bytes;
            if bytes.start < start && start < bytes.end {
                self.overlap.get_or_insert((bytes.end, start));
            }
        }
        while let Some((&first, &last)) = self.written.range(..=end).next_back()
            && last >= start
        {
            self.written.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.is_scattered |= self.written.len() == MOST_PIECES;
        if !self.is_scattered {
            self.written.insert(start, end);
        }
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>) {
        let symbol = access.symbol;
        let is_whole = self.written.get(&0) == Some(&symbol.size);
        if self.written.is_empty() || is_whole || self.is_scattered || symbol.is_arena {
            return;
        }
        let is_same =
            |it: &&mut Reader| it.kernel == *kernel && it.block_width == access.block_width;
        match self.readers.iter_mut().find(is_same) {
            Some(reader) => reader.times += 1,
            None => self.readers.push(Reader {
                kernel: kernel.clone(),
                block_width: access.block_width,
                submitter: access.submitter,
                reads: access.reads.to_vec(),
                times: 1,
            }),
        }
    }

    /// Whether an index or a condition alone keeps some launch from reading unwritten bytes.
    pub fn may_read_gap(&self, symbol: &Symbol) -> bool {
        let gaps = self.gaps(symbol.size);
        self.readers.iter().any(|reader| {
            let touches =
                |read: &Read| gaps.iter().any(|it| read.may_touch(it, reader.block_width));
            symbol.all_zero && reader.reads.iter().any(touches)
        })
    }

    fn gaps(&self, size: u64) -> Vec<Range<u64>> {
        let starts = [0].into_iter().chain(self.written.values().copied());
        let gaps = starts.zip(self.written.keys().copied().chain([size]));
        gaps.map(|(start, end)| start..end)
            .filter(|it| !it.is_empty())
            .collect()
    }

    pub fn finish(&self, symbol: &Symbol, report: &mut dyn FnMut(Hit)) {
        let gaps = self.gaps(symbol.size);
        for reader in self.readers.iter().filter(|_| !self.is_scattered) {
            let graded = reader.reads.iter().filter_map(|read| {
                let gap = gaps
                    .iter()
                    .find(|it| read.may_touch(it, reader.block_width))?;
                let slip = self.slip(symbol, read.element);
                let is_placed =
                    read.stride == 0 || (read.threads.is_some() && reader.block_width.is_some());
                // A load of several elements may be for only some of them.
                let is_whole_miss = read.width == read.element
                    || u64::try_from(read.offset).is_ok_and(|it| {
                        gap.start <= it && it.saturating_add(read.width) <= gap.end
                    });
                let doubt = match (read.is_certain && is_placed && is_whole_miss, slip) {
                    (false, None) => return None,
                    (true, None) if !symbol.all_zero => return None,
                    _ if symbol.is_within_reach => Some(POINTED_TO),
                    // Text of any length may be read as whole integers.
                    (_, Some(Slip::SplitsElement))
                        if read.is_float || self.is_count(symbol, read) =>
                    {
                        None
                    }
                    (_, Some(Slip::SplitsElement)) => Some(MAY_BE_MEANT),
                    (false, Some(_)) => Some(MAY_NOT_READ),
                    (true, Some(_)) if symbol.all_zero => None,
                    (true, _) => Some(MAY_BE_MEANT),
                };
                Some((doubt, slip, read, gap))
            });
            if let Some((doubt, slip, read, gap)) = graded.min_by_key(|it| it.0.is_some()) {
                report(Hit {
                    rule: Rule::ShortUpload,
                    symbol: &symbol.name,
                    kernel: &reader.kernel,
                    doubt,
                    times: reader.times,
                    explain: &|| self.explanation(symbol, reader, (read, gap), slip),
                });
            }
        }
    }

    /// Whether one byte was written for each of the elements that a read takes the symbol to have.
    fn is_count(&self, symbol: &Symbol, read: &Read) -> bool {
        let end = self.written.get(&0);
        read.is_integer && end.and_then(|it| it.checked_mul(read.element)) == Some(symbol.size)
    }

    /// The mistake that would give just these sizes, in a table of elements of so many bytes.
    fn slip(&self, symbol: &Symbol, element: u64) -> Option<Slip> {
        let end = *self.written.get(&0).filter(|_| self.written.len() == 1)?;
        let scaled = |count: u64| count.checked_mul(element).filter(|_| element > 1);
        // A kernel may load several small elements at once, but never more than their alignment.
        let least = symbol.align.map_or(1, |it| it.min(element).min(4)).max(1);
        Some(match end {
            _ if self
                .overlap
                .is_some_and(|(end, start)| scaled(start) == Some(end)) =>
            {
                Slip::OffsetInElements
            }
            _ if !end.is_multiple_of(least)
                && symbol.size.is_multiple_of(least)
                && symbol.align <= Some(8) =>
            {
                Slip::SplitsElement
            }
            _ if scaled(end) == Some(symbol.size) && end != POINTER_BYTES => Slip::CountOfElements,
            POINTER_BYTES => Slip::SizeOfPointer,
            _ if element == 8 && 2 * end == symbol.size => Slip::NarrowerType,
            _ => return None,
        })
    }

    fn explanation(
        &self,
        symbol: &Symbol,
        reader: &Reader,
        (read, gap): (&Read, &Range<u64>),
        slip: Option<Slip>,
    ) -> Explanation {
        let (name, element) = (&symbol.name, read.element);
        let written = self
            .written
            .iter()
            .take(4)
            .map(|(&start, &end)| tally::bytes(&(start..end)));
        let written = Vec::from_iter(written).join(" and ");
        let which = match u64::try_from(read.offset) {
            Ok(start) if read.stride == 0 => {
                format!("reads {}", tally::bytes(&(start..start + read.width)))
            }
            _ => format!("indexes into {}", tally::bytes(gap)),
        };
        let upload = self.latest.iter().map(|(submitter, upload)| {
            let step = tally::uploads(*submitter, upload, symbol);
            format!(
                "{step}, and only {written} of its {} are ever written",
                symbol.size
            )
        });
        let launch = format!(
            "{}, which {which}",
            tally::launches(reader.submitter, &reader.kernel)
        );
        let fix = match slip {
            Some(Slip::CountOfElements | Slip::SplitsElement) => format!("the size counts bytes, not elements: multiply it by {element}, or use `sizeof {name}`"),
            Some(Slip::OffsetInElements) => format!("the offset counts bytes, not elements: multiply it by {element}"),
            Some(Slip::SizeOfPointer) => format!("8 is `sizeof` a pointer, as an array parameter is one: use `sizeof {name}`"),
            Some(Slip::NarrowerType) => "the kernel reads elements of 8 bytes, and the size suits ones of 4: give both sides one type".into(),
            None => "upload all that the kernel reads".into(),
        };
        Explanation {
            message: format!(
                "`{}` reads bytes of `{name}` that no upload wrote",
                reader.kernel
            ),
            steps: upload.chain([launch]).collect(),
            fixes: vec![fix],
        }
    }
}

#[derive(Clone, Copy)]
enum Slip {
    CountOfElements,
    SplitsElement,
    OffsetInElements,
    SizeOfPointer,
    NarrowerType,
}
