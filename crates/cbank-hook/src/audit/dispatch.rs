//! The stubs' code, and the handler that each call goes to.
//!
//! The stubs are in assembly because Rust cannot see a return address, which tells whose module it is.

use core::arch::global_asm;
use core::ffi::c_uint;

use super::stubs::{self, COUNT, Call, Function, STUB_BYTES};
use super::{compilers, driver, objects};

global_asm!(
    ".pushsection .text.cbank_stubs, \"ax\"",
    ".globl cbank_stubs",
    ".hidden cbank_stubs",
    ".balign {size}",
    "cbank_stubs:",
    ".cfi_startproc",
    ".set cbank_slot, 0",
    ".rept {count}",
    ".balign {size}",
    "endbr64",
    "movl $cbank_slot, %r11d",
    "jmp 2f",
    ".set cbank_slot, cbank_slot + 1",
    ".endr",
    "2: subq $56, %rsp",
    ".cfi_adjust_cfa_offset 56",
    "movq %rdi, (%rsp); movq %rsi, 8(%rsp); movq %rdx, 16(%rsp)",
    "movq %rcx, 24(%rsp); movq %r8, 32(%rsp); movq %r9, 40(%rsp); movq %r11, 48(%rsp)",
    "movq %rsp, %rdi",
    "call {dispatch}",
    "addq $56, %rsp",
    ".cfi_adjust_cfa_offset -56",
    "ret",
    ".cfi_endproc",
    ".popsection",
    size = const STUB_BYTES,
    count = const COUNT,
    dispatch = sym dispatch,
    options(att_syntax),
);

/// Every stub comes here.
extern "C" fn dispatch(frame: &stubs::Frame) -> c_uint {
    let call = Call::of(frame);
    let Some((function, library)) = call.target() else {
        return call.forward();
    };
    // A library that calls itself is serving a call that was seen already.
    if objects::holding(call.return_address).is_some_and(|it| core::ptr::eq(it, library)) {
        return call.forward();
    }
    match function {
        Function::GetProcAddress => driver::get_proc_address(&call, library),
        Function::LoadModule
        | Function::LoadModuleWithOptions
        | Function::LoadModuleFile
        | Function::LoadLibrary
        | Function::LoadLibraryFile => driver::load(&call, function, library),
        _ => {
            // The handle is gone after the call.
            compilers::report_end(&call, function);
            let status = call.forward();
            if status == 0 {
                compilers::report(&call, function, library);
            }
            status
        }
    }
}
