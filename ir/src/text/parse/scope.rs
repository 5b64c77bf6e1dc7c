//! The names of values. A region's names hide those of the regions around it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::text::lexer::Lexer;
use crate::{Result, Value};

struct Binding<'s> {
    /// Several for `%name:count`.
    values: SmallVec<[Value; 1]>,
    place: Lexer<'s>,
}

/// The names of each open region, outermost first.
pub(super) struct Scopes<'s>(Vec<FxHashMap<&'s str, Binding<'s>>>);

impl Default for Scopes<'_> {
    fn default() -> Self {
        Self(vec![FxHashMap::default()])
    }
}

impl<'s> Scopes<'s> {
    /// How many regions are open, apart from the top level.
    pub fn depth(&self) -> usize {
        self.0.len() - 1
    }

    pub fn enter(&mut self) {
        self.0.push(FxHashMap::default());
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn define(&mut self, name: &'s str, values: &[Value], place: Lexer<'s>) -> Result {
        let scope = self.0.last_mut().expect("the top level stays open");
        match scope.insert(name, Binding { values: values.into(), place }) {
            Some(first) => Err(place
                .error(format!("{name} is defined twice"))
                .with_note(&first.place.location(), "first defined here")),
            None => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&[Value]> {
        self.0.iter().rev().find_map(|scope| scope.get(name)).map(|binding| &binding.values[..])
    }
}
