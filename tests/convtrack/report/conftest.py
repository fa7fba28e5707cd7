import pytest

from tests.fixtures.browsing import CHROMIUM
from tests.fixtures.sandbox import BareSandbox


@pytest.fixture
def box(tmp_path):
    return BareSandbox(tmp_path / "a clone")


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on any console error, dialog or request to another host."""
    page = browser.new_page()
    problems = []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1")) or problems.append(r.url))
    yield page
    page.close()
    assert problems == []
