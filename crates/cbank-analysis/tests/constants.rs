//! Holds constant propagation against each operation's definition, written with Rust's own integers.

use cbank_analysis::Program;
use cbank_analysis::proof::{Constants, Inputs, IntegerType, Interval};
use cbank_ptx::{Module, Space, Symbol};
use proptest::prelude::*;

/// What `%in0` to `%in3` can hold.
struct Given([Interval; 4]);

impl Inputs for Given {
    fn special_register(&self, name: &str) -> Option<Interval> {
        Some(self.0[name.strip_prefix("%in")?.parse::<usize>().ok()?])
    }

    fn byte(&self, _: (Symbol, Space), _: i64) -> Option<u8> {
        None
    }
}

/// Solves a kernel, and gives `look` its last instruction.
fn solve<T>(code: &str, given: [Interval; 4], look: impl FnOnce(&Constants, usize) -> T) -> T {
    let ptx = format!(
        ".version 8.0 .target sm_90 .entry k() {{ .reg .b16 %h; .reg .b32 %r, %i, %n; .reg .b64 %d; .reg .pred %p, %q;\n{code} }}"
    );
    let module = Module::parse(&ptx).unwrap();
    let program = Program::whole(&module).unwrap();
    let last = program.body(0).code.instructions.len() - 1;
    look(&Constants::new(program.body(0), &Given(given)), last)
}

/// What each operation can leave in its register.
fn all_results(operations: &[Definition], given: [Interval; 4]) -> Vec<Interval> {
    let code = operations.iter().map(|(opcode, operands, bits, _)| {
        let result = match bits {
            1 => "%p",
            16 => "%h",
            32 => "%r",
            _ => "%d",
        };
        let sources = ["%in0", "%in1", "%in2", "%in3"][..*operands].join(", ");
        format!("{opcode} {result}, {sources}; st.b32 [0], {result};")
    });
    solve(&String::from_iter(code), given, |constants, last| {
        ((1..=last).step_by(2).map(|at| constants.operand(at, 1))).collect()
    })
}

/// The same for one operation with a result of 32 bits.
fn results(opcode: &str, operands: usize, given: [Interval; 4]) -> Interval {
    all_results(&[(opcode.to_owned(), operands, 32, None)], given)[0]
}

fn points(bits: [u64; 4]) -> [Interval; 4] {
    bits.map(|it| Interval::point(it.into()))
}

/// An opcode, its number of operands, its result's width, and its result where PTX defines one.
type Definition = (String, usize, u32, Option<i128>);

