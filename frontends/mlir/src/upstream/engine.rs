//! Runs a program through upstream's own passes and its execution engine.

use std::collections::HashSet;
use std::ffi::c_void;
use std::sync::mpsc;

use dnnc_ir::{Diagnostic, Location, Result, Tensor};
use dnnc_tensor::row_major_strides;
use melior::ir::attribute::{Attribute, StringAttribute};
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::{BlockLike, Module};
use melior::{ExecutionEngine, utility};

use super::{File, Program, Upstream, support};
use crate::signature::{argument_types, result_types};
use crate::syntax::{Op, Type};
use crate::{Parameter, Signature};

const TO_BUFFERS: &str = "convert-elementwise-to-linalg,\
    one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map},\
    buffer-deallocation-pipeline";

/// The steps of upstream's `sparsifier`, but for its fusion, which makes kernels that it then cannot sparsify.
const SPARSE_TO_BUFFERS: &str = "convert-elementwise-to-linalg,func.func(linalg-generalize-named-ops),\
    sparsification-and-bufferization,sparse-storage-specifier-to-llvm,func.func(canonicalize)";

const TO_LLVM: &str = "convert-bufferization-to-memref,convert-linalg-to-loops,func.func(expand-realloc),\
    expand-strided-metadata,lower-affine,arith-expand,convert-math-to-funcs,\
    convert-math-to-llvm{approximate-log1p=false},convert-math-to-libm,\
    convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts";

/// What stands for the allocation of a buffer that has none, such as a constant's.
const NOT_ALLOCATED: usize = 0xdead_beef;
const STACK_BYTES: usize = 256 << 20;

unsafe extern "C" {
    fn free(allocation: *mut c_void);
}

pub(super) fn run(program: &Program, signature: &Signature, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let function = program.function();
    check(program, &signature.inputs, inputs)?;
    let ops: Vec<&Op> = program.top.iter().flat_map(Op::walk).collect();
    let is_sparse = |ty: &Type| matches!(ty, Type::Tensor { levels: Some(_), .. });
    let job = Job {
        file: program.file.clone(),
        entry: program.entry.clone(),
        signature: signature.clone(),
        is_sparse: ops.iter().flat_map(|op| &op.results).any(|result| is_sparse(&result.ty)),
        inputs: inputs.to_vec(),
    };

    let (sender, receiver) = mpsc::channel();
    let on_abort = sender.clone();
    let work = move || {
        support::ON_ABORT.set(Some(Box::new(move |message| drop(on_abort.send(Err(message))))));
        drop(sender.send(Ok(job.run())));
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work);
    thread.map_err(|cause| function.error(format!("cannot have a thread to run on: {cause}")))?;
    receiver.recv().expect("the thread reports before it ends").unwrap_or_else(|message| {
        let says = |op: &&&Op| op.name == "cf.assert" && op.text("msg") == Ok(&message);
        let places: HashSet<_> = ops.iter().filter(says).map(|op| &op.location).collect();
        let place = places.iter().next().filter(|_| places.len() == 1).copied();
        Err(Diagnostic::new(place.unwrap_or(&Location::Unknown), format!("an assertion failed: {message}")))
    })
}

/// Refuses what the call below could not pass safely.
fn check(program: &Program, expected: &[Parameter], inputs: &[Tensor]) -> Result {
    let function = program.function();
    let mut types = argument_types(function).chain(result_types(function));
    if !types.all(|ty| matches!(ty, Type::Tensor { levels: None, .. })) {
        return Err(function.error("can be run only if it takes and gives dense tensors"));
    }
    let suits = |(input, tensor): (&Parameter, &Tensor)| {
        input.dtype == tensor.dtype() && input.admits(tensor.shape())
    };
    if expected.len() != inputs.len() || !expected.iter().zip(inputs).all(suits) {
        return Err(function.error("was not given the inputs that it takes"));
    }
    if let Some(op) = function.walk().into_iter().find(|op| op.name.starts_with("tm_tensor.")) {
        return Err(op.error("is torch-mlir's, so upstream cannot run it; import the file, and run that"));
    }
    let is_declaration = |op: &&Op| op.name == "func.func" && op.regions.iter().all(Vec::is_empty);
    match program.top.iter().find(is_declaration) {
        Some(op) => Err(op.error("has no body to run")),
        None => Ok(()),
    }
}

struct Job {
    file: File,
    entry: String,
    signature: Signature,
    is_sparse: bool,
    inputs: Vec<Tensor>,
}

impl Job {
    fn run(&self) -> Result<Vec<Tensor>> {
        let upstream = Upstream::new();
        let mut module = upstream.parse(&self.file)?;
        self.mark_entry(&upstream, &module);
        let to_buffers = if self.is_sparse { SPARSE_TO_BUFFERS } else { TO_BUFFERS };
        upstream.transform(&mut module, &format!("{to_buffers},{TO_LLVM}"))?;
        let left = super::read::ops(module.body());
        if let Some(op) = left.iter().flat_map(Op::walk).find(|op| !op.name.starts_with("llvm.")) {
            return Err(op.error("is left over after upstream's passes, so the program cannot be run"));
        }
        drop(left);

        utility::register_all_llvm_translations(&upstream.context);
        let engine = ExecutionEngine::new(&module, 2, &[], false, true);
        if !upstream.errors.borrow().is_empty() {
            return Err(upstream.error());
        }
        for (name, address) in support::symbols() {
            // SAFETY: each has the type that upstream declares it with.
            unsafe { engine.register_symbol(name, address) };
        }
        self.call(&engine)
    }

