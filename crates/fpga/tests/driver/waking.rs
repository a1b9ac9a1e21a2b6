use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Wake, Waker};

use super::*;

pub struct TestWaker {
    waker: Waker,
    receiver: Receiver<()>,
}

struct ChannelWaker(Sender<()>);

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

impl TestWaker {
    pub fn new() -> Self {
        let (sender, receiver) = channel();
        Self { waker: Arc::new(ChannelWaker(sender)).into(), receiver }
    }

    pub fn sleep_on(&self, ring: &mut dyn Ring) {
        if ring.wake_on_finish(&self.waker) { self.wait() } else { std::thread::yield_now() }
    }

    fn wait(&self) {
        self.receiver.recv_timeout(WAIT_TIMEOUT).expect("a wake-up was lost");
    }
}

/// Returns a ring with one outstanding job on a stalled board.
fn waiting(fixture: &DriverFixture) -> (Box<dyn Ring>, Sa) {
    let rng = &mut rng();
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    fixture.fake.board().stalled = true;
    sa.push(&mut *ring, 9, &sa.make_plaintext_packet(64, rng)).unwrap();
    ring.ring_doorbell();
    (ring, sa)
}

#[test]
fn waker_fires_once_per_completion() {
    let (fixture, test_waker) = (DriverFixture::new(), TestWaker::new());
    assert!(!fixture.ring().wake_on_finish(&test_waker.waker));
    let (mut ring, _sa) = waiting(&fixture);
    assert!(ring.wake_on_finish(&test_waker.waker) && test_waker.receiver.try_recv().is_err());
    fixture.fake.board().stalled = false;
    test_waker.wait();
    assert_eq!((ring.wake_on_finish(&test_waker.waker), ring.poll()), (false, Ok(Some(9))));
    fixture.attachment.detach().unwrap();
    assert!(test_waker.receiver.try_recv().is_err());
}

#[test]
fn waker_fires_on_disconnect() {
    let (fixture, test_waker) = (DriverFixture::new(), TestWaker::new());
    let (mut ring, _sa) = waiting(&fixture);
    assert!(ring.wake_on_finish(&test_waker.waker));
    fixture.fake.board().disconnect();
    test_waker.wait();
    assert!(ring.poll().is_err() && !ring.wake_on_finish(&test_waker.waker));
}

#[test]
fn wake_on_finish_is_false_without_working_interrupts() {
    for interrupts in [false, true] {
        let fake = FakeBoard::new(1 << 20, 1);
        fake.board().is_interrupt_disconnected = interrupts;
        let fpga = fake.fpga(interrupts);
        let fixture = DriverFixture { attachment: fpga.attach().unwrap(), fpga, fake };
        let (mut ring, _sa) = waiting(&fixture);
        assert!(!ring.wake_on_finish(&TestWaker::new().waker) && fixture.attachment.description().ends_with("polled"));
        fixture.fake.board().stalled = false;
        assert_eq!(wait_for_ticket(&mut *ring), Ok(9));
    }
}
