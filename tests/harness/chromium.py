"""Chromium, and a page of it that is signed in to a daemon's console."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import trio
from playwright.sync_api import expect, sync_playwright

from tests.harness.processes import require
from tests.harness.waiting import PATIENCE

_FLAGS = ["--disable-gpu", "--disable-quic"]
_REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) =>
  console.error(`Policy violation: ${event.violatedDirective} ${event.blockedURI}`),
);
"""


@contextmanager
def chromium():
    # The shell is the same engine without a window's own pages, which take half of the CPU.
    path = shutil.which("chromium-headless-shell") or require("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_FLAGS)) as browser,
    ):
        yield browser


def ask(daemon, method, params=None):
    """`Daemon.request`, in another thread because Playwright's event loop holds this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(trio.run, daemon.request, method, params).result()


@contextmanager
def signed_in(browser, daemon, view="servers", *, may_disconnect=False, **options):
    """A page at `#/VIEW`, which must log no error. `options` are those of a browser context."""
    errors = []

    def note(message):
        lost = "net::ERR_" in message.text or "WebSocket connection to" in message.text
        if message.type == "error" and not (may_disconnect and lost):
            errors.append(f"{message.text} ({message.location['url']})")

    with closing(browser.new_context(**options)) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.add_init_script(_REPORT_VIOLATIONS)
        context.on("console", note)
        context.on("weberror", lambda it: errors.append(it.error.stack or it.error.message))
        page = context.new_page()
        page.goto(ask(daemon, "mcpd/console/open")["url"])
        try:
            page.locator("main > *").wait_for()
            page.goto(f"{page.url.partition('#')[0]}#/{view}")
            yield page
        finally:
            assert not errors, "\n".join(errors)
