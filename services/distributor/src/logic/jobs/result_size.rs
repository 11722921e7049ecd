//! Keeping a `finished` within one NATS message. One that is too large could never be stored.

use plimsoll_protocol::{FinalState, FinishReason, Finished, Output};

/// All of a `finished` but its lists and its output, generously.
const FIXED_BYTES: usize = 20 << 10;
/// JSON spells out a control character.
const WORST_ESCAPE: usize = 6;

/// Gives up the job's copies, then stderr, then stdout, and at last the files.
pub(crate) fn fit(finished: &mut Finished, job_bytes: u32, most: usize) {
    let output = finished.stdout.data.len() + finished.stderr.data.len() + job_bytes as usize;
    let is_plain = finished.job.is_none()
        && finished.spec.is_none()
        && finished.outputs.is_empty()
        && finished.empty_folders.is_empty();
    let fits =
        |finished: &Finished| serde_json::to_vec(finished).is_ok_and(|json| json.len() <= most);
    if is_plain && FIXED_BYTES + WORST_ESCAPE * output <= most || fits(finished) {
        return;
    }
    finished.submitted_as = None;
    if fits(finished) {
        return;
    }
    (finished.job, finished.spec) = (None, None);
    if fits(finished) {
        return;
    }
    finished.stderr = Output::new(Vec::new(), finished.stderr.bytes);
    if fits(finished) {
        return;
    }
    finished.stdout = Output::new(Vec::new(), finished.stdout.bytes);
    if fits(finished) {
        return;
    }
    (finished.outputs, finished.empty_folders) = Default::default();
    if finished.state == FinalState::Succeeded {
        (finished.state, finished.reason) = (FinalState::Failed, Some(FinishReason::OutputFailed));
        let why =
            "the list of its outputs is too long for NATS's max_payload: put them in an archive";
        finished.message = Some(why.into());
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{OutputFile, Size};

    use super::*;

    #[test]
    fn output_goes_before_files_and_a_job_without_its_files_has_failed() {
        let mut finished = Finished::new(1, "kind".into(), FinalState::Succeeded);
        finished.stdout = Output::new(vec![1; 9000], 9000);
        finished.outputs = vec![OutputFile::new("f".repeat(99), "o".into(), Size(1)); 99];
        fit(&mut finished, 0, 50_000);
        assert!(finished.stdout.truncated && finished.state == FinalState::Succeeded);
        fit(&mut finished, 0, 5_000);
        assert_eq!(finished.reason, Some(FinishReason::OutputFailed));
    }
}
