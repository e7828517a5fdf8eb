"""A user who may read only /app/, and root."""

from browser import check_story, consoles, please
from playwright.sync_api import expect

with consoles() as [dev, root]:
    check_story(dev, ETCDCTL_PASSWORD="devword")
    dev.shows("--user=dev ")
    dev.shows("Set ETCDCTL_PASSWORD")
    assert "devword" not in dev.page.content()
    expect(dev.panel("Who changed it")).to_contain_text("root")
    dev.go("keys")
    dev.shows("may not read")
    for view in ["traffic", "space", ""]:
        dev.go(view)
        dev.shows("root role")
    dev.look("not-root")

    root.go("space")
    expect(root.panel("Largest prefixes")).to_contain_text("/app/")
    please("forget the tokens")
    root.go("key", key="/app/config")
    root.shows("--user=root ")
    assert "rootword" not in root.page.content()
    root.go("traffic")
    expect(root.panel("Top clients")).to_contain_text("root")
