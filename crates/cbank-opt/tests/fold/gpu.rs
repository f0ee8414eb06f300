//! Runs every foldable operation on edge values, folded and as it was, and compares the bits.

use std::fmt::Write;

use cbank_opt::tuning::{Fold, Source, Type};
use cbank_opt::{Options, optimize_unvalidated};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::common::HEADER;

/// Each operation, with `%a` and `%b` folded and `%x` loaded, leaves a result in `%v`. A lane has its own `%x`.
fn compare(ty: Type, values: &[u64], operations: &[String]) {
    let bits = 8 * ty.bytes();
    let name = format!(
        "{}{bits}",
        if matches!(ty, Type::Float32 | Type::Float64) {
            'f'
        } else {
            'b'
        }
    );
    let mut body = format!(
        "(.param .u64 data, .param .{name} a, .param .{name} b) {{
        .reg .b{bits} %a, %b, %x, %v; .reg .b32 %r; .reg .b64 %at; .reg .pred %p;
        ld.param.u64 %at, [data]; mov.u32 %r, %tid.x; mad.wide.u32 %at, %r, 8, %at;
        ld.param.{name} %a, [a]; ld.param.{name} %b, [b]; ld.global.b{bits} %x, [%at];\n"
    );
    for (row, operation) in (1..).zip(operations) {
        let offset = row * 8 * values.len();
        writeln!(body, "{operation}; st.global.b{bits} [%at+{offset}], %v;").unwrap();
    }
    body += "ret; }\n";

    let pairs = Vec::from_iter(
        values
            .iter()
            .flat_map(|&a| values.iter().map(move |&b| [a, b])),
    );
    let (mut ptx, mut options) = (HEADER.replace("sm_90", "sm_75"), Options::default());
    let original = format!("{ptx}.entry k{body}");
    for (index, pairs) in pairs.chunks(8).enumerate() {
        write!(ptx, ".entry k{index}{body}").unwrap();
        let source = |index| Source::Parameter { index, offset: 0 };
        let fold =
            |&[a, b]: &[u64; 2]| Fold::from([(source(1), ty.value(a)), (source(2), ty.value(b))]);
        (options.tuning.entry(format!("k{index}")).or_default().folds)
            .extend(pairs.iter().map(fold));
    }
    let folded = optimize_unvalidated(&ptx, &options).unwrap();
    assert!(
        folded
            .plan
            .folds
            .iter()
            .all(|it| it.outcome.is_ok() && it.values.len() == 2)
    );

    let context = CudaContext::new(0).unwrap();
    let stream = context.default_stream();
    let [original, folded] =
        [original, folded.ptx].map(|it| context.load_module(Ptx::from_src(it)).unwrap());
    let mut differences = Vec::new();
    for (index, [a, b]) in pairs.into_iter().enumerate() {
        let kernels = [
            original.load_function("k"),
            folded.load_function(&format!("k{}", index / 8)),
        ];
        let [expected, found] = kernels.map(|kernel| {
            let mut data = values.to_vec();
            data.resize(values.len() * (operations.len() + 1), 0);
            let (kernel, mut data) = (kernel.unwrap(), stream.clone_htod(&data).unwrap());
            let one_block = LaunchConfig {
                grid_dim: (1, 1, 1),
                block_dim: (values.len() as u32, 1, 1),
                shared_mem_bytes: 0,
            };
            // SAFETY: each thread touches one word in each row of `data`. The driver reads as many bytes
            // of `a` and `b` as the parameters have, which are their low ones.
            unsafe {
                stream
                    .launch_builder(&kernel)
                    .arg(&mut data)
                    .arg(&a)
                    .arg(&b)
                    .launch(one_block)
            }
            .unwrap();
            stream.clone_dtoh(&data).unwrap()
        });
        for at in (0..found.len()).filter(|&it| !is_same(ty, found[it], expected[it])) {
            let (operation, x) = (
                &operations[at / values.len() - 1],
                values[at % values.len()],
            );
            differences.push(format!(
                "{operation}, a {a:x}, b {b:x}, x {x:x}: {:x} for {:x}",
                found[at], expected[at]
            ));
        }
    }
    let shown = Vec::from_iter(differences.iter().step_by(differences.len() / 25 + 1));
    assert!(
        differences.is_empty(),
        "{} differ: {shown:#?}",
        differences.len()
    );
}

/// Which NaN a double is depends on the order of an instruction's operands.
fn is_same(ty: Type, a: u64, b: u64) -> bool {
    a == b || (ty == Type::Float64 && f64::from_bits(a).is_nan() && f64::from_bits(b).is_nan())
}

/// Each opcode with both operands folded, and with each in turn.
fn binary(opcodes: &str, ty: &str) -> Vec<String> {
    let with = |opcode| ["%a, %b", "%x, %b", "%a, %x"].map(|it| format!("{opcode}.{ty} %v, {it}"));
    opcodes.split(' ').flat_map(with).collect()
}

