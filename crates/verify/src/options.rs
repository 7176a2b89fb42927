//! What the user has asked of a verification.

use serde::Serialize;
use torchup_base::{Error, ErrorKind, Result, dirs};
use torchup_host::Rank;

/// The probes get these as JSON.
#[derive(Clone, Default, Serialize)]
pub struct Options {
    /// Empty for the profile's choice.
    pub only: Vec<crate::CheckId>,
    /// Add the native check, whatever else is chosen.
    pub native: bool,
    /// Whether the native probe may be built, which takes a minute or two.
    pub may_build: bool,
    /// This process's place, where a launcher has started it for the distributed check.
    #[serde(skip)]
    pub rank: Option<Rank>,
    /// How many ranks to start here where none has.
    pub ranks: Option<u16>,
    pub burn_seconds: Option<u32>,
    pub train: TrainOptions,
    pub matmul_size: Option<u32>,
    pub matmul_safety: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct TrainOptions {
    pub steps: u32,
    /// The width of each layer; by default 2048 on a GPU and 512 on the CPU.
    pub size: Option<u32>,
    pub layers: u32,
    pub batch_size: u32,
    /// `bf16`, `fp16` or `fp32`; by default bf16 where it is native, else fp32.
    pub precision: Option<String>,
    pub seed: u64,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            steps: 50,
            size: None,
            layers: 8,
            batch_size: 16,
            precision: None,
            seed: 0,
        }
    }
}

impl Options {
    /// The defaults, with the matmul's size from `GPU_SANITY_N` and `GPU_SANITY_SAFETY`.
    pub fn from_settings(settings: &torchup_base::Settings) -> Result<Self> {
        fn read<T: std::str::FromStr>(
            settings: &torchup_base::Settings,
            name: &str,
            what: &str,
            is_valid: fn(&T) -> bool,
        ) -> Result<Option<T>> {
            let refuse = |text| {
                Error::bad_input(
                    ErrorKind::BadArguments,
                    format!("{name} must be {what}, not {text:?}"),
                    "correct it, or unset it",
                )
            };
            settings
                .text(name)
                .map(|text| {
                    text.trim()
                        .parse()
                        .ok()
                        .filter(is_valid)
                        .ok_or_else(|| refuse(text))
                })
                .transpose()
        }
        Ok(Self {
            matmul_size: read(
                settings,
                "GPU_SANITY_N",
                "a whole number from 1 to 262144",
                |size| (1..=1 << 18).contains(size),
            )?,
            matmul_safety: read(
                settings,
                "GPU_SANITY_SAFETY",
                "a number above 0",
                |factor: &f64| factor.is_normal() && *factor > 0.0,
            )?,
            ..Self::default()
        })
    }
}

/// In place of any check's own deadline.
pub(crate) fn timeout_seconds() -> Option<u64> {
    dirs::env_text("TORCHUP_CHECK_TIMEOUT")?
        .parse::<u32>()
        .ok()
        .map(u64::from)
}
