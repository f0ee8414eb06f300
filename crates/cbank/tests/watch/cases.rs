//! What each of our cases must be reported as, on the GPU and from its recorded trace.

/// The findings for a trace's name: that of a case, or of a scene of `upload-order.cu`.
pub fn expected(name: &str) -> &'static [&'static str] {
    match name {
        "copy-per-file" => &["warning unwritten-symbol step_size advance"],
        "shared-symbol" => &["warning clobbered-upload taps filter"],
        "two-threads-one-stream" => &["warning clobbered-upload gain amplify"],
        "driver-api" => &[
            "warning racing-upload level measure",
            "warning unwritten-symbol level measure",
        ],
        "host-function" | "flag" | "pageable-copy" => &["note racing-upload table lookup"],
        _ if name.starts_with("unseen") => &["note racing-upload table lookup", "unchecked"],
        _ if name.starts_with("racing") => &["warning racing-upload table lookup"],
        _ if name.starts_with("clobbered") => &["warning clobbered-upload table lookup"],
        _ => &[],
    }
}
