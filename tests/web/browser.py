"""A real browser, a dashboard in a thread of the test, and checks that any state of the page must pass."""

import asyncio
import os
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from edgenode.cluster.folder import Folder
from edgenode.web.dashboard.server import serving_page
from edgenode.web.dashboard.state import PageState
from tests.programs import program

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --no-proxy-server"
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}

# For each visible text, its contrast with the backgrounds behind it, as WCAG 2 defines it.
_FAINT_TEXTS = """() => {
    const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = (layers) => {
        for (const layer of ["#fff", ...layers]) { paint.fillStyle = layer; paint.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((level) => level / 255)
            .map((level) => level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const hasText = (each) => [...each.childNodes].some((child) => child.data?.trim());
    const texts = [...document.querySelectorAll("body *")].filter((each) =>
        (hasText(each) || each.matches("[type=search], [type=date], select")) && each.checkVisibility()
        && !each.closest(".unseen, [aria-disabled=true], :disabled"));
    const faint = texts.filter((text) => {
        const styles = [];
        for (let each = text; each; each = each.parentElement) styles.unshift(getComputedStyle(each));
        const behind = styles.map((style) => style.backgroundColor);
        const opacity = styles.reduce((product, style) => product * style.opacity, 1);
        const ink = `color-mix(in srgb, ${styles.at(-1).color} ${100 * opacity}%, transparent)`;
        const pair = [luminance(behind), luminance([...behind, ink])];
        return Math.max(...pair) / Math.min(...pair) < 4.5;
    });
    return [texts.length, faint.map((each) => each.outerHTML.slice(0, 100))];
}"""
_SMALL_TARGETS = """() => [...document.querySelectorAll("a[href], button, input, select, summary")]
    .filter((each) => each.checkVisibility())
    .filter((each) => {
        const { width, height } = (each.closest("label") ?? each).getBoundingClientRect();
        return Math.min(width, height) < 43.5;
    }).map((each) => each.outerHTML.slice(0, 100))"""


@contextmanager
def chromium():
    api, path = pytest.importorskip("playwright.sync_api"), program("chromium")
    with api.sync_playwright() as playwright:
        api.expect.set_options(timeout=60_000)
        browser = playwright.chromium.launch(
            executable_path=path, args=FLAGS.split(), chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def dashboard_thread(directory):
    """Gives its `url`, its `state`, its `loop`, and `stop`."""
    started = Future()

    async def serve(state):
        async with serving_page(state, 0) as port:
            started.set_result((port, asyncio.get_running_loop(), stopping := asyncio.Event()))
            await stopping.wait()

    def stop():
        if thread.is_alive():
            loop.call_soon_threadsafe(stopping.set)
            thread.join()

    with closing(PageState(Folder(directory))) as state:
        thread = threading.Thread(target=lambda: asyncio.run(serve(state)), daemon=True)
        thread.start()
        port, loop, stopping = started.result(60)
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}/", state=state, loop=loop, stop=stop)
        finally:
            stop()


@contextmanager
def opened(browser, url, **keywords):
    """A page whose `requests` are listed. It must raise no error, break no policy and call no other server."""
    with closing(browser.new_context(**keywords)) as context:
        page, faults = context.new_page(), []
        page.requests = []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda request: page.requests.append(request.url))
        page.goto(url)
        yield page
        assert not faults, faults
        assert all(each.startswith((url, "data:", "blob:")) for each in page.requests)


def check_contrast(page):
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        count, faint = page.evaluate(_FAINT_TEXTS)
        assert count > 10 and not faint, faint


def check_fits_a_phone(page):
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert page.evaluate(
        "[...document.querySelectorAll('dialog')].every((d) => d.scrollWidth <= d.clientWidth)"
    )
    assert not (small := page.evaluate(_SMALL_TARGETS)), small


def let_refresh(page, times):
    """Time as the page counts it, so that no test depends on the machine's speed."""
    for _ in range(times):
        page.wait_for_event("response", lambda response: "/api/state" in response.url)


def set_hidden(page, is_hidden):
    """A headless browser has no tab to put in front of this one."""
    script = """(value) => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(script, is_hidden)


def tab_to(page, target, key="Tab"):
    handle = target.element_handle()
    for _ in range(200):
        if handle.evaluate("(each) => each === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"The keyboard does not reach {target}.")


def drop_on(page, name, content):
    make = """([name, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name));
        return data;
    }"""
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, [name, list(content)])})
