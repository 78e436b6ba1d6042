//! A kubelet's first call names the socket's path as its `:authority`, for which the crate h2 resets the stream.
//! So the relay renames that header to `host`, which nobody reads.

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, duplex, split};
use tokio::net::UnixStream;

const PREFACE_BYTES: usize = 24;
const HEADERS_FRAME: u8 = 1;
/// In HPACK, a field whose value follows, and whose name is in the static table.
const AUTHORITY: u8 = 0x41;
const HOST: u8 = 0x66;

pub fn without_authority(mut socket: UnixStream) -> DuplexStream {
    let (near, far) = duplex(64 * 1024);
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (socket.split(), split(near));
        let calls = async {
            let mut preface = [0; PREFACE_BYTES];
            from_client.read_exact(&mut preface).await?;
            to_server.write_all(&preface).await?;
            let mut head = [0; 9];
            // Later calls refer back to the first one's field.
            while head[3] != HEADERS_FRAME {
                from_client.read_exact(&mut head).await?;
                let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
                from_client.read_exact(&mut payload).await?;
                if head[3] == HEADERS_FRAME {
                    rename(&mut payload);
                }
                to_server.write_all(&[&head[..], &payload].concat()).await?;
            }
            copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        tokio::try_join!(calls, copy(&mut from_server, &mut to_client))
    });
    far
}

/// Go sends the method and the scheme in a byte each, then the path with its length, and then the authority.
fn rename(fields: &mut [u8]) {
    let Some(path_bytes) = fields.get(3).map(|length| usize::from(length & 0x7f)) else { return };
    if let Some(name @ &mut AUTHORITY) = fields.get_mut(4 + path_bytes) {
        *name = HOST;
    }
}
