//! The attributes of an instruction.

use dnnc_dialects::graph::PoolWindow;
use dnnc_ir::{Scalar, Verdict, define_attribute, define_enum};
use dnnc_passes::train::Prune;
use dnnc_sparse_train_device::{self as device, Array, Operation, Stage, Window};

define_attribute! {
    /// What an instruction does, as the fields of the device's [`Operation`] say it.
    pub(crate) struct Settings = "sparse_train.settings" {
        /// Whether the layer is linear, and no convolution.
        linear: bool = false,
        /// Whether a linear layer's weight is `[inputs, outputs]`.
        transposed: bool = false,
        stride: usize = 1,
        pads: Vec<usize> = vec![0; 4],
        /// The shape of the first result of a backward instruction or a weight gradient.
        shape: Vec<usize> = Vec::new(),
        bias: bool = false,
        norms: usize = 0,
        residual: bool = false,
        relu: bool = false,
        pool: Option<PoolWindow> = None,
        dropout: Option<Dropout> = None,
        loss: Option<Loss> = None,
        second: bool = false,
        prune: Option<Pruning> = None,
        prune_second: Option<Pruning> = None,
        momentum: Scalar = 0.0.into(),
        decay: Scalar = 0.0.into(),
        scaled: bool = false,
        follows: bool = false,
    }
}

define_attribute! {
    /// A dropout. The backward stage has only the gain.
    pub(crate) struct Dropout = "sparse_train.dropout" {
        gain: Scalar,
        ratio: Scalar = 0.0.into(),
        stream: usize = 0,
    }
}

define_attribute! {
    /// The attributes of a `train.prune`.
    pub(crate) struct Pruning = "sparse_train.pruning" {
        rate: Scalar,
        stream: usize,
    }
}

define_enum! {
    /// A loss that is made of a forward instruction's output.
    pub(crate) enum Loss {
        CrossEntropy = "cross-entropy",
        Sum = "sum",
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_attributes(&Default::default()).expect("every field has a default")
    }
}

fn single(number: Scalar) -> f32 {
    number.to_f64() as f32
}

fn window(pool: &PoolWindow) -> Verdict<Window> {
    match pool.axes()?[..] {
        [down, across] if down.dilation == 1 && across.dilation == 1 => Ok(Window {
            sizes: [down.size, across.size],
            strides: [down.stride, across.stride],
            pads: [down.low, across.low, down.high, across.high],
        }),
        _ => Err("needs a pool of two axes, with no dilation".into()),
    }
}

impl Settings {
    pub fn pruning(&self) -> [Option<&Pruning>; 2] {
        [self.prune.as_ref(), self.prune_second.as_ref()]
    }

    pub(super) fn operation(&self, stage: Stage) -> Verdict<Operation> {
        let Self { linear, transposed, stride, bias, norms, residual, relu, second, scaled, follows, .. } =
            *self;
        let pads = self.pads[..].try_into().map_err(|_| "needs the padding of four sides")?;
        let dropout = |&Dropout { gain, ratio, stream }: &Dropout| device::Dropout {
            ratio: single(ratio),
            gain: single(gain),
            stream,
        };
        let pruning =
            |&Pruning { rate, stream }: &Pruning| device::Pruning { factor: Prune::factor(rate), stream };
        Ok(Operation {
            stage,
            array: if linear { Array::Linear { transposed } } else { Array::Conv { stride, pads } },
            pool: self.pool.as_ref().map(window).transpose()?,
            dropout: self.dropout.as_ref().map(dropout),
            loss: self
                .loss
                .map(|loss| if loss == Loss::Sum { device::Loss::Sum } else { device::Loss::CrossEntropy }),
            pruning: self.pruning().map(|each| each.map(pruning)),
            momentum: single(self.momentum),
            decay: single(self.decay),
            bias,
            norms,
            residual,
            relu,
            second,
            scaled,
            follows,
        })
    }
}
