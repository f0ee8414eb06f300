unsafe extern "C" {
    safe fn try_lookup() -> i32;
}

fn main() {
    std::process::exit(try_lookup());
}
