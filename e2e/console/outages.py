"""Loading, an empty cluster, and lost connections."""

from browser import consoles, please
from playwright.sync_api import expect

with consoles() as [console]:
    page = console.page
    alert = page.get_by_role("alert")

    while_waiting = []

    def hold(route):
        while_waiting.append(console.panel("Keys").inner_text())
        route.continue_()

    page.route("**/api/keys?*", hold, times=1)
    console.go("keys")
    console.shows("The cluster has no keys")
    assert while_waiting == ["Loading…"]
    console.look("no-keys")
    console.go("space")
    console.shows("Nothing is stored here")
    console.go()
    expect(console.panel("Backups")).to_contain_text("--backup-url")
    console.shows("1 of 1")

    please("kill the member")
    expect(alert).to_contain_text("The cluster does not answer")
    expect(page.locator("#health")).to_have_text("Disconnected")
    console.look("lost-cluster")
    page.get_by_role("link", name="Keys").click()
    console.shows("This could not be loaded")
    console.look("failed")
    please("start the member")
    expect(alert).to_be_empty()
    console.shows("/back")

    # As when a tunnel breaks and is opened again.
    page.context.set_offline(True)
    expect(alert).to_contain_text("Lost the connection to the console")
    page.context.set_offline(False)
    expect(alert).to_be_empty()

    please("freeze the console")
    expect(alert).to_contain_text("It has stopped answering")
    please("thaw the console")
    expect(alert).to_be_empty()

    please("stop the console")
    expect(alert).to_contain_text("is still running")
    console.shows("/back")
    please("start another console")
    expect(alert).to_contain_text("Open the new URL")
