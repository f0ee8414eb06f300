//! Symbol names as the programmer wrote them.

use std::borrow::Cow;

pub(crate) const STATIC_PREFIX: &str = "__nv_static_";

/// The C++ spelling of a symbol's name. Any other name comes back unchanged.
///
/// It also drops the prefixes with which nvcc makes a `static` unique to its file.
///
/// ```
/// use cbank_binary::demangle;
///
/// assert_eq!(demangle("_Z4walkPi"), "walk(int*)");
/// assert_eq!(demangle("__nv_static_25__609301d6_4_a_cu_bfad4959_taps"), "taps");
/// assert_eq!(demangle("f"), "f");
/// ```
pub fn demangle(name: &str) -> Cow<'_, str> {
    let name = without_static_prefix(name).unwrap_or(name);
    // The demangler also accepts a bare type, and would turn a table called `f` into `float`.
    if !name.starts_with("_Z") {
        return Cow::Borrowed(name);
    }
    cpp_demangle::Symbol::new(name)
        .ok()
        .and_then(|symbol| symbol.demangle(&Default::default()).ok())
        .map_or(Cow::Borrowed(name), |name| {
            without_file_namespace(name).into()
        })
}

/// A kernel's C++ name without its return type and parameters.
pub fn short_name(kernel: &str) -> String {
    let name = demangle(kernel);
    let mut depth = 0;
    let parameters = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    let end = parameters
        .filter(|_| name.ends_with(')'))
        .unwrap_or(name.len());
    name[..end].trim_start_matches("void ").to_owned()
}

/// A table's C++ name. PTX keeps only a parameter's position, which counts from 0.
pub fn table_name(kernel: &str, table: &str) -> String {
    match table
        .strip_prefix(kernel)
        .and_then(|rest| rest.strip_prefix("_param_"))
    {
        Some(position) => format!("parameter {position}"),
        None => demangle(table).into_owned(),
    }
}

/// The demangled names of the arenas among a module's names. `CBANK_ARENA` puts a marker beside each.
pub(crate) fn arenas<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    const MARKER_SUFFIX: &str = "_is_a_cbank_arena";
    let markers = names.filter(|name| name.contains(MARKER_SUFFIX));
    let arena = |marker| Some(demangle(marker).strip_suffix(MARKER_SUFFIX)?.to_owned());
    markers.filter_map(arena).collect()
}

/// nvcc puts a `static` that is inside a namespace into one more, which it names after the file.
fn without_file_namespace(name: String) -> String {
    match name.split_once("::") {
        Some((outer, inner)) if outer.starts_with("_INTERNAL_") => inner.to_owned(),
        _ => name,
    }
}

/// Takes `NAME` out of `__nv_static_<length>_<file id of that length>_NAME`.
fn without_static_prefix(name: &str) -> Option<&str> {
    let (length, rest) = name.strip_prefix(STATIC_PREFIX)?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}
