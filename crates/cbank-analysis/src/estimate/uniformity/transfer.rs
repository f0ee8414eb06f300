//! The fact of an instruction's result, from the facts of its operands.

use super::bounds::WARP_SIZE;

use super::bounds::{Bounds, low_mask, smear};
use super::fact::{Fact, Form, PerThread};
use super::operation::{Integer, Operation, Type};

pub(super) fn result(operation: Operation, inputs: &[&Fact]) -> Fact {
    let all = || inputs.iter().copied();
    let extended = |integer: Option<Type>| match integer {
        Some(Type {
            bits,
            signed: false,
        }) => Bounds::ANY.truncate(bits),
        _ => Bounds::ANY,
    };
    let fact = match (operation, inputs) {
        (Operation::Copy, [source]) => return (*source).clone(),
        (Operation::Binary(kind, integer), [a, b]) => binary(kind, integer, a, b),
        (Operation::Product(integer, wide), [a, b, addend @ ..]) => {
            product(integer, wide, a, b, addend.first().copied())
        }
        (Operation::Negate(integer), [a]) => {
            binary(Integer::Subtract, integer, &Fact::constant(0), a)
        }
        (Operation::Not(integer), [a]) => {
            binary(Integer::Subtract, integer, &Fact::constant(u64::MAX), a)
        }
        (Operation::Convert { from, to }, [a]) => {
            let wide = a.truncate(from.bits).extend(from.bits, from.signed);
            wide.truncate(to.bits).extend(to.bits, to.signed)
        }
        (Operation::ExtractBits(integer), [a, start, length]) => {
            match start.bounds.constant().zip(length.bounds.constant()) {
                Some((start, length)) => {
                    let mask = Fact::constant(low_mask(length as u8 as u32));
                    let start = Fact::constant(start & 255);
                    let shifted = binary(Integer::ShiftRight, integer, a, &start);
                    binary(Integer::And, integer, &shifted, &mask)
                }
                None => Fact::function_of(all(), Bounds::ANY),
            }
        }
        (Operation::Select, [a, b, condition]) => select(a, b, condition),
        // The load itself is the culprit: that is where an index becomes data.
        (Operation::Load(integer), _) => return Fact::function_of(all(), extended(integer)),
        (Operation::PerLane(integer), _) => return Fact::varying(extended(integer)),
        (Operation::BlockWide, _) => Fact::uniform(Bounds::ANY),
        (Operation::Collective, _) => Fact::function_of(all().next_back().into_iter(), Bounds::ANY),
        (Operation::Shuffle(names_lane), [value, lane, clamp, ..]) => {
            let whole_warp = clamp.bounds.constant() == Some(31);
            let count = if names_lane && whole_warp {
                lane.count
            } else {
                value.count
            };
            Fact::at_most(count.min(value.count), value.bounds)
        }
        _ => Fact::function_of(all(), Bounds::ANY),
    };
    fact.blamed_on(all())
}

/// The choice among several values, made by conditions that may differ from lane to lane.
pub(super) fn merge(values: &[&Fact], conditions: &[&Fact]) -> Option<Fact> {
    let (first, rest) = values.split_first()?;
    let joined = rest.iter().fold((*first).clone(), |all, one| all.join(one));
    if conditions.iter().all(|condition| condition.is_uniform()) || joined.is_fixed_per_thread() {
        return Some(joined);
    }
    let inputs = || conditions.iter().chain(values).copied();
    let total = values.iter().map(|value| value.count).sum();
    let merged = Fact::keyed_by(inputs(), joined.bounds).limited_to(total);
    Some(merged.blamed_on(values.iter().copied()))
}

/// A value from inside a loop that lanes may leave in different iterations.
pub(super) fn loop_exit(value: &Fact, conditions: &[&Fact]) -> Fact {
    if conditions.iter().all(|condition| condition.is_uniform()) || value.is_fixed_per_thread() {
        return value.clone();
    }
    let inputs = conditions.iter().copied().chain([value]);
    Fact::keyed_by(inputs, value.bounds).blamed_on(std::iter::once(value))
}

