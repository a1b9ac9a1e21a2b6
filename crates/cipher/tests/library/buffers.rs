use cipher::block_padding::Pkcs7;
use cipher::consts::{U16, U24, U32};
use cipher::{BlockCipherDecrypt, BlockCipherEncrypt, InOutBuf};
use sprat_cipher::{Accelerated, Mars, Rc6};
use sprat_fpga::layout::{RING_REGISTER_STRIDE, RING_REGISTERS, RINGS, ring_register};

use super::*;

/// The CPU also verifies each job with `C`, so a cipher that is mapped to the wrong core would cause a fault.
fn assert_round_trip<C: Accelerated + BlockCipherEncrypt + BlockCipherDecrypt>(
    fixture: &CipherFixture,
    key_len: usize,
) {
    let (rng, before) = (&mut create_rng(), fixture.accelerator.usage().jobs);
    let (key, iv, plain) = (random_bytes(key_len, rng), random_bytes(C::block_size(), rng), random_bytes(256, rng));
    let mut data = plain.clone();
    Encryptor::<C>::new_from_slices(&fixture.accelerator, &key, &iv).unwrap().encrypt_blocks(as_blocks_mut(&mut data));
    assert_ne!(data, plain);
    Decryptor::<C>::new_from_slices(&fixture.accelerator, &key, &iv).unwrap().decrypt_blocks(as_blocks_mut(&mut data));
    assert_eq!((data, fixture.accelerator.usage().jobs - before), (plain, 2), "{}", std::any::type_name::<C>());
}

#[test]
fn every_block_cipher_reaches_its_core() {
    let fixture = &CipherFixture::with_ciphers(1 << 20, &Cipher::ALL[1..]);
    assert_round_trip::<des::Des>(fixture, 8);
    assert_round_trip::<des::TdesEde2>(fixture, 16);
    assert_round_trip::<des::TdesEde3>(fixture, 24);
    assert_round_trip::<idea::Idea>(fixture, 16);
    assert_round_trip::<Aes128>(fixture, 16);
    assert_round_trip::<cast5::Cast5>(fixture, 16);
    assert_round_trip::<Rc6<U16>>(fixture, 16);
    assert_round_trip::<Rc6<U24>>(fixture, 24);
    assert_round_trip::<Rc6<U32>>(fixture, 32);
    for key_len in [16, 24, 32] {
        assert_round_trip::<serpent::Serpent>(fixture, key_len);
        assert_round_trip::<twofish::Twofish>(fixture, key_len);
        assert_round_trip::<Mars>(fixture, key_len);
    }
}

type Call<M> = fn(M, &[u8]) -> Vec<u8>;

/// Every trait method that takes a whole buffer of 4,096 bytes, called generically.
fn list_encrypt_calls<M: BlockModeEncrypt>() -> [Call<M>; 6] {
    [
        |mut mode, input| with_output(input, |output| mode.encrypt_blocks(as_blocks_mut(output))),
        |mut mode, input| {
            with_zeroed_output(input, |output| {
                mode.encrypt_blocks_b2b(as_blocks(input), as_blocks_mut(output)).unwrap()
            })
        },
        |mut mode, input| {
            with_zeroed_output(input, |output| {
                mode.encrypt_blocks_inout(InOutBuf::new(as_blocks(input), as_blocks_mut(output)).unwrap())
            })
        },
        |mode, input| mode.encrypt_padded::<Pkcs7>(&mut input.to_vec(), 4091).unwrap().to_vec(),
        |mode, input| mode.encrypt_padded_b2b::<Pkcs7>(&input[..4091], &mut [0; 4096]).unwrap().to_vec(),
        |mode, input| mode.encrypt_padded_vec::<Pkcs7>(input),
    ]
}

