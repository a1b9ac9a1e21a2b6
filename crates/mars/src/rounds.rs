//! Eight rounds of forward mixing, sixteen keyed rounds, and eight of backward mixing.
//!
//! With the word order reversed, each mixing phase inverts the other, so encryption and decryption share both.

use std::array;

use crate::Subkeys;
use crate::sbox::SBOX;

type Words = [u32; 4];

#[inline]
pub fn encrypt(subkeys: &Subkeys, words: Words) -> Words {
    let mut words = mix_forwards(array::from_fn(|n| words[n].wrapping_add(subkeys[n])));
    for round in 0..16 {
        let [a, b, c, d] = words;
        let [left, middle, right] = expand(a, subkeys, round);
        let (b, d) = if round < 8 { (b.wrapping_add(left), d ^ right) } else { (b ^ right, d.wrapping_add(left)) };
        words = [b, c.wrapping_add(middle), d, a.rotate_left(13)];
    }
    let words = mix_backwards(words);
    array::from_fn(|n| words[n].wrapping_sub(subkeys[36 + n]))
}

#[inline]
pub fn decrypt(subkeys: &Subkeys, words: Words) -> Words {
    let mut words = mix_forwards(array::from_fn(|n| words[3 - n].wrapping_add(subkeys[39 - n])));
    for round in (0..16).rev() {
        let [a, b, c, d] = words;
        let a = a.rotate_right(13);
        let [left, middle, right] = expand(a, subkeys, round);
        let (b, d) = if round < 8 { (b ^ right, d.wrapping_sub(left)) } else { (b.wrapping_sub(left), d ^ right) };
        words = [b, c.wrapping_sub(middle), d, a];
    }
    let words = mix_backwards(words);
    array::from_fn(|n| words[3 - n].wrapping_sub(subkeys[n]))
}

/// The E-function.
#[inline]
fn expand(word: u32, subkeys: &Subkeys, round: usize) -> [u32; 3] {
    let sum = word.wrapping_add(subkeys[2 * round + 4]);
    let product = word.rotate_left(13).wrapping_mul(subkeys[2 * round + 5]);
    let (halfway, right) = (product.rotate_left(5), product.rotate_left(10));
    [(SBOX[sum as usize % 512] ^ halfway ^ right).rotate_left(right), sum.rotate_left(halfway), right]
}

#[inline]
fn mix_forwards(words: Words) -> Words {
    (0..8).fold(words, |[a, b, c, d], round| {
        let bytes = a.to_le_bytes();
        let b = (b ^ s0(bytes[0])).wrapping_add(s1(bytes[1]));
        let (c, d) = (c.wrapping_add(s0(bytes[2])), d ^ s1(bytes[3]));
        [b, c, d, a.rotate_right(24).wrapping_add([d, b, 0, 0][round % 4])]
    })
}

#[inline]
fn mix_backwards(words: Words) -> Words {
    (0..8).fold(words, |[a, b, c, d], round| {
        let a = a.wrapping_sub([0, 0, d, b][round % 4]);
        let bytes = a.to_le_bytes();
        [b ^ s1(bytes[0]), c.wrapping_sub(s0(bytes[3])), d.wrapping_sub(s1(bytes[2])) ^ s0(bytes[1]), a.rotate_left(24)]
    })
}

#[inline]
fn s0(byte: u8) -> u32 {
    SBOX[usize::from(byte)]
}

#[inline]
fn s1(byte: u8) -> u32 {
    SBOX[256 + usize::from(byte)]
}
