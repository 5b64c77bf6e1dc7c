//! The functions that upstream's lowering calls and does not define.
//!
//! Upstream has them in a shared library, which would load a second copy of MLIR and of LLVM into this process.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};

use dnnc_tensor::bf16;

use super::engine::Memref;

type Listener = Box<dyn FnOnce(String)>;

thread_local! {
    /// What the program on this thread last printed, which for an assertion is its message.
    static MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
    /// Is told that message if the program aborts.
    pub(super) static ON_ABORT: RefCell<Option<Listener>> = const { RefCell::new(None) };
}

/// Each function's name and address.
pub(super) fn symbols() -> [(&'static str, *mut ()); 5] {
    [
        ("memrefCopy", copy as *mut ()),
        ("puts", puts as *mut ()),
        ("abort", abort as *mut ()),
        ("__truncsfbf2", single_to_brain as *mut ()),
        ("__truncdfbf2", double_to_brain as *mut ()),
    ]
}

#[repr(C)]
struct Unranked {
    rank: usize,
    descriptor: *const usize,
}

unsafe extern "C" fn copy(element_size: usize, from: &Unranked, to: &Unranked) {
    // SAFETY: the program passes two live buffers of one shape.
    unsafe {
        let [from, to] = [from, to].map(|buffer| Memref::read(buffer.descriptor, buffer.rank));
        from.copy_to(&to, element_size);
    }
}

unsafe extern "C" fn puts(message: *const c_char) -> i32 {
    // SAFETY: the program passes a constant C string.
    MESSAGE.set(unsafe { CStr::from_ptr(message) }.to_string_lossy().trim_end().into());
    0
}

/// Nothing can unwind through the program's frames, so its thread reports and then sleeps for good.
extern "C" fn abort() -> ! {
    if let Some(report) = ON_ABORT.take() {
        report(MESSAGE.take());
    }
    loop {
        std::thread::park();
    }
}

/// A `bf16` is returned in the low bits of a float register.
extern "C" fn single_to_brain(value: f32) -> f32 {
    f32::from_bits(bf16::from_f32(value).to_bits().into())
}

extern "C" fn double_to_brain(value: f64) -> f32 {
    f32::from_bits(bf16::from_f64(value).to_bits().into())
}
