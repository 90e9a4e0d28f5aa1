//! Text for a person. Every string goes in through [`plain`], so nothing from a lock or a log can steer the terminal.

use std::borrow::Cow;

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Careful,
    Bad,
    Neutral,
}

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn line(&mut self, text: &str) {
        self.0 += &plain(text);
        self.0.push('\n');
    }

    /// An empty line, unless there is one already or nothing is above it.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn headline(&mut self, tone: Tone, text: &str) {
        let colour = match tone {
            Tone::Good => Some(AnsiColor::Green),
            Tone::Careful => Some(AnsiColor::Yellow),
            Tone::Bad => Some(AnsiColor::Red),
            Tone::Neutral => None,
        };
        let style = Style::new().bold().fg_color(colour.map(Into::into));
        self.gap();
        self.0 += &format!("{style}{}{style:#}\n", plain(text));
    }

    /// A labelled value, with any further lines under the first. Nothing if there are none.
    pub fn fact(&mut self, label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, line) in lines.into_iter().enumerate() {
            self.line(&format!("  {:<10} {}", if index == 0 { label } else { "" }, line.as_ref()));
        }
    }

    pub fn items(&mut self, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for item in items {
            self.line(&format!("  {}", item.as_ref()));
        }
    }

    /// Items under a title. Nothing if there are none.
    pub fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.headline(Tone::Neutral, title);
            self.items(items);
        }
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell).into_owned())));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.gap();
        self.0 += &table.trim_fmt();
        self.0.push('\n');
    }
}

/// Control characters, and the invisible ones that reorder or break a line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each unsafe character spelt out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
