//! The listening sockets. `[::]` means every address of both families, as it does to a Go server.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::{Context, Result};
use rustix::{io::Errno, net::sockopt::set_ipv6_v6only};
use tokio::net::{TcpListener, TcpSocket};

pub(super) fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let mut listener = listen(address);
    let lacks_ipv6 = listener.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT));
    // The chart cannot know that a node was booted with ipv6.disable=1.
    if lacks_ipv6 && address.ip().is_unspecified() {
        listener = listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    listener.with_context(|| format!("cannot listen on {address} ({flag})"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
