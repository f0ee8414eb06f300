//! What can be folded, what it is called, and which values fit.

use cbank_opt::optimize_unvalidated;
use cbank_opt::tuning::{Source, Type, Value, foldable};
use proptest::prelude::*;

use crate::{compile, folding, refusal};

const KERNEL: &str = "
    struct View { float *data; int width; short step; };
    namespace app { __constant__ struct { int mode; float gain; } settings; }
    __constant__ int sizes[3];
    __device__ __noinline__ int wrap(int i, int n) { return i % n; }
    __global__ void k(View view, int *other, int **kept, long offset, int count, bool flip, double scale) {
      int i = wrap(blockIdx.x * blockDim.x + threadIdx.x, view.width);
      for (int j = 0; j < count; j++) i /= sizes[j];
      if (app::settings.mode) __syncthreads();
      if (flip) *kept = other;
      view.data[i * view.step + offset] *= app::settings.gain * scale;
    }";

#[test]
fn every_value_is_listed_with_what_it_would_buy() {
    let kernels = foldable(&compile(KERNEL, &[])).unwrap();
    let listed = kernels.values().flatten();
    let listed =
        Vec::from_iter(listed.map(|it| format!("{} {:?} {:?}", it.source, it.ty, it.benefit)));
    let expected = [
        "param0 Pointer Arithmetic",
        "param0+8 Int32 Division",
        "param0+12 Int16 Arithmetic",
        "param1 Pointer Arithmetic",
        "param2 Pointer Arithmetic",
        "param3 Int64 Arithmetic",
        "param4 Int32 LoopBound",
        "param5 Int8 Branch",
        "param6 Float64 Arithmetic",
        "blockDim.x Int32 Arithmetic",
        "gridDim.x Int32 Arithmetic",
        "sizes Int32 Division",
        "sizes+4 Int32 Division",
        "sizes+8 Int32 Division",
        "app::settings Int32 Branch",
        "app::settings+4 Float32 Arithmetic",
    ];
    assert_eq!(listed, expected);
}

#[test]
fn a_value_that_does_not_fit_is_left_out_with_a_warning() {
    let ptx = compile(KERNEL, &[]);
    for (value, why) in [
        (
            "param0=4096",
            "it is a pointer, which can only be `aligned`",
        ),
        ("param1=0", "it is a pointer, which can only be `aligned`"),
        ("param3=aligned", "does not fit the kernel's 64-bit integer"),
        ("param9=1", "reads no such value"),
        ("param0+10=1", "reads no such value"),
        ("gone=1", "reads no such value"),
        ("param0+8=1.5", "does not fit the kernel's 32-bit integer"),
        ("param5=256", "does not fit the kernel's 8-bit integer"),
        ("app::settings+4=1e300", "does not fit the kernel's float"),
        ("blockDim.x=0", "no launch has that size"),
    ] {
        let plan = optimize_unvalidated(&ptx, &folding(&[&format!("param4=2, {value}")]))
            .unwrap()
            .plan;
        assert_eq!(
            plan.folds[0].values,
            [("param4".parse().unwrap(), Value::Integer(2))]
        );
        assert!(plan.folds[0].outcome.is_ok());
        let note = &plan.notes[0];
        assert!(
            note.is_warning() && note.to_string().ends_with(why),
            "{note}"
        );
    }
    let optimized = optimize_unvalidated(&ptx, &folding(&["param1=0"])).unwrap();
    assert_eq!(
        (refusal(&optimized).as_str(), optimized.ptx),
        ("no value fits the kernel", ptx)
    );
}

#[test]
fn names_read_back_as_they_are_written() {
    for name in [
        "param2",
        "param1+8",
        "blockDim.x",
        "gridDim.z",
        "a::b+12",
        "::param3",
        "parameter",
    ] {
        assert_eq!(name.parse::<Source>().unwrap().to_string(), name);
    }
    for name in [
        "",
        "+4",
        "param1+",
        "param1+-4",
        "blockDim.w",
        "blockDim.x+4",
        "a.b",
        "3",
        "a+1+2",
    ] {
        assert!(name.parse::<Source>().is_err(), "{name}");
    }
    for value in ["", "f", "1e999", "nan", "0x", "0f123", "1,5", "0x-1"] {
        assert!(value.parse::<Value>().is_err(), "{value}");
    }
    assert_ne!("-0.0".parse::<Value>(), "0.0".parse());
    assert_eq!(
        Type::Int32.bits("0xffffffff".parse().unwrap()),
        Type::Int32.bits(Value::Integer(-1))
    );
}

proptest! {
    #[test]
    fn a_value_keeps_its_bits_through_text(bits in any::<u64>(), is_special in any::<bool>()) {
        // These exponents make a NaN or an infinity of both kinds of float.
        let bits = if is_special { bits | 0x7ff0_0000_7f80_0000 } else { bits };
        for ty in [Type::Int8, Type::Int16, Type::Int32, Type::Int64, Type::Float32, Type::Float64] {
            let read: Value = ty.value(bits).to_string().parse().unwrap();
            prop_assert_eq!(ty.bits(read), Some(bits & u64::MAX >> (64 - 8 * ty.bytes())));
        }
    }
}
