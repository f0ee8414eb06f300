//! What each of our cases must be reported as, on the GPU and from its recorded trace.

use crate::variants;

/// Which kernels take enough time to get these differs between runs.
pub const NO_SPEED_NOTES: &str = " --allow divergent-read,uniform-sweep,stack-copy";

/// The findings for a trace's name: that of a case, of a scene of `upload-order.cu`, or `mistake-` and a scene of
/// `upload-mistakes.cu`.
pub fn expected(name: &str) -> &'static [&'static str] {
    match name {
        "variants" => &variants::WITH_PTX,
        "variants-native" => &variants::WITH_NO_PTX,
        "variants-native-fixed" => &["unchecked"],
        "idioms" => variants::IDIOMS,
        "device-table-context-native" => &["warning unwritten-symbol curve bend"],
        "device-table-race-native" => &["warning racing-upload curve bend"],
        _ if name.ends_with("-fixed") && name != "racing-table-native-fixed" => &[],
        _ if name.starts_with("mistake-") => of_mistake(&name["mistake-".len()..]),
        "racing-table-spilled" => &["warning racing-upload steps climb"],
        "racing-table-native" => &["warning racing-upload steps climb", "unchecked"],
        "racing-table-native-fixed" => &["unchecked"],
        "racing-table-other-gpu" => &["warning failed-upload steps -"],
        "kernel-writes-table" => &[
            "warning racing-upload gain scale",
            "note constant-write gain cupy_copy__float64_float32",
        ],
        "slow-kernels" => &[
            "note divergent-read table often(int*, int)",
            "note divergent-read table seldom(int*, int)",
        ],
        "slow-kernels-copy" => &["note stack-copy parameter 1 copies(int*, Curve)"],
        "copy-per-file" => &["warning unwritten-symbol step_size advance"],
        "shared-symbol" => &["warning clobbered-upload taps filter"],
        "two-threads-one-stream" => &["warning clobbered-upload gain amplify"],
        "driver-api" => &[
            "warning racing-upload level measure",
            "warning unwritten-symbol level measure",
        ],
        "host-function" | "flag" | "free" | "pageable-copy" => &["note racing-upload table lookup"],
        _ if name.starts_with("unseen") => &["note racing-upload table lookup", "unchecked"],
        _ if name.starts_with("racing") => &["warning racing-upload table lookup"],
        _ if name.starts_with("clobbered") => &["warning clobbered-upload table lookup"],
        _ => &[],
    }
}

fn of_mistake(scene: &str) -> &'static [&'static str] {
    match scene {
        "failed-too-large" | "failed-memcpy" => &["warning failed-upload taps first_tap"],
        _ if scene.starts_with("failed") => &["warning failed-upload gain scale"],
        "short-indexed" => &["warning short-upload taps own_tap"],
        "short-type" => &["warning short-upload weights last_weight"],
        _ if scene.starts_with("short") => &["warning short-upload taps last_tap"],
        "integers-for-floats" => &["note wrong-element-type taps first_tap"],
        "overrun" => &["warning upload-overrun mask -"],
        "host-pointer" => &["warning host-pointer scene shade"],
        "pointer-for-data" => &["warning host-pointer taps first_tap"],
        "placeholder-argument" => &["warning host-placeholder taps blur"],
        "placeholder-filled" => &["warning host-placeholder taps first_tap"],
        "folded" => &["warning folded-constant limits -"],
        "replaced" => &["note replaced-upload taps first_tap"],
        "reset" => &[
            "warning unwritten-symbol gain scale",
            "warning unwritten-symbol bias shift",
        ],
        "pinned-refilled" | "pinned-cleared" | "graph-shared-source" => {
            &["warning stale-source gain -"]
        }
        "graph-source" => &["note stale-source gain -"],
        "graph-skipped" => &["note uncaptured-upload gain scale"],
        "kernel-write" => &["warning constant-write gain set_and_scale"],
        "kernel-write-race" => &[
            "warning racing-upload gain scale",
            "note constant-write gain set",
        ],
        "device-table-context" => &["warning unwritten-symbol curve bend"],
        "device-table-race" => &["warning racing-upload curve bend"],
        "correct-prefix" => &["note short-upload taps some_taps"],
        _ if scene.starts_with("correct") => &[],
        _ => panic!("no findings are listed for {scene}"),
    }
}
