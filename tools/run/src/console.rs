//! Standard output and standard error. Unlike `print!`, these functions do not panic on a closed pipe.

use std::io::{self, Write};

/// Writes to standard output. A reader that has stopped reading, as `head` does, is no error.
pub fn out(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn err(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
