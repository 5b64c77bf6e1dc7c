//! The shapes of an instruction's operands. The compiler's verifier, the loader and the simulators all ask here.

use dnnc_tensor::{DType, element_count};

use crate::{Array, Format, Hardware, Operation, Role, Stage, Window};

/// An operation on tensors of known shapes.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The operands, in the order of [`Operation::roles`].
    pub slots: Vec<Slot>,
    pub(crate) layer: Layer,
    /// The pool, as it goes over the larger tensor.
    pub(crate) pool: Option<Sweep>,
}

/// What one operand must be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Slot {
    pub role: Role,
    pub kind: Kind,
    pub shape: Vec<usize>,
}

/// What the elements of an operand are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Floats of the hardware's type.
    Float,
    /// `f32` on any hardware.
    Wide,
    /// `i64`.
    Integer,
    /// One bit each.
    Mask,
    /// The taps that a pool chose, in 2 or 4 bits each.
    Positions(usize),
}

impl Kind {
    /// The type in which the host holds them.
    pub fn dtype(self) -> DType {
        match self {
            Self::Float | Self::Wide => DType::F32,
            Self::Integer => DType::I64,
            Self::Mask => DType::Bool,
            Self::Positions(_) => DType::U8,
        }
    }
}

/// A window, and the heights and widths of what it reads and makes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sweep {
    pub window: Window,
    pub input: [usize; 2],
    pub output: [usize; 2],
}

/// What the array works on. A linear layer is a 1×1 convolution of 1×1 images.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layer {
    pub batch: usize,
    pub channels: usize,
    pub filters: usize,
    pub sweep: Sweep,
    /// Whether the filters are the weight's last axis, and not its first.
    pub transposed: bool,
}

impl Sweep {
    const POINT: Self = Self {
        window: Window { sizes: [1; 2], strides: [1; 2], pads: [0; 4] },
        input: [1; 2],
        output: [1; 2],
    };

    pub fn inputs(&self) -> usize {
        self.input[0] * self.input[1]
    }

    pub fn outputs(&self) -> usize {
        self.output[0] * self.output[1]
    }

    /// For each output and each of its taps, the position in the input, or `usize::MAX` in the padding.
    pub fn sources(&self) -> Vec<usize> {
        let Window { sizes, strides, pads } = self.window;
        let along = |axis: usize, output: usize, tap: usize| {
            (output * strides[axis] + tap).checked_sub(pads[axis]).filter(|&at| at < self.input[axis])
        };
        let mut sources = Vec::with_capacity(self.outputs() * self.window.taps());
        for output in 0..self.outputs() {
            for tap in 0..self.window.taps() {
                let row = along(0, output / self.output[1], tap / sizes[1]);
                let column = along(1, output % self.output[1], tap % sizes[1]);
                sources
                    .push(row.zip(column).map_or(usize::MAX, |(row, column)| row * self.input[1] + column));
            }
        }
        sources
    }
}

fn sizes<const N: usize>(role: Role, shape: &[usize]) -> Result<[usize; N], String> {
    shape.try_into().map_err(|_| format!("needs {N} axes in its {role}, but found the shape {shape:?}"))
}

impl Layer {
    /// The layer of a weight, on no images yet.
    fn of_weight(array: Array, role: Role, weight: &[usize]) -> Result<Self, String> {
        let ([filters, channels], sweep, transposed) = match array {
            Array::Conv { pads, .. } if pads.iter().any(|&pad| pad > 1 << 16) => {
                return Err("needs padding of at most 65536".into());
            }
            Array::Conv { stride, pads } => {
                let [filters, channels, height, width] = sizes(role, weight)?;
                let window = Window { sizes: [height, width], strides: [stride; 2], pads };
                ([filters, channels], Sweep { window, ..Sweep::POINT }, false)
            }
            Array::Linear { transposed } => {
                let [first, last] = sizes(role, weight)?;
                (if transposed { [last, first] } else { [first, last] }, Sweep::POINT, transposed)
            }
        };
        Ok(Self { batch: 0, channels, filters, sweep, transposed })
    }
}

impl Plan {
    /// How many thresholds of earlier steps a pruned gradient keeps.
    const HISTORY: usize = 4;

