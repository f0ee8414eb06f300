//! Holds the code of a reduced division against the definition of division.

use cbank_analysis::Program;
use cbank_analysis::proof::{Constants, Inputs, IntegerType, Interval};
use cbank_opt::optimize_unvalidated;
use cbank_ptx::{Module, Space, Symbol};
use proptest::prelude::*;

use crate::common::HEADER;
use crate::{effects, folded_body, folding};

/// With all of a kernel's parameters known, constant propagation runs it.
struct Arguments([u64; 2]);

impl Inputs for Arguments {
    fn special_register(&self, _: &str) -> Option<Interval> {
        None
    }

    fn byte(&self, variable: (Symbol, Space), offset: i64) -> Option<u8> {
        match variable.0 {
            Symbol::Param(index) => Some(self.0[index as usize].to_le_bytes()[offset as usize]),
            _ => None,
        }
    }
}

/// What the kernel stores, in the one body that it runs.
fn run(ptx: &str, arguments: [i128; 2], ty: IntegerType) -> Vec<Option<i128>> {
    let module = Module::parse(ptx).unwrap();
    let (program, arguments) = (
        Program::whole(&module).unwrap(),
        Arguments(arguments.map(|it| it as u64)),
    );
    let constants = Constants::new(program.body(0), &arguments);
    let instructions = program.body(0).code.instructions.iter().enumerate();
    let stores =
        instructions.filter(|(at, it)| it.opcode.name() == "st" && constants.is_reached(*at));
    stores
        .map(|it| constants.operand(it.0, 1).read_as(ty).as_point())
        .collect()
}

/// Stores the quotient and the remainder of its first parameter, clamped to a range, by its second.
fn divider(ty: IntegerType, [low, high]: [i128; 2]) -> String {
    let (bits, name) = (ty.bits, if ty.is_signed { 's' } else { 'u' });
    format!(
        "{HEADER}.entry k(.param .b{bits} a, .param .b{bits} b) {{
        .reg .b{bits} %a, %b, %q, %r;
        ld.param.b{bits} %a, [a]; ld.param.b{bits} %b, [b];
        max.{name}{bits} %a, %a, {low}; min.{name}{bits} %a, %a, {high};
        div.{name}{bits} %q, %a, %b; rem.{name}{bits} %r, %a, %b;
        st.shared.b{bits} [0], %q; st.shared.b{bits} [8], %r; ret; }}"
    )
}

/// Numbers of every length, those beside a power of two, and their negatives.
fn number() -> impl Strategy<Value = u64> {
    let magnitude = prop_oneof![
        (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift),
        (0..64u32, -1..=1i64).prop_map(|(power, by)| (1u64 << power).wrapping_add_signed(by)),
        0..30u64,
    ];
    (magnitude, any::<bool>())
        .prop_map(|(it, is_negative)| if is_negative { it.wrapping_neg() } else { it })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(400))]

    #[test]
    fn a_reduced_division_gives_the_quotient_and_the_remainder(
        (bits, is_signed) in (prop::sample::select(&[16, 32, 32, 64, 64][..]), any::<bool>()),
        bounds in [prop::option::of(number()), prop::option::of(number())],
        (divisor, dividend) in (number(), number()),
    ) {
        let ty = IntegerType { bits, is_signed };
        let mut range = [bounds[0].map_or(ty.range().low, |it| ty.number(it)), bounds[1].map_or(ty.range().high, |it| ty.number(it))];
        range.sort_unstable();
        let divisor = ty.number(divisor);
        prop_assume!(divisor != 0 && divisor != -1);
        let folded = optimize_unvalidated(&divider(ty, range), &folding(&[&format!("param1={divisor}")])).unwrap();
        prop_assert!(!folded_body(&folded).contains("div.") && !folded_body(&folded).contains("rem."));
        // A multiplier that is too coarse first fails just below a multiple of the divisor, far from zero.
        let multiples = [range[0], range[1], ty.number(dividend)].map(|it| it / divisor * divisor);
        let beside = multiples.into_iter().flat_map(|it| [it - 1, it, it + 1]);
        for dividend in beside.chain(range).chain([ty.number(dividend), 0]).map(|it| it.clamp(range[0], range[1])) {
            let expected = [Some(dividend / divisor), Some(dividend % divisor)];
            prop_assert_eq!(run(&folded.ptx, [dividend, divisor], ty), expected, "{}", dividend);
        }
    }
}

#[test]
fn a_division_whose_result_is_undefined_is_left_to_the_hardware() {
    let ty = IntegerType::signed(32);
    let all = [ty.range().low, ty.range().high];
    for divisor in [0, -1] {
        let folded =
            optimize_unvalidated(&divider(ty, all), &folding(&[&format!("param1={divisor}")]))
                .unwrap();
        assert!(folded_body(&folded).contains("div.s32 %q, %a, %cbank_opaque"));
    }
    // The least integer is not among these.
    let folded = optimize_unvalidated(&divider(ty, [-9, 9]), &folding(&["param1=-1"])).unwrap();
    assert_eq!(effects(&folded).divisions, 1);
    assert_eq!(run(&folded.ptx, [7, -1], ty), [Some(-7), Some(0)]);
}

#[test]
fn any_other_divisor_takes_the_original_body() {
    let ty = IntegerType::unsigned(64);
    let folded = optimize_unvalidated(
        &divider(ty, [0, 1 << 50]),
        &folding(&["param1=7", "param1=9"]),
    )
    .unwrap();
    for divisor in [7, 8, 9, 7 + (1 << 32)] {
        let expected = [Some((1 << 40) / divisor), Some((1 << 40) % divisor)];
        assert_eq!(run(&folded.ptx, [1 << 40, divisor], ty), expected);
    }
}

#[test]
fn a_long_guard_compares_every_value() {
    let ty = IntegerType::unsigned(64);
    let ptx = divider(ty, [0, 1 << 50]);
    let folded = optimize_unvalidated(&ptx, &folding(&["param0=1000, param1=7, gridDim.y=1"]));
    let folded = folded.unwrap().ptx.replace("%nctaid.y", "1");
    assert_eq!(folded.matches("bra.uni $cbank_unlike0").count(), 2);
    for [dividend, divisor] in [[1000, 7], [1001, 7], [1000, 8]] {
        let expected = [Some(dividend / divisor), Some(dividend % divisor)];
        assert_eq!(run(&folded, [dividend, divisor], ty), expected);
    }
}
