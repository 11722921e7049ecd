//! `work` as a worker. A job's stdin is its steps, one a line, or a gateway's `{"steps": …}`.
//!
//! Its `sh` steps have the job's `$PLIMSOLL_JOB_ID` and `$DIR`. A stdin that is no text, or comes
//! as a file, is the job's stdout. Beside the usual steps there are these:
//!
//! | Step | Does |
//! |---|---|
//! | `say=TEXT`, `pid`, `request` | Adds to the job's stdout: text, the worker's process id, or the request |
//! | `zeros=BYTES`, `letters=BYTES` | Adds so many |
//! | `code=CODE`, `stdout_file=PATH` | Sets that field of the reply |
//! | `reply` | Replies now, and again after the last step |
//! | `send=LINE` | Writes any line to descriptor 4 |
//! | `endless` | Writes a line that never ends |
//! | `hang_up` | Closes descriptor 4 |

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::FromRawFd,
};

use plimsoll_protocol::Data;
use serde::{Deserialize, Serialize};

use crate::State;

#[derive(Deserialize)]
struct Request {
    id: String,
    stdin: Option<Data>,
    dir: Option<String>,
    stdin_file: Option<String>,
}

#[derive(Deserialize)]
struct Inputs {
    steps: String,
}

#[derive(Default, Serialize)]
struct Reply {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Data::is_empty")]
    stdout: Data,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_file: Option<String>,
}

pub(crate) fn serve(state: &mut State) -> anyhow::Result<()> {
    // SAFETY: a worker is given both descriptors, and nothing else here uses them.
    let (requests, mut replies) = unsafe { (File::from_raw_fd(3), File::from_raw_fd(4)) };
    replies.write_all(b"{\"ready\": true}\n")?;
    for line in BufReader::new(requests).lines() {
        answer(state, &line?, &mut replies)?;
    }
    Ok(())
}

fn answer(state: &mut State, line: &str, replies: &mut File) -> anyhow::Result<()> {
    let request: Request = serde_json::from_str(line)?;
    state.env = vec![("PLIMSOLL_JOB_ID", request.id.clone())];
    state.env.extend(request.dir.map(|dir| ("DIR", dir)));
    let stdin = request.stdin.filter(|_| request.stdin_file.is_none());
    let stdin = stdin.unwrap_or_default().0;
    let mut reply = Reply {
        id: request.id,
        stdout_file: request.stdin_file,
        ..Reply::default()
    };
    let steps = match serde_json::from_slice(&stdin) {
        Ok(Inputs { steps }) => steps,
        Err(_) => String::from_utf8(stdin).unwrap_or_else(|binary| {
            reply.stdout = Data(binary.into_bytes());
            String::new()
        }),
    };
    for step in steps.lines() {
        let stdout = &mut reply.stdout.0;
        match step.split_once('=').unwrap_or((step, "")) {
            ("say", text) => stdout.extend(text.bytes()),
            ("pid", _) => write!(stdout, "{}", std::process::id())?,
            ("request", _) => stdout.extend(line.bytes()),
            ("zeros", bytes) => stdout.append(&mut vec![0; bytes.parse()?]),
            ("letters", bytes) => stdout.append(&mut vec![b'x'; bytes.parse()?]),
            ("code", code) => reply.exit_code = Some(code.parse()?),
            ("stdout_file", path) => reply.stdout_file = Some(path.into()),
            ("reply", _) => send(replies, serde_json::to_string(&reply)?)?,
            ("send", line) => send(replies, line.into())?,
            ("endless", _) => loop {
                replies.write_all(&[b'x'; 1 << 16])?;
            },
            ("hang_up", _) => *replies = File::create("/dev/null")?,
            (verb, value) => state.step(verb, value)?,
        }
    }
    Ok(send(replies, serde_json::to_string(&reply)?)?)
}

fn send(replies: &mut File, line: String) -> io::Result<()> {
    replies.write_all((line + "\n").as_bytes())
}
