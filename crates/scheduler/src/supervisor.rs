//! Attaches the device, detaches it when it has failed, and retries it. None of this runs on the data path. With an
//! image library, each attach follows a load.

use std::sync::Arc;
use std::time::Duration;

use sprat_crypto::device::{Attachment, Fault};

use crate::device_state::Failure;
use crate::dispatch::DispatchEntry;
use crate::image_manager::ImageManager;
use crate::shared::SharedState;
use crate::{Library, crossover};

pub struct Supervisor {
    shared: Arc<SharedState>,
    /// Kept after the queues have dropped it, until it is detached.
    attachment: Option<Arc<dyn Attachment>>,
    /// The description of the device that the dispatch table was built for.
    measured_description: Option<String>,
    attached_at: Duration,
    retry_at: Duration,
    /// The number of consecutive attachments that soon ended in a wrong result.
    failure_count: u32,
    /// The distinct causes of failed attempts since the device was last in use.
    known_causes: Vec<Fault>,
    /// The first attach failure after a failover has the same cause, which was already logged.
    expects_attach_failure: bool,
    image_manager: Option<ImageManager>,
}

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A wrong result within this time after an attach doubles the backoff, because each attachment passes some bad
/// packets.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_secs(60);
const MAX_BACKOFF_DOUBLINGS: u32 = 8;
/// No further suite is measured at attach after this time. The others are measured when they come into use.
const ATTACH_MEASUREMENT_TIMEOUT: Duration = Duration::from_millis(500);
/// No further image is tried in one attempt after this time.
const IMAGE_SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the log of a device that fails with a different message each time.
const MAX_LOGGED_CAUSES: usize = 8;

