//! The fixed table of functions that loaded code may call.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use dnnc_tensor::{bf16, f16};

/// Declares C functions, in groups that share a signature, and `c_function`, which finds them by name.
macro_rules! c_functions {
    ($($parameters:tt -> $result:ty: $($name:ident)*;)*) => {
        #[link(name = "m")]
        unsafe extern "C" {
            $($(fn $name $parameters -> $result;)*)*
        }

        fn c_function(name: &str) -> Option<*const ()> {
            match name {
                $($(stringify!($name) => Some($name as *const ()),)*)*
                _ => None,
            }
        }
    };
}

c_functions! {
    (to: *mut c_void, byte: c_int, len: usize) -> *mut c_void: memset;
    (to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void: memcpy memmove;

    (x: f32) -> f32:
        expf exp2f exp10f expm1f logf log2f log10f log1pf sqrtf erff
        sinf cosf tanf asinf acosf atanf sinhf coshf tanhf asinhf acoshf atanhf
        floorf ceilf truncf rintf nearbyintf roundf roundevenf;
    (x: f32, y: f32) -> f32: powf fmodf atan2f fminf fmaxf;
    (x: f32, y: f32, z: f32) -> f32: fmaf;
    (x: f32, exponent: c_int) -> f32: ldexpf;
    (x: f32, sin: *mut f32, cos: *mut f32) -> (): sincosf;

    (x: f64) -> f64:
        exp exp2 exp10 expm1 log log2 log10 log1p sqrt erf
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        floor ceil trunc rint nearbyint round roundeven;
    (x: f64, y: f64) -> f64: pow fmod atan2 fmin fmax;
    (x: f64, y: f64, z: f64) -> f64: fma;
    (x: f64, exponent: c_int) -> f64: ldexp;
    (x: f64, sin: *mut f64, cos: *mut f64) -> (): sincos;
}

/// A 16-bit float as C passes it: in the low bits of the register that would hold an `f32`.
#[repr(transparent)]
struct Half(f32);

impl Half {
    fn from_bits(bits: u16) -> Self {
        Self(f32::from_bits(bits.into()))
    }
}

extern "C" fn f16_to_f32(x: Half) -> f32 {
    f16::from_bits(x.0.to_bits() as u16).to_f32()
}

extern "C" fn f32_to_f16(x: f32) -> Half {
    Half::from_bits(f16::from_f32(x).to_bits())
}

extern "C" fn f32_to_bf16(x: f32) -> Half {
    Half::from_bits(bf16::from_f32(x).to_bits())
}

/// The address of an import.
pub(super) fn resolve(name: &str) -> Option<usize> {
    let function = match name {
        "__extendhfsf2" => f16_to_f32 as *const (),
        "__truncsfhf2" => f32_to_f16 as *const (),
        "__truncsfbf2" => f32_to_bf16 as *const (),
        _ => c_function(name)?,
    };
    Some(function.expose_provenance())
}
