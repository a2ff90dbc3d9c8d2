//! Has the code in the manual compiled as tests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Library;
