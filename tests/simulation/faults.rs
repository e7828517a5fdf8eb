//! What goes wrong, from one moment to the next.

use std::rc::Rc;
use std::time::Duration;

use quorate_wal::Fault;

use super::host::Host;
use super::network::Address;
use super::scheduler::Lane;
use super::world::World;

impl World {
    pub(super) fn cut(&self, from: Address, to: Address) {
        self.network.weather.lock().cuts.insert((from, to));
    }

    pub(super) fn isolate(&self, address: Address) {
        for other in self.hosts() {
            self.cut(address, other.address);
            self.cut(other.address, address);
        }
    }

    pub(super) fn hinder(&self, host: &Host, lanes: &[Lane], duration: Duration) {
        self.crowd.unhindered_since.set(None);
        host.process().iter().for_each(|process| process.stall(lanes, duration));
    }

    pub(super) fn mend_network(&self) {
        let mut weather = self.network.weather.lock();
        (weather.cuts, weather.loss_percent) = Default::default();
    }

    /// Ends every fault, but starts no host.
    pub(super) fn mend(&self) {
        self.mend_network();
        for host in self.hosts() {
            host.set_disk_fault(None);
            host.process()
                .iter()
                .for_each(|process| process.edit(|state| state.lanes = Default::default()));
        }
        // Steps that were already put off still come late.
        self.crowd.unhindered_since.set(Some(self.clock.now() + Duration::from_millis(500)));
    }

    /// The leader, as often as not.
    pub(super) fn victim(&self) -> Rc<Host> {
        let anyone = || self.clock.choose(self.hosts()).expect("there are founders");
        self.leader().filter(|_| self.clock.one_in(2)).unwrap_or_else(anyone)
    }

    pub(super) fn inject_fault(&self) {
        let (clock, host) = (&self.clock, self.victim());
        let address = host.address;
        let others = || self.hosts().into_iter().map(|other| other.address);
        let what = match clock.pick(0..28) {
            0 => {
                others().for_each(|to| self.cut(address, to));
                "is not heard".into()
            }
            1 => {
                others().for_each(|from| self.cut(from, address));
                "hears nobody".into()
            }
            2..4 => {
                self.isolate(address);
                "is cut off".into()
            }
            4 => {
                let to = self.victim().address;
                self.cut(address, to);
                format!("is not heard by m{to}")
            }
            5 => {
                self.network.weather.lock().loss_percent = clock.pick(0..30);
                return self.note("messages are lost");
            }
            6..11 => {
                self.mend();
                return self.note("all is mended");
            }
            11 => {
                self.hosts().iter().for_each(|host| host.cut_power(self));
                return self.note("all lose power");
            }
            12..19 => self.break_machine(&host).into(),
            _ => self.hold_up(&host),
        };
        self.note(format!("m{address} {what}"));
    }

    fn break_machine(&self, host: &Host) -> &'static str {
        let (fault, what) = match self.clock.pick(0..7) {
            0 => {
                host.kill(self);
                return "is killed";
            }
            1 => {
                host.send_stop_signal();
                return "is told to stop";
            }
            2..4 => {
                host.cut_power(self);
                return "loses power";
            }
            4 => (Fault::DiskFull, "has a full disk"),
            5 => (Fault::SyncFails, "has a disk that cannot sync"),
            _ => (Fault::StopAfter(self.clock.pick(0..60)), "is about to lose power"),
        };
        host.set_disk_fault(Some(fault));
        what
    }

    fn hold_up(&self, host: &Host) -> String {
        let (clock, Some(process)) = (&self.clock, host.process()) else { return "is down".into() };
        let (lane, time) = (Lane::ALL[clock.pick(0..Lane::ALL.len())], clock.up_to_millis(5000));
        self.crowd.unhindered_since.set(None);
        let lanes = match clock.pick(0..9) {
            0 => {
                process.edit(|state| state.clock_ahead += time);
                return format!("has its clock jump by {time:?}");
            }
            1..4 => {
                process.edit(|state| state.lanes[lane as usize].slowness = time / 50);
                return format!("is slow in {lane:?}");
            }
            4..6 => &Lane::ALL[..],
            6 => &[Lane::Apply],
            _ => &[lane],
        };
        process.stall(lanes, time);
        format!("stalls for {time:?} in {lanes:?}")
    }
}
