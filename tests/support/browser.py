"""Debian's, or any, Chromium on the PATH, kept off the network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "This needs chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@contextlib.contextmanager
def tab(browser, width=1280, **options):
    """Give a page on which any script's error, or request for another site, fails the test."""
    page, trouble = browser.new_page(viewport={"width": width, "height": 800}, **options), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: trouble.append(error))
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
    with contextlib.closing(page):
        yield page
    assert not trouble


def shown_turns(page):
    """Return the text of each turn in the transcript browser, once that has them all."""
    page.wait_for_selector('#moments[aria-busy="false"]', state="attached")
    return page.locator(".moment").all_inner_texts()
