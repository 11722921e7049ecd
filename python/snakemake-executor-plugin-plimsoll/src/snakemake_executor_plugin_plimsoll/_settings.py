"""The plug-in's flags. Snakemake puts `--plimsoll-` before each."""

from dataclasses import dataclass, field

from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    obey_memory: bool = field(
        default=False,
        metadata={
            "help": "Reserve each rule's declared memory for every one of its jobs. By default "
            "it is only the first guess, until Plimsoll has measured the rule."
        },
    )
    requires: str = field(
        default="",
        metadata={
            "help": "Labels that a node must have, such as those that see the workflow's folder.",
            "metavar": "KEY=VALUE,…",
        },
    )
    workflow: str = field(
        default="",
        metadata={
            "help": "A rule's kind is NAME:RULE, so workflows of one name share what is learned. "
            "By default it is the Snakefile's folder and a digest of its path.",
            "metavar": "NAME",
        },
    )
