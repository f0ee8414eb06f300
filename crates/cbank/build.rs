//! Refuses other systems in one message, where the compiler would give dozens.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        println!("cargo::error=cbank runs only on Linux. On Windows, try it under WSL 2");
    }
}
