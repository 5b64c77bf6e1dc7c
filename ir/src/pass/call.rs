//! A pass by name with its options, and the text of pipelines: `a,b{option=1 flag list=x,y name="any text"}`.

use std::fmt;

use super::PassOptions;
use super::options::dashed;
use crate::{Attribute, AttributeValue, Attributes, DType, Verdict, text};

/// How deep lists and `builtin.module(…)` may nest.
const MAX_DEPTH: usize = 32;

/// A request for a pass or a named pipeline. It displays as [`PassCall::parse_pipeline`] reads it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PassCall {
    /// The name under which it is registered.
    pub name: String,
    /// The options, named as fields are: with underscores.
    pub options: Attributes,
}

impl PassCall {
    /// A call with no options.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), options: Attributes::default() }
    }

    /// The call of a pass that [`define_pass!`](crate::define_pass) declared.
    pub fn new<P: PassOptions>(pass: &P) -> Self {
        Self { name: P::NAME.into(), options: pass.to_attributes() }
    }

    /// A call with options in text, as they stand between a pipeline's braces.
    pub fn with_options(name: &str, options: &str) -> Verdict<Self> {
        Ok(Self { name: name.into(), options: Reader::whole(options, Reader::options)? })
    }

    /// Reads a pipeline. Names are checked later, by [`PassManager::new`](crate::PassManager::new).
    pub fn parse_pipeline(text: &str) -> Verdict<Vec<Self>> {
        Reader::whole(text, |reader| reader.pipeline(0))
    }
}

impl<P: PassOptions> From<P> for PassCall {
    fn from(pass: P) -> Self {
        Self::new(&pass)
    }
}

impl fmt::Display for PassCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let option = |(field, value): (&str, &Attribute)| match value {
            Attribute::Array(items) if items.len() > 1 => format!("{}={}", dashed(field), spell_all(items)),
            _ if *value == true.to_attribute() => dashed(field),
            _ => format!("{}={}", dashed(field), spell(value)),
        };
        match &self.options.iter().map(option).collect::<Vec<_>>()[..] {
            [] => f.write_str(&self.name),
            options => write!(f, "{}{{{}}}", self.name, options.join(" ")),
        }
    }
}

fn spell_all(items: &[Attribute]) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(",")
}

fn spell(value: &Attribute) -> String {
    let word = match value {
        Attribute::String(word) => word.to_string(),
        _ => value.to_string(),
    };
    match value {
        Attribute::Array(items) => format!("[{}]", spell_all(items)),
        _ if !word.is_empty() && word.chars().all(is_word_char) && meaning(&word) == *value => word,
        Attribute::String(_) => value.to_string(),
        _ => format!("({value:#})"),
    }
}

fn is_word_char(c: char) -> bool {
    !c.is_whitespace() && !c.is_control() && !"{}[](),=\"".contains(c)
}

/// A bare word is a boolean, a number, or else a string.
fn meaning(word: &str) -> Attribute {
    let is_float = word.contains(['.', 'e', 'E']);
    match (word.parse::<bool>(), word.parse::<i64>(), word.parse::<f64>()) {
        (Ok(flag), ..) => flag.to_attribute(),
        (_, Ok(integer), _) if integer.to_string() == word => integer.to_attribute(),
        (.., Ok(float)) if is_float && float.is_finite() => {
            Attribute::Scalar(crate::Scalar::from_f64(DType::F64, float))
        }
        _ => Attribute::String(word.into()),
    }
}

struct Reader<'t> {
    rest: &'t str,
}

impl<'t> Reader<'t> {
    fn whole<T>(text: &'t str, read: impl FnOnce(&mut Self) -> Verdict<T>) -> Verdict<T> {
        let mut reader = Self { rest: text };
        let value = read(&mut reader).and_then(|value| match reader.rest.trim() {
            "" => Ok(value),
            _ => Err(reader.expected("the end")),
        });
        let column = text[..text.len() - reader.rest.len()].chars().count() + 1;
        value.map_err(|cause| format!("at column {column} of '{text}': {cause}"))
    }

    fn pipeline(&mut self, depth: usize) -> Verdict<Vec<PassCall>> {
        let mut calls = Vec::new();
        if self.peek().is_none_or(|c| c == ')') {
            return Ok(calls);
        }
        loop {
            let name = self.word("the name of a pass")?;
            if name == "builtin.module" && depth < MAX_DEPTH && self.eat('(') {
                calls.extend(self.pipeline(depth + 1)?);
                self.expect(')')?;
            } else if self.peek() == Some('(') {
                return Err(format!("passes run on the whole module, so they cannot be nested in '{name}'"));
            } else if self.eat('{') {
                calls.push(PassCall { name: name.into(), options: self.options()? });
                self.expect('}')?;
            } else {
                calls.push(PassCall::named(name));
            }
            if !self.eat(',') {
                return Ok(calls);
            }
        }
    }

    fn options(&mut self) -> Verdict<Attributes> {
        let mut options: Vec<(String, Attribute)> = Vec::new();
        while self.peek().is_some_and(|c| c != '}') {
            let name = self.word("the name of an option")?;
            let field = name.replace('-', "_");
            if options.iter().any(|(other, _)| *other == field) {
                return Err(format!("option '{name}' is given twice"));
            }
            let mut values = if self.eat('=') { self.values(0)? } else { vec![true.to_attribute()] };
            options.push((field, if values.len() == 1 { values.remove(0) } else { values.to_attribute() }));
        }
        Ok(options.into_iter().collect())
    }

    fn values(&mut self, depth: usize) -> Verdict<Vec<Attribute>> {
        let mut values = vec![self.value(depth)?];
        while self.eat(',') {
            values.push(self.value(depth)?);
        }
        Ok(values)
    }

    fn value(&mut self, depth: usize) -> Verdict<Attribute> {
        if depth < MAX_DEPTH && self.eat('[') {
            let items = if self.peek() == Some(']') { Vec::new() } else { self.values(depth + 1)? };
            self.expect(']').map(|()| items.to_attribute())
        } else if self.eat('(') {
            let value = self.attribute()?;
            self.expect(')').map(|()| value)
        } else if self.peek() == Some('"') {
            self.attribute()
        } else {
            self.word("a value").map(meaning)
        }
    }

    fn attribute(&mut self) -> Verdict<Attribute> {
        let (attribute, rest) = text::leading_attribute(self.rest)?;
        self.rest = rest;
        Ok(attribute)
    }

    fn word(&mut self, what: &str) -> Verdict<&'t str> {
        if !self.peek().is_some_and(is_word_char) {
            return Err(self.expected(what));
        }
        let (word, rest) =
            self.rest.split_at(self.rest.find(|c| !is_word_char(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        Ok(word)
    }

    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn eat(&mut self, symbol: char) -> bool {
        let found = self.peek() == Some(symbol);
        if found {
            self.rest = &self.rest[symbol.len_utf8()..];
        }
        found
    }

    fn expect(&mut self, symbol: char) -> Verdict {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn expected(&mut self, what: &str) -> String {
        match self.peek() {
            Some(found) => format!("expected {what}, but found '{found}'"),
            None => format!("expected {what}, but found the end"),
        }
    }
}
