use sprat_fpga::layout::SLOTS;

use super::*;

fn is_in_memory(fixture: &DriverFixture, secret: &[u8]) -> bool {
    let sprat_fpga::DeviceSpec::Sim(directory) = fixture.fake.settings().device else { unreachable!() };
    std::fs::read(directory.join("memory")).unwrap().windows(secret.len()).any(|window| window == secret)
}

#[test]
fn a_new_key_is_usable_from_every_ring_at_once() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let mut rings: Vec<_> = (0..6).map(|_| fixture.ring()).collect();
    let make_sas = fixture.make_sas(20, rng);
    for sa in &make_sas {
        let packet = sa.any_packet(48, rng);
        rings.iter_mut().for_each(|ring| sa.push(&mut **ring, 0, &packet).unwrap());
        // The ring that needed the key first rings its doorbell last.
        rings.iter_mut().rev().for_each(|ring| finish(&mut **ring, vec![packet.clone()]));
    }
    assert_eq!(fixture.fake.board().installs, make_sas.len());
}

#[test]
fn dropped_keys_are_erased_without_traffic() {
    let (fixture, rng) = (DriverFixture::with(1 << 20, false, 1), &mut rng());
    let (mut make_sas, mut ring) = (fixture.make_sas(SLOTS, rng), fixture.ring());
    make_sas.iter().for_each(|sa| sa.round_trip(&mut *ring, rng).unwrap());
    assert_eq!(fixture.fake.board().count_installed_keys(), SLOTS);
    make_sas.truncate(1);
    wait_until(|| fixture.fake.board().count_installed_keys() == 1);
    make_sas[0].round_trip(&mut *ring, rng).unwrap();
    assert_eq!(fixture.fake.board().installs, SLOTS);
}

#[test]
fn dropped_key_remains_until_its_jobs_complete() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    let packets: Vec<_> = (0..40).map(|_| sa.any_packet(64, rng)).collect();
    (0..).zip(&packets).for_each(|(ticket, packet)| sa.push(&mut *ring, ticket, packet).unwrap());
    drop(sa);
    finish(&mut *ring, packets);
    wait_until(|| fixture.fake.board().count_installed_keys() == 0);
}

#[test]
fn least_recently_used_key_is_evicted() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (mut make_sas, mut ring) = (fixture.make_sas(SLOTS + 1, rng), fixture.ring());
    let newcomer = make_sas.pop().unwrap();
    make_sas.iter().for_each(|sa| sa.round_trip(&mut *ring, rng).unwrap());
    let _stale = make_sas.remove(17);
    make_sas.iter().for_each(|sa| sa.round_trip(&mut *ring, rng).unwrap());
    wait_until(|| newcomer.round_trip(&mut *ring, rng).is_ok());
    make_sas.iter().for_each(|sa| sa.round_trip(&mut *ring, rng).unwrap());
    assert_eq!(fixture.fake.board().installs, SLOTS + 1);
}

#[test]
fn slot_with_outstanding_jobs_is_not_evicted() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (make_sas, mut ring, mut other) = (fixture.make_sas(SLOTS + 1, rng), fixture.ring(), fixture.ring());
    let packets: Vec<_> = make_sas.iter().map(|sa| sa.any_packet(16, rng)).collect();
    fixture.fake.board().stalled = true;
    (0..SLOTS).for_each(|number| make_sas[number].push(&mut *ring, number as u32, &packets[number]).unwrap());
    (0..1000)
        .for_each(|_| assert_eq!(make_sas[SLOTS].push(&mut *other, 0, &packets[SLOTS]), Err(SubmitError::NoKeySlot)));
    fixture.fake.board().stalled = false;
    finish(&mut *ring, packets[..SLOTS].to_vec());
}

#[test]
fn more_keys_than_slots_in_rotation_do_not_thrash() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    let (make_sas, mut ring) = (fixture.make_sas(80, rng), fixture.ring());
    let on_device = make_sas.iter().cycle().take(1600).filter(|sa| sa.round_trip(&mut *ring, rng).is_ok()).count();
    assert!(on_device > 1200, "{on_device}");
    assert!((SLOTS + 1..SLOTS + 8).contains(&fixture.fake.board().installs));
}

#[test]
fn key_records_are_wiped_after_use_and_at_detach() {
    let (fixture, rng) = (DriverFixture::with(64 << 10, false, 1), &mut rng());
    for detach in [false, true] {
        let (sa, mut ring) = (fixture.sa("aes256-sha256", rng), fixture.ring());
        let in_memory = || [&sa.keys.encryption, &sa.keys.integrity].map(|secret| is_in_memory(&fixture, secret));
        let packet = sa.make_plaintext_packet(16, rng);
        wait_until(|| fixture.fake.board().count_installed_keys() == 0);
        fixture.fake.board().stalled = true;
        sa.push(&mut *ring, 0, &packet).unwrap();
        assert_eq!(in_memory(), [true; 2]);
        if detach {
            fixture.fake.board().disconnect();
            assert!(fixture.attachment.detach().is_err());
        } else {
            fixture.fake.board().stalled = false;
            finish(&mut *ring, vec![packet]);
        }
        assert_eq!(in_memory(), [false; 2]);
    }
}
