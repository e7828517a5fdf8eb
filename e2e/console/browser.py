"""What the scenarios share: a watched page in Chromium, and common steps."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright

MARKUP = """<img src=x onerror="document.title='owned'">"""
# Only a failing test waits this long.
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


class Console:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.requests, self.faults = [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._note_fault)

    def _note_fault(self, message):
        # The page shows a failed question. Anything else, such as a CSP report, is a bug.
        if message.type == "error" and "/api/" not in message.location["url"]:
            self.faults.append(message.text)

    def go(self, view="", **query):
        """Returns once the last view has gone."""
        old = self.page.query_selector("main > *")
        self.page.goto(f"{self.url}#/{view}?{urlencode(query)}")
        if old:
            old.wait_for_element_state("hidden")

    def panel(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def shows(self, text):
        expect(self.page.locator("body")).to_contain_text(text)

    def values_fetched(self):
        return sum("/api/value" in url for url in self.requests)

    def expect_change(self, removed, added):
        expect(self.page.locator("del")).to_have_text([removed])
        expect(self.page.locator("ins")).to_have_text([added])

    def run_undo(self, **variables):
        command = self.panel("Undo").locator(".command code").text_content()
        environment = os.environ | variables
        subprocess.run(["sh", "-c", f"{command} --yes"], check=True, env=environment)

    def look(self, name):
        """Checks the finished view in a wide and a narrow window."""
        expect(self.page.locator(".loading")).to_have_count(0)
        expect(self.page.locator("main :is(img, script)")).to_have_count(0)
        assert "owned" not in self.page.title()
        for width, scheme in [(360, "dark"), (1280, "light")]:
            self.page.set_viewport_size({"width": width, "height": 800})
            self.page.emulate_media(color_scheme=scheme)
            overflow = self.page.locator("html").evaluate(
                "it => it.scrollWidth - it.clientWidth"
            )
            assert overflow <= 0, f"{name} scrolls sideways by {overflow} at {width}"
            if directory := os.environ.get("CONSOLE_SCREENSHOTS"):
                path = f"{directory}/{name}-{width}.png"
                self.page.screenshot(path=path, full_page=True)


@contextmanager
def consoles():
    """One page for each URL on the command line."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"])
        opened = [Console(chromium.new_page(), url) for url in sys.argv[1:]]
        try:
            yield opened
        except Exception:
            for console in opened:
                print(console.faults, console.page.inner_text("body")[:3000])
            raise
        for console in opened:
            assert console.faults == []
            assert [
                url for url in console.requests if not url.startswith(console.url)
            ] == []


def please(request):
    """Waits until the Go test has done it."""
    print("please", request, flush=True)
    assert input() == "done"


def check_story(console, **variables):
    """The keys of putStory: a change, a lease, and a deletion that it undoes."""
    page = console.page
    fetched = console.values_fetched()
    console.go("keys", prefix="/app/")
    page.get_by_role("link", name="/app/config").click()
    expect(page.get_by_role("radio")).to_have_count(2)
    page.get_by_role("radio").last.check()
    page.get_by_role("radio").first.check()
    console.shows("The value is hidden")
    assert console.values_fetched() == fetched
    assert (
        "hunter2"
        not in page.request.get(f"{console.url}api/key?key=/app/config").text()
    )

    console.press("Show the value")
    expect(page.locator(".line").nth(1)).to_have_text('"id": 9007199254740993,')
    assert console.values_fetched() == fetched + 1
    console.press("Changes")
    console.expect_change('"replicas": 3,', '"replicas": 5,')

    console.go("key", key="/app/lock")
    console.shows("ID 7000000000000001")
    console.shows(re.compile(r"\d+ min left of 60 min"))

    console.go("keys")
    page.get_by_label("whole name").fill("/app/gone")
    console.press("Open as a key")
    console.shows("Deleted at revision")
    console.run_undo(**variables)
