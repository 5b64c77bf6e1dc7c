//! Detects CPU features by their names in LLVM.

use super::LoadError;

/// Whether this CPU and its operating system support a feature, or `None` for a name that the runtime cannot
/// detect. A program that requires such a name does not load.
pub fn has_cpu_feature(name: &str) -> Option<bool> {
    /// Takes the features that LLVM and Rust name alike, then LLVM's names with their equivalents in Rust.
    macro_rules! detect {
        ($detected:ident: [$($same:tt)*] $($($llvm:literal)|+ => $rust:tt),*) => {
            match name {
                $($same => Some(std::arch::$detected!($same)),)*
                $($($llvm)|+ => Some(std::arch::$detected!($rust)),)*
                _ => None,
            }
        };
    }
    std::cfg_select! {
        target_arch = "x86_64" => {
            detect!(is_x86_feature_detected:
                ["mmx" "fxsr" "sse" "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi2"
                "tbm" "adx" "movbe" "aes" "sha" "gfni" "vaes" "vpclmulqdq" "rdseed" "xsave" "xsavec"
                "xsaveopt" "xsaves" "f16c" "fma" "avx" "avx2" "avxifma" "avxneconvert" "avxvnni"
                "avxvnniint8" "avxvnniint16" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl"
                "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq"
                "avx512bf16" "avx512fp16" "avx512vp2intersect"]
                "64bit" | "cmov" | "cx8" | "nopl" | "x87" => "sse2",
                "crc32" | "sahf" => "sse4.2",
                "bmi" => "bmi1",
                "cx16" => "cmpxchg16b",
                "pclmul" => "pclmulqdq",
                "rdrnd" => "rdrand"
            )
        }
        target_arch = "aarch64" => {
            detect!(is_aarch64_feature_detected:
                ["neon" "aes" "sha2" "sha3" "crc" "lse" "rcpc" "rdm" "dotprod" "bf16" "i8mm" "sve" "sve2"]
                "fp-armv8" => "fp",
                "fullfp16" => "fp16",
                "fp16fml" => "fhm",
                "complxnum" => "fcma"
            )
        }
        _ => None,
    }
}

pub(super) fn require(features: &[String]) -> Result<(), LoadError> {
    require_with(features, has_cpu_feature)
}

fn require_with(features: &[String], detect: impl Fn(&str) -> Option<bool>) -> Result<(), LoadError> {
    let mut missing = Vec::new();
    for feature in features {
        if !detect(feature).ok_or_else(|| LoadError::UnknownFeature(feature.clone()))? {
            missing.push(feature.clone());
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(LoadError::MissingFeatures(missing)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_missing_features_are_named() {
        let features = ["avx2", "avx512f", "avx512vl"].map(String::from);
        assert_eq!(
            require_with(&features, |name| Some(name == "avx2")).unwrap_err().to_string(),
            "this CPU lacks 'avx512f', 'avx512vl', which the model was compiled for; compile it for this CPU"
        );
    }

    #[test]
    fn the_baseline_is_present() {
        let baseline = if cfg!(target_arch = "x86_64") { ["sse2", "cmov"] } else { ["neon", "fp-armv8"] };
        assert_eq!(baseline.map(has_cpu_feature), [Some(true); 2]);
    }
}
