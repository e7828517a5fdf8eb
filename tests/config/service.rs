//! What the files and scripts that start a service hand to it.

use std::os::unix::net::{SocketAddr, UnixDatagram};

use quorate_harness::{Node, PATIENCE};

use crate::{QUORATE, port_of};

async fn assert_notifies(mut node: Node, socket: &SocketAddr, name: String) {
    let manager = UnixDatagram::bind_addr(socket).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    node.env.push(("NOTIFY_SOCKET".into(), name));
    node.start().await;
    node.stop().await;
    for expected in ["READY=1", "STOPPING=1"] {
        let mut state = [0; 64];
        let len = manager.recv(&mut state).unwrap();
        assert_eq!(&state[..len], expected.as_bytes());
    }
}

#[tokio::test]
async fn the_service_manager_is_told_at_a_path() {
    let node = Node::new(QUORATE, "solo");
    let path = node.dir().join("notify");
    let socket = SocketAddr::from_pathname(&path).unwrap();
    assert_notifies(node, &socket, path.display().to_string()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_service_manager_is_told_at_an_abstract_name() {
    use std::os::linux::net::SocketAddrExt;

    let node = Node::new(QUORATE, "solo");
    let name = format!("quorate-test-{}", port_of(&node.client_url));
    assert_notifies(node, &SocketAddr::from_abstract_name(&name).unwrap(), format!("@{name}"))
        .await;
}

#[tokio::test]
async fn an_ipv4_address_may_be_in_brackets() {
    let mut node = Node::new(QUORATE, "solo");
    let url = format!("http://[127.0.0.1]:{}", port_of(&node.client_url));
    node.set_flag("--listen-client-urls", &url);
    node.set_flag("--advertise-client-urls", &url);
    node.peer_url = node.peer_url.replace("127.0.0.1", "[127.0.0.1]");
    node.start().await;
    node.client().put("color", "teal").await.unwrap();
}
