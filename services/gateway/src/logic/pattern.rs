//! An input's `pattern`, read as JSON Schema reads it: by ECMA-262, with the flag `u`.
//!
//! Callers choose the text, so it is matched by `regex`, in linear time, and not by an engine that
//! backtracks. Where the two dialects differ, a pattern is translated or refused. What only
//! `regex` knows, such as `[[:alpha:]]`, keeps the meaning that it has there.

use std::fmt;

use regex::Regex;
use regex_syntax::ast::{
    AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSet, ClassSetItem, Flag, Flags, Span,
    parse::Parser,
};
use serde::Deserialize;

const DOT: &str = r"[^\n\r\u2028\u2029]";
const SPACE: &str = r"\t-\r\p{Zs}\u2028\u2029\uFEFF";

/// Matches only a whole value.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern {
    written: String,
    regex: Regex,
}

impl Pattern {
    pub(super) fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

/// As a schema has it, where a pattern without anchors would match any part.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "^(?:{})$", self.written)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let ast = Parser::new().parse(&written).map_err(|e| e.to_string())?;
        let mut translation = Translation::default();
        translation.visit(&ast).map_err(|span| {
            let part = &written[span.start.offset..span.end.offset];
            format!("`{part}` means something else in JSON Schema's patterns (ECMA-262): list the characters")
        })?;
        let mut translated = written.clone();
        for (span, text) in translation.edits.iter().rev() {
            translated.replace_range(span.start.offset..span.end.offset, text);
        }
        let regex = Regex::new(&format!("^(?:{translated})$")).map_err(|e| e.to_string())?;
        Ok(Self { written, regex })
    }
}

/// The error is a part that callers' validators would read otherwise.
type Checked = Result<(), Span>;

#[derive(Default)]
struct Translation {
    /// From left to right.
    edits: Vec<(Span, String)>,
    /// Whether the flag `s` is in force.
    dot_is_any: bool,
}

impl Translation {
    fn visit(&mut self, ast: &Ast) -> Checked {
        match ast {
            Ast::Dot(span) if !self.dot_is_any => self.edits.push((**span, DOT.into())),
            Ast::Dot(_) | Ast::Empty(_) | Ast::Literal(_) | Ast::ClassUnicode(_) => {}
            Ast::Flags(set) => self.set(&set.flags),
            Ast::ClassPerl(class) => self.shorthand(class),
            Ast::ClassBracketed(class) => self.class(&class.kind)?,
            Ast::Assertion(at) => match at.kind {
                AssertionKind::WordBoundary => self.edits.push((at.span, r"(?-u:\b)".into())),
                AssertionKind::NotWordBoundary => self.edits.push((at.span, r"(?-u:\B)".into())),
                _ => {}
            },
            Ast::Repetition(repetition) => self.visit(&repetition.ast)?,
            Ast::Group(group) => {
                let outside = self.dot_is_any;
                group.flags().inspect(|flags| self.set(flags));
                self.visit(&group.ast)?;
                self.dot_is_any = outside;
            }
            Ast::Alternation(any) => any.asts.iter().try_for_each(|ast| self.visit(ast))?,
            Ast::Concat(all) => all.asts.iter().try_for_each(|ast| self.visit(ast))?,
        }
        Ok(())
    }

    fn class(&mut self, set: &ClassSet) -> Checked {
        match set {
            ClassSet::Item(item) => self.member(item),
            // With a class inside it, it is no pattern of ECMA-262 at all.
            ClassSet::BinaryOp(op) => match &*op.rhs {
                ClassSet::Item(ClassSetItem::Bracketed(_) | ClassSetItem::Ascii(_)) => {
                    self.class(&op.lhs).and_then(|()| self.class(&op.rhs))
                }
                _ => Err(op.span),
            },
        }
    }

    fn member(&mut self, item: &ClassSetItem) -> Checked {
        match item {
            ClassSetItem::Perl(class) => self.shorthand(class),
            ClassSetItem::Union(all) => all.items.iter().try_for_each(|item| self.member(item))?,
            ClassSetItem::Bracketed(class) => self.class(&class.kind)?,
            _ => {}
        }
        Ok(())
    }

    fn set(&mut self, flags: &Flags) {
        let state = flags.flag_state(Flag::DotMatchesNewLine);
        self.dot_is_any = state.unwrap_or(self.dot_is_any);
    }

    fn shorthand(&mut self, class: &ClassPerl) {
        let members = match class.kind {
            ClassPerlKind::Digit => "0-9",
            ClassPerlKind::Word => "0-9A-Za-z_",
            ClassPerlKind::Space => SPACE,
        };
        let not = if class.negated { "^" } else { "" };
        self.edits.push((class.span, format!("[{not}{members}]")));
    }
}