    /// Asks for a wrapper that takes its buffers by their descriptors' addresses.
    fn mark_entry(&self, upstream: &Upstream, module: &Module<'_>) {
        let name: Attribute<'_> = StringAttribute::new(&upstream.context, &self.entry).into();
        let mut next = module.body().first_operation_mut();
        while let Some(mut op) = next {
            if op.attribute("sym_name") == Ok(name) {
                op.set_attribute("llvm.emit_c_interface", Attribute::unit(&upstream.context));
                op.set_attribute("sym_visibility", StringAttribute::new(&upstream.context, "public").into());
            }
            next = op.next_in_block_mut();
        }
    }

    fn call(&self, engine: &ExecutionEngine) -> Result<Vec<Tensor>> {
        let failed = |cause: &dyn std::fmt::Display| Diagnostic::new(&Location::Unknown, cause);
        // The program may write to its inputs.
        let copy = |input: &Tensor| Tensor::from_bytes(input.dtype(), input.shape(), input.bytes());
        let mut inputs =
            self.inputs.iter().map(copy).collect::<Result<Vec<_>, _>>().map_err(|cause| failed(&cause))?;
        let outputs = &self.signature.outputs;
        let mut results = vec![0; outputs.iter().map(|output| Memref::words(output.dims.len())).sum()];
        let mut descriptors: Vec<_> = inputs.iter_mut().map(|input| Memref::of(input).descriptor()).collect();
        let results_first =
            Some(&mut results).filter(|_| !outputs.is_empty()).into_iter().chain(&mut descriptors);
        let mut addresses: Vec<*mut usize> = results_first.map(|words| words.as_mut_ptr()).collect();
        let mut arguments: Vec<*mut ()> =
            addresses.iter_mut().map(|address| (&raw mut *address).cast()).collect();
        // SAFETY: `check` has compared the inputs with the function's type, and the results have room.
        unsafe { engine.invoke_packed(&self.entry, &mut arguments) }
            .map_err(|_| failed(&"upstream's execution engine cannot link the program"))?;

        let (mut tensors, mut allocations, mut rest) = (Vec::new(), HashSet::new(), &results[..]);
        for output in outputs {
            // SAFETY: the program has written a descriptor of this rank there.
            let result = unsafe { Memref::read(rest.as_ptr(), output.dims.len()) };
            rest = &rest[Memref::words(output.dims.len())..];
            let zero = dnnc_ir::Scalar::zero(output.dtype);
            let mut tensor = Tensor::splat(&result.sizes, zero).map_err(|cause| failed(&cause))?;
            // SAFETY: both have these sizes and this element type.
            unsafe { result.copy_to(&Memref::of(&mut tensor), output.dtype.size()) };
            allocations.insert(result.allocation);
            tensors.push(tensor);
        }
        for allocation in allocations.into_iter().filter(|allocation| allocation.addr() != NOT_ALLOCATED) {
            // SAFETY: the program got it from `malloc` and gave it up, and it is freed once.
            unsafe { free(allocation) };
        }
        Ok(tensors)
    }
}

/// A strided buffer, as upstream's lowering describes one.
pub(super) struct Memref {
    allocation: *mut c_void,
    base: *mut u8,
    offset: isize,
    sizes: Vec<usize>,
    strides: Vec<isize>,
}

impl Memref {
    fn words(rank: usize) -> usize {
        3 + 2 * rank
    }

    fn of(tensor: &mut Tensor) -> Self {
        Self {
            allocation: std::ptr::without_provenance_mut(NOT_ALLOCATED),
            offset: 0,
            sizes: tensor.shape().to_vec(),
            strides: row_major_strides(tensor.shape()).iter().map(|&stride| stride as isize).collect(),
            base: tensor.bytes_mut().expect("the tensor is new").as_mut_ptr(),
        }
    }

    fn descriptor(&self) -> Vec<usize> {
        let head = [self.allocation.expose_provenance(), self.base.expose_provenance(), self.offset as usize];
        head.into_iter()
            .chain(self.sizes.clone())
            .chain(self.strides.iter().map(|&stride| stride as usize))
            .collect()
    }

    /// # Safety
    ///
    /// There is a descriptor of that rank at the address.
    pub unsafe fn read(descriptor: *const usize, rank: usize) -> Self {
        // SAFETY: the caller has promised that.
        let words = unsafe { std::slice::from_raw_parts(descriptor, Self::words(rank)) };
        Self {
            allocation: std::ptr::with_exposed_provenance_mut(words[0]),
            base: std::ptr::with_exposed_provenance_mut(words[1]),
            offset: words[2] as isize,
            sizes: words[3..3 + rank].to_vec(),
            strides: words[3 + rank..].iter().map(|&stride| stride as isize).collect(),
        }
    }

    /// # Safety
    ///
    /// Both buffers are live, and have one shape and elements of that size.
    pub unsafe fn copy_to(&self, to: &Self, element_size: usize) {
        let run = match (self.strides.last(), to.strides.last(), self.sizes.last()) {
            (Some(1), Some(1), Some(&size)) => size.max(1),
            _ => 1,
        };
        let position = |buffer: &Self, mut element: usize| {
            let mut offset = buffer.offset;
            for (size, stride) in buffer.sizes.iter().zip(&buffer.strides).rev() {
                offset += (element % size) as isize * stride;
                element /= size;
            }
            buffer.base.wrapping_offset(offset * element_size as isize)
        };
        for element in (0..self.sizes.iter().product()).step_by(run) {
            // SAFETY: each holds a run of elements there.
            unsafe { position(to, element).copy_from(position(self, element), run * element_size) };
        }
    }
}
