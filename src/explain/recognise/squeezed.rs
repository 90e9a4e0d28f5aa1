//! A view of text in which wrapping and flattening make no difference.

use std::ops::Range;

/// Text in lower case with no white space. Positions in this module's siblings are offsets into `text`.
pub struct Squeezed<'a> {
    pub text: String,
    source: &'a str,
    /// For each byte of `text`, its offset in `source`.
    offsets: Vec<u32>,
}

impl<'a> Squeezed<'a> {
    pub fn new(source: &'a str) -> Self {
        let (mut text, mut offsets) = (String::with_capacity(source.len()), Vec::with_capacity(source.len()));
        for (offset, c) in source.char_indices().filter(|(_, c)| !matches!(c, ' ' | '\n')) {
            // One byte for each character, so that any position can be sliced at.
            text.push(match c {
                '╷' | '╵' => EDGE,
                _ if c.is_ascii() => c.to_ascii_lowercase(),
                _ => '?',
            });
            offsets.push(offset as u32);
        }
        Self { text, source, offsets }
    }

    /// The offset in the source of the character at `position`.
    pub fn offset(&self, position: usize) -> usize {
        self.offsets.get(position).map_or(self.source.len(), |offset| *offset as usize)
    }

    /// The position of the first character at or after `offset` in the source.
    pub fn position(&self, offset: usize) -> usize {
        self.offsets.partition_point(|known| (*known as usize) < offset)
    }

    /// The source of `range`, with the white space before and after it.
    pub fn source(&self, range: Range<usize>) -> &'a str {
        let after = |last: usize| self.source.ceil_char_boundary(self.offset(last) + 1);
        self.source.get(range.start.checked_sub(1).map_or(0, after)..self.offset(range.end)).unwrap_or_default()
    }

    /// What stands before `position` on its line, up to a screenful.
    pub fn lead(&self, position: usize) -> &'a str {
        self.source(position.saturating_sub(200)..position).rsplit('\n').next().unwrap_or_default()
    }

    pub fn is_capital(&self, position: usize) -> bool {
        self.source[self.offset(position)..].starts_with(|c: char| c.is_ascii_uppercase())
    }
}

/// Stands for the top or bottom of a diagnostic's box. Peeled text has no control characters of its own.
pub const EDGE: char = '\x1e';
