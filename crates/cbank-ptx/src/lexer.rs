//! Tokens, and a cursor that steps over white space and comments.

use crate::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// One dotted word: `.reg.b32` is two directives.
    Directive(&'a str),
    /// A name, number or opcode, with its dots and `::`.
    Word(&'a str),
    /// A string, without its quotes.
    Text(&'a str),
    Punctuation(char),
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    /// The source, cut off where this lexer has to stop.
    source: &'a str,
    pub position: usize,
}

const NAME_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%');
        byte += 1;
    }
    table
};

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str, span: Span) -> Self {
        let source = &source[..span.end as usize];
        let position = span.start as usize;
        Self { source, position }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.source.as_bytes()[self.position..]
    }

    /// Moves to the next token. An unclosed comment runs to the end.
    #[inline]
    pub fn skip_trivia(&mut self) {
        while let [b' ' | b'\t'..=b'\r', ..] = self.rest() {
            self.position += 1;
        }
        if let [b'/', ..] = self.rest() {
            self.skip_spaces_and_comments();
        }
    }

    fn skip_spaces_and_comments(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t'..=b'\r', ..] => self.position += 1,
                [b'/', b'/', ..] => self.skip_line(),
                [b'/', b'*', comment @ ..] => {
                    let close = memchr::memmem::find(comment, b"*/");
                    self.position += 2 + close.map_or(comment.len(), |at| at + 2);
                }
                _ => return,
            }
        }
    }

    pub fn skip_line(&mut self) {
        self.position += memchr::memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
    }

    /// Moves to the next token, and says whether it is on the same line.
    pub fn continues_line(&mut self) -> bool {
        let before = self.position;
        self.skip_trivia();
        !self.rest().is_empty() && !self.source.as_bytes()[before..self.position].contains(&b'\n')
    }

    /// Skips to the bracket that closes one that was just consumed. Returns false if there is none.
    pub fn skip_group(&mut self) -> bool {
        let mut depth = 1usize;
        while depth > 0 {
            match self.next() {
                Some(Token::Punctuation('{' | '(')) => depth += 1,
                Some(Token::Punctuation('}' | ')')) => depth -= 1,
                // Another language's text follows, up to a line that holds only the end mark.
                Some(Token::Directive(".source_begin")) => {
                    let mut lines = self.source[self.position..].split_inclusive('\n');
                    lines.find(|line| {
                        self.position += line.len();
                        line.trim() == ".source_end"
                    });
                }
                Some(_) => {}
                None => return false,
            }
        }
        true
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// Consumes this punctuation if it comes next.
    #[inline]
    pub fn eat(&mut self, punctuation: u8) -> bool {
        self.skip_trivia();
        let found = self.rest().first() == Some(&punctuation);
        self.position += usize::from(found);
        found
    }

    /// Consumes a word if one comes next.
    #[inline]
    pub fn word(&mut self) -> Option<&'a str> {
        self.skip_trivia();
        let starts_word = NAME_BYTES[usize::from(*self.rest().first()?)];
        starts_word.then(|| self.take_name(true))
    }

    /// Consumes this token if it comes next.
    pub fn eat_token(&mut self, token: Token) -> bool {
        let found = self.peek() == Some(token);
        if found {
            self.next();
        }
        found
    }

    /// Consumes a directive if one comes next.
    #[inline]
    pub fn directive(&mut self) -> Option<&'a str> {
        self.skip_trivia();
        self.rest().starts_with(b".").then(|| self.take_name(false))
    }

    /// Consumes a string if one comes next.
    pub fn text(&mut self) -> Option<&'a str> {
        self.skip_trivia();
        self.rest().starts_with(b"\"").then(|| self.take_text())
    }

    /// Consumes items with commas between them. Returns false if `item` fails on one.
    pub fn list(&mut self, item: impl Fn(&mut Self) -> bool) -> bool {
        while item(self) {
            if !self.eat(b',') {
                return true;
            }
        }
        false
    }

    /// Consumes an integer if one comes next.
    pub fn integer(&mut self) -> Option<u64> {
        let mut ahead = self.clone();
        let value = parse_integer(ahead.word()?)?;
        *self = ahead;
        Some(value)
    }

    #[inline]
    fn take_name(&mut self, with_dots: bool) -> &'a str {
        let start = self.position;
        let bytes = self.source.as_bytes();
        let mut end = start + 1;
        while let Some(&byte) = bytes.get(end) {
            if NAME_BYTES[usize::from(byte)] || (with_dots && byte == b'.') {
                end += 1;
            } else if byte == b':' && bytes.get(end + 1) == Some(&b':') {
                end += 2;
            } else {
                break;
            }
        }
        self.position = end;
        &self.source[start..end]
    }

    /// An unclosed string ends with its line.
    fn take_text(&mut self) -> &'a str {
        let start = self.position + 1;
        self.position = start;
        loop {
            match self.rest() {
                [b'\\', b'"' | b'\\', ..] => self.position += 2,
                [b'"', ..] => {
                    self.position += 1;
                    return &self.source[start..self.position - 1];
                }
                [] | [b'\n', ..] => return &self.source[start..self.position],
                _ => self.position += 1,
            }
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Token<'a>> {
        if let Some(word) = self.word() {
            return Some(Token::Word(word));
        }
        Some(match self.source[self.position..].chars().next()? {
            '.' => Token::Directive(self.take_name(false)),
            '"' => Token::Text(self.take_text()),
            other => {
                self.position += other.len_utf8();
                Token::Punctuation(other)
            }
        })
    }
}

/// An integer in any of PTX's notations. Floats such as `0f3F800000` are not integers.
pub(crate) fn parse_integer(word: &str) -> Option<u64> {
    let word = word.strip_suffix('U').unwrap_or(word);
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', b'b' | b'B', ..] => (&word[2..], 2),
        [b'0', _, ..] => (word, 8),
        [b'0'..=b'9', ..] => (word, 10),
        _ => return None,
    };
    u64::from_str_radix(digits, radix).ok()
}

/// The text with one space for each run of white space and comments.
pub fn on_one_line(text: &str) -> String {
    let (mut lexer, mut line) = (Lexer::new(text, Span::new(0, text.len())), String::new());
    loop {
        let before = lexer.position;
        lexer.skip_trivia();
        let start = lexer.position;
        line.extend((start > before).then_some(' '));
        if lexer.next().is_none() {
            return line;
        }
        line += &text[start..lexer.position];
    }
}
