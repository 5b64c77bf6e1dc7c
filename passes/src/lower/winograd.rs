//! Winograd's convolution, as three structured ops that can share their loop over tiles.
//!
//! Each tile of the input is transformed; each position in a transformed tile takes part in one matrix
//! product over the channels; and each tile of products is transformed back into a tile of the result.

mod transform;

use dnnc_dialects::graph::{self, Conv, WindowAxis};
use dnnc_dialects::scalar::Combiner;
use dnnc_dialects::tensor::Generic;
use dnnc_ir::{AffineExpr, AffineMap, Builder, DType, Result, Scalar, Tensor, TensorType, Value};

use self::transform::Transform;
use super::Algorithm;
use super::body::{Body, Structured};
use super::linear::contract;

/// With fewer channels or filters than this, the transforms cost more than the products save.
const MIN_CHANNELS: usize = 16;

/// Winograd's algorithm for one two-dimensional convolution.
pub(super) struct Winograd {
    window: [WindowAxis; 2],
    transforms: [Transform; 2],
}

impl Winograd {
    /// The variants that apply to a convolution.
    pub fn variants(conv: &Conv, operands: &[&TensorType]) -> Vec<Self> {
        let weight = operands[1];
        let window =
            conv.window(weight.shape()).ok().and_then(|window| <[WindowAxis; 2]>::try_from(window).ok());
        let dense = conv.groups == 1 && weight.shape()[..2].iter().all(|&size| size >= MIN_CHANNELS);
        let Some(window) = window.filter(|_| dense && weight.dtype() == DType::F32) else {
            return Vec::new();
        };
        if window.iter().any(|axis| axis.stride > 1 || axis.dilation > 1)
            || window.iter().all(|axis| axis.size == 1)
        {
            return Vec::new();
        }
        let variant = |&points: &usize| {
            let [rows, columns] = window.map(|axis| Transform::new(axis.size, points));
            Some(Self { window, transforms: [rows?, columns?] })
        };
        // The rounding errors of the two axes multiply, so 8 points are accurate enough only along one.
        let sizes: &[usize] = if window.iter().any(|axis| axis.size == 1) { &[4, 6, 8] } else { &[4, 6] };
        sizes.iter().filter_map(variant).collect()
    }

    /// The positions, in row-major order, of a tile whose sides `side` gives.
    fn tile(&self, side: impl Fn(&Transform) -> usize) -> Vec<[usize; 2]> {
        let [rows, columns] = self.transforms.each_ref().map(side);
        (0..rows).flat_map(|row| (0..columns).map(move |column| [row, column])).collect()
    }

    /// Applies a transform down the columns of a tile, and then along its rows.
    fn separably(
        &self,
        b: &mut Body<'_, '_>,
        tile: &[Value],
        apply: fn(&Transform, &mut Body<'_, '_>, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let [down, along] = &self.transforms;
        let column = |at: usize| tile.iter().skip(at).step_by(along.inputs()).copied().collect::<Vec<_>>();
        let columns: Vec<Vec<Value>> = (0..along.inputs()).map(|at| apply(down, b, &column(at))).collect();
        let row = |at: usize| columns.iter().map(|column| column[at]).collect::<Vec<_>>();
        (0..columns[0].len()).flat_map(|at| apply(along, b, &row(at))).collect()
    }
}

impl Algorithm for Winograd {
    fn name(&self) -> String {
        let [rows, columns] = &self.transforms;
        format!("winograd F({}x{},{}x{})", rows.outputs(), columns.outputs(), rows.taps, columns.taps)
    }

    /// Gives `[positions, filters, channels]`.
    fn prepare(&self, b: &mut Builder<'_>, weight: Value) -> Result<Value> {
        let (positions, taps) = (self.tile(Transform::inputs), self.tile(|transform| transform.taps));
        let entry = |at: usize| {
            let (position, tap) = (positions[at / taps.len()], taps[at % taps.len()]);
            Scalar::from(
                [0, 1]
                    .map(|axis| self.transforms[axis].weight(position[axis], tap[axis]))
                    .iter()
                    .product::<f64>(),
            )
        };
        let matrix = Tensor::from_fn(DType::F32, &[positions.len(), taps.len()], entry)
            .map_err(|error| b.error(error))?;
        let matrix = b.op(graph::Constant::from(matrix), &[])?;
        let (filters, channels) = (b.tensor_type(weight).shape()[0], b.tensor_type(weight).shape()[1]);
        let windows = b.op(graph::Reshape { shape: vec![filters * channels, taps.len()] }, &[weight])?;
        let windows = b.op(graph::Transpose { order: vec![1, 0] }, &[windows])?;
        let transformed = b.op(graph::MatMul, &[matrix, windows])?;
        b.op(graph::Reshape { shape: vec![positions.len(), filters, channels] }, &[transformed])
    }

    fn lower(&self, b: &mut Builder<'_>, operands: &[Value], result: &TensorType) -> Result<Value> {
        let (input, weight) = (operands[0], operands[1]);
        let (channels, filters) = (b.tensor_type(input).shape()[1], result.shape()[1]);
        let [rows, columns] =
            [0, 1].map(|axis| result.shape()[2 + axis].div_ceil(self.transforms[axis].outputs()));
        let grid = [result.shape()[0], rows, columns];
        let (tiles, positions) = (grid.iter().product(), self.tile(Transform::inputs).len());

        // The transforms iterate over tiles and channels.
        let [tile, channel] = [0, 1].map(AffineExpr::dim);
        let place = tile.delinearize(&grid);
        let in_image = |within: [usize; 2], shift: [usize; 2]| {
            let at = |axis: usize| {
                place[1 + axis].clone() * self.transforms[axis].outputs() as i64 + within[axis] as i64
                    - shift[axis] as i64
            };
            AffineMap::new(2, [place[0].clone(), channel.clone(), at(0), at(1)])
        };
        let in_tile =
            |position: usize| AffineMap::new(2, [tile.clone(), (position as i64).into(), channel.clone()]);
        let whole_tile: Vec<AffineMap> = (0..positions).map(in_tile).collect();

        let reads =
            self.tile(Transform::inputs).into_iter().map(|at| in_image(at, self.window.map(|axis| axis.low)));
        let op = Generic {
            writes: whole_tile.clone(),
            padding: Some(Scalar::zero(DType::F32)),
            ..Generic::map(&[tiles, channels], reads.collect())
        };
        let spread =
            TensorType::new(DType::F32, &[tiles, positions, channels]).map_err(|cause| b.error(cause))?;
        let transformed = b.generic_into(op, &vec![input; positions], spread.shape(), |b, tile| {
            self.separably(b, tile, Transform::forward)
        });

        let reads = [[0, 1, 3], [1, 2, 3]].map(|index| AffineMap::new(4, index.map(AffineExpr::dim)));
        let products =
            TensorType::new(DType::F32, &[tiles, positions, filters]).map_err(|cause| b.error(cause))?;
        let op = Generic::reduce(Combiner::Add, products.shape(), &[channels], reads.into());
        let products = contract(b, op, &[transformed, weight], &products);

        let writes = self.tile(Transform::outputs).into_iter().map(|at| in_image(at, [0, 0])).collect();
        let op = Generic { writes, ..Generic::map(&[tiles, filters], whole_tile) };
        Ok(b.generic_into(op, &vec![products; positions], result.shape(), |b, tile| {
            self.separably(b, tile, Transform::backward)
        }))
    }
}
