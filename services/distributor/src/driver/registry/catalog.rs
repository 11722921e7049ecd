//! The deployed services: which versions each has, and which is live.

use plimsoll_protocol::Timestamp;
use plimsoll_wire::{
    ContentId,
    registry::{Deploy, Deployed, Offer, Switch, Version},
};
use serde::{Deserialize, Serialize};

use super::Failure;

/// With all their versions, they fit one record. A removed service makes way for a new one.
const MAX_SERVICES: usize = 200;
/// Of each service. Each keeps its bundle in the file store.
const KEPT_VERSIONS: usize = 5;
const MAX_NAME_BYTES: usize = 64;
const MAX_LABEL_BYTES: usize = 200;

/// By name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Catalog(Vec<Deployed>);

impl Catalog {
    pub(super) fn list(&self) -> Vec<Deployed> {
        self.0.clone()
    }

    pub(super) fn bundles(&self) -> impl Iterator<Item = &str> {
        let versions = self.0.iter().flat_map(|service| &service.versions);
        versions.map(|version| version.bundle.as_str())
    }

    /// After a failure the catalog is half changed, and must be dropped.
    pub(super) fn deploy(&mut self, folder: &Deploy, now: Timestamp) -> Result<(), Failure> {
        check(folder).map_err(Failure::Refused)?;
        for offer in &folder.services {
            let place = self.0.binary_search_by(|known| known.name.cmp(&offer.name));
            let place = place.unwrap_or_else(|place| {
                let new = Deployed {
                    name: offer.name.clone(),
                    ..Deployed::default()
                };
                self.0.insert(place, new);
                place
            });
            make_live(&mut self.0[place], offer, folder, now);
        }
        while self.0.len() > MAX_SERVICES {
            let removed = (0..self.0.len()).filter(|place| self.0[*place].live.is_none());
            let oldest = removed.min_by_key(|at| self.0[*at].versions.last().map(|v| v.deployed));
            self.0.remove(oldest.ok_or_else(|| {
                Failure::Refused(format!(
                    "at most {MAX_SERVICES} services can be live: see `plimsoll services --remove`"
                ))
            })?);
        }
        Ok(())
    }

    fn find(&mut self, name: &str) -> Result<&mut Deployed, Failure> {
        let unknown = || Failure::NotFound(format!("no service named {name:?} is deployed"));
        (self.0.iter_mut().find(|service| service.name == name)).ok_or_else(unknown)
    }

    /// Drops the versions that are not live, and so the whole of a removed service.
    pub(super) fn forget(&mut self, name: &str) -> Result<(), Failure> {
        let Deployed { versions, live, .. } = self.find(name)?;
        versions.retain(|version| Some(version.number) == *live);
        self.0.retain(|service| !service.versions.is_empty());
        Ok(())
    }

    pub(super) fn switch(&mut self, Switch { name, live }: &Switch) -> Result<(), Failure> {
        let service = self.find(name)?;
        if let Some(number) = live
            && service.versions.iter().all(|kept| kept.number != *number)
        {
            let why = format!("version {number} of {name} is not kept");
            return Err(Failure::NotFound(why));
        }
        service.removed = service.live.or(service.removed).filter(|_| live.is_none());
        service.live = *live;
        Ok(())
    }
}

fn check(folder: &Deploy) -> Result<(), String> {
    ContentId::named_by(&folder.bundle).ok_or("`bundle` must be named by its content")?;
    if !(1..=MAX_SERVICES).contains(&folder.services.len()) {
        return Err(format!("a folder must have 1 to {MAX_SERVICES} services"));
    }
    for Offer { name, label } in &folder.services {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("a name must have 1 to {MAX_NAME_BYTES} bytes"));
        }
        if label.as_ref().is_some_and(|it| it.len() > MAX_LABEL_BYTES) {
            return Err(format!(
                "the `version` of {name:?} is longer than {MAX_LABEL_BYTES} bytes"
            ));
        }
    }
    Ok(())
}

