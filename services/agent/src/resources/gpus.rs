//! Which GPUs a flag means. Where it could mean two things it is refused, since a wrong guess would
//! put two jobs on one GPU.

use super::{Amount, nvml::Device};

/// Far more than a machine has.
const MAX_GPUS: u32 = 256;

/// What the agent's own variables say of GPUs.
#[derive(Default)]
pub(super) struct Visible {
    list: Option<String>,
    is_in_bus_order: bool,
}

impl Visible {
    pub(super) fn inherited() -> Self {
        Self {
            list: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
            is_in_bus_order: std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|o| o == "PCI_BUS_ID"),
        }
    }

    /// As CUDA does, it stops at the first that is none.
    fn units(&self) -> Option<Vec<String>> {
        let names = self.list.as_ref()?.split(',').map(str::trim);
        Some(
            names
                .take_while(|name| is_gpu(name))
                .map(Into::into)
                .collect(),
        )
    }
}

fn is_number(unit: &str) -> bool {
    unit.parse::<u32>()
        .is_ok_and(|number| number.to_string() == unit)
}

fn is_gpu(unit: &str) -> bool {
    is_number(unit) || unit.starts_with("GPU-") || unit.starts_with("MIG-")
}

/// Returns the units, each as `CUDA_VISIBLE_DEVICES` names it. `found` is NVML's list, or why there is none.
pub(super) fn choose(
    amount: &Amount,
    found: Result<&[Device], &str>,
    visible: &Visible,
) -> Result<Vec<String>, String> {
    let (devices, inherited) = (found.unwrap_or_default(), visible.units());
    let are_alike = devices.iter().all(|one| one.model == devices[0].model);
    if !(are_alike || visible.is_in_bus_order) && inherited.iter().flatten().any(|u| is_number(u)) {
        return Err("the agent's CUDA_VISIBLE_DEVICES has numbers, and CUDA may number this \
                    machine's different GPUs otherwise than nvidia-smi: set CUDA_DEVICE_ORDER=PCI_BUS_ID too, or give UUIDs"
            .into());
    }
    let source = match inherited {
        Some(_) => "the agent's CUDA_VISIBLE_DEVICES has",
        None => "NVML finds",
    };
    // A slice of a GPU is in no list of NVML's.
    let may_be_slice = inherited.is_none();
    let numbered = |count| Vec::from_iter((0..count).map(|index: u32| index.to_string()));
    let there = inherited.or(found.ok().map(|all| numbered(all.len() as u32)));
    let identity = |unit: &String| {
        let device = devices.iter().find(|device| device.is(unit));
        device.map_or(unit.clone(), |device| device.index.to_string())
    };
    let units = match (amount, &there) {
        (_, Some(there)) if there.is_empty() => return Err(format!("{source} no GPU")),
        (Amount::All, Some(there)) => there.clone(),
        (Amount::All, None) => {
            let why = found.err().unwrap_or_default();
            return Err(format!("{why}: name the GPUs, as in gpu=0,1"));
        }
        (Amount::Count(count), Some(there)) if there.len() == *count as usize => there.clone(),
        (Amount::Count(count), Some(there)) => {
            return Err(format!(
                "a number by itself is a count, and {source} {}: name those that are meant, or write `gpu={count},` with \
                 the comma for the one GPU of that number",
                there.join(",")
            ));
        }
        (Amount::Count(count @ ..=MAX_GPUS), None) => numbered(*count),
        (Amount::Count(_), None) => return Err(format!("a node has at most {MAX_GPUS} GPUs")),
        (Amount::Units(units), _) => units.clone(),
    };
    for (place, unit) in units.iter().enumerate() {
        let is_same = |other: &String| identity(other) == identity(unit);
        if !is_gpu(unit) {
            return Err(format!(
                "{unit} is no GPU: give its number or UUID, as `nvidia-smi -L` does"
            ));
        } else if units[..place].iter().any(is_same) {
            return Err(format!("it names the GPU {unit} twice"));
        } else if let Some(there) = there.as_ref().filter(|all| !all.iter().any(is_same))
            && !(may_be_slice && unit.starts_with("MIG-"))
        {
            return Err(format!(
                "it names the GPU {unit}, but {source} only {}",
                there.join(",")
            ));
        }
    }
    Ok(units)
}

#[cfg(test)]
mod tests {
    use super::{super::Offered, *};

    #[test]
    fn a_flag_that_could_mean_other_gpus_is_refused() {
        for (flag, models, list, expected) in [
            ("gpu", "aaa", None, Ok("0,1,2")),
            ("gpu", "aaa", Some("2, GPU-0,-1,1"), Ok("2,GPU-0")),
            ("gpu", "", None, Err("no library")),
            ("gpu", "aaa", Some(""), Err("has no GPU")),
            ("gpu", "ab", Some("1"), Err("PCI_BUS_ID")),
            ("gpu", "ab", Some("GPU-1"), Ok("GPU-1")),
            ("gpu=2", "", None, Ok("0,1")),
            ("gpu=2", "aaa", Some("1,2"), Ok("1,2")),
            ("gpu=2", "aaa", None, Err("`gpu=2,`")),
            ("gpu=2,", "aaa", None, Ok("2")),
            ("gpu=0,3", "aaa", None, Err("finds only 0,1,2")),
            ("gpu=0,1", "", Some("1,2"), Err("has only 1,2")),
            ("gpu=0,GPU-0", "aaa", None, Err("twice")),
            ("gpu=MIG-a,MIG-b", "a", None, Ok("MIG-a,MIG-b")),
            ("gpu=a100", "", None, Err("is no GPU")),
        ] {
            let device = |(index, model): (u32, char)| Device {
                index,
                uuid: format!("GPU-{index}abc"),
                model: model.into(),
                figures: None,
            };
            let devices = Vec::from_iter((0..).zip(models.chars()).map(device));
            let found = Some(&*devices).filter(|all| !all.is_empty());
            let visible = Visible {
                list: list.map(Into::into),
                ..Visible::default()
            };
            let amount = flag.parse::<Offered>().unwrap().amount;
            match (
                choose(&amount, found.ok_or("no library"), &visible),
                expected,
            ) {
                (Ok(units), Ok(expected)) => assert_eq!(units.join(","), expected),
                (Err(why), Err(expected)) => assert!(why.contains(expected), "{why}"),
                (chosen, _) => panic!("{flag} with {list:?}: {chosen:?}"),
            }
        }
    }
}
