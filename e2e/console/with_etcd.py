"""Members of etcd, which have no admin service."""

from browser import check_story, consoles
from playwright.sync_api import expect

with consoles() as opened:
    for console in opened:
        check_story(console)
        expect(console.panel("Who changed it")).to_contain_text("it is etcd")
        console.look("etcd-key")
        console.go("traffic")
        console.shows("etcd counts only methods")
        console.go("space")
        console.press("Read every value")
        expect(console.panel("Largest prefixes")).to_contain_text("/app/")
        console.look("etcd-space")
        console.go()
        expect(console.panel("The last hour")).to_contain_text("it is etcd")
        expect(console.panel("Members")).to_contain_text("etcd 3.")
        console.look("etcd-overview")
