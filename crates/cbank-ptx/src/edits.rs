//! Changes to the source text.

use crate::Span;

/// Replacements and insertions, all given in terms of the original text.
#[derive(Debug, Default)]
pub struct Edits {
    edits: Vec<(Span, String)>,
}

/// A text with edits applied.
#[derive(Debug)]
pub struct Spliced {
    /// The new text.
    pub text: String,
    original_lines: Vec<u32>,
}

impl Spliced {
    /// The line of the original text that a new line stands for. Both count from 1.
    pub fn original_line(&self, line: u32) -> Option<u32> {
        let index = (line as usize).checked_sub(1)?;
        self.original_lines.get(index).copied()
    }
}

impl Edits {
    /// Replaces a span, which must not overlap another edit's.
    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.edits.push((span, text.into()));
    }

    /// Inserts before a byte. Insertions at one place keep the order in which they were made.
    pub fn insert(&mut self, at: u32, text: impl Into<String>) {
        self.replace(Span { start: at, end: at }, text);
    }

    /// Applies the edits. All other bytes are copied as they are.
    pub fn apply(mut self, source: &str) -> Spliced {
        let newlines = |text: &str| memchr::memchr_iter(b'\n', text.as_bytes()).count();
        self.insert(source.len() as u32, "");
        self.edits.sort_by_key(|(span, _)| (span.start, span.end));

        let added: usize = self.edits.iter().map(|(_, text)| text.len()).sum();
        let mut text = String::with_capacity(source.len() + added);
        let mut original_lines = vec![1];
        let (mut copied, mut line) = (0, 1);
        for (span, replacement) in &self.edits {
            let kept = &source[copied..span.start as usize];
            text.push_str(kept);
            original_lines.extend((line + 1..).take(newlines(kept)));
            line += newlines(kept) as u32;

            text.push_str(replacement);
            original_lines.extend(std::iter::repeat_n(line, newlines(replacement)));
            line += newlines(span.of(source)) as u32;
            copied = span.end as usize;
        }
        Spliced {
            text,
            original_lines,
        }
    }
}
