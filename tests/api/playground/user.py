"""What a user does on the page, and what they can tell of it."""

from playwright.sync_api import expect

from tests.support import until

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "color_scheme": "dark"}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def ask(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Ask").click()


def start_call(page):
    button(page, "Talk").click()
    expect(page.get_by_role("status")).to_have_text("Listening")


def speak(page, text):
    page.get_by_label("Text to speak").fill(text)
    button(page, "Speak").click()


def enter_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    button(page, "Use key").click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def double_click(page, control):
    """The second click lands on whatever the first has put there."""
    control.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)


def saved(page, name):
    """The name and bytes of the file that a button downloads."""
    with page.expect_download() as started:
        button(page, name).click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def copied(page, within):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(within, "Copy").click()
    return until(lambda: page.evaluate("navigator.clipboard.readText()"))


def wait_until(page, expression):
    """Playwright's own wait evaluates strings in the page, which its policy forbids."""
    until(lambda: page.evaluate(expression))


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
