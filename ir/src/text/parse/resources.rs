//! `dense_resource<name>`, and the `{-# … #-}` section at the end of a source that says where its data is.

use std::path::{Component, Path};

use rustc_hash::FxHashMap;

use super::Parser;
use super::elements::hex_string;
use crate::text::lexer::Lexer;
use crate::text::side_file::SideFile;
use crate::{DType, Elements, Result, Tensor, TensorType};

#[derive(Default)]
pub(super) struct Resources<'s> {
    /// With its name in the text.
    side_file: Option<(String, SideFile)>,
    /// Where the section holds the hex digits of a blob, as MLIR writes them.
    inline: FxHashMap<String, Lexer<'s>>,
    loaded: FxHashMap<(String, DType), Tensor>,
}

/// One `section: { group: { key: value } }` of the metadata.
pub(super) struct Entry<'s> {
    path: [String; 3],
    value: Lexer<'s>,
}

impl<'s> Parser<'s> {
    pub(super) fn dense_resource(&mut self) -> Result<Elements> {
        let start = self.lexer;
        self.lexer.word();
        self.lexer.expect("<")?;
        let name = self.lexer.word_or_string("the name of a resource")?;
        self.lexer.expect(">")?;
        let ty = self.elements_type()?;
        if name == "__elided__" {
            return Err(start.error("this tensor's data was elided when the text was printed"));
        }
        let resources = match self.resources.take() {
            Some(resources) => resources,
            None => self.find_resources()?,
        };
        self.resources.insert(resources).load(name, &ty, start).map(Elements)
    }

    fn find_resources(&mut self) -> Result<Resources<'s>> {
        let source = self.lexer.source();
        let mut resources = Resources::default();
        let Some(offset) = source.line_heads().find(|&head| source.text()[head..].starts_with("{-#")) else {
            return Ok(resources);
        };
        for Entry { path, value } in self.elsewhere(Lexer::new(source, offset), Self::metadata)? {
            match path.each_ref().map(String::as_str) {
                ["external_resources", "dnnc", "weights"] => {
                    resources.side_file = Some(open_side_file(value)?)
                }
                ["dialect_resources", "builtin", name] => drop(resources.inline.insert(name.into(), value)),
                _ => {}
            }
        }
        Ok(resources)
    }

    pub(super) fn metadata(&mut self) -> Result<Vec<Entry<'s>>> {
        let key = |parser: &mut Self| {
            let key = parser.lexer.word_or_string("a name")?;
            parser.lexer.expect(":").map(|()| key)
        };
        let mut entries = Vec::new();
        self.list("{-#", "#-}", |parser| {
            let section = key(parser)?;
            parser.list("{", "}", |parser| {
                let group = key(parser)?;
                parser.list("{", "}", |parser| {
                    entries.push(Entry {
                        path: [section.clone(), group.clone(), key(parser)?],
                        value: parser.lexer,
                    });
                    if parser.lexer.literal().is_some() {
                        Ok(())
                    } else {
                        parser.lexer.raw_string().map(drop)
                    }
                })
            })
        })?;
        Ok(entries)
    }
}

fn open_side_file(place: Lexer<'_>) -> Result<(String, SideFile)> {
    let name = { place }.string()?;
    if !Path::new(&name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(place.error("the side file must be in the text's directory or below it"));
    }
    let path = place.source().directory().join(&name);
    match SideFile::open(&path) {
        Ok(file) => Ok((name, file)),
        Err(error) => Err(place.error(format!("cannot read the side file '{}': {error}", path.display()))),
    }
}

impl Resources<'_> {
    fn load(&mut self, name: String, ty: &TensorType, place: Lexer<'_>) -> Result<Tensor> {
        let key = (name, ty.dtype());
        let name = &key.0;
        let tensor = if let Some(tensor) = self.loaded.get(&key) {
            tensor.reshape(ty.shape())
        } else if let Some(&(mut digits)) = self.inline.get(name) {
            // The first four bytes are the alignment.
            Tensor::from_bytes(ty.dtype(), ty.shape(), hex_string(&mut digits)?.get(4..).unwrap_or_default())
        } else if let Some((file_name, file)) = &self.side_file {
            let missing =
                || format!("'{file_name}' has no resource '{name}': it was written with another text");
            let storage = file.blob(name).ok_or_else(|| place.error(missing()))?;
            let storage = storage
                .map_err(|error| place.error(format!("cannot read '{name}' in '{file_name}': {error}")))?;
            Tensor::from_storage(ty.dtype(), ty.shape(), storage)
        } else {
            return Err(
                place.error(format!("resource '{name}' is not defined, and the text names no side file"))
            );
        };
        let tensor = tensor.map_err(|error| place.error(format!("resource '{name}': {error}")))?;
        self.loaded.insert(key, tensor.clone());
        Ok(tensor)
    }
}