macro_rules! definitions {
    ($name:literal, $own:ty, $unsigned:ty, $wide:ty, $operands:expr) => {{
        let [a, b, c, _] = $operands.map(|it| it as $own);
        let (bits, count, product) = (<$own>::BITS, $operands[1] as u32, a as $wide * b as $wide);
        let (high, fill) = ((product >> bits) as $own, a >> (bits - 1) >> 1);
        let same_type: [(&str, usize, Option<$own>); 14] = [
            ("mov", 1, Some(a)),
            ("add", 2, Some(a.wrapping_add(b))),
            ("sub", 2, Some(a.wrapping_sub(b))),
            ("neg", 1, Some(a.wrapping_neg())),
            ("mul.lo", 2, Some(a.wrapping_mul(b))),
            ("mul.hi", 2, Some(high)),
            ("mad.lo", 3, Some(a.wrapping_mul(b).wrapping_add(c))),
            ("mad.hi", 3, Some(high.wrapping_add(c))),
            ("div", 2, a.checked_div(b)),
            ("rem", 2, a.checked_rem(b)),
            ("min", 2, Some(a.min(b))),
            ("max", 2, Some(a.max(b))),
            ("shr", 2, Some(a.checked_shr(count).unwrap_or(fill))),
            ("abs", 1, Some(if fill == 0 { a } else { a.wrapping_neg() })),
        ];
        let of_bits: [(&str, usize, $own); 6] = [
            ("and", 2, a & b),
            ("or", 2, a | b),
            ("xor", 2, a ^ b),
            ("not", 1, !a),
            ("cnot", 1, (a == 0).into()),
            ("shl", 2, a.checked_shl(count).unwrap_or(0)),
        ];
        let relations = [
            ("eq", a == b),
            ("ne", a != b),
            ("lt", a < b),
            ("le", a <= b),
            ("gt", a > b),
            ("ge", a >= b),
        ];
        let mut all: Vec<Definition> = Vec::new();
        all.extend(
            same_type.map(|(op, n, it)| (format!("{op}.{}", $name), n, bits, it.map(i128::from))),
        );
        all.extend(of_bits.map(|(op, n, it)| (format!("{op}.b{bits}"), n, bits, Some(it.into()))));
        for (relation, holds) in relations {
            let other = $operands[2] & 1 == 1;
            all.push((
                format!("setp.{relation}.{}", $name),
                2,
                1,
                Some(holds.into()),
            ));
            for (connective, it) in [
                ("and", holds & other),
                ("or", holds | other),
                ("xor", holds ^ other),
            ] {
                all.push((
                    format!("setp.{relation}.{connective}.{}", $name),
                    3,
                    1,
                    Some(it.into()),
                ));
            }
        }
        all.extend([
            (
                format!("selp.{}", $name),
                3,
                bits,
                Some(if c & 1 == 1 { a } else { b }.into()),
            ),
            (format!("popc.b{bits}"), 1, 32, Some(a.count_ones().into())),
            (
                format!("clz.b{bits}"),
                1,
                32,
                Some(a.leading_zeros().into()),
            ),
            (format!("cvt.s8.{}", $name), 1, 32, Some((a as i8).into())),
            (format!("cvt.u16.{}", $name), 1, 32, Some((a as u16).into())),
            (format!("cvt.s32.{}", $name), 1, 64, Some((a as i32).into())),
            (format!("cvt.u64.{}", $name), 1, 64, Some(a.into())),
            (
                format!("cvt.sat.s8.{}", $name),
                1,
                16,
                Some(i128::from(a).clamp(-128, 127)),
            ),
        ]);
        if bits < 64 {
            let sum = product.wrapping_add($operands[2] as $wide);
            all.push((
                format!("mul.wide.{}", $name),
                2,
                2 * bits,
                Some(product as i128),
            ));
            all.push((
                format!("mad.wide.{}", $name),
                3,
                2 * bits,
                Some(sum as i128),
            ));
        }
        let [_, start, length, inserted] = $operands.map(|it| it as u32);
        if length > 0 && start.saturating_add(length) <= bits {
            let field = a << (bits - start - length) >> (bits - length);
            all.push((format!("bfe.{}", $name), 3, bits, Some(field.into())));
        }
        if inserted > 0 && length.saturating_add(inserted) <= bits {
            let mask = (<$unsigned>::MAX >> (bits - inserted) << length) as $own;
            all.push((
                format!("bfi.b{bits}"),
                4,
                bits,
                Some((b & !mask | a << length & mask).into()),
            ));
        }
        all
    }};
}

fn definitions(operands: [u64; 4]) -> Vec<Definition> {
    let all = [
        definitions!("s16", i16, u16, i32, operands),
        definitions!("u16", u16, u16, u32, operands),
        definitions!("s32", i32, u32, i64, operands),
        definitions!("u32", u32, u32, u64, operands),
        definitions!("s64", i64, u64, i128, operands),
        definitions!("u64", u64, u64, u128, operands),
    ];
    all.concat()
}

/// Small numbers, those beside a power of two or its negative, and any others.
fn number() -> impl Strategy<Value = u64> {
    let power = prop_oneof![0..64u32, prop::sample::select(&[15, 16, 31, 32, 63][..])];
    let beside_power = (power, -1..=1i64, any::<bool>()).prop_map(|(power, by, is_negative)| {
        let it = (1u64 << power).wrapping_add_signed(by);
        if is_negative { it.wrapping_neg() } else { it }
    });
    prop_oneof![
        (-2..3i64).prop_map(|it| it as u64),
        0..70u64,
        beside_power,
        any::<u64>()
    ]
}

/// How far an interval reaches below or above a number in it.
fn reach() -> impl Strategy<Value = i128> {
    prop_oneof![Just(0), 0..4i128, (0..40u32).prop_map(|it| 1 << it)]
}

