use std::collections::HashMap;
use std::sync::Mutex;

use rand::seq::IndexedRandom;
use sprat_fpga::layout::MAX_LENGTH;

use super::*;
use crate::waking::TestWaker;

/// Pushes bursts under keys that the threads share and keep replacing, until the device has done `count` packets.
fn work(fixture: &DriverFixture, make_sas: &Mutex<Vec<Arc<Sa>>>, count: usize, seed: u64) {
    let (mut ring, rng, test_waker) = (fixture.ring(), &mut StdRng::seed_from_u64(seed), TestWaker::new());
    let (mut pending, mut done) = (HashMap::new(), 0);
    let deadline = Instant::now() + 4 * WAIT_TIMEOUT;
    while done < count || !pending.is_empty() {
        for _ in 0..if done < count { rng.random_range(0..20) } else { 0 } {
            let sa = make_sas.lock().unwrap().choose(rng).unwrap().clone();
            let len = if rng.random_ratio(1, 100) { 9000 } else { rng.random_range(0..300) };
            let (ticket, packet) = (rng.random(), sa.any_packet(len, rng));
            match sa.push(&mut *ring, ticket, &packet) {
                Ok(()) => assert!(pending.insert(ticket, packet).is_none()),
                Err(refusal) => assert_ne!(refusal, SubmitError::Unsupported),
            }
        }
        ring.ring_doorbell();
        if rng.random_ratio(1, 8) {
            let mut make_sas = make_sas.lock().unwrap();
            let old = rng.random_range(0..make_sas.len());
            make_sas[old] = Arc::new(fixture.sa(&make_sas[old].suite.to_string(), rng));
        }
        if rng.random_ratio(1, 50) {
            (ring, pending) = (fixture.ring(), HashMap::new());
        }
        test_waker.sleep_on(&mut *ring);
        while let Some(ticket) = ring.poll().unwrap() {
            pending.remove(&ticket).expect("a ticket of this ring").take_and_check(&mut *ring);
            done += 1;
        }
        assert!(Instant::now() < deadline, "stuck after {done} packets");
    }
}

#[test]
fn threads_that_share_ring_pairs_and_too_few_slots_get_each_packet_back_once() {
    for (seed, memory_len, interrupts, threads) in
        [(1, 8 << 20, true, 6), (2, 32 << 10, true, 3), (3, 400 << 10, false, 3)]
    {
        let fixture = DriverFixture::with(memory_len, interrupts, seed);
        let make_sas = Mutex::new(fixture.make_sas(80, &mut rng()).into_iter().map(Arc::new).collect());
        std::thread::scope(|scope| {
            for thread in 0..threads {
                let (fixture, make_sas) = (&fixture, &make_sas);
                scope.spawn(move || work(fixture, make_sas, 1500, seed << 8 | thread));
            }
        });
        drop(make_sas);
        wait_until(|| fixture.fake.board().count_installed_keys() == 0);
        fixture.attachment.progress().unwrap();
    }
}

#[test]
fn a_ring_takes_a_burst_then_fills_and_recovers() {
    for (memory_len, at_least) in [(32 << 10, 8), (256 << 10, 45), (8 << 20, 255)] {
        let (fixture, rng) = (DriverFixture::with(memory_len, false, 1), &mut rng());
        let (sa, mut ring) = (fixture.sa("aes128-sha256", rng), fixture.ring());
        let packet = sa.make_plaintext_packet(1500, rng);
        for _ in 0..2 {
            let taken = (0..).take_while(|&ticket| sa.push(&mut *ring, ticket, &packet).is_ok()).count();
            assert!((at_least..=256).contains(&taken), "{taken} in {memory_len}");
            assert_eq!(sa.push(&mut *ring, 0, &packet), Err(SubmitError::Full));
            finish(&mut *ring, vec![packet.clone(); taken]);
        }
    }
}

#[test]
fn job_counters_wrap_around() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    sa.round_trip(&mut *ring, rng).unwrap();
    let mut packet = sa.make_plaintext_packet(8, rng);
    let mut board = fixture.fake.board();
    for _ in 0..700 {
        (0..100).for_each(|ticket| sa.push(&mut *ring, ticket, &packet).unwrap());
        ring.ring_doorbell();
        board.complete_at_once();
        (0..100).for_each(|ticket| {
            assert_eq!((ring.poll(), ring.take(&mut packet.bytes)), (Ok(Some(ticket)), JobStatus::Done))
        });
        fixture.attachment.progress().unwrap();
    }
    drop(board);
    sa.round_trip(&mut *ring, rng).unwrap();
}

#[test]
fn unsupported_packet_layout_is_rejected() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128ctr-sha1", rng), fixture.ring());
    for packet in [
        sa.make_plaintext_packet(MAX_LENGTH + 1, rng),
        Packet { framing: Framing::esp(Some(1)), ..sa.make_plaintext_packet(5, rng) },
        Packet { framing: Framing { header_len: 32, sequence_high: None }, ..sa.make_plaintext_packet(64, rng) },
        Packet { bytes: vec![0; 27], ..sa.make_plaintext_packet(0, rng) },
    ] {
        assert_eq!(sa.push(&mut *ring, 0, &packet), Err(SubmitError::Unsupported));
    }
}

#[test]
fn dropped_ring_frees_its_entries() {
    let (fixture, rng) = (DriverFixture::with(32 << 10, false, 1), &mut rng());
    let sa = fixture.sa("aes128gcm16", rng);
    let (small, longest) = (sa.make_plaintext_packet(1000, rng), sa.make_plaintext_packet(MAX_LENGTH, rng));
    let mut ring = fixture.ring();
    (0..8).for_each(|ticket| sa.push(&mut *ring, ticket, &small).unwrap());
    drop(ring);
    let mut ring = fixture.ring();
    wait_until(|| sa.push(&mut *ring, 0, &longest).is_ok());
    finish(&mut *ring, vec![longest]);
}
