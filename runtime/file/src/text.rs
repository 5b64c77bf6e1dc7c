//! Text as editors save it.

/// The text without a byte-order mark. If its lines end in carriage returns alone, they end in line feeds instead.
pub fn plain_text(text: impl Into<String>) -> String {
    let mut text: String = text.into();
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\n') { text } else { text.replace('\r', "\n") }
}
