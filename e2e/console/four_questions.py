"""Is it well? Who is hammering it? Who deleted this key? Why is it so big?"""

import re

from browser import MARKUP, consoles, please
from playwright.sync_api import expect


def check_health(console):
    page = console.page
    console.go()
    expect(page.locator("#health")).to_have_text("Healthy")
    members = console.panel("Members").locator("tbody tr")
    expect(members).to_have_count(3)
    expect(members.filter(has_text="leader")).to_have_count(1)
    expect(console.panel("Backups")).to_contain_text("can restore any moment")

    chart = console.panel("The last hour").locator("figure").last
    expect(chart.locator(".series")).to_have_count(3)
    expect(chart.locator(".legend")).to_contain_text(re.compile(r"m\d [\d.]+ [kM]?B"))
    chart.get_by_role("img").press("ArrowLeft")
    expect(chart.locator(".when")).to_have_text(re.compile(r"\d\d:\d\d:\d\d"))
    console.look("overview")


def check_themes(console):
    def expect_page(is_dark):
        colour = r"rgb\(\d\d?," if is_dark else r"rgb\(2\d\d,"
        expect(console.page.locator("body")).to_have_css(
            "background-color", re.compile(colour)
        )

    expect_page(is_dark=False)
    console.page.emulate_media(color_scheme="dark")
    expect_page(is_dark=True)
    console.press("Use the light theme")
    expect_page(is_dark=False)


def check_traffic(console):
    please("hammer")
    console.go("traffic")
    prefixes = console.panel("Top prefixes")
    expect(prefixes.get_by_role("link").first).to_have_text(f"/hot/{MARKUP}/")
    expect(console.panel("Top clients")).to_contain_text("127.0.0.1")
    console.look("traffic")
    console.panel("Top keys").get_by_role("link").first.click()
    expect(console.page.locator("h1")).to_have_text(f"/hot/{MARKUP}/key")
    console.shows("No such key in the history")


def check_deletion(console):
    console.go("key", key="/app/gone")
    rows = console.panel("Who changed it").locator("tbody tr")
    expect(rows).to_contain_text(["delete", "put"])
    expect(rows.first).to_contain_text("127.0.0.1")
    expect(rows.first).to_contain_text("m2")
    console.shows(re.compile(r"Deleted by\s*127.0.0.1"))
    console.look("deleted-key")


def check_space(console):
    console.go("space")
    tiles = console.panel("Map").get_by_role("link")
    expect(tiles.first).to_contain_text(f"/big/{MARKUP}/: 300 kB")
    console.look("space")
    console.go("space", under="/big/")
    expect(tiles).to_have_count(2)
    large, small = (tile.bounding_box() for tile in tiles.locator(".whole").all())
    ratio = large["width"] * large["height"] / (small["width"] * small["height"])
    assert 2.8 < ratio < 3.2, ratio
    tiles.last.press("Enter")
    expect(console.panel("Largest prefixes").get_by_role("link")).to_have_text(["a"])


def check_losing_the_named_member(console):
    console.shows("3 of 3")
    please("kill m0")
    console.shows("2 of 3")
    expect(console.panel("Problems")).to_contain_text("m0")
    console.look("problems")
    console.go("keys", prefix="/app/")
    console.shows("of 2 keys")
    console.go("key", key="/app/gone")
    console.run_undo()


with consoles() as [console]:
    check_traffic(console)
    check_deletion(console)
    check_space(console)
    check_health(console)
    check_losing_the_named_member(console)
    check_themes(console)
