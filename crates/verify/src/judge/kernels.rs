//! The checks that compare a kernel with a float64 reference.

use serde::Deserialize;
use serde_json::Value;

use super::{Case, Judged, WRONG_NUMBERS_FIX};
use crate::judgement::Judgement;

/// The largest single error may be this many times the limit on the typical one.
const MAX_OVER_RMS: f64 = 2.0;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dtype {
    Bf16,
    Fp16,
    Fp32,
}

impl Dtype {
    /// The limit on one operation's relative RMS error.
    fn tolerance(self) -> f64 {
        match self {
            // One unit in the last place. Sums are kept in fp32, so only the final rounding counts.
            Self::Bf16 => 2_f64.powi(-7),
            // Two, since cuBLAS may add up partial sums in fp16.
            Self::Fp16 => 2_f64.powi(-9),
            // Rounding errors grow with the root of a sum's length, here about 8192.
            Self::Fp32 => f64::from(f32::EPSILON) * 8192_f64.sqrt(),
        }
    }
}

#[derive(Deserialize)]
struct Compared {
    dtype: Dtype,
    comparisons: Vec<Comparison>,
}

/// `None` stands for NaN, infinity, a wrong shape or a missing gradient.
#[derive(Deserialize)]
struct Comparison {
    name: String,
    rms: Option<f64>,
    max: Option<f64>,
}

/// `operations` is how many roundings in a row lie between input and result. `passed` opens a pass's detail.
pub(super) fn compare(measurements: &Value, operations: f64, passed: &str) -> Judged {
    let Compared { dtype, comparisons } = Compared::deserialize(measurements)?;
    let limit = dtype.tolerance() * operations.sqrt();
    let mut worst: Option<f64> = None;
    for Comparison { name, rms, max } in comparisons {
        let fault = match rms.zip(max) {
            None => "is missing or not finite".into(),
            Some((rms, _)) if rms > limit => {
                format!("is wrong: relative error {rms:.1e}, limit {limit:.1e}")
            }
            Some((_, max)) if max > limit * MAX_OVER_RMS => {
                format!(
                    "is wrong in places: relative error {max:.1e}, limit {:.1e}",
                    limit * MAX_OVER_RMS
                )
            }
            Some((rms, _)) => {
                worst = Some(worst.map_or(rms, |worst| worst.max(rms)));
                continue;
            }
        };
        return Ok(Judgement::fail(
            format!("the {name} {fault}"),
            WRONG_NUMBERS_FIX,
        ));
    }
    let worst = worst.ok_or_else(|| serde::de::Error::custom("nothing was compared"))?;
    Ok(Judgement::pass(format!("{passed}; error {worst:.1e}")))
}

pub(super) fn field<'a, T: Deserialize<'a>>(
    measurements: &'a Value,
    name: &str,
) -> serde_json::Result<T> {
    T::deserialize(&measurements[name])
}

pub(crate) fn bf16(measurements: &Value, case: &Case) -> Judged {
    if !field::<bool>(measurements, "native")? {
        let detail = format!(
            "not native on this GPU; matmul uses {}, train fp32",
            field::<&str>(measurements, "dtype")?
        );
        return Ok(if case.subject.requires("bf16") {
            super::inapplicable("bf16", &detail, case.subject)
        } else {
            Judgement::warn(detail)
        });
    }
    compare(measurements, 1.0, "native")
}

pub(crate) fn compile(measurements: &Value, _: &Case) -> Judged {
    match field::<usize>(measurements, "kernels")? {
        0 => Ok(Judgement::fail(
            "torch.compile made no kernel and ran eagerly",
            "unset TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE and the like",
        )),
        kernels => compare(
            measurements,
            1.0,
            &format!(
                "{}, forward and backward",
                torchup_base::text::count(kernels, "kernel")
            ),
        ),
    }
}

/// Its backward pass rounds the output, the probabilities, their gradient and the result.
pub(crate) fn varlen_attn(measurements: &Value, _: &Case) -> Judged {
    compare(
        measurements,
        4.0,
        &format!(
            "{} documents, output and gradients",
            field::<u64>(measurements, "documents")?
        ),
    )
}

pub(crate) fn experts(measurements: &Value, _: &Case) -> Judged {
    compare(
        measurements,
        1.0,
        &format!(
            "{} experts, output and gradients",
            field::<u64>(measurements, "experts")?
        ),
    )
}
