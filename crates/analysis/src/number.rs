//! How a measured value is shown to users.

/// Six significant digits, with an exponent only where the digits would be many.
pub(crate) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-6..1e15).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shown_in_few_digits_whatever_its_size() {
        let shown = [99.123_456_78, 0.0, -1500.0, 1e300, 1e-300, f64::INFINITY].map(number);
        assert_eq!(shown, ["99.1235", "0", "-1500", "1e300", "1e-300", "inf"]);
    }
}
