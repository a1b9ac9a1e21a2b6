//! What the scheduler itself costs a packet, between a CPU backend and a device that both do nothing. The target is
//! under 20 ns in a burst. Names run `scheduler/device/45`; `bare` is the same loop with no scheduler, to subtract.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sprat_crypto::device::{Attachment, Device, Fault, Request, Ring, SubmitError};
use sprat_crypto::testing::random_keys;
use sprat_crypto::{
    Backend, Batch, CpuQueue, Direction, Framing, InstallError, JobStatus, Key, Keys, OrderedQueue, PacketKey, Queue,
    Suite,
};
use sprat_scheduler::{Hybrid, Policy, Threshold};

const LARGE: usize = 1440;
const SMALL: usize = 88;

struct Null;

#[derive(Default)]
struct NullRing {
    tickets: Vec<u32>,
}

fn scheduler(criterion: &mut Criterion) {
    let hybrid = Hybrid::new(
        Arc::new(Null),
        Arc::new(Null),
        Policy { threshold: Threshold::Fixed(128), only_where_faster: false },
    );
    hybrid.attach().unwrap();
    let cases: [(_, &dyn Backend, &[usize]); 4] = [
        ("bare", &Null, &[LARGE]),
        ("cpu", &hybrid, &[SMALL]),
        ("device", &hybrid, &[LARGE]),
        ("mixed", &hybrid, &[LARGE, LARGE, SMALL]),
    ];
    let suite = "aes128gcm16".parse().unwrap();
    let mut group = criterion.benchmark_group("scheduler");
    for (name, backend, lens) in cases {
        let key = backend.install(suite, &random_keys(suite, &mut rand::rng())).unwrap();
        for packets in [1, 45] {
            let pool = vec![(Batch::new(Direction::Seal, packets * LARGE, packets), ())];
            let mut lane = OrderedQueue::new(backend.open_queue(), pool);
            group.throughput(Throughput::Elements(packets as u64));
            group.bench_function(format!("{name}/{packets}"), |bencher| {
                bencher.iter(|| {
                    let (mut batch, ()) = lane.take_free().unwrap();
                    for (start, len) in (0..packets).map(|index| index * LARGE).zip(lens.iter().cycle()) {
                        batch.push(&key, start..start + len, Framing::esp(None));
                    }
                    lane.submit(batch, ());
                    let (batch, ()) = lane.take_finished().unwrap();
                    lane.recycle(batch, ());
                })
            });
        }
    }
    assert_eq!(hybrid.report().failovers, 0, "the device's figures are the CPU's");
}

impl Backend for Null {
    fn name(&self) -> &'static str {
        "null"
    }

    fn install(&self, _: Suite, _: &Keys) -> Result<Key, InstallError> {
        Ok(CpuQueue::key("null", Self))
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(CpuQueue::default())
    }
}

impl PacketKey for Null {
    fn seal(&self, _: &mut [u8], _: Framing) -> JobStatus {
        JobStatus::Done
    }

    fn open(&self, _: &mut [u8], _: Framing) -> JobStatus {
        JobStatus::Done
    }
}

impl Device for Null {
    fn name(&self) -> &'static str {
        "null device"
    }

    fn prepare(&self, _: Suite, _: &Keys) -> Key {
        Key::new("null device", ())
    }

    fn attach(&self) -> Result<Arc<dyn Attachment>, Fault> {
        Ok(Arc::new(Self))
    }
}

impl Attachment for Null {
    fn description(&self) -> String {
        "nothing".into()
    }

    fn supports(&self, _: Suite) -> bool {
        true
    }

    fn open_ring(self: Arc<Self>) -> Box<dyn Ring> {
        Box::new(NullRing::default())
    }

    fn progress(&self) -> Result<u64, Fault> {
        Ok(0)
    }

    fn detach(&self) -> Result<(), Fault> {
        Ok(())
    }
}

impl Ring for NullRing {
    fn push(&mut self, request: Request<'_>) -> Result<(), SubmitError> {
        self.tickets.push(request.ticket);
        Ok(())
    }

    fn ring_doorbell(&mut self) {}

    fn poll(&mut self) -> Result<Option<u32>, Fault> {
        Ok(self.tickets.last().copied())
    }

    fn take(&mut self, _: &mut [u8]) -> JobStatus {
        self.tickets.pop();
        JobStatus::Done
    }

    fn wake_on_finish(&mut self, _: &Waker) -> bool {
        false
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = scheduler
}
criterion_main!(benches);
