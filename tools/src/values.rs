//! Parsers for the values of options that several commands have.

/// `NAME=N`.
pub fn dim(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parsed.ok_or("expected a name and a size, such as batch=8")
}

/// A number from 0 to 1.
pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("expected a share from 0 to 1, such as 0.8")
}
