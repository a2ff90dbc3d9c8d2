//! What must hold for any input to the parsers. Each module's `check` panics where it does not.
//!
//! The files in `targets/` put libFuzzer in front of them, and a test gives them the files in `seeds/`.

pub mod job;
mod message;
pub mod paste;
pub mod reply;
pub mod request;
pub mod setting;

/// Text that is shown to people must not be able to steer their terminal.
fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "a control character in {text:?}");
}
