"""An offline Chromium. Import both fixtures into a test module, whose tests share one browser."""

import importlib.util
import shutil

import pytest

from tests.conftest import require_or_skip


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    require_or_skip(
        chromium and importlib.util.find_spec("playwright"), "needs Chromium and Playwright"
    )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()
