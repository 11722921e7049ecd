//! The shape of the help: commands in groups, and a `-h` that fits a screen.

use clap::{Arg, Command};

/// By what people come to do.
const GROUPS: &[(&str, &str)] = &[
    ("Run jobs", "run submit wait logs fetch cancel"),
    ("Follow a batch", "batches jobs job update resubmit"),
    ("Serve a program", "deploy services keys gateway"),
    ("Run a cluster", "dev server invite login agent doctor"),
    ("Watch it", "top nodes workers kinds events usage"),
    ("Share it", "owners cap drain"),
    ("Use your own NATS", "nats-config monitor distributor"),
    ("Other", "completions schema sim"),
];

/// For the commands that have too many flags for a screen: those that `-h` shows.
const EVERYDAY: &[(&str, &str)] = &[
    ("run", "input output here env gpus timeout retries"),
    (
        "submit",
        "each each-line array batch wait print input output here",
    ),
    ("jobs", "state batch since sort all csv"),
    ("resubmit", "wait reupload timeout retries memory"),
    ("server", "listen data-dir distributor-flags"),
    ("agent", "name cpus memory label resource job-user"),
    ("gateway", "listen services http-token-file allow-origin"),
    ("monitor", "node-timeout replicas"),
    (
        "distributor",
        "replicas max-queued files-size job-events-age",
    ),
];

const BEGIN: &str = "\
To begin, run `plimsoll dev`, and in another terminal:
  plimsoll run -- echo hi
  plimsoll submit --array 1-100 --wait -- factor {}";

pub(crate) fn shape(root: Command) -> Command {
    let (mut short, mut long) = (String::new(), String::new());
    for (title, names) in GROUPS {
        short += &format!("  {title:19}{}\n", names.replace(' ', ", "));
        long += &format!("{title}:\n");
        for command in names
            .split(' ')
            .filter_map(|name| root.find_subcommand(name))
        {
            let about = command.get_about().map(ToString::to_string);
            long += &format!("  {:13}{}\n", command.get_name(), about.unwrap_or_default());
        }
        long.push('\n');
    }
    let more = "`plimsoll --help` says what each command does, and `plimsoll COMMAND -h` how.";
    root.help_template("{about}\n\n{usage-heading} {usage}{after-help}\n\nOptions:\n{options}")
        .after_help(format!("{short}\n{BEGIN}\n\n{more}"))
        .after_long_help(format!("{long}{BEGIN}"))
        .mut_args(|flag| flag.hide_short_help(true))
        .mut_subcommands(shorten)
}

/// Leaves the notes, the rarer flags and all but two examples to `--help`.
fn shorten(command: Command) -> Command {
    let name = command.get_name().to_owned();
    let everyday = EVERYDAY.iter().find(|(own, _)| *own == name);
    let notes = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let examples = notes
        .lines()
        .skip_while(|line| !line.starts_with("Example"))
        .skip(1);
    let mut short: String = examples.take(2).map(|line| format!("{line}\n")).collect();
    short += &format!("`plimsoll {name} --help` has every flag.");
    command
        .mut_args(|flag| match everyday.zip(flag.get_long()) {
            Some(((_, flags), own)) if flags.split(' ').any(|one| one == own) => abridge(flag),
            Some(_) => flag.hide_short_help(true),
            None => flag,
        })
        .after_long_help(notes)
        .after_help(short)
}

/// An everyday flag comes first, and `-h` has only the first clause of its help.
fn abridge(flag: Arg) -> Arg {
    let whole = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let ends =
        [". ", "; ", ", which ", ", in place "].map(|end| whole.find(end).unwrap_or(whole.len()));
    let first = whole[..ends.into_iter().fold(whole.len(), usize::min)].to_owned();
    flag.help_heading(None).help(first).long_help(whole)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_is_in_one_group_and_each_short_help_fits_a_screen() {
        let mut root = shape(crate::Cli::command()).term_width(100);
        let mut names: Vec<_> = root
            .get_subcommands()
            .map(|it| it.get_name().to_owned())
            .collect();
        let mut grouped: Vec<_> = GROUPS
            .iter()
            .flat_map(|(_, names)| names.split(' '))
            .collect();
        names.sort();
        grouped.sort_unstable();
        assert_eq!(names, grouped);
        for (name, flags) in EVERYDAY {
            let command = root.find_subcommand(name).unwrap();
            for flag in flags.split(' ') {
                assert!(
                    command
                        .get_arguments()
                        .any(|it| it.get_long() == Some(flag)),
                    "{name} --{flag}"
                );
            }
        }
        root.build();
        let mut screens = vec![root.render_help()];
        screens.extend(
            root.get_subcommands_mut()
                .filter(|it| it.get_name() != "help")
                .map(Command::render_help),
        );
        for screen in screens.iter().map(ToString::to_string) {
            assert!(screen.lines().count() <= 24, "{screen}");
        }
    }
}
