"""The key browser, with keys and values that try to be more than text."""

from browser import MARKUP, check_story, consoles
from playwright.sync_api import expect


def check_paging_by_keyboard(console):
    page, keyboard = console.page, console.page.keyboard

    def tab_to(target):
        for _ in range(20):
            keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {target}")

    console.go()
    page.reload()
    console.shows("Members")
    keyboard.press("/")
    expect(page.get_by_label("whole name")).to_be_focused()
    keyboard.type("/many/\n")
    console.shows("1–100 of 250 keys")
    tab_to(page.get_by_role("button", name="Next"))
    for position in ["101–200 of", "201–250 of"]:
        keyboard.press("Enter")
        console.shows(position)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    keyboard.press("Shift+Tab")
    keyboard.press("Enter")
    console.shows("101–200 of")
    tab_to(page.get_by_role("link", name="/many/100"))
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("/many/101")
    console.shows("The value is hidden")
    tab_to(page.get_by_role("button", name="Show the value"))
    keyboard.press("Enter")
    console.shows("The value is empty")

    page.go_back()
    console.press("Previous")
    console.shows("1–100 of")
    for start, position in [
        ("/many/240", "241–250 of"),
        ("/z", "No keys from here on"),
    ]:
        page.get_by_label("Start at").fill(start)
        console.press("List")
        console.shows(position)


def check_odd_keys(console):
    page = console.page
    console.go("keys", prefix="/odd/")
    links = page.locator("td a")
    expect(links).to_have_text(
        [
            f"/odd/{MARKUP}",
            r"""/odd/it's $(echo x) `y` "\\ \x1b[1m\xe2\x80\xae\x0a""",
            "/odd/long/" + "é" * 95 + "…",
            r"/odd/\xff\x00+%41#&",
        ]
    )
    console.look("odd-keys")
    for place in range(4):
        links.nth(place).click()
        console.press("Show the value")
        expect(page.locator(".line")).to_have_text([f"value {place}"])
        page.get_by_role("radio").last.check()
        console.look(f"odd-key-{place}")
        if place == 1:
            console.run_undo()
        if place == 2:
            console.press("Show the whole key")
            expect(page.locator("h1")).to_have_text("/odd/long/" + "é" * 100_000)
        if place >= 2:
            console.shows("cannot be typed as a flag")
        page.go_back()


def check_values(console):
    page = console.page
    lines = page.locator(".line")

    def show(name, mode):
        console.go("key", key=f"/value/{name}")
        console.press(mode)

    show("markup", "Value")
    expect(lines).to_have_text([f"</div>{MARKUP}", r"\u{202e}reversed"])
    console.look("text")
    show("json", "Value")
    script = "<script>document.title='owned'</script>"
    expect(lines).to_have_text(["{", f'"<b>": "{script}"', "}"])
    console.look("json")
    show("binary", "Value")
    expect(lines).to_contain_text(["00 01 ff 72 65 61"])
    console.look("binary")
    console.press("Strings")
    expect(lines).to_have_text(["readable"])
    show("pod", "Changes")
    console.expect_change('2: "nginx:1.27"', '2: "nginx:1.28"')
    console.look("kubernetes")

    show("large", "Changes")
    console.expect_change("needle one", "needle two")
    console.press("Value")
    console.shows("400 of 70,002 lines")
    console.press("Show more")
    expect(lines).to_have_count(800)
    show("rewritten", "Changes")
    console.shows("shows as replaced")
    expect(lines).to_have_count(400)


def check_long_history(console):
    console.go("key", key="/busy")
    console.press("Older revisions")
    revisions = console.page.get_by_role("radio")
    expect(revisions).to_have_count(60)
    revisions.first.check()
    console.press("Changes")
    console.page.get_by_label("Compare with").select_option(index=58)
    console.expect_change("turn 0", "turn 59")
    expect(console.panel("Who changed it")).to_contain_text("No member has --audit-log")


def check_diffs_are_true_and_least(console):
    """Against the textbook's longest common subsequence, for all short pairs of two letters."""
    wrong = console.page.evaluate(
        """async (url) => {
          const { diff } = await import(`${url}values/diff.js`);
          const all = Array.from({ length: 63 }, (_, n) => [...(n + 1).toString(2).slice(1)]);
          const common = (a, b) => !a.length || !b.length ? 0
            : a[0] === b[0] ? 1 + common(a.slice(1), b.slice(1))
            : Math.max(common(a.slice(1), b), common(a, b.slice(1)));
          return all.flatMap((a) => all.filter((b) => {
            const { lines } = diff(a, b);
            const without = (side, kind) => side.filter((_, place) =>
              !lines.some((it) => it.kind === kind && it.number === place + 1));
            const [old, fresh] = [without(a, "removed"), without(b, "added")];
            return String(old) !== String(fresh) || old.length !== common(a, b);
          }).map((b) => `${a} to ${b}`));
        }""",
        console.url,
    )
    assert wrong == []


with consoles() as [console]:
    check_story(console)
    check_paging_by_keyboard(console)
    check_odd_keys(console)
    check_values(console)
    check_long_history(console)
    check_diffs_are_true_and_least(console)
