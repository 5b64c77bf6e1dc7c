//! An [`Image`] as a [`CompiledModule`]. The first part of the code is a [`Plan`], and the second the program.

use dnnc_runtime::{CompiledModule, versioned};
use serde::{Deserialize, Serialize};

use super::{Image, ImageError, Layer, Region, TARGET};
use crate::{Description, Hardware, Program};

/// What an image has besides its signature, program and constants. It is stored as JSON.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// The description, as TOML.
    hardware: String,
    regions: Vec<Region>,
    layers: Vec<Layer>,
}

const VERSION: u64 = 1;

impl TryFrom<Image> for CompiledModule {
    type Error = ImageError;

    fn try_from(image: Image) -> Result<Self, ImageError> {
        image.check()?;
        let Image { hardware, program, signature, constants, regions, layers } = image;
        let plan = Plan { hardware: hardware.to_string(), regions, layers };
        let code = vec![versioned::encode(VERSION, &plan), program.encode()];
        Ok(Self::new(TARGET, signature, code, constants))
    }
}

impl TryFrom<CompiledModule> for Image {
    type Error = ImageError;

    fn try_from(module: CompiledModule) -> Result<Self, ImageError> {
        let CompiledModule { target, signature, code, constants, .. } = module;
        if target != TARGET {
            return Err(ImageError::WrongTarget(target));
        }
        let [plan, program] = &code[..] else {
            return Err(ImageError::Plan(format!("the code has {} parts, and not 2", code.len())));
        };
        let Plan { hardware, regions, layers } =
            versioned::decode(VERSION, plan).map_err(ImageError::Plan)?;
        let (hardware, program) = (Hardware::parse(&hardware)?, Program::decode(program)?);
        let image = Self { hardware, program, signature, constants, regions, layers };
        image.check()?;
        Ok(image)
    }
}
