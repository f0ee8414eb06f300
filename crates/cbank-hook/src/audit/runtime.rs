//! What compiled Rust expects of the C library, which this library does not link.

use core::arch::{asm, global_asm};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only traps.
    unsafe { asm!("ud2", options(noreturn)) }
}

// In Rust, the compiler would turn each of these loops into a call of itself.
global_asm!(
    ".globl memcpy, memset, memcmp, bcmp, strlen, rust_eh_personality",
    ".hidden memcpy, memset, memcmp, bcmp, strlen, rust_eh_personality",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp:",
    "bcmp: xor eax, eax; xor ecx, ecx",
    "2: cmp rcx, rdx; je 3f",
    "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]; inc rcx; sub eax, r8d; jz 2b",
    "3: ret",
    "strlen: mov rax, -1",
    "2: inc rax; cmp byte ptr [rdi + rax], 0; jne 2b; ret",
    // `_URC_CONTINUE_UNWIND`: no frame here has anything to catch.
    "rust_eh_personality: mov eax, 8; ret",
);
