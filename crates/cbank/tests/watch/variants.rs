//! The findings of `upload-variants.cu` and `upload-idioms.cu`, each of which has many in one run.

use std::sync::LazyLock;

const W: &str = "warning";
const N: &str = "note";
/// Machine code does not tell an element's type, and leaves more in doubt.
const MISSED: &str = "";

/// Each finding's severity with PTX and without. `swapped` has two, since its failure cannot be tied to it.
const FINDINGS: &[([&str; 2], &str)] = &[
    ([W, W], "upload-overrun halves -"),
    (
        [W, N],
        "host-pointer address_of_vector use_address_of_vector",
    ),
    (
        [W, MISSED],
        "host-pointer address_of_pinned use_address_of_pinned",
    ),
    (
        [W, N],
        "host-pointer address_of_doubles use_address_of_doubles",
    ),
    ([W, W], "host-placeholder by_host_memcpy use_by_host_memcpy"),
    (
        [W, W],
        "host-placeholder by_default_kind use_by_default_kind",
    ),
    ([W, N], "host-pointer rows use_rows"),
    ([W, MISSED], "host-pointer samples use_samples"),
    ([W, W], "host-placeholder assigned use_assigned"),
    ([W, W], "host-placeholder in_view use_view"),
    ([W, W], "host-placeholder table_argument use_argument"),
    ([W, W], "stale-source wrong_wait -"),
    ([W, W], "stale-source early_event -"),
    ([W, W], "stale-source registered -"),
    ([W, W], "stale-source first_of_two -"),
    ([W, W], "stale-source between_replays -"),
    ([W, W], "constant-write by_atomic use_by_atomic"),
    ([W, W], "constant-write by_callee use_by_callee"),
    ([W, W], "constant-write by_member use_by_member"),
    ([W, W], "failed-upload via_helper use_via_helper"),
    ([W, W], "failed-upload via_element use_via_element"),
    ([W, W], "failed-upload - -"),
    ([W, W], "failed-upload via_std_string use_via_std_string"),
    ([W, W], "failed-upload from_doubles use_from_doubles"),
    (
        [W, W],
        "failed-upload via_device_address use_via_device_address",
    ),
    ([W, W], "failed-upload cleared_on_host use_cleared_on_host"),
    ([W, W], "failed-upload table_by_memcpy use_table_by_memcpy"),
    ([W, W], "short-upload counted use_counted"),
    ([N, MISSED], "wrong-element-type narrowed use_narrowed"),
    ([N, MISSED], "wrong-element-type widened use_widened"),
    (
        [N, MISSED],
        "wrong-element-type floats_for_integers use_floats_for_integers",
    ),
    (
        [N, MISSED],
        "wrong-element-type integers_for_doubles use_integers_for_doubles",
    ),
    ([N, MISSED], "replaced-upload per_layer use_per_layer"),
    ([N, N], "stale-source by_hand -"),
    ([N, N], "stale-source from_stack -"),
    ([N, N], "unwritten-symbol swapped use_swapped"),
    ([N, N], "short-upload one_element use_one_element"),
    ([N, N], "short-upload size_of_vector use_size_of_vector"),
    ([W, N], "short-upload table_counted use_table_counted"),
    ([W, W], "short-upload camera use_camera"),
    ([W, N], "short-upload stencil use_stencil"),
    ([W, N], "folded-constant physics::gravity -"),
    ([W, W], "folded-constant table_limit -"),
];

pub static WITH_PTX: LazyLock<Vec<&str>> = LazyLock::new(|| column(0).collect());
pub static WITH_NO_PTX: LazyLock<Vec<&str>> =
    LazyLock::new(|| column(1).chain(["unchecked"]).collect());

/// A report has its warnings first.
fn column(index: usize) -> impl Iterator<Item = &'static str> {
    [W, N].into_iter().flat_map(move |severity| {
        let rows = FINDINGS.iter().filter(move |it| it.0[index] == severity);
        rows.map(move |it| &*format!("{severity} {}", it.1).leak())
    })
}

/// Correct code gets only notes.
pub const IDIOMS: &[&str] = &[
    "note host-pointer extent use_extent",
    "note host-pointer byte_offset use_byte_offset",
    "note stale-source value -",
    "note failed-upload tried -",
    "note short-upload roomy use_roomy",
    "note short-upload pair_only use_pair_only",
    "note short-upload text use_text",
    "note short-upload dimensions use_dimensions",
    "note short-upload options use_options",
];
