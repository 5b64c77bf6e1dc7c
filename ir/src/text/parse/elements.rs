//! Tensors written out in the text: `dense<…> : tensor<…>` with nested lists, a splat or hex digits.

use super::Parser;
use crate::text::lexer::{Lexer, hex_byte};
use crate::{DType, Elements, Result, Scalar, Tensor, TensorType, Type};

/// The most memory that the splats of one source may take, since a few characters can ask for terabytes.
pub(in crate::text) const MAX_SPLAT_BYTES: usize = u32::MAX as usize;

/// Reads a string of the form `"0x…"`.
pub(super) fn hex_string(lexer: &mut Lexer<'_>) -> Result<Vec<u8>> {
    let start = *lexer;
    let bytes =
        lexer.raw_string()?.strip_prefix("0x").and_then(|digits| match digits.as_bytes().as_chunks() {
            (pairs, []) => pairs.iter().map(|&[high, low]| hex_byte(high, low)).collect(),
            _ => None,
        });
    bytes.ok_or_else(|| start.error("expected \"0x\" and pairs of hex digits"))
}

impl Parser<'_> {
    pub(super) fn dense(&mut self) -> Result<Elements> {
        self.lexer.word();
        self.lexer.expect("<")?;
        // The type comes last, so skip the data and come back to it.
        let data = self.lexer;
        if self.lexer.at("\"") {
            self.lexer.raw_string()?;
        } else {
            while self.lexer.literal().is_some()
                || ["[", "]", ","].iter().any(|symbol| self.lexer.eat(symbol))
            {}
        }
        let text = self.lexer.since(data);
        if !self.lexer.eat(">") {
            return Err(self.lexer.expected("a number or '>'"));
        }
        let key = (text, self.elements_type()?);
        if let Some(elements) = self.dense.get(&key) {
            return Ok(elements.clone());
        }
        let elements = Elements(self.elsewhere(data, |parser| {
            let tensor = parser.data(&key.1)?;
            parser.lexer.expect(">").map(|()| tensor)
        })?);
        self.dense.insert(key, elements.clone());
        Ok(elements)
    }

    /// The `: tensor<…>` after the data.
    pub(super) fn elements_type(&mut self) -> Result<TensorType> {
        self.lexer.expect(":")?;
        let start = self.lexer;
        match self.ty()? {
            Type::Tensor(ty) if ty.encoding().is_none() => Ok(ty),
            other => Err(start.error(format!("expected a tensor type with no encoding, but found {other}"))),
        }
    }

    fn data(&mut self, ty: &TensorType) -> Result<Tensor> {
        let (start, dtype) = (self.lexer, ty.dtype());
        let mut bytes = Vec::new();
        if self.lexer.at("\"") {
            bytes = hex_string(&mut self.lexer)?;
            if dtype == DType::Bool {
                bytes = unpack_booleans(bytes, ty.len());
            }
            if bytes.len() == dtype.size() {
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                return self.splat(ty, Scalar::from_bits(dtype, bits), start);
            }
        } else if self.lexer.at("[") {
            self.nested_list(ty, 0, &mut bytes)?;
        } else if !(self.lexer.at(">") && ty.is_empty()) {
            let value = self.element(dtype)?;
            return self.splat(ty, value, start);
        }
        Tensor::from_bytes(dtype, ty.shape(), &bytes).map_err(|error| start.error(error))
    }

    fn splat(&mut self, ty: &TensorType, value: Scalar, place: Lexer<'_>) -> Result<Tensor> {
        self.splat_bytes = self.splat_bytes.saturating_add(ty.len() * ty.dtype().size());
        if self.splat_bytes > MAX_SPLAT_BYTES {
            return Err(place.error("the splats of one module must take less than 4 GiB"));
        }
        Tensor::splat(ty.shape(), value).map_err(|error| place.error(error))
    }

    fn nested_list(&mut self, ty: &TensorType, axis: usize, bytes: &mut Vec<u8>) -> Result {
        let (start, dtype) = (self.lexer, ty.dtype());
        let Some(&size) = ty.shape().get(axis) else {
            bytes.extend_from_slice(&self.element(dtype)?.bits().to_le_bytes()[..dtype.size()]);
            return Ok(());
        };
        match self.list("[", "]", |parser| parser.nested_list(ty, axis + 1, bytes))?.len() {
            found if found == size => Ok(()),
            found => {
                Err(start.error(format!("this list has length {found}, but axis {axis} of {ty} has {size}")))
            }
        }
    }

    pub(super) fn element(&mut self, dtype: DType) -> Result<Scalar> {
        let start = self.lexer;
        let literal = self.lexer.literal().ok_or_else(|| start.expected("a number"))?;
        literal.scalar(dtype).map_err(|cause| start.error(cause))
    }
}

/// MLIR packs eight booleans into a byte, lowest bit first. A byte for each is accepted too.
fn unpack_booleans(bytes: Vec<u8>, count: usize) -> Vec<u8> {
    if bytes.len() == count.div_ceil(8) {
        (0..count).map(|position| bytes[position / 8] >> (position % 8) & 1).collect()
    } else {
        bytes.into_iter().map(|byte| u8::from(byte != 0)).collect()
    }
}
