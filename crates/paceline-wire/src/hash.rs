//! The one hash for whatever is stored or shared between nodes.

use twox_hash::XxHash3_64;

/// A hash that is the same in every process and release.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// Continues `hash` with more bytes.
pub(crate) fn chain(hash: u64, bytes: &[u8]) -> u64 {
    // A seeded hash of long input derives a new secret first, which costs more than this.
    let pair = (u128::from(hash) << 64) | u128::from(stable_hash(bytes));
    stable_hash(&pair.to_le_bytes())
}
