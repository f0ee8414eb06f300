//! What is known of one value across the lanes of a warp.

use std::rc::Rc;

use super::bounds::WARP_SIZE;

use super::bounds::{Bounds, low_mask};
use crate::program::{Object, Site};

/// One number for each thread of the block, in the order that the hardware packs them into warps.
pub(super) type PerThread = Rc<[u64]>;

/// How a value depends on the thread, beyond how many values there are.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// Each thread's value is known.
    Exact(PerThread),
    /// Each thread's number, plus a base that the warp shares and whose low `aligned` bits are zero.
    Offset {
        numbers: PerThread,
        aligned: u32,
    },
    /// Lanes with equal keys have equal values.
    Keyed(PerThread),
    /// `%tid.x` shifted right by this much, in a block of unknown shape.
    ThreadX(u32),
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Fact {
    pub bounds: Bounds,
    /// The most distinct values that the lanes of one warp hold at once.
    pub count: u32,
    pub form: Form,
    /// The table that the value points into, as far as one is seen.
    pub table: Option<Object>,
    /// The instruction that makes the lanes differ.
    pub culprit: Option<Site>,
}

/// The most distinct keys in any warp, among the threads that `active` picks.
pub(super) fn most_distinct(keys: &[u64], active: impl Fn(usize) -> bool) -> u32 {
    let mut most = 1;
    for (warp, keys) in keys.chunks(WARP_SIZE as usize).enumerate() {
        let mut seen = smallvec::SmallVec::<[u64; WARP_SIZE as usize]>::new();
        let first = warp * WARP_SIZE as usize;
        seen.extend(
            (0..keys.len())
                .filter(|lane| active(first + lane))
                .map(|lane| keys[lane]),
        );
        seen.sort_unstable();
        seen.dedup();
        most = most.max(seen.len() as u32);
        if most == WARP_SIZE {
            break;
        }
    }
    most
}

fn distinct(keys: &[u64]) -> u32 {
    most_distinct(keys, |_| true)
}

/// Keys that differ where either's do: each lane gets the first lane that agrees with it in both.
fn refine(a: &PerThread, b: &PerThread) -> PerThread {
    if Rc::ptr_eq(a, b) {
        return a.clone();
    }
    let first_alike = |thread: usize| {
        let mut earlier = thread - thread % WARP_SIZE as usize..thread;
        let alike = earlier.find(|&other| a[other] == a[thread] && b[other] == b[thread]);
        alike.unwrap_or(thread) as u64
    };
    (0..a.len()).map(first_alike).collect()
}

impl Fact {
    fn new(bounds: Bounds, count: u32, form: Form) -> Self {
        let count = u64::from(count.min(WARP_SIZE)).min(bounds.size()) as u32;
        let is_informative = match form {
            Form::Exact(_) => bounds.constant().is_none(),
            _ => count > 1,
        };
        Self {
            bounds,
            count,
            form: if is_informative { form } else { Form::Unknown },
            table: None,
            culprit: None,
        }
    }

    pub fn constant(value: u64) -> Self {
        Self::uniform(Bounds::exactly(value))
    }

    pub fn uniform(bounds: Bounds) -> Self {
        Self::at_most(1, bounds)
    }

    pub fn varying(bounds: Bounds) -> Self {
        Self::at_most(WARP_SIZE, bounds)
    }

    pub fn at_most(count: u32, bounds: Bounds) -> Self {
        Self::new(bounds, count, Form::Unknown)
    }

    pub fn exact(numbers: PerThread) -> Self {
        let (bounds, count) = (Bounds::of_all(&numbers), distinct(&numbers));
        Self::new(bounds, count, Form::Exact(numbers))
    }

    pub fn offset(numbers: PerThread, aligned: u32, bounds: Bounds) -> Self {
        let count = distinct(&numbers);
        Self::new(bounds, count, Form::Offset { numbers, aligned })
    }

    pub fn keyed(keys: PerThread, bounds: Bounds) -> Self {
        Self::new(bounds, distinct(&keys), Form::Keyed(keys))
    }

    /// A warp holds at most two runs of consecutive `%tid.x`, and the second starts at zero.
    pub fn thread_x(shift: u32, bounds: Bounds) -> Self {
        let count = (WARP_SIZE - 1).checked_shr(shift).unwrap_or(0) + 3;
        Self::new(bounds, count, Form::ThreadX(shift))
    }

    /// Lowers the count to a limit that is known by other means.
    pub fn limited_to(self, count: u32) -> Self {
        Self {
            table: self.table,
            culprit: self.culprit,
            ..Self::new(self.bounds, self.count.min(count), self.form)
        }
    }

    pub fn is_uniform(&self) -> bool {
        self.count == 1
    }

    pub fn exact_numbers(&self) -> Option<&PerThread> {
        match &self.form {
            Form::Exact(numbers) => Some(numbers),
            _ => None,
        }
    }

    /// Whether the value depends on nothing but the thread.
    pub fn is_fixed_per_thread(&self) -> bool {
        self.exact_numbers().is_some() || self.bounds.constant().is_some()
    }

    pub fn keys(&self) -> Option<&PerThread> {
        match &self.form {
            Form::Exact(keys) | Form::Offset { numbers: keys, .. } | Form::Keyed(keys) => {
                Some(keys)
            }
            Form::ThreadX(_) | Form::Unknown => None,
        }
    }

