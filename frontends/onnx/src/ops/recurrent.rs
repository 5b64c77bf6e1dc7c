//! `RNN`, `GRU` and `LSTM`, unrolled, with the inputs of all steps projected in one product.

use dnnc_dialects::graph::build::Expr;
use dnnc_ir::{Result, Scalar};

use super::activation::{elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded_relu};
use super::movement::check_range;
use crate::{Node, Rule};

const MAX_STEPS: usize = 8192;
pub(super) const UNROLLED: &str = "Unrolled, for up to 8,192 steps.";

pub(super) fn rules() -> Vec<Rule> {
    const OPERANDS: &str = "X W R B? sequence_lens? initial_h?";
    let rule = |name, operands, import| {
        Rule::multiple(name, 7, operands, import)
            .attributes("activations activation_alpha activation_beta clip direction hidden_size layout")
            .widened()
            .note(UNROLLED)
    };
    vec![
        rule("RNN", OPERANDS, |node| unroll(node, &RNN)),
        rule("GRU", OPERANDS, |node| unroll(node, &GRU)).attributes("linear_before_reset"),
        rule("LSTM", "X W R B? sequence_lens? initial_h? initial_c? P?", |node| unroll(node, &LSTM))
            .attributes("input_forget"),
    ]
}

pub(super) fn check_steps(node: &Node<'_>, steps: usize) -> Result<usize> {
    node.require(
        steps <= MAX_STEPS,
        format_args!("it has {steps} steps, and at most {MAX_STEPS} are unrolled"),
    )?;
    Ok(steps)
}

/// A kind of cell.
struct Kind {
    gates: usize,
    /// The hidden state, and for an LSTM the cell's.
    states: usize,
    activations: &'static [&'static str],
    /// The next states, from one step's projected input and the last states.
    step: for<'g> fn(&Cell<'_, 'g>, Expr<'g>, &[Expr<'g>]) -> Result<Vec<Expr<'g>>>,
}

const RNN: Kind = Kind { gates: 1, states: 1, activations: &["Tanh"], step: rnn_step };
const GRU: Kind = Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: gru_step };
const LSTM: Kind = Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step };

