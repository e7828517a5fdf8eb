"""Drives the JSON gateway at the given URL with etcd3gw."""

import sys
from urllib.parse import urlsplit

import etcd3gw

url = urlsplit(sys.argv[1])
client = etcd3gw.client(host=url.hostname, port=url.port, timeout=90)

assert client.status()["version"].startswith("3.")
assert len(client.members()) == 1

assert client.put("app/a", "1")
assert client.create("app/b", "2")
assert not client.create("app/b", "3")
assert client.replace("app/b", "2", "4")
assert [value for value, _ in client.get_prefix("app/", sort_order="descend")] == [
    b"4",
    b"1",
]

events, cancel = client.watch_prefix("app/", start_revision=5)
lease = client.lease(ttl=600)
client.put("app/c", b"\xff\x00", lease=lease)
assert next(events)["kv"]["value"] == b"\xff\x00"
assert lease.keys() == [b"app/c"]
assert lease.refresh() == 600
assert 0 < lease.ttl() <= 600
lease.revoke()
assert next(events)["type"] == "DELETE"
cancel()

with client.lock(id="job", ttl=600) as lock:
    assert lock.is_acquired()
    assert not client.lock(id="job", ttl=600).acquire()

assert client.delete_prefix("app/")
assert client.get("app/a") == []
