//! `loc(…)` in all of MLIR's forms. Only the names of nodes are kept: an op's place is where it is now.

use rustc_hash::FxHashMap;

use super::Parser;
use crate::text::lexer::Lexer;
use crate::{Location, Result};

#[derive(Default)]
pub(super) struct LocationAliases<'s> {
    parsed: FxHashMap<&'s str, Location>,
    /// MLIR defines them after their uses. Where each definition's `loc` is, found when first needed.
    definitions: Option<FxHashMap<&'s str, Lexer<'s>>>,
}

impl<'s> Parser<'s> {
    /// The nodes named by a `loc(…)`, if one follows.
    pub(super) fn trailing_location(&mut self) -> Result<Location> {
        if !self.lexer.eat_word("loc") {
            return Ok(Location::Unknown);
        }
        self.lexer.expect("(")?;
        let location = self.location()?;
        self.lexer.expect(")").map(|()| location)
    }

    pub(super) fn location_alias_definition(&mut self, name: &'s str) -> Result {
        let location = self.trailing_location()?;
        self.locations.parsed.insert(name, location);
        Ok(())
    }

    fn location(&mut self) -> Result<Location> {
        self.nested(|parser| {
            let start = parser.lexer;
            if let Some(name) = parser.lexer.name('#') {
                return parser.location_alias(name, start);
            }
            if parser.lexer.at("\"") {
                return parser.node_or_position();
            }
            match parser.lexer.word() {
                Some("unknown") => Ok(Location::Unknown),
                Some("fused") => {
                    if parser.lexer.at("<") {
                        parser.list("<", ">", Self::attribute)?;
                    }
                    Ok(Location::fuse(&parser.list("[", "]", Self::location)?))
                }
                Some("callsite") => {
                    parser.lexer.expect("(")?;
                    let callee = parser.location()?;
                    parser.lexer.expect("at")?;
                    let caller = parser.location()?;
                    parser.lexer.expect(")").map(|()| Location::fuse([&callee, &caller]))
                }
                _ => Err(start.expected("a location")),
            }
        })
    }

    /// `"node"`, `"node"(location)`, or `"file":line:column to line:column` with any of its short forms.
    fn node_or_position(&mut self) -> Result<Location> {
        let name = self.lexer.string()?;
        if self.lexer.at("(") {
            let inner = self.list("(", ")", Self::location)?;
            return Ok(Location::fuse([&Location::node(&name)].into_iter().chain(&inner)));
        }
        if !self.lexer.at(":") {
            return Ok(Location::node(&name));
        }
        while self.lexer.eat(":") {
            self.lexer.expect_size()?;
            if self.lexer.eat_word("to") {
                self.lexer.size()?;
            }
        }
        Ok(Location::Unknown)
    }

    fn location_alias(&mut self, name: &'s str, place: Lexer<'s>) -> Result<Location> {
        if !self.locations.parsed.contains_key(name) {
            let source = place.source();
            let definitions = self.locations.definitions.get_or_insert_with(|| {
                let definition = |head| {
                    let mut lexer = Lexer::new(source, head);
                    let name = lexer.name('#')?;
                    (lexer.eat("=") && lexer.peek_word() == Some("loc")).then_some((name, lexer))
                };
                source
                    .line_heads()
                    .filter(|&head| source.text()[head..].starts_with('#'))
                    .filter_map(definition)
                    .collect()
            });
            // Taking the definition out makes one that refers to itself undefined.
            let definition = definitions
                .remove(name)
                .ok_or_else(|| place.error(format!("location {name} is not defined")))?;
            self.elsewhere(definition, |parser| parser.location_alias_definition(name))?;
        }
        Ok(self.locations.parsed[name].clone())
    }
}
