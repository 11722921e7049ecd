"""How much of what a rule declares becomes its job's `needs`, which are a floor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from plimsoll import Node


class Needs(NamedTuple):
    """0 leaves it to what the cluster learns."""

    cpus: float
    memory: int

    def is_below(self, other: Needs) -> bool:
        return self.cpus < other.cpus or self.memory < other.memory


@dataclass(frozen=True, kw_only=True)
class Declaration:
    kind: str
    threads: int = 1
    memory: int = 0
    obey_memory: bool = False
    resources: Mapping[str, int] = field(default_factory=dict)
    requires: Mapping[str, str] = field(default_factory=dict)

    def needs(self, nodes: Iterable[Node], is_learned: bool) -> Needs:
        """Cut down to what one node has, or else the job would wait for ever."""
        # One thread is Snakemake's default, so it says nothing about a rule.
        cpus = self.threads if self.threads > 1 else 0
        memory = self.memory if self.obey_memory or not is_learned else 0
        offers = [
            Needs(min(cpus, node.cpus.total), min(memory, int(node.memory.total)))
            for node in nodes
            if self._suits(node)
        ]
        return max(offers, key=lambda it: (it.memory, it.cpus), default=Needs(cpus, memory))

    def guess(self, nodes: Iterable[Node]) -> int:
        """The memory that it would take of these nodes only for want of a measurement."""
        suitable = [node for node in nodes if self._suits(node)]
        return self.needs(suitable, False).memory if suitable and not self.obey_memory else 0

    def _suits(self, node: Node) -> bool:
        counts = {name: units.total for name, units in node.resources.items()}
        keys = {*self.requires, *self.resources}
        return (
            node.state != "draining"
            and self.requires.items() <= node.labels.items()
            and all(counts.get(name, 0) >= count for name, count in self.resources.items())
            and (not node.reserved or not keys.isdisjoint(node.reserved))
            and (not self.obey_memory or node.memory.total >= self.memory)
        )
