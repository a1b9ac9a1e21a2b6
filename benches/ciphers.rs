//! Each backend by suite and packet size. Names run `seal/simd/aes128gcm16/1408`.

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sprat::workload::{self, Workload};

fn ciphers(criterion: &mut Criterion) {
    for (index, direction) in ["seal", "open"].into_iter().enumerate() {
        let mut group = criterion.benchmark_group(direction);
        for case in workload::list_default_suites().into_iter().flat_map(|suite| workload::list_cases(suite).unwrap()) {
            let Some(mut workload) = Workload::new(&case).unwrap() else { continue };
            group.throughput(Throughput::Bits((Workload::PACKET_COUNT * case.bytes * 8) as u64));
            group.bench_function(format!("{}/{}/{}", case.backend.name(), case.suite, case.bytes), |bencher| {
                bencher.iter_custom(|rounds| (0..rounds).map(|_| workload.time_round_trip().unwrap()[index]).sum());
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
    targets = ciphers
}
criterion_main!(benches);