type Activation = Box<dyn Fn(Expr<'_>) -> Result<Expr<'_>>>;

/// The weights of one direction, ready for each step.
struct Cell<'a, 'g> {
    node: &'a Node<'g>,
    hidden: usize,
    /// `[hidden, gates * hidden]`.
    recurrence: Expr<'g>,
    /// For a GRU that resets before its product: the columns of `recurrence` for the gates, and for the candidate.
    parts: Option<[Expr<'g>; 2]>,
    /// For a GRU that resets after it: the recurrent bias, which then cannot join the input's.
    late_bias: Option<Expr<'g>>,
    /// `[3, hidden]`.
    peepholes: Option<Expr<'g>>,
    activations: &'a [Activation],
}

impl<'g> Cell<'_, 'g> {
    fn gate(&self, all: Expr<'g>, gate: usize) -> Result<Expr<'g>> {
        all.strided(1, gate * self.hidden, self.hidden, 1)
    }

    fn activate(&self, which: usize, x: Expr<'g>) -> Result<Expr<'g>> {
        self.activations[which](self.node.optional_float("clip")?.map_or(Ok(x), |clip| x.clamp(-clip, clip))?)
    }
}

fn rnn_step<'g>(cell: &Cell<'_, 'g>, input: Expr<'g>, state: &[Expr<'g>]) -> Result<Vec<Expr<'g>>> {
    Ok(vec![cell.activate(0, (state[0].matmul(cell.recurrence)? + input)?)?])
}

fn gru_step<'g>(cell: &Cell<'_, 'g>, input: Expr<'g>, state: &[Expr<'g>]) -> Result<Vec<Expr<'g>>> {
    let h = state[0];
    let product = h.matmul(cell.parts.map_or(cell.recurrence, |[gates, _]| gates))?;
    let product = cell.late_bias.map_or(Ok(product), |bias| product + bias)?;
    let gate = |gate| cell.activate(0, (cell.gate(product, gate)? + cell.gate(input, gate)?)?);
    let (update, reset) = (gate(0)?, gate(1)?);
    let remembered = match cell.parts {
        Some([_, candidate]) => (reset * h)?.matmul(candidate)?,
        None => (reset * cell.gate(product, 2)?)?,
    };
    let candidate = cell.activate(1, (remembered + cell.gate(input, 2)?)?)?;
    Ok(vec![(((1.0 - update)? * candidate)? + (update * h)?)?])
}

fn lstm_step<'g>(cell: &Cell<'_, 'g>, input: Expr<'g>, state: &[Expr<'g>]) -> Result<Vec<Expr<'g>>> {
    let all = (state[0].matmul(cell.recurrence)? + input)?;
    let gate = |gate, c: Expr<'g>| {
        let sum = cell.gate(all, gate)?;
        cell.activate(0, cell.peepholes.map_or(Ok(sum), |peepholes| sum + (peepholes.at(0, gate)? * c)?)?)
    };
    let admit = gate(0, state[1])?;
    let keep = if cell.node.flag("input_forget")? { (1.0 - admit)? } else { gate(2, state[1])? };
    let c = ((keep * state[1])? + (admit * cell.activate(1, cell.gate(all, 3)?)?)?)?;
    Ok(vec![(gate(1, c)? * cell.activations[2](c)?)?, c])
}

/// The activations of all directions. Each takes the next alpha and beta, if it has a use for them.
fn activations(node: &Node<'_>, kind: &Kind, directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = match node.strings("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => kind.activations.repeat(directions),
    };
    let needed = kind.activations.len() * directions;
    node.require(
        names.len() >= needed,
        format_args!("it needs {needed} activations, but has {}", names.len()),
    )?;
    let numbers = |name| {
        let mut list = node.floats(name)?.unwrap_or(&[]).iter();
        Result::<_>::Ok(move |default: f64| list.next().map_or(default, |&number| number.into()))
    };
    let (mut alpha, mut beta) = (numbers("activation_alpha")?, numbers("activation_beta")?);
    let bind = |function: fn(Expr<'_>, f64, f64) -> Result<Expr<'_>>, alpha, beta| -> Activation {
        Box::new(move |x| function(x, alpha, beta))
    };
    let activation = |name: &str| {
        Ok(match &*name.to_ascii_lowercase() {
            "relu" => bind(|x, _, _| x.relu(), 0.0, 0.0),
            "tanh" => bind(|x, _, _| x.tanh(), 0.0, 0.0),
            "sigmoid" => bind(|x, _, _| x.sigmoid(), 0.0, 0.0),
            "softsign" => bind(|x, _, _| softsign(x), 0.0, 0.0),
            "softplus" => bind(|x, _, _| softplus(x), 0.0, 0.0),
            "leakyrelu" => bind(|x, alpha, _| leaky_relu(x, alpha), alpha(0.01), 0.0),
            "thresholdedrelu" => bind(|x, alpha, _| thresholded_relu(x, alpha), alpha(1.0), 0.0),
            "elu" => bind(|x, alpha, _| elu(x, alpha), alpha(1.0), 0.0),
            "hardsigmoid" => bind(hard_sigmoid, alpha(0.2), beta(0.5)),
            "affine" => bind(|x, alpha, beta| (x * alpha)? + beta, alpha(1.0), beta(0.0)),
            "scaledtanh" => bind(|x, alpha, beta| (x * beta)?.tanh()? * alpha, alpha(1.0), beta(1.0)),
            _ => return Err(node.error(format!("the activation '{name}' is unknown"))),
        })
    };
    names.into_iter().map(activation).collect()
}

fn unroll<'g>(node: &Node<'g>, kind: &Kind) -> Result<Vec<Expr<'g>>> {
    let (graph, batch_first) = (node.graph(), node.flag("layout")?);
    let swap = |x: Expr<'g>| x.move_axis(usize::from(batch_first), 0);
    let x = swap(node.operand(0)?)?;
    let [steps, batch, features] = x.sizes()?;
    node.require(check_steps(node, steps)? > 0, "its sequence has no steps")?;
    let backwards: &[bool] = node.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let hidden = node.count("hidden_size")?.unwrap_or(node.operand(2)?.size(2)?);
    let (directions, width) = (backwards.len(), kind.gates * hidden);
    let activations = activations(node, kind, directions)?;
    let all_whole = |lengths: &Expr<'g>| {
        node.constant(*lengths)
            .is_some_and(|data| data.iter().all(|length| length.to_i128() == steps as i128))
    };
    let lengths = node.optional_shaped(4, &[batch])?.filter(|lengths| !all_whole(lengths));
    let lengths = lengths.map(|lengths| check_range(lengths, steps + 1)).transpose()?;

    let (mut sequences, mut finals) = (Vec::new(), vec![Vec::new(); kind.states]);
    for (direction, &backward) in backwards.iter().enumerate() {
        let optional = |position, shape: &[usize]| {
            node.optional_shaped(position, &[&[directions], shape].concat())?
                .map(|all| all.at(0, direction))
                .transpose()
        };
        let matrix = |position, columns| {
            node.shaped(position, &[directions, width, columns])?.at(0, direction)?.transpose_matrices()
        };
        let (recurrence, resets_late) = (matrix(2, hidden)?, node.flag("linear_before_reset")?);
        let mut inputs = x.merge(0..2)?.matmul(matrix(1, features)?)?;
        let mut late_bias = None;
        if let Some(biases) = optional(3, &[2 * width])? {
            let (own, recurrent) = (biases.slice(0, 0..width)?, biases.slice(0, width..2 * width)?);
            inputs = (inputs + if resets_late { own } else { (own + recurrent)? })?;
            late_bias = resets_late.then_some(recurrent);
        }
        let parts = match kind.gates == GRU.gates && !resets_late {
            true => Some([recurrence.slice(1, 0..2 * hidden)?, recurrence.slice(1, 2 * hidden..width)?]),
            false => None,
        };
        let peepholes = optional(7, &[3 * hidden])?.map(|all| all.reshape(&[3, hidden])).transpose()?;
        let activations = &activations[direction * kind.activations.len()..];
        let cell = Cell { node, hidden, recurrence, parts, late_bias, peepholes, activations };

        let shape = if batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
        let initial = |state| match node.optional_shaped(5 + state, &shape)? {
            Some(given) => swap(given)?.at(0, direction),
            None => graph.splat(&[batch, hidden], Scalar::zero(x.dtype())),
        };
        let states = (0..kind.states).map(initial).collect::<Result<_>>()?;
        let (sequence, states) =
            run(kind, &cell, inputs.split(0, &[steps, batch])?, states, lengths, backward)?;
        sequences.push(sequence);
        finals.iter_mut().zip(states).for_each(|(all, state)| all.push(state));
    }
    let y = graph.stack(1, &sequences)?.move_axis(if batch_first { 2 } else { 0 }, 0);
    std::iter::once(y).chain(finals.iter().map(|states| swap(graph.stack(0, states)?))).collect()
}

/// The hidden states of all steps in one direction, and the final states.
///
/// Past a sequence's length its states stand still and its outputs are zero. One of no steps ends in
/// zeros, as in ONNX Runtime.
fn run<'g>(
    kind: &Kind,
    cell: &Cell<'_, 'g>,
    inputs: Expr<'g>,
    mut states: Vec<Expr<'g>>,
    lengths: Option<Expr<'g>>,
    backward: bool,
) -> Result<(Expr<'g>, Vec<Expr<'g>>)> {
    let steps = inputs.size(0)?;
    let mut outputs = vec![states[0]; steps];
    for step in (0..steps).map(|turn| if backward { steps - 1 - turn } else { turn }) {
        let next = (kind.step)(cell, inputs.at(0, step)?, &states)?;
        (outputs[step], states) = match lengths {
            None => (next[0], next),
            Some(lengths) => {
                let live = lengths.unsqueeze(1)?.gt(step)?;
                let held = next.iter().zip(states).map(|(&new, old)| live.select(new, old));
                (live.select(next[0], 0)?, held.collect::<Result<_>>()?)
            }
        };
    }
    if let Some(lengths) = lengths {
        let empty = lengths.unsqueeze(1)?.eq(0)?;
        states = states.into_iter().map(|state| empty.select(0, state)).collect::<Result<_>>()?;
    }
    Ok((inputs.graph().stack(0, &outputs)?, states))
}
