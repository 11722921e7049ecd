//! What `--resource` offers.

mod gpus;
mod nvml;

use std::{collections::BTreeSet, str::FromStr};

use plimsoll_protocol::{Counts, GPU, check_resource_name};
use tracing::info;

pub(crate) use self::nvml::WithGpus;
use self::{gpus::Visible, nvml::Readings};
use crate::{
    Error,
    logic::{UnitNames, resource_variable},
};

/// The resources are repeated in every heartbeat.
const MAX_RESOURCES: usize = 64;
/// All of one resource's names must fit in one variable.
const MAX_LIST_BYTES: usize = 64 << 10;

/// One `--resource`.
#[derive(Debug, Clone, PartialEq)]
pub struct Offered {
    name: String,
    amount: Amount,
}

#[derive(Debug, Clone, PartialEq)]
enum Amount {
    /// Only of GPUs.
    All,
    Count(u32),
    Units(Vec<String>),
}

impl FromStr for Offered {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let (name, value) = (name.trim(), value.trim());
        check_resource_name(name).map_err(|why| why.to_string())?;
        let is_figure = |c: char| c.is_ascii_digit() || "-+.".contains(c);
        let amount = match value.parse() {
            _ if name == GPU && !text.contains('=') => Amount::All,
            Ok(0) => {
                return Err(format!(
                    "a number by itself is a count, so this offers none: for the one unit that is \
                     named 0, write `{name}=0,` with the comma"
                ));
            }
            Ok(count) => Amount::Count(count),
            Err(_) if value.chars().all(is_figure) => {
                return Err(format!(
                    "give a whole number, as in {name}=4, or each unit, as in {name}=0,1,2"
                ));
            }
            Err(_) => Amount::Units(units(value)?),
        };
        let name = name.into();
        Ok(Self { name, amount })
    }
}

fn units(list: &str) -> Result<Vec<String>, String> {
    if list.len() > MAX_LIST_BYTES {
        return Err("its units' names are over 64 KiB: offer a number instead".into());
    }
    let names = list.strip_suffix(',').unwrap_or(list).split(',');
    let (names, mut seen) = (Vec::from_iter(names.map(str::trim)), BTreeSet::new());
    for name in &names {
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(format!(
                "{name:?} is no name for a unit: put one comma between two"
            ));
        } else if !seen.insert(name) {
            return Err(format!("it names the unit {name} twice"));
        }
    }
    Ok(names.into_iter().map(Into::into).collect())
}

/// All that a node offers.
#[derive(Default)]
pub(crate) struct Stock {
    pub(crate) counts: Counts,
    pub(crate) names: UnitNames,
    /// Set if it offers GPUs, and NVML is there.
    readings: Option<Readings>,
}

impl Stock {
    pub(crate) async fn take(offers: &[Offered]) -> Result<Self, Error> {
        let (mut stock, mut variables) = (Self::default(), BTreeSet::new());
        for Offered { name, amount } in offers {
            let refuse = |why: String| Error::Resource(name.clone(), why);
            let variable = resource_variable(name);
            if !variables.insert(variable.clone()) {
                return Err(refuse(format!("an earlier --resource sets {variable} too")));
            } else if variables.len() > MAX_RESOURCES {
                return Err(refuse(format!(
                    "a node offers at most {MAX_RESOURCES} resources"
                )));
            }
            let units = match amount {
                Amount::Count(count) if name != GPU => {
                    stock.counts.insert(name.clone(), *count);
                    continue;
                }
                Amount::Units(units) if name != GPU => units.clone(),
                _ => stock.find_gpus(amount).await.map_err(refuse)?,
            };
            stock.counts.insert(name.clone(), units.len() as u32);
            stock.names.insert(name.clone(), units);
        }
        if !stock.counts.contains_key(GPU) {
            nvml::mention_unoffered();
        }
        Ok(stock)
    }

    async fn find_gpus(&mut self, amount: &Amount) -> Result<Vec<String>, String> {
        let readings = nvml::read().await;
        let found = readings.as_ref().map(|readings| readings.borrow().clone());
        let units = gpus::choose(
            amount,
            found.as_deref().map_err(|why| &***why),
            &Visible::inherited(),
        )?;
        match readings {
            Ok(readings) => self.readings = Some(readings),
            Err(why) => info!("its GPUs are handed out but not measured, since {why}"),
        }
        Ok(units)
    }

    pub(crate) fn log(&self) {
        for (name, count) in &self.counts {
            match self.names.get(name) {
                Some(units) => info!("it offers {count} of {name}: {}", units.join(",")),
                None => info!("it offers {count} of {name}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_by_itself_is_a_count() {
        let named = |names: &[&str]| Amount::Units(names.iter().map(|n| n.to_string()).collect());
        for (text, amount) in [
            ("gpu", Amount::All),
            ("gpu=2", Amount::Count(2)),
            ("gpu=2,", named(&["2"])),
            (" gpu = 0, 1\r\n", named(&["0", "1"])),
            ("port=/dev/ttyS0", named(&["/dev/ttyS0"])),
        ] {
            assert_eq!(text.parse::<Offered>().unwrap().amount, amount);
        }
        for (text, cause) in [
            ("gpu=0", "`gpu=0,`"),
            ("gpu=", "whole number"),
            ("slots", "whole number"),
            ("slots=1.5", "whole number"),
            ("gpu=0-3", "each unit"),
            ("gpu=0 1", "one comma"),
            ("gpu=0,,1", "one comma"),
            ("gpu=1,1", "twice"),
            ("GPU=1", "lower-case"),
        ] {
            let error = text.parse::<Offered>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
