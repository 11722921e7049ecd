//! Finding where a program's options end.

/// Which of a program's options take a value. Any other is taken to have none.
#[derive(Debug, Clone, Copy)]
pub(super) struct Options {
    /// Options such as `-n`, which can be run together, as in `-vn 5` or `-vn5`.
    letters: &'static str,
    /// Options that are whole words, separated by spaces.
    words: &'static str,
    /// Options whose value is code to run, in the same two forms.
    code_letters: &'static str,
    code_words: &'static str,
}

/// What follows the options.
pub(super) enum After<'a> {
    Operands(&'a [String]),
    Code(&'a str),
}

impl Options {
    pub(super) const NONE: Self = Self::new("", "");

    pub(super) const fn new(letters: &'static str, words: &'static str) -> Self {
        Self {
            letters,
            words,
            code_letters: "",
            code_words: "",
        }
    }

    pub(super) const fn code(mut self, letters: &'static str, words: &'static str) -> Self {
        (self.code_letters, self.code_words) = (letters, words);
        self
    }

    pub(super) fn skip<'a>(&self, arguments: &'a [String]) -> After<'a> {
        let mut rest = arguments.iter();
        while let Some(word) = rest.as_slice().first().filter(|word| is_option(word)) {
            rest.next();
            if word == "--" {
                break;
            }
            let Some((is_code, attached)) = self.value_of(word) else {
                continue;
            };
            let value = attached.or_else(|| rest.next().map(String::as_str));
            if let (true, Some(code)) = (is_code, value) {
                return After::Code(code);
            }
        }
        After::Operands(rest.as_slice())
    }

    /// For an option with a value: whether that is code, and the value if it is in the same word.
    fn value_of<'a>(&self, word: &'a str) -> Option<(bool, Option<&'a str>)> {
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        let is_in = |list: &str| list.split(' ').any(|option| option == name);
        if is_in(self.code_words) || is_in(self.words) {
            return Some((is_in(self.code_words), attached));
        }
        let mut letters = word[1..].chars();
        while let Some(letter) = letters.next().filter(char::is_ascii_alphanumeric) {
            let is_code = self.code_letters.contains(letter);
            if is_code || self.letters.contains(letter) {
                return Some((is_code, Some(letters.as_str()).filter(|v| !v.is_empty())));
            }
        }
        None
    }
}

/// A lone `-` is an operand: it stands for stdin.
pub(super) fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}
