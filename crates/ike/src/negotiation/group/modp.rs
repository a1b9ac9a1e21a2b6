//! Diffie-Hellman modulo a safe prime, in constant time.

use std::sync::OnceLock;

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Odd};
use sprat_crypto::Secret;
use zeroize::Zeroizing;

pub struct Modp {
    prime_hex: &'static str,
    exponent_bits: u32,
    params: OnceLock<BoxedMontyParams>,
}

const GENERATOR: u8 = 2;

impl Modp {
    pub const fn new(prime_hex: &'static str, exponent_bits: u32) -> Self {
        Self { prime_hex, exponent_bits, params: OnceLock::new() }
    }

    pub fn bits(&self) -> u32 {
        self.prime_hex.len() as u32 * 4
    }

    pub fn exponent_len(&self) -> usize {
        self.exponent_bits as usize / 8
    }

    pub fn compute_public_value(&self, exponent: &[u8]) -> Vec<u8> {
        self.compute_power(self.parse_number(&[GENERATOR]), exponent)
    }

    /// RFC 6989 section 2.1: with a safe prime it is enough that 1 < value < p - 1.
    pub fn agree(&self, exponent: &[u8], value: &[u8]) -> Option<Secret> {
        let (value, one) = (self.parse_number(value), self.parse_number(&[1]));
        let is_valid = value > one && value < self.get_params().modulus().as_ref().wrapping_sub(&one);
        is_valid.then(|| self.compute_power(value, exponent).into())
    }

    /// The result is as long as the prime, with leading zeros (RFC 7296 sections 2.14 and 3.4).
    fn compute_power(&self, base: BoxedUint, exponent: &[u8]) -> Vec<u8> {
        let exponent = Zeroizing::new(BoxedUint::from_be_slice_truncated(exponent, self.exponent_bits));
        let power = Zeroizing::new(BoxedMontyForm::new(base, self.get_params()).pow(&exponent));
        Zeroizing::new(power.retrieve()).to_be_bytes().into()
    }

    fn parse_number(&self, bytes: &[u8]) -> BoxedUint {
        BoxedUint::from_be_slice_truncated(bytes, self.bits())
    }

    fn get_params(&self) -> &BoxedMontyParams {
        self.params.get_or_init(|| {
            let prime = BoxedUint::from_be_hex(self.prime_hex, self.bits()).expect("the primes are written in hex");
            BoxedMontyParams::new(Odd::new(prime).expect("the primes are odd"))
        })
    }
}
