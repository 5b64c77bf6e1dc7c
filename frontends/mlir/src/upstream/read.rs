//! Copies a parsed module into plain data.
//!
//! melior wraps too few of the accessors of types and attributes, so those go through MLIR's C API. Each is
//! called only on a live handle whose kind has just been tested, and with positions below the count.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt::Display;

use dnnc_ir::{DType, Location, Scalar, Tensor, Verdict};
use dnnc_tensor::{element_count, row_major_strides};
use melior::ir::operation::{OperationLike, OperationMutLike, OperationRefMut, WalkOrder, WalkResult};
use melior::ir::{self, BlockLike, BlockRef, OperationRef, RegionLike, TypeLike, ValueLike};
use melior::{Context, ir::attribute::AttributeLike};
use mlir_sys::*;

use crate::syntax::{
    Affine, Attribute, Block, Definition, Id, LevelFormat, Levels, Map, Op, Operation, Type,
};
use crate::syntax::{signless, unsigned};

/// The most characters that are kept of a message or a type, which may quote a whole weight.
const MAX_SHOWN: usize = 400;

pub(super) fn ops(block: BlockRef<'_, '_>) -> Vec<Op> {
    std::iter::successors(block.first_operation(), OperationLike::next_in_block).map(op).collect()
}

fn op(op: OperationRef<'_, '_>) -> Op {
    let block = |block: BlockRef<'_, '_>| {
        let arguments = (0..block.argument_count()).flat_map(|position| block.argument(position));
        Block { arguments: arguments.map(definition).collect(), ops: ops(block) }
    };
    let named = |(name, value): (ir::Identifier<'_>, ir::Attribute<'_>)| {
        let read = attribute(op, value.to_raw()).unwrap_or_else(Attribute::Unreadable);
        (text(name.as_string_ref().to_raw()), read)
    };
    let name = text(op.name().as_string_ref().to_raw());
    // SAFETY: the op is live, and the result is null if it is not structured.
    let maps = Some(unsafe { mlirLinalgGetIndexingMapsAttribute(op.to_raw()) })
        .filter(|maps| !maps.ptr.is_null() && name.starts_with("linalg."))
        .and_then(|maps| attribute(op, maps).ok());
    let as_map = |map: &Attribute| if let Attribute::Map(map) = map { Some(map.clone()) } else { None };
    let blocks = |region: ir::RegionRef<'_, '_>| {
        std::iter::successors(region.first_block(), BlockLike::next_in_region).map(block).collect()
    };
    Op {
        name,
        operands: op.operands().map(|operand| Id(operand.to_raw().ptr.addr())).collect(),
        results: op.results().map(definition).collect(),
        attributes: op.attributes().map(named).collect(),
        maps: maps.and_then(|maps| maps.list().iter().map(as_map).collect()),
        regions: op.regions().map(blocks).collect(),
        location: location(op.location()),
    }
}

