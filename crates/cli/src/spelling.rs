//! Guessing what a mistyped word was meant to be.

/// Below this, words are alike only by chance.
const MIN_SIMILARITY: f64 = 0.84;

/// "; did you mean …?", or nothing if no word in `known` is close.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored = known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&typed, &word.to_lowercase()), word));
    let best = scored
        .filter(|(score, _)| *score >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, word)| format!("; did you mean {word}?"))
        .unwrap_or_default()
}

pub fn not_one_of(typed: &str, known: &[&str]) -> String {
    match did_you_mean(typed, known.iter().copied()) {
        hint if hint.is_empty() => format!("{typed:?} is not one of {}", known.join(", ")),
        hint => format!("{typed:?} is not known{hint}"),
    }
}
