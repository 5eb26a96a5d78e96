import math
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest

from pfa_onnx.report import write_report
from pfa_onnx.text import printable
from tests.report.examples import HOSTILE, REASONS, example, hostile


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, folder, report):
    """The drawn page, which must raise no error and ask for no other file."""
    path = folder / "r.html"
    write_report(report, path)
    problems = []
    with browser.new_page(offline=True) as page:
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(("http", "ws")) and problems.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        yield page
    assert problems == []


def drawn(page, plot, name):
    return page.evaluate(f"document.getElementById('{plot}').data.find(trace => trace.name == '{name}').y")


def test_a_deep_model_can_be_explored(browser, tmp_path):
    report = example(300)
    with opened(browser, tmp_path, report) as page:
        assert "50% of its MACs" in page.inner_text("h1")
        assert all(reason in page.inner_text("body") for reason in REASONS)
        assert drawn(page, "widths", "kept") == [layer.kept for layer in report.layers]
        assert drawn(page, "time", "after") == [layer.ms_after for layer in report.layers]

        page.click("#layers tbody tr:nth-child(200)")
        page.keyboard.press("ArrowDown")
        layer = report.layers[200]
        assert page.inner_text("#chosen") == layer.name
        assert page.evaluate("spectrum.data[0].y") == pytest.approx(layer.spectrum, rel=0.01)
        assert page.evaluate("spectrum.data[1].x") == [layer.kept] * 2
        assert page.evaluate("correlation.data[0].z[7]") == pytest.approx(layer.correlation[7], abs=0.006)

        page.fill("#tau", "0")
        assert drawn(page, "energy", "PFA-En at this τ") == report.energy_steps[0].widths
        assert "--energy 0.5" in page.inner_text(".slider")
        assert "100 kB" in page.inner_text(".slider")

        page.emulate_media(color_scheme="dark")
        page.wait_for_function("() => widths.layout.paper_bgcolor.startsWith('#1')")


def test_names_stay_text_and_gaps_are_explained(browser, tmp_path):
    report = hostile()
    gaps = {"spectrum": [], "correlation": None, "pfa_count": None}
    layers = [replace(layer, ms_before=None, ms_after=None) for layer in report.layers]
    layers[0], layers[1] = replace(layers[0], **gaps), replace(layers[1], spectrum=[math.nan], correlation=[[math.nan]])
    with opened(browser, tmp_path, replace(report, layers=layers, energy_steps=[])) as page:
        assert page.inner_text("#chosen") == printable(HOSTILE)
        assert printable(HOSTILE) in page.inner_text(".alert")
        assert "No spectrum" in page.text_content("#spectrum")
        assert page.is_hidden("#time")
        page.evaluate("Plotly.Fx.hover('widths', {xval: 2})")
        assert '<a href="x">' in page.text_content("#widths .hoverlayer")
        assert page.locator("img, a").count() == 0
        page.click("#layers tbody tr:nth-child(2)")


def test_the_page_is_small_and_repeatable(tmp_path):
    report = example(54, narrowest=256)  # as many layers as ResNet-50, and wider
    write_report(report, tmp_path / "a.html")
    write_report(report, tmp_path / "b.html")
    assert (tmp_path / "a.html").stat().st_size < 3e6
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()
