//! A [`Program`] as a [`CompiledModule`]. The first part of the code is a [`Plan`], and the rest are objects.

use serde::{Deserialize, Serialize};

use super::{Kernel, LoadError, Program};
use crate::{CompiledModule, State};

/// The name of the target whose modules hold a [`Program`].
pub const TARGET: &str = "host";

/// What a program has besides its signature, objects and constants. It is stored as JSON.
#[derive(Serialize, Deserialize)]
struct Plan {
    arena_bytes: usize,
    scratch_bytes: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    in_place: Vec<State>,
    cpu_features: Vec<String>,
    messages: Vec<String>,
    kernels: Vec<Kernel>,
}

impl From<Program> for CompiledModule {
    fn from(program: Program) -> Self {
        let Program {
            signature,
            objects,
            constants,
            arena_bytes,
            scratch_bytes,
            in_place,
            cpu_features,
            messages,
            kernels,
        } = program;
        let plan = Plan { arena_bytes, scratch_bytes, in_place, cpu_features, messages, kernels };
        let plan = serde_json::to_vec(&plan).expect("a plan is plain data");
        let code = [plan].into_iter().chain(objects).collect();
        Self { target: TARGET.into(), signature, code, constants, ..Self::default() }
    }
}

impl TryFrom<CompiledModule> for Program {
    type Error = LoadError;

    fn try_from(module: CompiledModule) -> Result<Self, LoadError> {
        let CompiledModule { target, signature, code, constants, .. } = module;
        if target != TARGET {
            return Err(LoadError::WrongTarget(target));
        }
        let mut code = code.into_iter();
        let Plan { arena_bytes, scratch_bytes, in_place, cpu_features, messages, kernels } =
            serde_json::from_slice(&code.next().unwrap_or_default())
                .map_err(|cause| LoadError::Plan(cause.to_string()))?;
        let objects = code.collect();
        Ok(Self {
            signature,
            objects,
            constants,
            arena_bytes,
            scratch_bytes,
            in_place,
            cpu_features,
            messages,
            kernels,
        })
    }
}
