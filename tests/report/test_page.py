import math
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx
import pytest

from pfa_onnx.cli import main
from pfa_onnx.report import write_report
from pfa_onnx.text import printable
from tests.pipeline.models import cnn, images
from tests.report.examples import HOSTILE, REASONS, example, hostile


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, folder, report=None, **device):
    """The drawn page, which must raise no error and ask for no other file."""
    path = folder / "r.html"
    if report:
        write_report(report, path)
    problems = []
    with browser.new_page(offline=True, **device) as page:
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


def cells(page, table, column):
    return page.locator(f"#{table} tbody td:nth-child({column})").all_text_contents()


def centre(page, selector):
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def as_a_shell_reads(command):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True).stdout
    return os.fsdecode(printed).split("\0")[:-1]


def offered(page):
    """The commands of every size and every τ."""
    commands = []
    for row in page.locator("#sizes tbody tr").all():
        row.click()
        commands.append(page.text_content("#size-command code"))
    for step in range(int(page.get_attribute("#tau", "max")) + 1):
        page.fill("#tau", str(step))
        commands.append(page.text_content("#tau-command code"))
    return list(filter(None, commands))


def test_the_page_opens_with_the_curve(browser, tmp_path):
    with opened(browser, tmp_path, example(), permissions=["clipboard-read", "clipboard-write"]) as page:
        assert page.inner_text("h1") == "net.onnx in 2 sizes"
        assert drawn(page, "drop", "estimated drop") == [0, 0.75, 4]
        assert drawn(page, "drop", "at most") == [0, 1.25, 5.5]
        assert drawn(page, "speed", "speed-up") == [1, 1.5, 3]
        assert page.evaluate("drop.data[0].x") == [1, 0.5, 0.25]
        page.select_option("#measure", "bytes")
        assert page.evaluate("drop.data[0].x") == [1, 0.25, 0.1]

        assert page.inner_text("#size-command code").endswith("--macs 0.5")
        page.mouse.click(*centre(page, "#drop .scatterlayer .point >> nth=2"))
        page.click("#size-command button")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == "pfa-onnx models/net.onnx --data 'my data.npz' --macs 0.25"
        assert {"PFA", "Padded MACs", "Points", "The guard"} <= set(page.locator("#words dt").all_text_contents())


@pytest.mark.parametrize(
    ("options", "count", "excuse"),
    [("--data 'my  $amples.npy' --specialize --macs 0.7,0.5", 2 + 3, ""), ("", 1, "--energy needs real samples")],
)
def test_every_command_on_the_page_runs(browser, tmp_path, monkeypatch, options, count, excuse):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pfa_onnx.pipeline.reporting.ENERGIES", (0.5, 0.995, 1.0))  # the ends, and the longest
    onnx.save(cnn(), "it's.onnx")
    np.save("my  $amples.npy", images())
    assert main(["it's.onnx", *shlex.split(options), "--threads", "1", "--report", "r.html"]) == 0
    with opened(browser, tmp_path) as page:
        commands = offered(page)
        assert excuse in page.inner_text("#tau-command")
        assert ("no drop to plot" in page.inner_text("header")) == page.is_hidden("#drop") == bool(excuse)
    assert len(set(commands)) == count
    for program, *words in map(as_a_shell_reads, commands):
        assert (program, main(words)) == ("pfa-onnx", 0)


def test_python_objects_give_no_command(browser, tmp_path):
    with opened(browser, tmp_path, example(0, command=None)) as page:
        assert "Python objects" in page.inner_text("#size-command")
        assert page.is_hidden("#size-command button")


def test_a_phone_can_read_and_scroll(browser, tmp_path):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with opened(browser, tmp_path, example(), **phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("#layers td code").first.bounding_box()["height"] < 40  # two lines
        page.touchscreen.tap(*centre(page, "#drop .scatterlayer .point >> nth=2"))
        page.wait_for_selector("#size-command :text('--macs 0.25')")
        finger = page.context.new_cdp_session(page)
        for plot in ("#drop", "#widths", "#spectrum"):
            x, y = centre(page, plot)
            top = page.evaluate("scrollY")
            for kind, up in [("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchCancel", None)]:
                touches = [] if up is None else [{"x": x, "y": y - up}]
                finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
            page.wait_for_function("top => scrollY > top + 20", arg=top, timeout=10_000)


def test_a_deep_model_can_be_explored(browser, tmp_path):
    report = example(300)
    with opened(browser, tmp_path, report) as page:
        assert "50% of its MACs" in page.inner_text("body")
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

        by_macs = sorted(report.layers, key=lambda layer: -layer.macs_after)
        page.click("#layers th :text('MACs after')")
        assert cells(page, "layers", 2) == [layer.name for layer in by_macs]
        page.click("#layers tbody tr")
        page.keyboard.press("ArrowDown")
        assert page.inner_text("#chosen") == by_macs[1].name
        page.click("#layers th :text('time after')", click_count=2)
        times = [float(cell.removesuffix(" ms")) for cell in cells(page, "layers", 9)]
        assert times == pytest.approx(sorted(layer.ms_after for layer in report.layers), rel=0.01)

        x, y = centre(page, "#time .nsewdrag")
        top, whole = page.evaluate("[scrollY, time.layout.xaxis.range]")
        page.mouse.click(x, y)
        page.wait_for_selector("#chosen:text-matches('block1(49|50)/')")
        assert page.evaluate("scrollY") == top
        # Plotly times a double click by the clock, which a busy machine misses.
        for undo in (page.locator("#time .unzoom").click, lambda: page.evaluate("time.emit('plotly_doubleclick')")):
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x + 200, y, steps=2)
            page.mouse.up()
            page.wait_for_function("() => time.layout.xaxis.range[0] > 100")
            undo()
            page.wait_for_selector("#time .unzoom", state="hidden")
            assert page.evaluate("time.layout.xaxis.range") == whole

        page.fill("#tau", "0")
        assert drawn(page, "energy", "PFA-En at this τ") == report.energy_steps[0].widths
        assert page.inner_text("#tau-command code").endswith("--energy 0.5")
        assert "100 kB (6.2% kept)" in page.inner_text(".slider")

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
        command = page.inner_text("#size-command code")
        assert command.isprintable()
        assert as_a_shell_reads(command) == [*report.command, "--recipe", HOSTILE]
        assert page.locator("img, a").count() == 0
        page.click("#layers tbody tr:nth-child(2)")


def test_the_page_is_small_and_repeatable(tmp_path):
    report = example(54, narrowest=256)  # as many layers as ResNet-50, and wider
    write_report(report, tmp_path / "a.html")
    write_report(report, tmp_path / "b.html")
    assert (tmp_path / "a.html").stat().st_size < 3e6
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()
