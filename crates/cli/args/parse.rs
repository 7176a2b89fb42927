//! Parsers for the values of arguments.

use serde::de::DeserializeOwned;
use torchup_bench::compare::HourlyPrice;

/// Parses a variant of an enum by the word that a profile or a record uses for it.
pub(super) fn parse_name<T: DeserializeOwned>(word: &str) -> Result<T, String> {
    // serde's message lists the words that there are, but its "variant" means nothing to a user.
    serde_json::from_value(word.into())
        .map_err(|error| error.to_string().replace("unknown variant", "there is no"))
}

/// Parses `NAME=DOLLARS`.
pub(super) fn parse_price(text: &str) -> Result<HourlyPrice, &'static str> {
    const ADVICE: &str = "write a name and a price above 0, as in H100=2.49";
    let Some((name, dollars)) = text.rsplit_once('=') else {
        return Err(ADVICE);
    };
    let Ok(dollars) = dollars.trim().trim_start_matches('$').parse::<f64>() else {
        return Err(ADVICE);
    };
    if name.is_empty() || !dollars.is_normal() || dollars < 0.0 {
        return Err(ADVICE);
    }
    Ok(HourlyPrice {
        name: name.to_owned(),
        dollars,
    })
}
