//! Finds a parameter's name in the source, since neither PTX nor a cubin keeps it.

use cbank_binary::{short_name, without_parameters};
use rustc_hash::FxHashMap;

use crate::names::template_of;
use crate::{Finding, Report};

/// A header can start this many lines from where the line information puts it.
const HEADER_LINES: usize = 4;

impl Report {
    /// Adds the source's name wherever a finding gives a parameter's position. `read_source` gives a file's text.
    pub fn name_parameters(&mut self, mut read_source: impl FnMut(&str) -> Option<String>) {
        let mut sources = FxHashMap::default();
        for finding in &mut self.findings {
            let is_concerned = finding
                .table
                .as_ref()
                .is_some_and(|it| it.starts_with("parameter "));
            let (Some(kernel), Some((file, line)), true) =
                (&finding.kernel, &finding.header, is_concerned)
            else {
                continue;
            };
            let source = (sources.entry(file.clone()))
                .or_insert_with(|| without_comments(&read_source(file).unwrap_or_default()));
            if let Some(names) = declared_names(source, kernel, *line as usize) {
                add_names(finding, &names);
            }
        }
    }
}

fn add_names(finding: &mut Finding, names: &[Option<&str>]) {
    let name_of = |position: &str| *names.get(position.parse::<usize>().ok()?)?;
    let position = finding
        .table
        .as_ref()
        .and_then(|it| it.strip_prefix("parameter "));
    finding.parameter = position.and_then(name_of).map(String::from);
    for sentence in [&mut finding.message]
        .into_iter()
        .chain(&mut finding.notes)
        .chain(&mut finding.fixes)
    {
        let mut parts = sentence.split("parameter ");
        let mut named = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (position, rest) = part.split_at(
                part.find(|it: char| !it.is_ascii_digit())
                    .unwrap_or(part.len()),
            );
            let name = name_of(position).map(|it| format!(" (`{it}`)"));
            named += &format!("parameter {position}{}{rest}", name.unwrap_or_default());
        }
        *sentence = named;
    }
    if let (Some(label), Some(name)) = (finding.labels.first_mut(), &finding.parameter) {
        label.word = Some(name.clone());
    }
}

/// The names in the definition of a kernel, given its demangled name, and its line or else 0.
/// There are none unless the definition has as many parameters as the kernel, and no pack.
fn declared_names<'s>(source: &'s str, kernel: &str, line: usize) -> Option<Vec<Option<&'s str>>> {
    let name = short_name(kernel);
    let count = kernel
        .split_once(&without_parameters(kernel))
        .and_then(|it| parameter_list(it.1))
        .map(|it| it.0.len());
    let name = template_of(&name).unwrap_or(name);
    let name = name.trim_end_matches("<...>").rsplit([':', ' ']).next()?;

    let (mut counted, mut own_line) = (0, 1);
    let mut definitions = Vec::from_iter(source.match_indices(name).filter_map(|(start, _)| {
        own_line += source[counted..start].matches('\n').count();
        counted = start;
        let (before, after) = (&source[..start], &source[start + name.len()..]);
        let (parameters, rest) = parameter_list(after).filter(|_| !before.ends_with(is_name))?;
        let is_here = match line {
            0 => before.rsplit([';', '}']).next()?.contains("__global__"),
            _ => own_line.abs_diff(line) <= HEADER_LINES,
        };
        let fits = count.is_none_or(|it| it == parameters.len())
            && !parameters.iter().any(|it| it.contains("..."));
        (is_here && fits && rest.trim_start().starts_with('{'))
            .then_some((own_line.abs_diff(line), parameters))
    }));
    definitions.sort_by_key(|it| it.0);
    let (_, parameters) = definitions
        .first()
        .filter(|_| line > 0 || definitions.len() == 1)?;
    Some(parameters.iter().map(|it| declared_name(it)).collect())
}

/// The items of the parenthesised list that the text starts with, and what follows it.
fn parameter_list(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.trim_start().strip_prefix('(')?;
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        match character {
            ',' | ')' if depth == 0 => {
                items.push(&text[start..at]);
                start = at + 1;
                if character == ')' {
                    return Some((items, &text[start..]));
                }
            }
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth -= 1,
            ';' | '#' if depth == 0 => break,
            _ => {}
        }
    }
    None
}

/// The last word of a declaration, if a type comes before it.
fn declared_name(declaration: &str) -> Option<&str> {
    let declaration = declaration.split('=').next()?.trim();
    let kind = declaration.trim_end_matches(is_name);
    let mut words = kind.split(|it| !is_name(it));
    let has_type = words.any(|it| !matches!(it, "" | "const" | "struct" | "__grid_constant__"));
    let name = &declaration[kind.len()..];
    (has_type && !name.is_empty() && !kind.ends_with(':') && name != "const").then_some(name)
}

fn is_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Every line keeps its number.
fn without_comments(source: &str) -> String {
    let (mut code, mut rest) = (String::new(), source);
    while let Some((before, after)) = rest.split_once('/') {
        code += before;
        let length = match after.chars().next() {
            Some('/') => after.find('\n').unwrap_or(after.len()),
            Some('*') => after.find("*/").map_or(after.len(), |it| it + 2),
            _ => 0,
        };
        code.extend([" "].into_iter().chain(after[..length].matches('\n')));
        rest = &after[length..];
    }
    code + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_given_only_where_it_is_certain() {
        let source = without_comments(
            "__global__ void k(int other);
             template <class T> __global__ void k(const Pair<T, int> pair /* a, b */, const Unnamed, float *out = 0) {}
             template <class... T> __global__ void packed(T... all) {}",
        );
        let names = declared_names(
            &source,
            "void ns::k<int>(Pair<int, int>, Unnamed, float*)",
            0,
        );
        assert_eq!(names, Some(vec![Some("pair"), None, Some("out")]));
        assert_eq!(declared_names(&source, "void packed<int>(int)", 3), None);
    }
}