/// The inputs are those of [`Kind::Final`](super::slice::Kind::Final).
pub(super) fn final_value(inputs: &[&Fact]) -> Fact {
    let left_behind = inputs[0];
    if let [_, start, limit, terms @ ..] = inputs
        && start.bounds.max < limit.bounds.min
        && limit.bounds.is_non_negative(Type::WORD.bits)
        && let solved = Fact::function_of(terms.iter().chain([limit]).copied(), left_behind.bounds)
        && solved.count < left_behind.count
    {
        return solved.blamed_on(inputs.iter().copied());
    }
    left_behind.clone()
}

fn select(a: &Fact, b: &Fact, condition: &Fact) -> Fact {
    let choose = |[a, b, condition]: [u64; 3]| Some(if condition & 1 == 1 { a } else { b });
    evaluate([a, b, condition], choose).unwrap_or_else(|| {
        let merged = merge(&[a, b], &[condition]);
        merged.unwrap_or_else(|| a.clone())
    })
}

fn product(integer: Type, wide: bool, a: &Fact, b: &Fact, addend: Option<&Fact>) -> Fact {
    let bits = integer.bits << u32::from(wide);
    let widen = |factor: &Fact| match wide {
        true => factor
            .truncate(integer.bits)
            .extend(integer.bits, integer.signed),
        false => factor.clone(),
    };
    let result = Type { bits, ..integer };
    let product = binary(Integer::Multiply, result, &widen(a), &widen(b));
    match addend {
        Some(addend) => binary(Integer::Add, result, &product, addend),
        None => product,
    }
}

/// Works the result out thread by thread, if every input depends on nothing but the thread.
fn evaluate<const N: usize>(
    inputs: [&Fact; N],
    apply: impl Fn([u64; N]) -> Option<u64>,
) -> Option<Fact> {
    if !inputs.iter().all(|input| input.is_fixed_per_thread()) {
        return None;
    }
    let at = |thread: usize| {
        apply(inputs.map(|it| {
            it.exact_numbers()
                .map_or(it.bounds.ones, |numbers| numbers[thread])
        }))
    };
    Some(
        match inputs.iter().find_map(|input| input.exact_numbers()) {
            Some(numbers) => Fact::exact(
                (0..numbers.len())
                    .map(at)
                    .collect::<Option<Vec<_>>>()?
                    .into(),
            ),
            None => Fact::constant(at(0)?),
        },
    )
}

fn binary(kind: Integer, integer: Type, a: &Fact, b: &Fact) -> Fact {
    let is_shift = matches!(kind, Integer::ShiftLeft | Integer::ShiftRight);
    let a = &a.truncate(integer.bits);
    let b = &b.truncate(if is_shift {
        Type::WORD.bits
    } else {
        integer.bits
    });
    if let Some(exact) = evaluate([a, b], |[a, b]| kind.apply(integer, a, b)) {
        return exact;
    }
    let bounds = binary_bounds(kind, integer, a.bounds, b.bounds);
    let shaped = match (&a.form, b.bounds.constant()) {
        (Form::ThreadX(shift), Some(by @ 0..32)) if kind == Integer::ShiftRight => {
            Some(Fact::thread_x(shift + by as u32, bounds))
        }
        (Form::Offset { numbers, aligned }, Some(constant)) => {
            split_offset(kind, integer, numbers, *aligned, constant, bounds)
        }
        _ => None,
    };
    match shaped.or_else(|| linear(kind, integer, a, b, bounds)) {
        Some(shaped) => shaped.limited_to(a.count * b.count),
        None => Fact::function_of([a, b].into_iter(), bounds),
    }
}

/// Sums and constant multiples of offsets are offsets, such as `blockIdx.x * blockDim.x + threadIdx.x`.
fn linear(kind: Integer, integer: Type, a: &Fact, b: &Fact, bounds: Bounds) -> Option<Fact> {
    let threads = [a, b].iter().find(|it| !it.is_uniform())?.keys()?.len();
    let ((x, x_aligned), (y, y_aligned)) = a.as_offset().zip(b.as_offset())?;
    let disjoint = a.bounds.and(b.bounds).max == 0;
    let (kind, aligned) = match (kind, b.bounds.constant()) {
        (Integer::Add | Integer::Subtract, _) => (kind, x_aligned.min(y_aligned)),
        (Integer::Or | Integer::Xor, _) if disjoint => (Integer::Add, x_aligned.min(y_aligned)),
        (Integer::Multiply, Some(factor)) => (kind, x_aligned + factor.trailing_zeros()),
        (Integer::ShiftLeft, Some(by @ 0..64)) => (kind, x_aligned + by as u32),
        _ => return None,
    };
    let numbers = (0..threads).map(|thread| kind.apply(integer, x(thread), y(thread)).unwrap_or(0));
    Some(match aligned >= integer.bits {
        true => Fact::exact(numbers.collect()),
        false => Fact::offset(numbers.collect(), aligned, bounds),
    })
}