    /// Works out every shape from a few, which `shape` gives: those of the layer's own input, weight and bias, or
    /// of their gradients and the output's.
    pub fn new<'s>(operation: &Operation, shape: impl Fn(Role) -> &'s [usize]) -> Result<Self, String> {
        operation.check()?;
        let given = |role| match element_count(shape(role)) {
            Ok(1..) => Ok(shape(role)),
            _ => {
                Err(format!("needs 1 to 2^40 elements in its {role}, but found the shape {:?}", shape(role)))
            }
        };
        let Shapes { layer, pool, mut known } = match operation.stage {
            Stage::Forward => Shapes::forward(operation, given(Role::Input)?, given(Role::Weight)?)?,
            Stage::Backward => Shapes::backward(
                operation,
                [given(Role::OutputGradient)?, given(Role::Weight)?, given(Role::InputGradient)?],
            )?,
            Stage::WeightGradient => Shapes::weight_gradient(
                operation,
                [given(Role::OutputGradient)?, given(Role::Input)?, given(Role::WeightGradient)?],
            )?,
            Stage::Update => {
                let bias = if operation.bias { given(Role::Bias)? } else { &[] };
                Shapes::update(given(Role::Weight)?, bias)
            }
        };
        known.extend([0, 1].map(|at| (vec![Role::History(at), Role::NextHistory(at)], vec![Self::HISTORY])));
        let slot = |role| {
            let shape = known.iter().find(|(roles, _)| roles.contains(&role)).map(|(_, shape)| shape.clone());
            Slot { role, kind: kind(operation, role), shape: shape.unwrap_or_default() }
        };
        Ok(Self { slots: operation.roles().into_iter().map(slot).collect(), layer, pool })
    }

    /// About how many cycles it takes if nothing is skipped, were the array always full.
    pub fn estimate(&self, hardware: &Hardware) -> u64 {
        let Layer { batch, channels, filters, sweep, .. } = self.layer;
        let factors = [batch, channels, filters, sweep.outputs(), sweep.window.taps()];
        let macs = factors.into_iter().fold(1, usize::saturating_mul);
        let bytes = |slot: &Slot| Format::of(slot.kind, hardware.float).bytes(slot.shape.iter().product());
        let moved = self.slots.iter().map(bytes).sum::<usize>() / hardware.memory_bytes_per_cycle as usize;
        moved.max(macs / hardware.elements()).max(1) as u64
    }

    /// The shape of what the array makes in a backward instruction.
    pub fn sums(&self) -> Vec<usize> {
        let mut shape = self.shape(Role::InputGradient).to_vec();
        self.pool.iter().for_each(|pool| shape[2..].copy_from_slice(&pool.output));
        shape
    }

    /// Refuses a layer of which not even one channel of one filter fits a column.
    pub fn check(&self, hardware: &Hardware) -> Result<(), String> {
        let Window { sizes: [height, width], .. } = self.layer.sweep.window;
        if hardware.channels(height * width) == 0 {
            return Err(format!(
                "needs room for {height}×{width} weights of {} in a column, but array.weight_bytes is {}",
                hardware.float, hardware.weight_bytes
            ));
        }
        Ok(())
    }

    pub(crate) fn shape(&self, role: Role) -> &[usize] {
        &self.slots.iter().find(|slot| slot.role == role).expect("the operation has that operand").shape
    }
}

fn kind(operation: &Operation, role: Role) -> Kind {
    use Role::*;
    match role {
        ReluMask | DropoutMask => Kind::Mask,
        Positions => Kind::Positions(if operation.pool.is_some_and(|pool| pool.taps() > 4) { 4 } else { 2 }),
        Labels | Seed | Step => Kind::Integer,
        Norm | SecondNorm | Loss | History(_) | NextHistory(_) | Rate | Scale | ScaleSoFar | NextScale => {
            Kind::Wide
        }
        _ => Kind::Float,
    }
}

/// What one stage finds. An operand that is not `known` has no axes.
struct Shapes {
    layer: Layer,
    pool: Option<Sweep>,
    known: Vec<(Vec<Role>, Vec<usize>)>,
}

/// An operation's pool over a tensor, and the shape that is left of that.
fn pooled(operation: &Operation, role: Role, shape: &[usize]) -> Result<(Option<Sweep>, Vec<usize>), String> {
    let Some(window) = operation.pool else { return Ok((None, shape.to_vec())) };
    let [batch, channels, input @ ..] = sizes::<4>(role, shape)?;
    let output = window.over(input)?;
    Ok((Some(Sweep { window, input, output }), vec![batch, channels, output[0], output[1]]))
}

/// A shape with another size along its last axis.
fn with_last(shape: &[usize], size: usize) -> Vec<usize> {
    [&shape[..shape.len().saturating_sub(1)], &[size]].concat()
}

fn rows(shape: &[usize]) -> usize {
    shape.iter().rev().skip(1).product()
}

