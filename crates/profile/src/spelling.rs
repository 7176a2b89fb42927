//! Guesses what a misspelt key, track or check was meant to be.

/// A candidate must be more similar than this, on a scale from 0 to 1, to be suggested.
const MIN_SIMILARITY: f64 = 0.7;
/// No candidate is this long, and the rest of a huge word would only slow the comparison.
const MAX_COMPARED_CHARS: usize = 64;

/// Returns the candidate that is most like `word`, if any is close. The last one wins a tie.
pub(crate) fn closest_match<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word: String = word
        .chars()
        .take(MAX_COMPARED_CHARS)
        .flat_map(char::to_lowercase)
        .collect();

    let mut best = None;
    let mut best_similarity = 0.0;
    for &candidate in candidates {
        let similarity = strsim::jaro_winkler(&word, candidate);
        if similarity > MIN_SIMILARITY && similarity >= best_similarity {
            best = Some(candidate);
            best_similarity = similarity;
        }
    }
    best
}