fn integers(ty: Type) {
    let bits = 8 * ty.bytes();
    let top = 1u64 << (bits - 1);
    let values = [
        0,
        1,
        2,
        7,
        14,
        33,
        641,
        top - 1,
        top,
        top + 1,
        7u64.wrapping_neg(),
        u64::MAX,
    ];
    let types = [format!("s{bits}"), format!("u{bits}")];
    // These come first, since a kernel is not folded if it selects an operand of an earlier 16-bit minimum.
    let select = |own| format!("setp.lt.{own} %p, %a, %b; selp.{own} %v, %a, %x, %p");
    let mut operations = Vec::from_iter(types.iter().map(select));
    operations.extend(binary("and or xor", &format!("b{bits}")));
    for own in types {
        operations.extend(binary("add sub mul.lo mul.hi div rem min max", &own));
        operations.extend([
            format!("cvt.u32.{own} %r, %b; shr.{own} %v, %a, %r"),
            format!("cvt.u32.{own} %r, %b; shl.b{bits} %v, %a, %r"),
            format!("cvt.rn.f32.{own} %r, %a; cvt.rzi.{own}.f32 %v, %r"),
            format!("cvt.s8.{own} %r, %a; cvt.{own}.s32 %v, %r"),
            format!("shr.{own} %v, %x, {}; div.{own} %v, %v, %b", bits / 2 + 1),
        ]);
    }
    operations.extend(["abs", "neg"].map(|it| format!("{it}.s{bits} %v, %a")));
    compare(
        ty,
        &values.map(|it| it & u64::MAX >> (64 - bits)),
        &operations,
    );
}

fn floats(ty: Type, values: &[u64], flush: &str, mut operations: Vec<String>) {
    let (bits, own) = (8 * ty.bytes(), format!("f{}", 8 * ty.bytes()));
    for own in [own.clone(), format!("{flush}{own}")] {
        operations.extend(binary("add.rn sub.rn mul.rn div.rn add.rz min max", &own));
        operations
            .extend(["sqrt.rn", "rcp.rn", "neg", "abs"].map(|it| format!("{it}.{own} %v, %a")));
        operations.extend(
            ["%a, %b, %a", "%a, %b, %x", "%x, %a, %b"].map(|it| format!("fma.rn.{own} %v, {it}")),
        );
        operations.push(format!(
            "setp.ltu.{own} %p, %a, %b; selp.b{bits} %v, %a, %x, %p"
        ));
    }
    operations.extend(binary("copysign", &own));
    for rounding in ["rni", "rzi", "rmi", "rpi"] {
        operations.extend(
            [own.clone(), format!("s{bits}"), format!("u{bits}")]
                .map(|to| format!("cvt.{rounding}.{to}.{own} %v, %a")),
        );
    }
    compare(ty, values, &operations);
}

#[test]
#[ignore = "needs a GPU"]
fn integers_of_16_bits() {
    integers(Type::Int16);
}

#[test]
#[ignore = "needs a GPU"]
fn integers_of_32_bits() {
    integers(Type::Int32);
}

#[test]
#[ignore = "needs a GPU"]
fn integers_of_64_bits() {
    integers(Type::Int64);
}

#[test]
#[ignore = "needs a GPU"]
fn single_precision() {
    let values = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        4.0,
        -2.5,
        1.2,
        1.9999999,
        1e-40,
        f32::MIN_POSITIVE,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let mut operations = binary("div.approx div.full div.approx.ftz", "f32");
    let functions = ["ex2", "lg2", "sin", "cos", "rcp", "sqrt", "rsqrt", "tanh"];
    operations.extend(functions.map(|it| format!("{it}.approx.f32 %v, %a")));
    floats(
        Type::Float32,
        &values.map(|it| it.to_bits().into()),
        "ftz.",
        operations,
    );
}

#[test]
#[ignore = "needs a GPU"]
fn double_precision() {
    let values = [
        0.0,
        -0.0,
        1.0,
        4.0,
        -2.5,
        1.2,
        1e-310,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let operations = [
        "rcp.approx.ftz.f64 %v, %a",
        "rsqrt.approx.f64 %v, %a",
        "cvt.rn.f32.f64 %r, %a; cvt.f64.f32 %v, %r",
    ];
    floats(
        Type::Float64,
        &values.map(f64::to_bits),
        "",
        operations.map(String::from).into(),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn half_precision() {
    // Zeros, 1, -1, 2, a third, the least and the largest number, infinity and two NaNs.
    let values = [
        0, 0x8000, 0x3c00, 0xbc00, 0x4000, 0x3555, 1, 0x7bff, 0x7c00, 0x7e00, 0xfc01,
    ];
    let operations = |ty: &str| {
        let mut operations = binary("add.rn sub.rn mul.rn mul.rn.ftz add.rn.sat", ty);
        let operands = ["%a, %b, %a", "%a, %b, %x", "%x, %a, %b", "%x, %x, %a"];
        operations.extend(operands.map(|it| format!("fma.rn.{ty} %v, {it}")));
        operations.push(format!("neg.{ty} %v, %a; add.rn.{ty} %v, %v, %x"));
        operations
    };
    compare(Type::Int16, &values, &operations("f16"));
    compare(
        Type::Int32,
        &values.map(|it| it << 16 | it),
        &operations("f16x2"),
    );
}