impl Shapes {
    fn forward(operation: &Operation, input: &[usize], weight: &[usize]) -> Result<Self, String> {
        use Role::*;
        let mut layer = Layer::of_weight(operation.array, Weight, weight)?;
        let (input, sums) = if let Array::Conv { .. } = operation.array {
            let [batch, _, image @ ..] = sizes::<4>(Input, input)?;
            let [height, width] = layer.sweep.window.over(image)?;
            (layer.batch, layer.sweep.input, layer.sweep.output) = (batch, image, [height, width]);
            (vec![batch, layer.channels, image[0], image[1]], vec![batch, layer.filters, height, width])
        } else {
            layer.batch = rows(input);
            if operation.norms > 0 || operation.pool.is_some() {
                sizes::<2>(Input, input)?;
            }
            (with_last(input, layer.channels), with_last(input, layer.filters))
        };
        element_count(&sums).map_err(|cause| cause.to_string())?;
        let (pool, output) = pooled(operation, Output, &sums)?;
        if operation.loss == Some(crate::Loss::CrossEntropy) {
            sizes::<2>(Output, &output)?;
        }
        let known = vec![
            (vec![Input], input),
            (vec![Weight], weight.to_vec()),
            (vec![Bias], vec![layer.filters]),
            (vec![Norm], vec![2, layer.filters]),
            (vec![Residual, ReluMask], sums),
            (vec![Labels], vec![layer.batch]),
            (vec![Positions, DropoutMask, Output, LossGradient], output),
        ];
        Ok(Self { layer, pool, known })
    }

    fn backward(operation: &Operation, [gradient, weight, result]: [&[usize]; 3]) -> Result<Self, String> {
        use Role::*;
        let mut layer = Layer::of_weight(operation.array, Weight, weight)?;
        let (pool, sums) = pooled(operation, InputGradient, result)?;
        let gradient = Self::bind(&mut layer, operation.array, gradient, (InputGradient, &sums))?;
        let channels = result.get(1).copied().unwrap_or(1);
        let known = vec![
            (vec![OutputGradient], gradient),
            (vec![Weight], weight.to_vec()),
            (vec![Residual, DropoutMask, Positions], sums),
            (vec![Norm, SecondNorm], vec![channels]),
            (vec![ReluMask, InputGradient, SecondGradient], result.to_vec()),
        ];
        Ok(Self { layer, pool, known })
    }

    fn weight_gradient(
        operation: &Operation,
        [gradient, input, weight]: [&[usize]; 3],
    ) -> Result<Self, String> {
        use Role::*;
        let mut layer = Layer::of_weight(operation.array, WeightGradient, weight)?;
        let known = vec![
            (vec![OutputGradient], Self::bind(&mut layer, operation.array, gradient, (Input, input))?),
            (vec![Input], input.to_vec()),
            (vec![WeightGradient], weight.to_vec()),
            (vec![BiasGradient], vec![layer.filters]),
        ];
        Ok(Self { layer, pool: None, known })
    }

    /// Gives a layer the images of its output's gradient and of its input, and says what the first must be.
    fn bind(
        layer: &mut Layer,
        array: Array,
        gradient: &[usize],
        (role, input): (Role, &[usize]),
    ) -> Result<Vec<usize>, String> {
        let (fits, gradient) = if let Array::Conv { .. } = array {
            let [batch, _, output @ ..] = sizes::<4>(Role::OutputGradient, gradient)?;
            let [images, channels, image @ ..] = sizes::<4>(role, input)?;
            (layer.batch, layer.sweep.input, layer.sweep.output) = (batch, image, output);
            ([images, channels] == [batch, layer.channels], vec![batch, layer.filters, output[0], output[1]])
        } else {
            layer.batch = rows(gradient);
            let len = layer.batch.checked_mul(layer.channels);
            (len == Some(input.iter().product()), with_last(gradient, layer.filters))
        };
        let Layer { batch, channels, .. } = layer;
        let misfit =
            || format!("needs {batch} × {channels} channels in its {role}, but found the shape {input:?}");
        fits.then_some(gradient).ok_or_else(misfit)
    }

    fn update(weight: &[usize], bias: &[usize]) -> Self {
        use Role::*;
        let known = vec![
            (vec![WeightGradient, Weight, Velocity], weight.to_vec()),
            (vec![BiasGradient, Bias, BiasVelocity], bias.to_vec()),
        ];
        let layer = Layer { batch: 0, channels: 0, filters: 0, sweep: Sweep::POINT, transposed: false };
        Self { layer, pool: None, known }
    }
}