    /// The value as a known part for each thread, and the alignment of a shared base.
    pub fn as_offset(&self) -> Option<(impl Fn(usize) -> u64, u32)> {
        let (numbers, aligned) = match &self.form {
            Form::Exact(numbers) => (Some(numbers), 64),
            Form::Offset { numbers, aligned } => (Some(numbers), *aligned),
            _ if self.is_uniform() => (None, self.bounds.known_low_bits()),
            _ => return None,
        };
        let shared = self.bounds.ones & low_mask(aligned);
        Some((
            move |thread: usize| numbers.map_or(shared, |it| it[thread]),
            aligned,
        ))
    }

    /// Any function of the inputs: lanes that agree in all of them agree in the result.
    pub fn function_of<'f>(inputs: impl Iterator<Item = &'f Fact> + Clone, bounds: Bounds) -> Self {
        let product = |count: u32, input: &Fact| (count * input.count).min(WARP_SIZE);
        let count = inputs.clone().fold(1, product);
        let mut varying = inputs.clone().filter(|input| !input.is_uniform());
        match (varying.next().map(Fact::keys), varying.next()) {
            (Some(Some(keys)), None) => Self::new(bounds, count, Form::Keyed(keys.clone())),
            _ => Self::keyed_by(inputs, bounds).limited_to(count),
        }
    }

    /// Like [`Self::function_of`], for inputs that were sampled at any number of different times.
    pub fn keyed_by<'f>(inputs: impl Iterator<Item = &'f Fact>, bounds: Bounds) -> Self {
        let mut combined: Option<PerThread> = None;
        for input in inputs.filter(|input| !input.is_uniform()) {
            let Some(keys) = input.keys() else {
                return Self::varying(bounds);
            };
            combined = Some(combined.map_or(keys.clone(), |so_far| refine(&so_far, keys)));
        }
        combined.map_or(Self::uniform(bounds), |keys| Self::keyed(keys, bounds))
    }

    /// The join of two facts, for a phi at which all lanes of a warp take the same input.
    pub fn join(&self, other: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        let bounds = self.bounds.union(other.bounds);
        let count = self.count.max(other.count);
        let merged = match self.common_offset(other) {
            _ if self.form == other.form => Self::new(bounds, count, self.form.clone()),
            Some(form) => Self::new(bounds, count, form),
            None => Self::keyed_by([self, other].into_iter(), bounds).limited_to(count),
        };
        merged.blamed_on([self, other].into_iter())
    }

    /// Two offsets differ only in their base if their difference is the same in every lane.
    fn common_offset(&self, other: &Self) -> Option<Form> {
        let numbers = self.keys().filter(|_| other.keys().is_some())?.clone();
        let ((a, a_aligned), (b, b_aligned)) = self.as_offset().zip(other.as_offset())?;
        let gaps: Vec<u64> = (0..numbers.len())
            .map(|it| a(it).wrapping_sub(b(it)))
            .collect();
        let gap_aligned = gaps.iter().map(|gap| gap.trailing_zeros()).min()?;
        let aligned = a_aligned.min(b_aligned).min(gap_aligned);
        (distinct(&gaps) == 1).then_some(Form::Offset { numbers, aligned })
    }

    /// Takes the table, and the culprit of the input that varies most.
    pub fn blamed_on<'f>(mut self, inputs: impl Iterator<Item = &'f Fact>) -> Self {
        let mut most = 1;
        for input in inputs {
            self.table = self.table.or(input.table);
            if input.count > most && !self.is_uniform() {
                (most, self.culprit) = (input.count, input.culprit);
            }
        }
        self
    }

    /// Names `site` as the culprit if the value varies and no input is to blame.
    pub fn or_blamed_on(mut self, site: Site) -> Self {
        if !self.is_uniform() {
            self.culprit.get_or_insert(site);
        }
        self
    }

    /// The value's low bits.
    pub fn truncate(&self, bits: u32) -> Self {
        let mask = low_mask(bits);
        let bounds = self.bounds.truncate(bits);
        let cut = |numbers: &PerThread| numbers.iter().map(|number| number & mask).collect();
        let cut = match &self.form {
            _ if self.bounds.max <= mask => return self.clone(),
            Form::Exact(numbers) => Self::exact(cut(numbers)),
            Form::Offset { numbers, aligned } if *aligned >= bits => Self::exact(cut(numbers)),
            Form::Offset { numbers, aligned } => Self::offset(cut(numbers), *aligned, bounds),
            _ => Self::function_of(std::iter::once(self), bounds),
        };
        cut.limited_to(self.count).blamed_on(std::iter::once(self))
    }

    /// A value of `bits` bits, as one of 64.
    pub fn extend(&self, bits: u32, signed: bool) -> Self {
        if bits >= 64 {
            return self.clone();
        }
        let bounds = if signed {
            self.bounds.sign_extend(bits)
        } else {
            self.bounds
        };
        let extended = match &self.form {
            Form::Exact(numbers) if bounds != self.bounds => {
                let extend = |&number| super::bounds::sign_extend(number, bits);
                Self::exact(numbers.iter().map(extend).collect())
            }
            // The sum may have wrapped. It is still an offset if no warp straddles a multiple of the base.
            Form::Offset { numbers, aligned } => {
                let aligned = (*aligned).min(bits - 1);
                let high: Vec<u64> = numbers.iter().map(|number| number >> aligned).collect();
                let low = numbers.iter().map(|number| number & low_mask(aligned));
                match distinct(&high) {
                    1 => Self::offset(low.collect(), aligned, bounds),
                    _ => Self::new(bounds, self.count, Form::Keyed(numbers.clone())),
                }
            }
            form => Self::new(bounds, self.count, form.clone()),
        };
        extended
            .limited_to(self.count)
            .blamed_on(std::iter::once(self))
    }
}
