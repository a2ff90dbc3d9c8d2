//! Finds the end of an object or array, 64 bytes at a time, without looking at its tokens.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::string::{BLOCK, Escapes};

/// The length of the object or array that `bytes` starts with.
#[inline(never)]
pub(super) fn length(bytes: &[u8]) -> Option<usize> {
    dispatch!(Level::new(), simd => scan_blocks(simd, bytes))
}

#[inline(always)]
fn scan_blocks<S: Simd>(simd: S, bytes: &[u8]) -> Option<usize> {
    let (mut escapes, mut depth) = (Escapes::default(), 0_usize);
    // All ones if the last block ended inside a string.
    let mut in_string = 0;
    for (index, chunk) in bytes.chunks(BLOCK).enumerate() {
        let mut padded;
        let block = match chunk.first_chunk::<BLOCK>() {
            Some(block) => block,
            None => {
                padded = [b' '; BLOCK];
                padded[..chunk.len()].copy_from_slice(chunk);
                &padded
            }
        };
        let block = u8x64::from_slice(simd, block);
        let (_, escaped) = escapes.next(block.simd_eq(b'\\').to_bitmask());
        let quotes = block.simd_eq(b'"').to_bitmask() & !escaped;
        if quotes == 0 && in_string != 0 {
            continue;
        }
        // A byte is in a string if an odd number of quotes precede it.
        let strings = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, shift| odd ^ (odd << shift)) ^ in_string;
        in_string = 0_u64.wrapping_sub(strings >> 63);

        // A bracket differs from its brace in one bit.
        let opening = (block | 0x20).simd_eq(b'{').to_bitmask() & !strings;
        let mut brackets = opening | ((block | 0x20).simd_eq(b'}').to_bitmask() & !strings);
        while brackets != 0 {
            let at = brackets.trailing_zeros() as usize;
            depth = if opening >> at & 1 == 1 { depth + 1 } else { depth.checked_sub(1)? };
            if depth == 0 {
                return Some(index * BLOCK + at + 1);
            }
            brackets &= brackets - 1;
        }
    }
    None
}
