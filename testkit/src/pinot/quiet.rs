//! A socket that swallows TLS alerts, as Grizzly does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The first byte of a record that is an alert. Only up to TLS 1.2 is it always in the clear.
const ALERT: u8 = 21;

pub(super) struct WithoutAlerts(pub TcpStream);

impl AsyncRead for WithoutAlerts {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for WithoutAlerts {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        record: &[u8],
    ) -> Poll<io::Result<usize>> {
        match record {
            [ALERT, 3, ..] => Poll::Ready(Ok(record.len())),
            _ => Pin::new(&mut self.0).poll_write(context, record),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