fn list_decrypt_calls<M: BlockModeDecrypt>() -> [Call<M>; 6] {
    [
        |mut mode, input| with_output(input, |output| mode.decrypt_blocks(as_blocks_mut(output))),
        |mut mode, input| {
            with_zeroed_output(input, |output| {
                mode.decrypt_blocks_b2b(as_blocks(input), as_blocks_mut(output)).unwrap()
            })
        },
        |mut mode, input| {
            with_zeroed_output(input, |output| {
                mode.decrypt_blocks_inout(InOutBuf::new(as_blocks(input), as_blocks_mut(output)).unwrap())
            })
        },
        |mode, input| mode.decrypt_padded::<Pkcs7>(&mut input.to_vec()).unwrap().to_vec(),
        |mode, input| mode.decrypt_padded_b2b::<Pkcs7>(input, &mut [0; 4096]).unwrap().to_vec(),
        |mode, input| mode.decrypt_padded_vec::<Pkcs7>(input).unwrap(),
    ]
}

fn with_output(input: &[u8], work: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut output = input.to_vec();
    work(&mut output);
    output
}

fn with_zeroed_output(input: &[u8], work: impl FnOnce(&mut [u8])) -> Vec<u8> {
    with_output(&vec![0; input.len()], work)
}

fn as_blocks<N: cipher::array::ArraySize>(data: &[u8]) -> &[Array<u8, N>] {
    Array::slice_as_chunks(data).0
}

#[test]
fn whole_buffer_is_one_job_through_every_call() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let (key, iv, plain) = (&[7; 24].into(), &[9; 8].into(), random_bytes(4096, rng));
    let on_cpu = || cbc::Encryptor::<des::TdesEde3>::new(key, iv);
    for (accelerated, reference) in list_encrypt_calls().into_iter().zip(list_encrypt_calls()) {
        let mode = Encryptor::<des::TdesEde3>::new(&fixture.accelerator, key, iv);
        assert_eq!(
            fixture.count_jobs_dropping_key(|| assert!(accelerated(mode, &plain) == reference(on_cpu(), &plain))),
            1
        );
    }
    let sealed = on_cpu().encrypt_padded_vec::<Pkcs7>(&plain[..4091]);
    for (accelerated, reference) in list_decrypt_calls().into_iter().zip(list_decrypt_calls()) {
        let mode = Decryptor::<des::TdesEde3>::new(&fixture.accelerator, key, iv);
        let expected = reference(cbc::Decryptor::<des::TdesEde3>::new(key, iv), &sealed);
        assert_eq!(fixture.count_jobs_dropping_key(|| assert!(accelerated(mode, &sealed) == expected)), 1);
    }
    assert_eq!((fixture.accelerator.usage().jobs, fixture.accelerator.usage().small_bytes), (12, 0));
}

#[test]
fn long_buffer_uses_minimum_job_count_even_with_minimum_memory() {
    for memory_len in [32 << 10, 1 << 20] {
        let (fixture, rng) = (CipherFixture::with_ciphers(memory_len, &[Cipher::Aes]), &mut create_rng());
        let mut modes = fixture.create_cbc_pair(rng);
        for len in [256, MAX_LENGTH, MAX_LENGTH + 16, 3 * MAX_LENGTH - 16, 40 * MAX_LENGTH + 32] {
            assert_eq!(fixture.count_jobs(|| modes.encrypt(len, rng)), len.div_ceil(MAX_LENGTH));
            assert_eq!(fixture.count_jobs(|| modes.decrypt(len, rng)), len.div_ceil(MAX_LENGTH));
        }
    }
}

