fn main() {
    let sources = ["../table.cu", "../lookup.cu"];
    cc::Build::new()
        .cuda(true)
        .debug(false) // Or a dev profile passes -G, which leaves cbank nothing to move.
        .flag("-arch=sm_90")
        .files(sources)
        .compile("lookup");
    for source in sources {
        println!("cargo::rerun-if-changed={source}");
    }
    for setting in ["PLACE", "BLOCK", "SPILL", "PROFILE", "PLAN"] {
        println!("cargo::rerun-if-env-changed=CBANK_{setting}");
    }
}