fn definition<'c>(value: impl ValueLike<'c>) -> Definition {
    // SAFETY: the value is live.
    let is_used = unsafe { !mlirOpOperandIsNull(mlirValueGetFirstUse(value.to_raw())) };
    Definition { id: Id(value.to_raw().ptr.addr()), ty: ty(value.r#type().to_raw()), is_used }
}

pub(super) fn location(place: ir::Location<'_>) -> Location {
    if place.is_file_line_col_range() {
        Location::File {
            path: text(place.file_line_col_range_filename().as_string_ref().to_raw()).into(),
            line: place.file_line_col_range_start_line() as u32,
            column: place.file_line_col_range_start_column() as u32,
        }
    } else if place.is_name() {
        let name = Location::node(&text(place.name_value().as_string_ref().to_raw()));
        Location::fuse(&[name, location(place.name_child_location())])
    } else if place.is_call_site() {
        location(place.call_site_callee())
    } else if place.is_fused() {
        let mut parts = vec![place.to_raw(); place.fused_num_locations()];
        // SAFETY: there is room for all of the parts, which are of the same context.
        let parts: Vec<Location> = unsafe {
            mlirLocationFusedGetLocations(place.to_raw(), parts.as_mut_ptr());
            parts.into_iter().map(|part| location(ir::Location::from_raw(part))).collect()
        };
        Location::fuse(&parts)
    } else {
        Location::Unknown
    }
}

/// Gives a file's name to the places of a module that was parsed from a string, which are named after the string.
pub(super) fn name_file(context: &Context, module: &ir::Module<'_>, name: &str) {
    module.as_operation().walk(WalkOrder::PreOrder, |op| {
        let place = op.location();
        if place.is_file_line_col_range() {
            let (line, column) =
                (place.file_line_col_range_start_line(), place.file_line_col_range_start_column());
            // SAFETY: the op is live, and the walk does not look at locations.
            let mut op = unsafe { OperationRefMut::from_raw(op.to_raw()) };
            op.set_location(ir::Location::new(context, name, line, column));
        }
        WalkResult::Advance
    });
}

/// How upstream prints something, cut to a length that suits a message.
pub(super) fn shown(printed: &impl Display) -> String {
    let mut text = String::new();
    // What is not UTF-8 ends the text early.
    let _ = std::fmt::write(&mut text, format_args!("{printed}"));
    match text.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

fn text(string: MlirStringRef) -> String {
    String::from_utf8_lossy(bytes(string.data.cast(), string.length)).into_owned()
}

/// Memory that MLIR has lent, to be copied at once.
fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: MLIR gave both the address and the length.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

fn dtype(ty: MlirType) -> Option<DType> {
    // SAFETY: see the module's comment.
    unsafe {
        if mlirTypeIsAInteger(ty) {
            let bits = mlirIntegerTypeGetWidth(ty) as usize;
            let integer = DType::ALL.into_iter().find(|dtype| dtype.is_integer() && 8 * dtype.size() == bits);
            let sign = if mlirIntegerTypeIsUnsigned(ty) { unsigned } else { signless };
            return if bits == 1 { Some(DType::Bool) } else { integer.map(sign) };
        }
        let kinds = [
            (mlirTypeIsAIndex(ty), DType::I64),
            (mlirTypeIsAF16(ty), DType::F16),
            (mlirTypeIsABF16(ty), DType::BF16),
            (mlirTypeIsAF32(ty), DType::F32),
            (mlirTypeIsAF64(ty), DType::F64),
        ];
        kinds.into_iter().find_map(|(is, dtype)| is.then_some(dtype))
    }
}

fn ty(ty: MlirType) -> Type {
    // SAFETY: see the module's comment.
    unsafe {
        let element =
            if mlirTypeIsARankedTensor(ty) { dtype(mlirShapedTypeGetElementType(ty)) } else { None };
        match (dtype(ty), element) {
            (Some(dtype), _) => Type::Scalar(dtype),
            (_, Some(dtype)) => {
                let dim = |axis| usize::try_from(mlirShapedTypeGetDimSize(ty, axis as isize)).ok();
                let dims: Vec<_> = (0..mlirShapedTypeGetRank(ty)).map(dim).collect();
                Type::Tensor { dtype, levels: levels(mlirRankedTensorTypeGetEncoding(ty), dims.len()), dims }
            }
            _ => Type::Other(shown(&ir::Type::from_raw(ty))),
        }
    }
}

fn levels(encoding: MlirAttribute, rank: usize) -> Option<Levels> {
    // SAFETY: see the module's comment.
    unsafe {
        if encoding.ptr.is_null() || !mlirAttributeIsASparseTensorEncodingAttr(encoding) {
            return None;
        }
        let format = |level| match mlirSparseTensorEncodingAttrGetLvlFmt(encoding, level) {
            dense if dense == MlirSparseTensorLevelFormat_MLIR_SPARSE_TENSOR_LEVEL_DENSE => {
                LevelFormat::Dense
            }
            other if other == MlirSparseTensorLevelFormat_MLIR_SPARSE_TENSOR_LEVEL_COMPRESSED => {
                LevelFormat::Compressed
            }
            _ => LevelFormat::Other,
        };
        let order = Some(mlirSparseTensorEncodingAttrGetDimToLvl(encoding)).filter(|map| !map.ptr.is_null());
        Some(Levels {
            formats: (0..mlirSparseTensorEncodingGetLvlRank(encoding)).map(format).collect(),
            map: order
                .map_or_else(|| Map { dims: rank, results: (0..rank).map(Affine::Variable).collect() }, map),
        })
    }
}

fn map(map: MlirAffineMap) -> Map {
    // SAFETY: the map is live.
    let map = unsafe { ir::AffineMap::from_raw(map) };
    let results = (0..map.result_count()).flat_map(|position| map.result(position));
    Map { dims: map.dim_count(), results: results.map(|result| affine(result, map.dim_count())).collect() }
}

fn affine(expr: ir::AffineExpr<'_>, dims: usize) -> Affine {
    let operation = match () {
        () if expr.is_dim() => return Affine::Variable(expr.dim_position()),
        () if expr.is_symbol() => return Affine::Variable(dims + expr.symbol_position()),
        () if expr.is_constant() => return Affine::Constant(expr.constant_value()),
        () if expr.is_add() => Operation::Add,
        () if expr.is_mul() => Operation::Mul,
        () if expr.is_mod() => Operation::Mod,
        () if expr.is_floor_div() => Operation::FloorDiv,
        () => Operation::CeilDiv,
    };
    Affine::Binary(operation, Box::new([affine(expr.lhs(), dims), affine(expr.rhs(), dims)]))
}

fn attribute(op: OperationRef<'_, '_>, value: MlirAttribute) -> Verdict<Attribute> {
    let integer = |value: i64| Attribute::Scalar(value.into());
    // SAFETY: see the module's comment.
    Ok(unsafe {
        if mlirAttributeIsAInteger(value) || mlirAttributeIsAFloat(value) {
            Attribute::Scalar(scalar(value)?)
        } else if mlirAttributeIsAString(value) {
            Attribute::Text(text(mlirStringAttrGetValue(value)))
        } else if mlirAttributeIsAFlatSymbolRef(value) {
            Attribute::Text(text(mlirFlatSymbolRefAttrGetValue(value)))
        } else if mlirAttributeIsAArray(value) {
            let element = |at| attribute(op, mlirArrayAttrGetElement(value, at));
            Attribute::List((0..mlirArrayAttrGetNumElements(value)).map(element).collect::<Verdict<_>>()?)
        } else if mlirAttributeIsADenseI64Array(value) {
            let element = |at| integer(mlirDenseI64ArrayGetElement(value, at));
            Attribute::List((0..mlirDenseArrayGetNumElements(value)).map(element).collect())
        } else if mlirAttributeIsADictionary(value) {
            let entry = |at| {
                let entry = mlirDictionaryAttrGetElement(value, at);
                Ok((text(mlirIdentifierStr(entry.name)), attribute(op, entry.attribute)?))
            };
            let entries = (0..mlirDictionaryAttrGetNumElements(value)).map(entry);
            Attribute::Dictionary(entries.collect::<Verdict<HashMap<_, _>>>()?)
        } else if mlirAttributeIsAAffineMap(value) {
            Attribute::Map(map(mlirAffineMapAttrGetValue(value)))
        } else if mlirAttributeIsAType(value) && mlirTypeIsAFunction(mlirTypeAttrGetValue(value)) {
            let function = mlirTypeAttrGetValue(value);
            let result = |at| ty(mlirFunctionTypeGetResult(function, at));
            Attribute::Results((0..mlirFunctionTypeGetNumResults(function)).map(result).collect())
        } else if mlirAttributeIsAElements(value) {
            Attribute::Elements(elements(op, value)?)
        } else {
            Attribute::Other
        }
    })
}

/// The element type and the shape of an attribute that has a type.
fn typed(value: MlirAttribute) -> Verdict<(DType, Vec<usize>)> {
    // SAFETY: see the module's comment.
    match ty(unsafe { mlirAttributeGetType(value) }) {
        Type::Scalar(dtype) => Ok((dtype, Vec::new())),
        Type::Tensor { dtype, dims, .. } => Ok((dtype, dims.into_iter().flatten().collect())),
        Type::Other(ty) => Err(format!("holds {ty}, a type that dnnc lacks")),
    }
}

fn scalar(value: MlirAttribute) -> Verdict<Scalar> {
    let (dtype, _) = typed(value)?;
    // SAFETY: see the module's comment.
    Ok(unsafe {
        if dtype.is_float() {
            Scalar::from_f64(dtype, mlirFloatAttrGetValueDouble(value))
        } else {
            Scalar::from_i128(dtype, mlirIntegerAttrGetValueInt(value).into())
        }
    })
}

fn elements(op: OperationRef<'_, '_>, value: MlirAttribute) -> Verdict<Tensor> {
    let (dtype, mut shape) = typed(value)?;
    let count = element_count(&shape).map_err(|cause| cause.to_string())?;
    // SAFETY: see the module's comment. Dense data holds every element, or one for a splat.
    let tensor = unsafe {
        if mlirAttributeIsADenseElements(value) {
            if count > 0 && mlirDenseElementsAttrIsSplat(value) {
                shape.clear();
            }
            if dtype == DType::Bool {
                Tensor::from_fn(dtype, &shape, |at| {
                    mlirDenseElementsAttrGetBoolValue(value, at as isize).into()
                })
            } else {
                let len = shape.iter().product::<usize>() * dtype.size();
                Tensor::from_bytes(dtype, &shape, bytes(mlirDenseElementsAttrGetRawData(value).cast(), len))
            }
        } else if mlirAttributeIsADenseResourceElements(value) {
            Tensor::from_bytes(dtype, &shape, &resource(op)?)
        } else if mlirAttributeIsASparseElements(value) {
            let places = mlirSparseElementsAttrGetIndices(value);
            let listed = typed(places)?.1.first().copied().unwrap_or(0);
            let [places, values] =
                [places, mlirSparseElementsAttrGetValues(value)].map(|part| elements(op, part));
            let (places, values, strides) = (places?, values?, row_major_strides(&shape));
            let offset = |entry: usize| -> usize {
                let index = |axis| places.get((entry * shape.len() + axis) % places.len()).bits() as usize;
                strides.iter().enumerate().map(|(axis, stride)| index(axis) * stride).sum()
            };
            let set: HashMap<usize, Scalar> =
                (0..listed).map(|entry| (offset(entry), values.get(entry % values.len()))).collect();
            Tensor::from_fn(dtype, &shape, |at| set.get(&at).copied().unwrap_or(Scalar::zero(dtype)))
        } else {
            return Err("holds its elements in a form that cannot be read".into());
        }
    };
    tensor.map_err(|cause| format!("has data that does not suit its type: {cause}"))
}

/// The data of the `dense_resource` that an op holds.
///
/// The C API reads resources of some element types only, and faults on one that has no data. But an op that stands
/// alone is printed with its resources, as `name: "0x…"` with four bytes of alignment before the data.
fn resource(op: OperationRef<'_, '_>) -> Verdict<Vec<u8>> {
    unsafe extern "C" fn append(piece: MlirStringRef, printed: *mut c_void) {
        // SAFETY: it is the vector that is passed below.
        unsafe { &mut *printed.cast::<Vec<u8>>() }.extend(bytes(piece.data.cast(), piece.length));
    }
    let mut printed = Vec::<u8>::new();
    // SAFETY: the copy is used by nothing, and is destroyed here.
    unsafe {
        let copy = mlirOperationClone(op.to_raw());
        mlirOperationPrint(copy, Some(append), (&raw mut printed).cast());
        mlirOperationDestroy(copy);
    }
    let printed = String::from_utf8_lossy(&printed);
    let blob =
        || printed.split_once("dialect_resources")?.1.split_once(": \"0x")?.1.split_once('"')?.0.get(8..);
    let digits =
        blob().ok_or("names a resource whose data is not in the file; write the file without eliding it")?;
    let digit = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    Ok(digits.as_bytes().as_chunks().0.iter().map(|&[high, low]| digit(high) << 4 | digit(low)).collect())
}
