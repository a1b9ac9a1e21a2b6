use super::*;

#[test]
fn buffer_of_any_length_uses_minimum_job_count() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut all = [8, 16, 24, 32].map(|key_len| fixture.create_rc4_pair(key_len, rng));
    for streams in &mut all {
        for (len, jobs) in [(MAX_LENGTH, 1), (2001, 1), (5003, 1), (3 * MAX_LENGTH, 3), (0, 0)] {
            assert_eq!(fixture.count_jobs(|| streams.apply(len, rng)), jobs, "{len} bytes");
        }
    }
}

#[test]
fn mixed_lengths_and_calls_yield_reference_keystream() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    for _ in 0..10 {
        let Rc4Pair(accelerated, reference) = &mut fixture.create_rc4_pair(16, rng);
        for _ in 0..30 {
            let (len, call) = (rng.random_range(0..16_384) >> rng.random_range(0..14), rng.random_range(0..3));
            let apply = |stream: &mut dyn StreamCipher, data: &mut [u8]| match call {
                0 => stream.apply_keystream(data),
                1 => stream.apply_keystream_b2b(&vec![5; len], data),
                _ => stream.write_keystream(data),
            };
            assert_same_output(len, rng, |data| apply(accelerated, data), |data| apply(reference, data));
        }
    }
    let usage = fixture.accelerator.usage();
    assert!(usage.device_bytes > 10 * usage.small_bytes && usage.small_bytes > 0, "{usage:?}");
}

#[test]
fn small_buffers_never_take_a_job_each() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let (mut early, mut late) = (fixture.create_rc4_pair(16, rng), fixture.create_rc4_pair(16, rng));
    assert_eq!(fixture.count_jobs(|| early.apply_each([33; 10], rng)), 0);
    assert_eq!(fixture.count_jobs(|| early.apply(2000, rng)), 1);
    assert_eq!(fixture.count_jobs(|| early.apply_each([10; 200], rng)), 2);
    assert_eq!(fixture.count_jobs(|| late.apply_each([200; 21].into_iter().chain([2000]), rng)), 0);
}

#[test]
fn a_stream_never_loses_its_slot() {
    let (fixture, rng) = (CipherFixture::new(), &mut create_rng());
    let mut all: Vec<_> = (0..SLOTS + 3).map(|_| (fixture.create_rc4_pair(16, rng), vec![0; 1024])).collect();
    Rc4::apply_many(all.iter_mut().map(|(streams, data)| (&mut streams.0, &mut data[..])));
    for (streams, data) in &mut all {
        streams.1.apply_keystream(data);
        assert!(data.iter().all(|&byte| byte == 0));
    }
    let mut new_key = fixture.create_cbc_pair(rng);
    let encrypt_repeatedly = || {
        for _ in 0..600 {
            new_key.encrypt(256, rng);
        }
    };
    assert_eq!(fixture.count_jobs(encrypt_repeatedly), 0);
    let apply_all = || {
        for (streams, _) in &mut all {
            streams.apply(1024, rng);
        }
    };
    assert_eq!(fixture.count_jobs(apply_all), SLOTS);

    all.swap_remove(0);
    wait_until(|| fixture.fake.board().count_installed_keys() < SLOTS);
    let before = fixture.accelerator.usage().jobs;
    wait_until(|| {
        new_key.encrypt(256, rng);
        fixture.accelerator.usage().jobs > before
    });
}
