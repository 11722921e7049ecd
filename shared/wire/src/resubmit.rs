//! The id of a job that is run again, on which the command line and the console agree.

use plimsoll_protocol::JobId;

const MARK: &str = "redo-";

/// The new id depends only on the run that it replaces, so that two people who resubmit at once
/// make one job.
pub fn resubmitted_id(old: &JobId, seq: u64) -> JobId {
    let first = old
        .as_str()
        .rsplit_once(MARK)
        .map_or(old.as_str(), |(first, _)| first);
    let id = match first.trim_end_matches('-') {
        first if first.is_empty() || old.seq().is_some() => format!("{MARK}{seq}"),
        first => format!("{first:.38}-{MARK}{seq}"),
    };
    id.parse().expect("at most 64 of an id's own characters")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_new_id_recalls_the_old_one_and_does_not_grow() {
        let long = "x".repeat(64);
        for (old, seq, new) in [
            ("j7", 7, "redo-7".into()),
            ("redo-7", 9, "redo-9".into()),
            ("sim-1", 7, "sim-1-redo-7".into()),
            ("sim-1-redo-7", 9, "sim-1-redo-9".into()),
            (
                &long,
                u64::MAX,
                format!("{}-redo-{}", &long[..38], u64::MAX),
            ),
        ] {
            assert_eq!(
                super::resubmitted_id(&old.parse().unwrap(), seq).as_str(),
                new
            );
        }
    }
}