#[test]
fn small_buffers_and_single_blocks_stay_on_the_cpu_and_keep_the_chain() {
    let (mut fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut modes = fixture.create_cbc_pair(rng);
    for (len, jobs) in [(240, 0), (256, 1), (0, 0), (16, 0), (1024, 1)] {
        assert_eq!(
            fixture.count_jobs(|| modes.encrypt(len, rng)) + fixture.count_jobs(|| modes.decrypt(len, rng)),
            2 * jobs
        );
        let CbcPair {
            encryptors: (accelerated, reference), decryptors: (accelerated_inverse, reference_inverse), ..
        } = &mut modes;
        let mut pair = [Array::from([1; 16]); 2];
        let one_block = || {
            accelerated.encrypt_block(&mut pair[0]);
            reference.encrypt_block(&mut pair[1]);
            accelerated_inverse.decrypt_block(&mut pair[0]);
            reference_inverse.decrypt_block(&mut pair[1]);
        };
        assert_eq!((fixture.count_jobs(one_block), pair[0]), (0, pair[1]));
    }
    let usage = fixture.accelerator.usage();
    assert_eq!((usage.small_bytes, usage.device_bytes), (2 * 256, 2 * 1280));

    fixture.accelerator = fixture.accelerator.clone().with_small_buffer_bytes(0);
    let mut eager = fixture.create_cbc_pair(rng);
    assert_eq!([0, 16].map(|len| fixture.count_jobs(|| eager.decrypt(len, rng))), [0, 1]);
}

/// Stalls the board until `count` descriptors have been submitted.
fn assert_submitted_together(fixture: &CipherFixture, count: u32, work: impl FnOnce() + Send) {
    let doorbell = |ring| RING_REGISTERS + ring * RING_REGISTER_STRIDE + ring_register::SUBMITTED;
    let submitted = || (0..RINGS).map(|ring| fixture.fake.board().register(doorbell(ring))).sum::<u32>();
    let before = submitted();
    fixture.fake.board().stalled = true;
    std::thread::scope(|scope| {
        scope.spawn(work);
        wait_until(|| submitted() == before + count);
        fixture.fake.board().stalled = false;
    });
    assert_eq!(fixture.accelerator.fault(), None);
}

#[test]
fn long_decryption_submits_jobs_concurrently() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut modes = fixture.create_cbc_pair(rng);
    assert_submitted_together(&fixture, 1 + 5, || modes.decrypt(5 * MAX_LENGTH, rng));
}

#[test]
fn many_buffers_are_submitted_concurrently() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut work = [512, 0, 16, 2 * MAX_LENGTH, 4096].map(|len| (fixture.create_cbc_pair(rng), random_bytes(len, rng)));
    let mut expected = work.each_ref().map(|(_, data)| data.clone());
    let plain = expected.clone();
    assert_submitted_together(&fixture, 3 + 3, || {
        Encryptor::encrypt_many(work.iter_mut().map(|(modes, data)| (&mut modes.encryptors.0, as_blocks_mut(data))));
    });
    for ((CbcPair { encryptors: (accelerated, reference), .. }, data), expected) in work.iter_mut().zip(&mut expected) {
        reference.encrypt_blocks(as_blocks_mut(expected));
        assert!(data == expected && accelerated.iv_state() == reference.iv_state());
    }
    assert_submitted_together(&fixture, 3 + 4, || {
        Decryptor::decrypt_many(work.iter_mut().map(|(modes, data)| (&mut modes.decryptors.0, as_blocks_mut(data))));
    });
    assert!(work.map(|(_, data)| data) == plain);
}

#[test]
fn buffers_for_two_devices_may_share_a_call() {
    let (fixtures, rng) = ([CipherFixture::new(), CipherFixture::new()], &mut create_rng());
    let mut work = [0, 1, 1, 0, 1].map(|fixture| (fixtures[fixture].create_cbc_pair(rng), vec![0; 512]));
    Encryptor::encrypt_many(work.iter_mut().map(|(modes, data)| (&mut modes.encryptors.0, as_blocks_mut(data))));
    assert_eq!(fixtures.each_ref().map(|fixture| fixture.fake.board().installs), [2, 3]);
}

#[test]
fn threads_share_a_device() {
    let fixture = &CipherFixture::with_ciphers(512 << 10, &[Cipher::Aes, Cipher::Rc4]);
    std::thread::scope(|scope| {
        for seed in 0..6 {
            scope.spawn(move || {
                let rng = &mut StdRng::seed_from_u64(seed);
                let mut streams = fixture.create_rc4_pair(16, rng);
                for _ in 0..15 {
                    let mut modes = fixture.create_cbc_pair(rng);
                    modes.encrypt(16 * rng.random_range(16..1500), rng);
                    modes.decrypt(16 * rng.random_range(16..1500), rng);
                    streams.apply(rng.random_range(256..12_000), rng);
                }
            });
        }
    });
    let usage = fixture.accelerator.usage();
    assert_eq!(fixture.accelerator.fault(), None);
    assert!(usage.device_bytes > 10 * usage.no_key_slot_bytes, "{usage:?}");
}
