"""The Chromium fixtures that the tests of the report and of the review app share."""

import pytest
from playwright.sync_api import expect

from tests.logs import launch_chromium

PHONE_VIEWPORT = {"width": 390, "height": 800}
LAPTOP_VIEWPORT = {"width": 1366, "height": 700}

expect.set_options(timeout=30_000)


# Playwright's event loop must stop before another module starts its own.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A page with a phone's viewport. A script error or a dialog fails the test."""
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    context = browser.new_context(viewport=PHONE_VIEWPORT)
    new_page = context.new_page()
    new_page.on("pageerror", lambda error: errors.append(error))
    new_page.on("dialog", record_dialog)
    yield new_page
    context.close()
    assert not errors


def assert_no_horizontal_overflow(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.evaluate("innerWidth")
