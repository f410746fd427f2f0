"""The start page, in a real browser."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Server, column, endless_fit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
KEY = "key-for-the-page"
ODD_NAME = "it's `$HOME` \\ é!"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def visit(browser, server, refusals=()):
    """Fails on a request to elsewhere, and on any console error but Chromium's note of the statuses `refusals`."""
    errors, addresses = [], []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
        page.goto(server.url)
        yield page
    assert [error for error in errors if not any(f"status of {status}" in error for status in refusals)] == []
    assert [address for address in addresses if not address.startswith(f"{server.url}/")] == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, content):
    page.get_by_label("Data file").set_input_files({"name": "rows.csv", "mimeType": "text/csv", "buffer": content})


def report(page):
    return page.frame_locator("#report")


def assert_curl_repeats_the_fit(page, api, **variables):
    shown = api.get(f"/models/{page.locator('#model-id').inner_text()}").json()
    page.locator("#copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    environment = {"PATH": os.environ["PATH"], **variables}
    again = json.loads(subprocess.run(["bash", "-c", command], env=environment, capture_output=True, check=True).stdout)
    assert again["model_id"] != shown["model_id"]
    assert column(again) == pytest.approx(column(shown))
    return command


def test_from_a_file_with_odd_names_to_a_report(browser, server, rng):
    rows = "".join(f"{x:.4f},{z:.4f},{w:.4f},{x - z + e:.4f}\n" for x, z, w, e in rng.uniform(1, 2, (60, 4)))
    with visit(browser, server) as page:
        upload(page, f"<b>x</b>,{ODD_NAME},w,in\n{rows}".encode())
        page.get_by_label("<b>x</b>", exact=True).select_option("Spline")
        page.get_by_label("Weights").select_option("w")
        with page.expect_response(lambda response: response.request.method == "DELETE") as deleted:
            press(page, "Fit the model")
        expect(report(page).locator("h1")).to_contain_text("`in` ~ ns(`<b>x</b>`, df = 4) + `it's")
        expect(page.locator("#models li").first).to_contain_text("<b>x</b>")
        assert page.locator("b", has_text="x").count() == 0
        assert "allow-scripts" not in page.locator("#report").get_attribute("sandbox")
        assert server.api.get(deleted.value.url).status_code == 404
        assert_curl_repeats_the_fit(page, server.api)


def test_the_example_suggests_a_refit(browser, server):
    with visit(browser, server) as page:
        press(page, "Use the example")
        press(page, "Fit the model")
        press(page, "Refit for linearity")
        expect(report(page).locator("h1")).to_contain_text("smooth(temperature)")
        expect(report(page).locator(".violated")).to_have_count(0)
        assert_curl_repeats_the_fit(page, server.api)
        page.get_by_label("Show bias and variance").check()
        expect(report(page).get_by_role("heading", name="Bias and variance")).to_be_visible()


def test_refusals_are_shown_and_can_be_answered(browser, server):
    with visit(browser, server, refusals=[422]) as page:
        upload(page, "café;y\n1.250;1\n1.310;2\n1.420;4\n".encode("cp1252"))
        expect(page.locator("#data-error")).to_contain_text("not UTF-8")
        page.get_by_label("Encoding").fill("cp1252")
        press(page, "Read again")
        expect(page.locator("#data-warnings")).to_contain_text("decimal mark")
        page.get_by_label("Decimal mark").select_option(",")
        press(page, "Read again")
        expect(page.locator("#columns li").first).to_contain_text("cafénumber")
        page.get_by_label("Formula").fill("y ~ absent")
        press(page, "Fit the model")
        expect(page.locator("#model-error")).to_contain_text("absent")


def test_a_fit_can_be_cancelled(browser, server):
    with visit(browser, server) as page:
        page.route("**/fit", lambda route: route.continue_(post_data=json.dumps(endless_fit())))
        press(page, "Use the example")
        with page.expect_response("**/jobs/*") as polled:
            press(page, "Fit the model")
        expect(page.get_by_role("progressbar")).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_role("progressbar")).to_be_hidden()
        expect(page.locator("#result")).to_be_hidden()
        assert server.api.get(polled.value.url).status_code == 404


def test_stored_models_on_a_server_with_a_key(browser, tmp_path, rng):
    with Server(tmp_path, api_key=KEY, workers=1) as keyed, visit(browser, keyed, refusals=[401]) as page:
        keyed.api.headers["Authorization"] = f"Bearer {KEY}"
        data = {"x": rng.normal(size=30), "y": rng.normal(size=30)}
        oldest, *_ = [keyed.api.fit(data, target="y")["model_id"] for _ in range(11)]
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#key-error")).to_contain_text("refused")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#models li")).to_have_count(10)
        page.reload()
        press(page, "Older")
        expect(page.locator("#models li")).to_have_count(1)
        press(page, "Open y ~ x")
        expect(report(page).locator("h1")).to_have_text("y ~ x")

        for name, text in [("Report", "<!doctype html>"), ("CSV", "estimate")]:
            with page.expect_download() as download:
                page.locator("#downloads").get_by_text(name).click()
            assert text in download.value.path().read_text()
        assert KEY not in assert_curl_repeats_the_fit(page, keyed.api, GLMSERVE_API_KEY=KEY)
        assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Delete y ~ x")
        expect(page.locator("#models li")).to_have_count(10)
        expect(page.locator("#result")).to_be_hidden()
        assert keyed.api.get(f"/models/{oldest}").status_code == 404
