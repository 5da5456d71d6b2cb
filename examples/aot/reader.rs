//! Reads the language's S-expressions.

use std::fmt;

#[derive(Debug)]
pub(crate) enum Form {
    Word(String),
    List(Vec<Form>),
}

/// The forms of a program. A `;` starts a comment.
pub(crate) fn read(source: &str) -> Result<Vec<Form>, &'static str> {
    let code = source.lines().map(|line| line.split_once(';').map_or(line, |parts| parts.0));
    let spaced = code.collect::<Vec<_>>().join(" ").replace('(', " ( ").replace(')', " ) ");
    let (mut forms, mut enclosing) = (Vec::new(), Vec::new());
    for token in spaced.split_whitespace() {
        match token {
            "(" => enclosing.push(std::mem::take(&mut forms)),
            ")" => {
                let outer = enclosing.pop().ok_or("a `)` closes nothing")?;
                let list = std::mem::replace(&mut forms, outer);
                forms.push(Form::List(list));
            }
            word => forms.push(Form::Word(word.to_owned())),
        }
    }
    if enclosing.is_empty() { Ok(forms) } else { Err("a `(` is not closed") }
}

impl Form {
    /// The first word of a list, and the rest.
    pub(crate) fn split(&self) -> Option<(&str, &[Form])> {
        match self {
            Form::List(items) => match items.split_first()? {
                (Form::Word(head), rest) => Some((head, rest)),
                _ => None,
            },
            Form::Word(_) => None,
        }
    }

    pub(crate) fn mentions(&self, name: &str) -> bool {
        match self {
            Form::Word(word) => word == name,
            Form::List(items) => items.iter().any(|item| item.mentions(name)),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Form::Word(word) => formatter.write_str(word),
            Form::List(items) => {
                let items: Vec<_> = items.iter().map(Form::to_string).collect();
                write!(formatter, "({})", items.join(" "))
            }
        }
    }
}
