"""Drives the v2 API at the given URL with python-etcd."""

import sys
from unittest import TestCase
from urllib.parse import urlsplit

import etcd

raises = TestCase().assertRaises
url = urlsplit(sys.argv[1])
client = etcd.Client(host=url.hostname, port=url.port, read_timeout=90)

assert len(client.machines) == 1
assert client.leader["id"] in client.members
assert client.stats["state"] == "StateLeader"
assert client.leader_stats["followers"] == {}

first = client.write("/app/a", "é &1", ttl=600)
assert first.newKey
assert client.read("/app/a").value == "é &1"
assert client.refresh("/app/a", ttl=900).ttl == 900
assert client.test_and_set("/app/a", "2", "é &1").action == "compareAndSwap"
assert client.watch("/app", index=first.modifiedIndex + 1, recursive=True).value == "2"
raises(
    etcd.EtcdCompareFailed, client.write, "/app/a", "3", prevIndex=first.modifiedIndex
)
raises(etcd.EtcdAlreadyExist, client.write, "/app/a", "3", prevExist=False)
raises(etcd.EtcdNotDir, client.write, "/app/a/b", "3")
raises(etcd.EtcdDirNotEmpty, client.delete, "/app", dir=True)

for job in "xyz":
    client.write("/app/jobs", job, append=True)
assert [job.value for job in client.read("/app/jobs", sorted=True).leaves] == list(
    "xyz"
)

brief = client.write("/app/brief", "v", ttl=1)
assert client.watch("/app/brief", index=brief.modifiedIndex + 1).action == "expire"
raises(etcd.EtcdKeyNotFound, client.read, "/app/brief")

holder, rival = etcd.Lock(client, "job"), etcd.Lock(client, "job")
assert holder.acquire(lock_ttl=600)
assert not rival.acquire(blocking=False, lock_ttl=600)
holder.release()
assert rival.acquire(lock_ttl=600)

client.delete("/app", recursive=True)
assert "/app" not in client
