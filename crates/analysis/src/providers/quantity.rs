//! Kubernetes' quantities, such as `1500m`, `2Gi` and `1e3`.

const DECIMAL: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];
const BINARY: [(&str, i32); 6] = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// The value of `text`, if it is a quantity. It is always finite.
pub(super) fn parse(text: &str) -> Option<f64> {
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let number = text.strip_suffix(suffix)?;
    let power = |table: &[(&str, i32)]| table.iter().find(|(name, _)| *name == suffix).map(|(_, power)| *power);
    let value: f64 = match power(&BINARY) {
        Some(power) => number.parse::<f64>().ok()? * 2f64.powi(power),
        None => {
            let power = power(&DECIMAL).or_else(|| suffix.strip_prefix(['e', 'E'])?.parse().ok())?;
            // Parsed whole and not multiplied, so that `9m` equals a bound of 0.009.
            format!("{number}e{power}").parse().ok()?
        }
    };
    value.is_finite().then_some(value)
}
