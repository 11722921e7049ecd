//! The table of resources. Code that places jobs loops over it, and names none.

use std::ops::{Index, IndexMut};

use plimsoll_protocol::Resource;

/// The one that can least afford to wait comes first.
pub(crate) const RESOURCES: [Resource; 3] = [Resource::Memory, Resource::Disk, Resource::Cpu];

/// One value for each of [`RESOURCES`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PerResource<T>([T; RESOURCES.len()]);

impl<T> PerResource<T> {
    pub(crate) fn from_fn(value: impl FnMut(Resource) -> T) -> Self {
        Self(RESOURCES.map(value))
    }
}

fn column(resource: Resource) -> usize {
    let found = RESOURCES.iter().position(|other| *other == resource);
    found.expect("a table is indexed only by `RESOURCES`")
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        &self.0[column(resource)]
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        &mut self.0[column(resource)]
    }
}
