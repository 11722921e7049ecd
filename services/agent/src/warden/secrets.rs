//! A service's secrets. They are read at each start, and go nowhere but into the new process.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Half of what Linux allows one variable.
const MAX_BYTES: u64 = 64 << 10;

/// `NAME=value`. An error quotes nothing of the file.
pub(super) fn variable(folder: Option<&Path>, name: &str) -> io::Result<CString> {
    let Some(folder) = folder else {
        return Err(io::Error::other(format!(
            "it needs the secret {name}, and this node's agent has no --secrets-dir"
        )));
    };
    read(folder, name).map_err(|cause| {
        io::Error::other(format!(
            "cannot read the secret {name} from the file of that name in the agent's --secrets-dir: {cause}"
        ))
    })
}

fn read(folder: &Path, name: &str) -> io::Result<CString> {
    let path = folder.join(name);
    // The opening of a pipe would hang.
    if name.contains('/') || !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_BYTES
    {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let line = text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n"));
    CString::new([name.as_bytes(), b"=", line.unwrap_or(text)].concat())
        .map_err(|_| io::Error::other("it has a NUL byte, as UTF-16 does: save it as UTF-8"))
}