fn make_live(service: &mut Deployed, offer: &Offer, folder: &Deploy, now: Timestamp) {
    let versions = &mut service.versions;
    let same = versions.iter().find(|kept| kept.bundle == folder.bundle);
    let number = same.map(|kept| kept.number).unwrap_or_else(|| {
        service.latest += 1;
        let number = service.latest;
        if versions.len() >= KEPT_VERSIONS {
            // The one that was live still has calls under way.
            versions.remove(usize::from(Some(versions[0].number) == service.live));
        }
        versions.push(Version {
            number,
            label: offer.label.clone(),
            follows: None,
            deployed: now,
            by: folder.by.clone(),
            bundle: folder.bundle.clone(),
        });
        number
    });
    if let Some(before) = service.live.or(service.removed).filter(|it| *it != number) {
        let new = versions.iter_mut().filter(|kept| kept.number == number);
        new.for_each(|version| version.follows = Some(before));
    }
    (service.live, service.removed) = (Some(number), None);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deploy(catalog: &mut Catalog, folder: u64, names: &[&str]) -> Result<(), Failure> {
        let offer = |name: &&str| Offer {
            name: name.to_string(),
            label: None,
        };
        let request = Deploy {
            by: Default::default(),
            bundle: format!("sha256/{folder:064x}"),
            text: String::new(),
            services: names.iter().map(offer).collect(),
        };
        catalog.deploy(&request, Timestamp::from_unix_millis(folder))
    }

    fn switch(catalog: &mut Catalog, name: &str, live: Option<u32>) -> Result<(), Failure> {
        let name = name.into();
        catalog.switch(&Switch { name, live })
    }

    /// Such as `a 1 [2], b [1]`.
    fn show(catalog: &Catalog) -> String {
        let service = |service: &Deployed| {
            let versions = service.versions.iter().map(|v| match v.number {
                live if Some(live) == service.live => format!(" [{live}]"),
                other => format!(" {other}"),
            });
            service.name.clone() + &String::from_iter(versions)
        };
        Vec::from_iter(catalog.0.iter().map(service)).join(", ")
    }

    #[test]
    fn only_a_new_folder_makes_a_version_and_other_services_stay() {
        let mut catalog = Catalog::default();
        deploy(&mut catalog, 1, &["b", "a"]).unwrap();
        deploy(&mut catalog, 2, &["a"]).unwrap();
        deploy(&mut catalog, 2, &["a"]).unwrap();
        assert_eq!(show(&catalog), "a 1 [2], b [1]");
        switch(&mut catalog, "b", None).unwrap();
        assert_eq!(show(&catalog), "a 1 [2], b 1");
        deploy(&mut catalog, 1, &["b", "a"]).unwrap();
        assert_eq!(show(&catalog), "a [1] 2, b [1]");
    }

    #[test]
    fn the_oldest_version_makes_way_unless_it_was_live() {
        let mut catalog = Catalog::default();
        (1..=6).for_each(|folder| deploy(&mut catalog, folder, &["a"]).unwrap());
        assert_eq!(show(&catalog), "a 2 3 4 5 [6]");
        assert!(switch(&mut catalog, "a", Some(1)).is_err());
        switch(&mut catalog, "a", Some(2)).unwrap();
        deploy(&mut catalog, 7, &["a"]).unwrap();
        assert_eq!(show(&catalog), "a 2 4 5 6 [7]");
    }

    #[test]
    fn forgetting_keeps_the_live_version_and_gives_no_number_out_again() {
        let mut catalog = Catalog::default();
        (1..=3).for_each(|folder| deploy(&mut catalog, folder, &["a", "b"]).unwrap());
        switch(&mut catalog, "a", Some(2)).unwrap();
        switch(&mut catalog, "b", None).unwrap();
        ["a", "b"]
            .iter()
            .for_each(|name| catalog.forget(name).unwrap());
        deploy(&mut catalog, 4, &["a"]).unwrap();
        assert_eq!(show(&catalog), "a 2 [4]");
    }

    #[test]
    fn only_a_removed_service_makes_way() {
        let mut catalog = Catalog::default();
        (0..MAX_SERVICES).for_each(|n| deploy(&mut catalog, 1, &[&format!("s{n}")]).unwrap());
        let refusal = deploy(&mut catalog.clone(), 2, &["new"]).unwrap_err();
        assert!(refusal.to_string().contains("at most 200 services"));
        switch(&mut catalog, "s7", None).unwrap();
        deploy(&mut catalog, 2, &["new"]).unwrap();
        assert!(switch(&mut catalog, "s7", Some(1)).is_err());
    }
}
