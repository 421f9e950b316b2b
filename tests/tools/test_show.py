import base64
import io
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import ntukit
from ntukit._tools.demo import synthetic
from ntukit._tools.show.scene import make_scene

from helpers import NTU, cli, name, store_of


def letter_t(shift):
    """A wide bar on a stem, 200 pixels tall and 100 wide, at one distance."""
    image = np.zeros(NTU, np.uint16)
    image[100:130, 200 + shift : 300 + shift] = image[130:300, 245 + shift : 255 + shift] = 3000
    return image


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("letters"), {name(): [letter_t(t) for t in range(7)]})


def show(store, out, *flags):
    return cli("show", store.path, name(), "--out", out, "--frames-per-clip", 3, *flags)


def test_the_scene_is_upright_and_in_true_metres(letters):
    config = ntukit.ClipConfig(frames_per_clip=1, normalize="none")
    right, away, up = make_scene(letters, name(), config, 0).points[0].T
    assert np.ptp(right[up > np.median(up)]) > 5 * np.ptp(right[up < np.quantile(up, 0.2)])
    assert (np.ptp(up), away.mean()) == pytest.approx((200 / 365.481 * 3, 3), rel=0.02)


def test_the_strip_draws_it_upright_and_in_proportion(letters, tmp_path):
    assert show(letters, tmp_path / "a.png").status == 0
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB")).astype(int)
    coloured = (np.ptp(pixels, axis=2) > 40)[:, : pixels.shape[1] // 3 + 10]
    rows = np.flatnonzero(coloured.any(axis=1))
    depth, front, _ = np.split(rows, np.flatnonzero(np.diff(rows) > 6) + 1)
    for panel in (coloured[depth[0] : depth[-1]], coloured[front[0] : front[-1]]):
        top, bottom = (
            np.ptp(np.flatnonzero(part.any(axis=0))) for part in np.array_split(panel, 2)
        )
        assert top / len(panel) == pytest.approx(0.5, abs=0.04)
        assert top > 5 * bottom


def test_a_gif_has_every_frame_also_from_an_xyz_store(letters, tmp_path):
    xyz = store_of(tmp_path, {name(): [letter_t(t) for t in range(3)]}, "--encoding=xyz")
    for store, width in ((letters, 900), (xyz, 600)):
        assert show(store, tmp_path / "a.gif").status == 0
        with Image.open(tmp_path / "a.gif") as gif:
            assert (gif.n_frames, gif.width) == (3, width)


def test_the_page_loads_nothing_from_elsewhere(letters, tmp_path):
    assert show(letters, tmp_path / "a.html").status == 0
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert '"type":"scatter3d"' in page
    assert not re.search(r"<(script|link)[^>]* (src|href)=", page)


def test_bad_requests(letters, tmp_path, monkeypatch):
    assert "must end in .gif, .png or .html" in show(letters, tmp_path / "a.mp4").err
    assert (
        "--clip=9: must be an integer from 0 to 1"
        in show(letters, tmp_path / "a.png", "--clip=9").err
    )
    monkeypatch.delitem(sys.modules, "ntukit._tools.show.page", raising=False)
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert "plot extra" in show(letters, tmp_path / "a.html").err


def test_the_function_displays_itself_and_saves(letters, tmp_path):
    picture = ntukit.show(letters.path, letters[name()], {"frames_per_clip": 2}, clip=1)
    assert Image.open(io.BytesIO(picture._repr_png_())).format == "PNG"
    data = re.search(r'^<img src="data:image/gif;base64,([^"]*)"', picture._repr_html_())[1]
    assert Image.open(io.BytesIO(base64.b64decode(data))).n_frames == 2
    picture.save(tmp_path / "new" / "a.gif")
    assert (tmp_path / "new" / "a.gif").read_bytes() == base64.b64decode(data)


def test_the_function_keeps_a_given_camera_and_names_its_own_arguments(letters):
    config = {"frames_per_clip": 1, "normalize": "none", "camera": "pstnet"}
    away = ntukit.show(letters, name().lower(), config)._scene.points[..., 1]
    assert away.mean() == pytest.approx(3000 * 100 / 65535)
    for arguments, cause in [({"video": 3}, "^video=3"), ({"video": name(), "clip": 9}, "^clip=9")]:
        with pytest.raises(ValueError, match=cause):
            ntukit.show(letters, **arguments)


@pytest.mark.full
def test_the_page_turns_and_steps_in_a_real_browser(letters, tmp_path):
    from playwright.sync_api import sync_playwright

    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if browser is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    show(letters, tmp_path / "a.html")
    plot, problems = "document.querySelector('.plotly-graph-div')", []
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-quic", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=browser, args=flags).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith("http") and problems.append(request)
        )
        page.goto((tmp_path / "a.html").as_uri())
        page.wait_for_selector(".gl-container canvas")
        assert page.locator(".no-webgl").count() == 0
        page.mouse.move(850, 350)
        page.mouse.down()
        page.mouse.move(1000, 330, steps=8)
        page.mouse.up()
        page.wait_for_function(f"Math.abs({plot}.layout.scene.camera.eye.x - 0.6) > 0.2")
        rail = page.locator(".slider-rail-touch-rect")
        rail.click(position={"x": rail.bounding_box()["width"] - 5, "y": 8})
        page.get_by_text("frame 6").wait_for()
    assert problems == []


def test_a_synthetic_figures_bones_are_drawn_on_its_depth_and_its_points(tmp_path):
    key, source = name(1, 23), tmp_path / "skeletons.zip"
    synthetic.write_skeletons(source, [key])
    store = store_of(tmp_path, {key: list(synthetic.synthetic_video(key))}, "--skeletons", source)
    scene = make_scene(store, key, ntukit.ClipConfig(frames_per_clip=2, people_only=True), None)
    is_end = np.isfinite(scene.bones[1, :, 0])
    columns, rows = scene.bones_on_depth[1, is_end[:72]].round().astype(int).T
    assert (is_end.sum(), np.isfinite(scene.depth[1, rows, columns]).all()) == (48, True)
    gaps = np.linalg.norm(scene.bones[1, is_end, None] - scene.points[1], axis=2).min(axis=1)
    assert gaps.max() < 0.2
    for ending in ("png", "html"):
        flags = "--out", tmp_path / f"a.{ending}", "--frames-per-clip=2"
        assert cli("show", store.path, key, *flags).status == 0
    picture = np.asarray(Image.open(tmp_path / "a.png").convert("RGB")).astype(int)
    is_red = picture[..., 0] - picture[..., 1] > 120
    assert all(panels.sum() > 100 for panels in np.array_split(is_red, 3))
    assert '"mode":"lines"' in (tmp_path / "a.html").read_text("utf-8")
