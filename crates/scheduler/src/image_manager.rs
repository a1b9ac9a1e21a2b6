//! Manages the device's image: it passes traffic samples to the selector, and the selected image to the loader.

use std::sync::Arc;
use std::time::Duration;

use sprat_crypto::device::Fault;

use crate::demand::Demand;
use crate::image_selector::ImageSelector;
use crate::library::{Image, ImageReport, Library, LibraryReport, Loader};
use crate::shared::SharedState;

pub struct ImageManager {
    shared: Arc<SharedState>,
    loader: Arc<dyn Loader>,
    selector: ImageSelector,
    next_sample: Duration,
    load_started_at: Duration,
    report: LibraryReport,
}

impl ImageManager {
    pub fn new(shared: Arc<SharedState>, Library { images, loader, switch_after }: Library) -> Self {
        let indices = |image: &Image| image.suites.iter().map(|&suite| shared.dispatch_table.index_of(suite)).collect();
        let selector = ImageSelector::new(images.iter().map(indices), switch_after);
        let images = images.into_iter().map(|Image { name, .. }| ImageReport { name, ..Default::default() }).collect();
        let report = LibraryReport { images, ..Default::default() };
        shared.demand.get_or_init(|| Demand::new(shared.policy.likely_threshold()));
        let mut image_manager =
            Self { shared, loader, selector, next_sample: Duration::ZERO, load_started_at: Duration::ZERO, report };
        image_manager.publish_report();
        image_manager
    }

    /// Takes a traffic sample if one is due. Returns true if the first image of the ranking must now replace the
    /// current one.
    pub fn check_for_better_image(&mut self) -> bool {
        if self.next_sample().is_none_or(|due| self.now() < due) {
            return false;
        }
        self.take_sample();
        let Some(image) = self.selector.find_better_image(self.now()) else { return false };
        // A corrupt file must not take a working device out of use.
        if let Err(fault) = self.loader.check(image) {
            self.record_failure(image, fault);
            return false;
        }
        self.selector.record_replacement(self.now());
        true
    }

    /// The time of the next sample, or `None` while there is no traffic.
    pub fn next_sample(&self) -> Option<Duration> {
        self.demand().is_sampling().then_some(self.next_sample)
    }

    pub fn rank_images(&self) -> Vec<usize> {
        self.selector.rank_images(self.now())
    }

    pub fn get_earliest_retry(&self) -> Duration {
        self.selector.get_earliest_retry()
    }

    pub fn load(&mut self, image: usize) -> Result<(), Fault> {
        self.publish_report();
        self.load_started_at = self.now();
        self.loader.load(image)
    }

    /// Records that the loaded image has been attached.
    pub fn record_load(&mut self, image: usize) {
        let (now, name) = (self.now(), self.shared.device.name());
        let (time, report) = (now - self.load_started_at, &mut self.report.images[image]);
        tracing::info!("loaded image {} into the {name} device, in {} ms", report.name, time.as_millis());
        (report.loads, report.error, self.report.last_load) = (report.loads + 1, None, Some(time));
        self.selector.set_current(image, now);
        self.publish_report();
    }

    /// Records a failure of `image`, and logs it unless it repeats the previous one. Returns the error with the image's
    /// name.
    pub fn record_failure(&mut self, image: usize, fault: Fault) -> Fault {
        self.selector.fail(image, self.now());
        let report = &mut self.report.images[image];
        let named = Fault(format!("image {}: {fault}", report.name));
        if report.error.as_ref() != Some(&fault) {
            tracing::warn!("cannot use {named}");
        }
        (report.failures, report.error) = (report.failures + 1, Some(fault));
        self.publish_report();
        named
    }

    /// Records that the device failed while running the current image.
    pub fn record_current_failure(&mut self) {
        if let Some(image) = self.selector.current() {
            self.selector.fail(image, self.now());
            self.publish_report();
        }
    }

    fn take_sample(&mut self) {
        for (suite, entry) in self.shared.dispatch_table.entries().iter().enumerate() {
            let measured = entry.threshold().filter(|threshold| threshold.is_measured);
            let Some(threshold) = measured else { continue };
            self.selector.record_measurement(suite, threshold.bytes.is_some());
            // The threshold outlives the image. Otherwise packets just below it would select the image again after its
            // removal.
            if let Some(bytes) = threshold.bytes {
                self.demand().set_min_inner_len(suite, bytes);
            }
        }
        self.selector.record_sample(self.now(), self.demand().take_sample());
        self.next_sample = self.now() + self.selector.get_sample_interval();
        if self.selector.is_idle() {
            self.demand().stop_sampling();
        }
        self.publish_report();
    }

    fn publish_report(&mut self) {
        self.report.current = self.selector.current();
        for (image, report) in self.report.images.iter_mut().enumerate() {
            report.bytes_per_second = self.selector.compute_coverage(image);
        }
        self.shared.device_state.set_library_report(self.report.clone());
    }

    fn demand(&self) -> &Demand {
        self.shared.demand.get().expect("`new` initializes it")
    }

    fn now(&self) -> Duration {
        self.shared.clock.now()
    }
}
