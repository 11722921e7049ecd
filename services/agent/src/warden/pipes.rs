//! Passing a worker's pipes from the agent to the warden, on the socket that carries the commands.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// For its prints, and its descriptors 3 and 4.
pub(crate) type Pipes = [OwnedFd; 3];

const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// They travel with some bytes, of which this returns how many were written.
pub(super) fn send(socket: impl AsFd, bytes: &[u8], pipes: &Pipes) -> io::Result<usize> {
    let (mut space, ends) = (
        [MaybeUninit::uninit(); SPACE],
        pipes.each_ref().map(AsFd::as_fd),
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&ends));
    let bytes = [IoSlice::new(bytes)];
    Ok(sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL)?)
}

/// Reads bytes, and any pipes that came with them. Those are too few if no more files can be open.
pub(super) fn receive(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> rustix::io::Result<(usize, Option<Vec<OwnedFd>>)> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let bytes = &mut [IoSliceMut::new(bytes)];
    let read = recvmsg(socket, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let pipes = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(ends) => Some(ends.collect()),
        _ => None,
    });
    let is_cut = read.flags.contains(ReturnFlags::CTRUNC);
    Ok((read.bytes, pipes.or(is_cut.then(Vec::new))))
}
