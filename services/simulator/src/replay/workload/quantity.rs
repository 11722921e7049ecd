//! Numbers as Nextflow writes them: raw, or with units, and with its locale's decimal mark.

/// Nextflow's `GB` is 2³⁰ bytes.
const SIZE_PREFIXES: [&str; 6] = ["", "k", "m", "g", "t", "p"];

/// `265`, in milliseconds, or `1h 2m 3.5s`.
pub(super) fn seconds(text: &str) -> Option<f64> {
    if let Some(millis) = number(text) {
        return Some(millis / 1000.0);
    }
    let (mut rest, mut total) = (text, 0.0);
    while !rest.is_empty() {
        let (amount, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, tail) = tail.split_at(tail.find(char::is_numeric).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => return None,
        };
        (rest, total) = (tail, total + number(amount)? * unit);
    }
    Some(total)
}

/// `98.5` or `98.5%`, with 100 for each CPU.
pub(super) fn cpus(text: &str) -> Option<f64> {
    Some(number(text.strip_suffix('%').unwrap_or(text))? / 100.0)
}

/// `3018752` or `1.2 GB`.
pub(super) fn bytes(text: &str) -> Option<f64> {
    number(text).or_else(|| {
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let unit = unit.to_ascii_lowercase();
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'))?;
        let power = SIZE_PREFIXES.iter().position(|known| *known == prefix)?;
        Some(number(amount)? * 1024f64.powi(power as i32))
    })
}

/// Nextflow never writes three decimals, so `1,234` or `1.234` is a spreadsheet's work, and could
/// mean either of two numbers.
pub(super) fn number(text: &str) -> Option<f64> {
    let text = text.trim().replace(',', ".");
    let ambiguous = text.split_once('.').is_some_and(|(whole, fraction)| {
        whole.len() <= 3 && !whole.starts_with('0') && fraction.len() == 3
    });
    let value = text.parse::<f64>().ok();
    value.filter(|value| value.is_finite() && !ambiguous)
}