proptest! {
    #[test]
    fn each_integer_operation_folds_to_its_definition(operands in [number(), number(), number(), number()]) {
        let all = definitions(operands);
        for (found, (opcode, _, bits, expected)) in all_results(&all, points(operands)).into_iter().zip(all) {
            // ptxas does not wrap these, so they are left to it.
            let is_left = ["neg.s16", "abs.s16"].contains(&&*opcode) && operands[0] as u16 == 0x8000;
            let expected = expected.filter(|_| !is_left).map(|it| IntegerType::signed(bits).number(it as u64));
            prop_assert_eq!(found.as_point(), expected, "{}", opcode);
        }
    }

    #[test]
    fn each_result_lies_in_the_interval_that_its_operands_give(
        operands in [number(), number(), number(), number()],
        reaches in prop::array::uniform4([reach(), reach()]),
    ) {
        let given = std::array::from_fn(|at| {
            let (number, [below, above]) = (i128::from(operands[at] as i64), reaches[at]);
            Interval { low: number - below, high: number + above }
        });
        let all = definitions(operands);
        for (found, (opcode, _, bits, expected)) in all_results(&all, given).into_iter().zip(all) {
            let expected = expected.map(|it| IntegerType::signed(bits).number(it as u64));
            prop_assert!(expected.is_none_or(|it| (found.low..=found.high).contains(&it)), "{}: {:?}", opcode, found);
        }
    }

    #[test]
    fn a_loop_keeps_to_its_counters_interval_and_trip_count(
        (start, step, limit) in (number(), number(), number()),
        relation in prop::sample::select(&["lt.s", "lt.u", "ge.s", "gt.u", "ne.s"][..]),
    ) {
        let code = format!(
            "mov.b32 %i, %in0; again: mov.b32 %r, %i; add.s32 %i, %i, %in1; mov.b32 %n, %in2;
             setp.{relation}32 %p, %i, %n; @%p bra again; st.b32 [0], %r;"
        );
        let (seen, trip_count) = solve(&code, points([start, step, limit, 0]), |constants, _| {
            (constants.operand(1, 1), constants.trip_count(0, 100))
        });
        let (mut counter, limit, mut count) = (start as i32, limit as i32, None);
        for iteration in 1..=100 {
            prop_assert!((seen.low..=seen.high).contains(&counter.into()), "{:?}", seen);
            counter = counter.wrapping_add(step as i32);
            let goes_on = match relation {
                "lt.s" => counter < limit,
                "lt.u" => (counter as u32) < limit as u32,
                "ge.s" => counter >= limit,
                "gt.u" => counter as u32 > limit as u32,
                _ => counter != limit,
            };
            if !goes_on {
                count = Some(iteration);
                break;
            }
        }
        prop_assert_eq!(trip_count, count);
    }

    #[test]
    fn floats_fold_as_ieee_754_says(operands in any::<[u32; 3]>()) {
        let [a, b, c] = operands.map(f32::from_bits);
        let given = points([operands[0], operands[1], operands[2], 0].map(u64::from));
        let all = [("add", 2, a + b), ("sub", 2, a - b), ("mul", 2, a * b), ("div", 2, a / b), ("sqrt", 1, a.sqrt()), ("fma", 3, a.mul_add(b, c))];
        for (name, count, expected) in all {
            let found = results(&format!("{name}.rn.f32"), count, given).as_point();
            prop_assert_eq!(found.map(|it| it as u32), (!expected.is_nan()).then(|| expected.to_bits()), "{}", name);
        }
    }
}

#[test]
fn what_the_hardware_or_ptxas_decides_is_not_folded() {
    let (one, tiny, nan) = (1.5f32, f32::from_bits(1), f32::NAN);
    for (opcode, operands) in [
        ("ex2.approx.f32", &[one][..]),
        ("div.full.f32", &[one, one]),
        ("add.f32", &[one, one]),
        ("add.rz.f32", &[one, one]),
        ("add.rn.ftz.f32", &[tiny, tiny]),
        ("add.rn.f32", &[nan, one]),
        ("min.f32", &[0.0, -0.0]),
        ("cvt.rzi.s32.f32", &[nan]),
        ("cvt.rzi.s32.f32", &[3e9]),
        ("add.cc.u32", &[one, one]),
    ] {
        let given = points(std::array::from_fn(|at| {
            operands.get(at).map_or(0, |it| it.to_bits().into())
        }));
        assert_eq!(
            results(opcode, operands.len(), given).as_point(),
            None,
            "{opcode}"
        );
    }
}

#[test]
fn a_branch_narrows_what_it_tests() {
    let code = "mov.b32 %i, %in0; setp.ge.s32 %p, %i, 1000; @%p ret;
                again: mov.b32 %r, %i; add.s32 %i, %i, 64; setp.lt.s32 %q, %i, 1000; @%q bra again;
                st.b32 [0], %r;";
    let given = [Interval::up_to(5000); 4];
    assert_eq!(
        solve(code, given, |it, last| it.operand(last, 1)),
        Interval::up_to(999)
    );
    assert_eq!(solve(code, given, |it, _| it.trip_count(0, 100)), Some(16));
}
