//! Reads NVIDIA's GPUs through the driver's library, on a thread of its own, since a driver can hang.

use std::{thread, time::Duration};

use nvml_wrapper::{Nvml, error::NvmlError};
use plimsoll_protocol::{
    GPU, Size,
    api::{Capacity, Gpu},
};
use tokio::sync::{oneshot, watch};
use tracing::info;

use super::Stock;
use crate::{
    Error, Host,
    logic::{Command, Event},
};

/// As often as the node reports its load.
const PERIOD: Duration = Duration::from_millis(500);
/// A driver that is not in persistence mode takes seconds for each GPU to start.
const LONGEST_START: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(super) struct Device {
    pub(super) index: u32,
    pub(super) uuid: String,
    pub(super) model: String,
    /// Its memory and how busy it is, if it answered.
    pub(super) figures: Option<(Capacity<Size>, f64)>,
}

pub(super) type Readings = watch::Receiver<Vec<Device>>;

impl Device {
    /// As for CUDA, the start of a UUID is enough.
    pub(super) fn is(&self, unit: &str) -> bool {
        unit.parse() == Ok(self.index) || unit.starts_with("GPU-") && self.uuid.starts_with(unit)
    }

    fn read(nvml: &Nvml, index: u32) -> Self {
        let device = nvml.device_by_index(index).ok();
        let device = device.as_ref();
        let memory = device.and_then(|device| device.memory_info().ok());
        // One that is cut into slices does not say how busy it is.
        let rates = device.and_then(|device| device.utilization_rates().ok());
        let busy = rates.map_or(0.0, |rates| f64::from(rates.gpu.min(100)) / 100.0);
        Self {
            index,
            uuid: device.and_then(|d| d.uuid().ok()).unwrap_or_default(),
            model: device.and_then(|d| d.name().ok()).unwrap_or_default(),
            figures: memory.map(|m| (Capacity::new(Size(m.total), Size(m.used)), busy)),
        }
    }
}

fn open() -> Result<(Nvml, u32), NvmlError> {
    let nvml = Nvml::init()?;
    let count = nvml.device_count()?;
    Ok((nvml, count))
}

/// Returns with the first reading, and goes on reading until that is dropped.
pub(super) async fn read() -> Result<Readings, String> {
    let (tell, told) = oneshot::channel();
    thread::spawn(move || match open() {
        Err(cause) => drop(tell.send(Err(format!("NVML cannot be loaded ({cause})")))),
        Ok((nvml, count)) => {
            let read = || Vec::from_iter((0..count).map(|index| Device::read(&nvml, index)));
            let (latest, readings) = watch::channel(read());
            let _ = tell.send(Ok(readings));
            while !latest.is_closed() {
                thread::sleep(PERIOD);
                latest.send_replace(read());
            }
        }
    });
    let answer = tokio::time::timeout(LONGEST_START, told).await;
    (answer.ok().and_then(Result::ok)).unwrap_or_else(|| Err("NVML does not answer".into()))
}

pub(super) fn mention_unoffered() {
    thread::spawn(|| {
        if let Ok((_, count @ 1..)) = open() {
            info!(
                "found GPUs ({count}), which any job may use: to hand them out, add --resource gpu"
            );
        }
    });
}

/// A host that also tells of the GPUs that its node offers.
pub(crate) struct WithGpus<H> {
    pub(crate) host: H,
    readings: Option<Readings>,
    units: Vec<String>,
}

impl<H> WithGpus<H> {
    pub(crate) fn new(host: H, stock: Stock) -> Self {
        let mut readings = stock.readings;
        readings.iter_mut().for_each(Readings::mark_changed);
        Self {
            host,
            readings,
            units: stock.names.get(GPU).cloned().unwrap_or_default(),
        }
    }
}

impl<H: Host> Host for WithGpus<H> {
    fn send(&mut self, command: Command) {
        self.host.send(command);
    }

    async fn exchange(&mut self, events: &mut Vec<Event>) -> Result<(), Error> {
        let Some(readings) = &mut self.readings else {
            return self.host.exchange(events).await;
        };
        tokio::select! {
            // A reading is seldom there, and the host may always be.
            biased;
            Ok(()) = readings.changed() => {}
            exchanged = self.host.exchange(events) => return exchanged,
        }
        let devices = readings.borrow_and_update();
        let gpu = |unit: &String| {
            let device = devices.iter().find(|device| device.is(unit))?;
            let (memory, busy) = device.figures?;
            Some(Gpu::new(unit.clone(), device.model.clone(), memory, busy))
        };
        events.push(Event::Gpus(self.units.iter().filter_map(gpu).collect()));
        Ok(())
    }
}