/// Operations that see only the high or only the low bits of `base + number`.
///
/// The low `aligned` bits of the sum are the number's own, and the others are a function of the
/// number's other bits.
fn split_offset(
    kind: Integer,
    integer: Type,
    numbers: &PerThread,
    aligned: u32,
    constant: u64,
    bounds: Bounds,
) -> Option<Fact> {
    let masked = |mask: u64| numbers.iter().map(|number| number & mask).collect();
    let above = |bits: u32| !low_mask(bits.min(aligned));
    let relevant = match kind {
        Integer::And if constant <= low_mask(aligned) => {
            return Some(Fact::exact(masked(constant)));
        }
        Integer::And => (constant | above(64)) & smear(constant),
        Integer::ShiftRight => above(constant.min(64) as u32),
        // A signed quotient rounds towards zero, so there the low bits matter below zero.
        Integer::Divide if !integer.signed => above(constant.trailing_zeros()),
        _ => return None,
    };
    let keyed = Fact::keyed(masked(relevant), bounds);
    if kind != Integer::ShiftRight {
        return Some(keyed);
    }
    // A short run of numbers meets few multiples of the divisor, wherever the base puts it.
    let span = |warp: &[u64]| {
        let bounds = Bounds::of_all(warp);
        (bounds.max - bounds.min) >> constant.min(63)
    };
    let longest = numbers.chunks(WARP_SIZE as usize).map(span).max()?;
    Some(keyed.limited_to(longest.min(WARP_SIZE.into()) as u32 + 2))
}

fn binary_bounds(kind: Integer, integer: Type, a: Bounds, b: Bounds) -> Bounds {
    let natural = |it: Bounds| !integer.signed || it.is_non_negative(integer.bits);
    let bounds = match (kind, b.constant()) {
        // A negative constant is added as one, so that a small range stays small.
        (Integer::Add, Some(_)) => a.add(b.sign_extend(integer.bits)),
        (Integer::Add, _) => a.add(b),
        (Integer::Subtract, _) => a.subtract(b),
        (Integer::Multiply, _) => a.multiply(b),
        (Integer::And, _) => a.and(b),
        (Integer::Or, _) => a.or(b),
        (Integer::Xor, _) => a.xor(b),
        (Integer::Compare(_), _) => Bounds::between(0, 1),
        (Integer::ShiftLeft, Some(by @ 0..64)) => a.shift_left(by as u32),
        (Integer::ShiftRight, Some(by @ 0..64)) if natural(a) => a.shift_right(by as u32),
        (Integer::ShiftRight, _) if natural(a) => Bounds::between(0, a.max),
        (Integer::MultiplyHigh, _) if natural(a) && natural(b) => {
            let high = |a, b| kind.apply(integer, a, b).unwrap_or(0);
            Bounds::between(high(a.min, b.min), high(a.max, b.max))
        }
        (Integer::Divide, _) if natural(a) && natural(b) && b.min > 0 => {
            Bounds::between(a.min / b.max, a.max / b.min)
        }
        (Integer::Remainder, _) if natural(a) && natural(b) && b.min > 0 => {
            Bounds::between(0, a.max.min(b.max - 1))
        }
        (Integer::Min, _) if natural(a) && natural(b) => a.union(b).within(0, a.max.min(b.max)),
        (Integer::Max, _) if integer.signed && (natural(a) || natural(b)) => {
            a.union(b).within(0, low_mask(integer.bits - 1))
        }
        (Integer::Min | Integer::Max, _) => a.union(b),
        _ => Bounds::ANY,
    };
    bounds.truncate(integer.bits)
}