impl Supervisor {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self {
            shared,
            attachment: None,
            measured_description: None,
            attached_at: Duration::ZERO,
            retry_at: Duration::ZERO,
            failure_count: 0,
            known_causes: Vec::new(),
            expects_attach_failure: false,
            image_manager: None,
        }
    }

    pub fn use_library(&mut self, library: Library) {
        self.image_manager = Some(ImageManager::new(self.shared.clone(), library));
    }

    pub fn attach_first(&mut self) -> Result<(), Fault> {
        if self.attachment.is_some() {
            return Ok(());
        }
        self.attach().inspect_err(|fault| self.known_causes = vec![fault.clone()])
    }

    pub fn run_maintenance(&mut self) -> Option<Duration> {
        if let Some(failure) = self.shared.device_state.take_failure() {
            self.handle_failure(&failure);
        }
        let needs_other_image = self.image_manager.as_mut().is_some_and(ImageManager::check_for_better_image);
        if needs_other_image || (self.attachment.is_none() && self.now() >= self.retry_at) {
            self.retry();
        }
        self.measure_suites_in_use();
        let retry_at = self.attachment.is_none().then_some(self.retry_at);
        let next = retry_at.into_iter().chain(self.image_manager.as_ref().and_then(ImageManager::next_sample)).min();
        next.filter(|_| !self.shared.device_state.is_stopped()).map(|next| next.saturating_sub(self.now()))
    }

    pub fn detach(&mut self) {
        if let Some(Err(fault)) = self.attachment.take().map(|attachment| attachment.detach()) {
            tracing::debug!("the {} device's memory is quarantined: {fault}", self.shared.device.name());
            self.shared.device_state.record_quarantine(fault);
        }
    }

    fn handle_failure(&mut self, failure: &Failure) {
        if self.now() - self.attached_at >= BACKOFF_RESET_INTERVAL {
            self.failure_count = 0;
        }
        let doublings = if failure.is_wrong_result { self.failure_count.min(MAX_BACKOFF_DOUBLINGS) } else { 0 };
        self.failure_count += u32::from(failure.is_wrong_result);
        if let Some(image_manager) = &mut self.image_manager {
            image_manager.record_current_failure();
        }
        self.retry_after(RETRY_INTERVAL * (1 << doublings));
        self.expects_attach_failure = true;
        self.detach();
    }

    fn retry_after(&mut self, wait: Duration) {
        self.retry_at = (self.now() + wait)
            .max(self.image_manager.as_ref().map_or(Duration::ZERO, ImageManager::get_earliest_retry));
    }

    fn retry(&mut self) {
        let name = self.shared.device.name();
        let is_expected = std::mem::take(&mut self.expects_attach_failure);
        match self.attach() {
            // The failure of each image was already logged.
            _ if self.image_manager.is_some() => {}
            Ok(()) => {
                let when = if self.shared.device_state.status().failovers > 0 { "back" } else { "now" };
                let description = self.measured_description.as_deref().unwrap_or_default();
                tracing::info!("the {name} device is {when} in use: {description}");
            }
            Err(_) if self.shared.device_state.is_stopped() => {}
            Err(fault) if self.known_causes.contains(&fault) || self.known_causes.len() == MAX_LOGGED_CAUSES => {}
            Err(fault) => {
                if !is_expected {
                    tracing::warn!("the {name} device still cannot be used: {fault}");
                }
                self.known_causes.push(fault);
            }
        }
    }

    fn attach(&mut self) -> Result<(), Fault> {
        let result = match self.image_manager.take() {
            None => self.attach_and_publish(),
            Some(mut image_manager) => {
                let result = self.try_images(&mut image_manager);
                self.image_manager = Some(image_manager);
                result
            }
        };
        match &result {
            Ok(()) => {
                self.attached_at = self.now();
                self.known_causes.clear();
            }
            Err(fault) => {
                self.detach();
                self.retry_after(RETRY_INTERVAL);
                self.shared.device_state.record_attach_error(fault.clone());
            }
        }
        result
    }

    /// Tries the images in ranking order until one works. The error is that of the first.
    fn try_images(&mut self, image_manager: &mut ImageManager) -> Result<(), Fault> {
        let (deadline, mut first_fault) = (self.now() + IMAGE_SEARCH_TIMEOUT, None);
        for image in image_manager.rank_images() {
            if self.now() >= deadline || !self.shared.device_state.withdraw() {
                break;
            }
            self.detach();
            // Two images may have the same description and differ in speed.
            self.measured_description = None;
            match image_manager.load(image).and_then(|()| self.attach_and_publish()) {
                Ok(()) => {
                    image_manager.record_load(image);
                    return Ok(());
                }
                Err(_) if self.shared.device_state.is_stopped() => return Err(make_stopped_error()),
                Err(fault) => _ = first_fault.get_or_insert(image_manager.record_failure(image, fault)),
            }
        }
        Err(first_fault.unwrap_or_else(|| Fault("no image of the library can be tried now".into())))
    }

    fn attach_and_publish(&mut self) -> Result<(), Fault> {
        if self.shared.device_state.is_stopped() {
            return Err(make_stopped_error());
        }
        let attachment = self.attachment.insert(self.shared.device.attach()?).clone();
        let description = Some(attachment.description());
        if self.measured_description != description {
            self.measured_description = None;
            self.rebuild_dispatch_table(&attachment).map_err(|failure| failure.fault)?;
            self.measured_description = description;
        }
        self.shared.device_state.publish_attachment(attachment).ok_or_else(make_stopped_error)
    }

    fn rebuild_dispatch_table(&self, attachment: &Arc<dyn Attachment>) -> Result<(), Failure> {
        for entry in self.shared.dispatch_table.entries() {
            match attachment.supports(entry.suite) {
                true => entry.set_threshold(self.shared.policy.threshold_for(None), false),
                false => entry.set_unsupported(),
            }
        }
        let deadline = self.now() + ATTACH_MEASUREMENT_TIMEOUT;
        let used_first = self.list_unmeasured_suites(true).chain(self.list_unmeasured_suites(false));
        used_first.take_while(|_| self.now() < deadline).try_for_each(|entry| self.measure(attachment, entry))
    }

    fn measure_suites_in_use(&self) {
        let SharedState { device_state, device, .. } = &*self.shared;
        if let (epoch, Some(attachment)) = device_state.current()
            && let Err(failure) =
                self.list_unmeasured_suites(true).try_for_each(|entry| self.measure(&attachment, entry))
        {
            device_state.fail(epoch, device.name(), failure);
        }
    }

    fn list_unmeasured_suites(&self, is_used: bool) -> impl Iterator<Item = &DispatchEntry> {
        self.shared.dispatch_table.entries().iter().filter(move |entry| {
            self.shared.policy.needs_measuring()
                && entry.threshold().is_some_and(|threshold| !threshold.is_measured && threshold.is_used == is_used)
        })
    }

    fn measure(&self, attachment: &Arc<dyn Attachment>, entry: &DispatchEntry) -> Result<(), Failure> {
        let crossover = crossover::find(&self.shared, attachment, entry.suite)?;
        entry.set_threshold(self.shared.policy.threshold_for(crossover), true);
        Ok(())
    }

    fn now(&self) -> Duration {
        self.shared.clock.now()
    }
}

fn make_stopped_error() -> Fault {
    Fault("the scheduler has been stopped".into())
}
