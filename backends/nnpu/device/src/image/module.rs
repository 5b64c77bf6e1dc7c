//! An [`Image`] as a [`CompiledModule`]. The first part of the code is a [`Plan`], and the second the program.

use dnnc_runtime::CompiledModule;
use serde::{Deserialize, Serialize};

use super::{Image, ImageError, Layer, Region, TARGET};
use crate::{Description, Hardware, Program};

/// What an image has besides its signature, program and constants. It is stored as JSON.
#[derive(Serialize, Deserialize)]
struct Plan {
    version: u32,
    /// The description, as TOML.
    hardware: String,
    regions: Vec<Region>,
    layers: Vec<Layer>,
}

const VERSION: u32 = 1;

impl TryFrom<Image> for CompiledModule {
    type Error = ImageError;

    fn try_from(image: Image) -> Result<Self, ImageError> {
        image.check()?;
        let Image { hardware, program, signature, constants, regions, layers } = image;
        let plan = Plan { version: VERSION, hardware: hardware.to_string(), regions, layers };
        let code = vec![serde_json::to_vec(&plan).expect("a plan is plain data"), program.encode()];
        Ok(Self { target: TARGET.into(), signature, code, constants, ..Self::default() })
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
        let Plan { version, hardware, regions, layers } =
            serde_json::from_slice(plan).map_err(|cause| ImageError::Plan(cause.to_string()))?;
        if version != VERSION {
            return Err(ImageError::Plan(format!(
                "it has version {version}, but this build reads {VERSION}"
            )));
        }
        let (hardware, program) = (Hardware::parse(&hardware)?, Program::decode(program)?);
        let image = Self { hardware, program, signature, constants, regions, layers };
        image.check()?;
        Ok(image)
    }
}
