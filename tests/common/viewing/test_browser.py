"""Subtitles and the timeline, as Chromium reads them. All tests share one browser."""

import av
import numpy as np
import pytest

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.viewing import Cue, timeline, write_timeline, write_webvtt
from lasagne_daps.common.viewing.preview import write_preview
from tests.helpers import browser as browser_fixtures
from tests.helpers.videos import generate_scene, write_video

browser, page = browser_fixtures.browser, browser_fixtures.page

MARKUP = "<img src=x onerror=\"document.title='run'\"></script><b>a</b> &amp; {{ 1 }} --> é"
CUES = [Cue(2.0, 2.6, MARKUP), Cue(0.4, 0.8, "A man waves.")]
READ_CENTER_PIXEL = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.drawImage(document.querySelector("video"), 32, 24, 1, 1, 0, 0, 1, 1);
  return [...context.getImageData(0, 0, 1, 1).data];
}"""
FILE_INPUT = "input[type=file]"
# The text color of each element with visible text, and its composited background, in sRGB.
READ_TEXT_COLORS = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (color) => {
    context.fillStyle = color;
    context.fillRect(0, 0, 1, 1);
    return [...context.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  };
  const paintBackground = (element) => {
    if (element.parentElement) paintBackground(element.parentElement);
    return paint(getComputedStyle(element).backgroundColor);
  };
  const isText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
  return [...document.querySelectorAll("body *")]
    .filter((element) => element.checkVisibility() && [...element.childNodes].some(isText))
    .map((element) => [paintBackground(element), paint(getComputedStyle(element).color)]);
}"""


@pytest.fixture
def video(tmp_path):
    """A video that is red during the first cue, in a codec that no browser plays."""
    frames = generate_scene(100, actions=[(50, 66)])
    return write_video(tmp_path / "a.mov", frames, codec="png", sound=4)


def click_segment(page, index):
    """Click a segment; return the start and end of the played range, and the final position."""
    page.locator(".bar").nth(index).click()
    return page.evaluate(
        """async () => {
          const video = document.querySelector("video");
          while (!video.paused || video.seeking) await new Promise(requestAnimationFrame);
          return [video.played.start(0), video.played.end(0), video.currentTime];
        }"""
    )


@pytest.mark.parametrize("video_location", ["embedded", "sidecar", "file picker"])
def test_a_click_plays_that_segment(page, tmp_path, video, monkeypatch, video_location):
    path = tmp_path / "out" / "a #1?é.html"
    if video_location == "sidecar":
        monkeypatch.setattr(timeline, "MAX_EMBEDDED_BYTES", 0)
    write_timeline(path, CUES, None if video_location == "file picker" else video, "A title")
    assert len(list(path.parent.iterdir())) == (2 if video_location == "sidecar" else 1)
    video.unlink()
    page.goto(path.as_uri())
    assert page.locator(FILE_INPUT).is_visible() == (video_location == "file picker")
    if video_location == "file picker":
        page.set_input_files(FILE_INPUT, write_video(tmp_path / "b.mp4", generate_scene(100)))
    played_from, played_to, paused_at = click_segment(page, 1)
    assert (played_from, paused_at) == pytest.approx((2.0, 2.6), abs=0.002)
    assert played_to >= 2.59
    if video_location == "embedded":
        assert page.evaluate(READ_CENTER_PIXEL) == pytest.approx([255, 0, 0, 255], abs=40)
    played_from, _, paused_at = click_segment(page, 0)
    assert (played_from, paused_at) == pytest.approx((0.4, 0.8), abs=0.002)


@pytest.mark.parametrize("width", [1200, 360])
def test_lanes_axis_slider_and_annotations(page, tmp_path, width):
    cues = [Cue(10, 20, "in", 0.9), Cue(30, 50, "out", 0.6), Cue(60, 70, "in", 0.2)]
    cues.append(Cue(90, 100, "rare", 0.1))
    annotations = [Cue(30, 50, "out"), Cue(0, 5, "missed")]
    write_timeline(tmp_path / "a.html", cues, None, "", annotations=annotations, threshold=0.5)
    page.set_viewport_size({"width": width, "height": 700})
    page.goto((tmp_path / "a.html").as_uri())
    assert page.locator(".text:visible").all_inner_texts() == ["in", "out", "missed"]
    assert page.locator(".bar:visible").count() == 2
    bar, annotation = (button.bounding_box() for button in page.get_by_title("out, ").all())
    tick = page.locator("#axis span", has_text="0:30").bounding_box()["x"]
    assert (bar["x"], annotation["x"]) == pytest.approx((tick, tick), abs=1)
    track = page.locator(".track").nth(1).bounding_box()
    assert track["y"] <= bar["y"] + 1 < annotation["y"] < track["y"] + track["height"]
    page.locator("#minScore").press("Home")
    assert page.locator(".bar:visible").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") == width


def open_timeline(page, directory, cues, **options):
    write_timeline(directory / "a.html", cues, None, "A title", **options)
    page.goto((directory / "a.html").as_uri())


def read_event_list(page):
    return [line.split("\t") for line in page.inner_text("tbody").splitlines()]


def test_zoom_separates_the_events_of_twenty_hours(page, tmp_path):
    cues = [Cue(18.5 * i, 18.5 * i + 4, f"class {i % 3}", 0.9) for i in range(3878)]
    open_timeline(page, tmp_path, cues, duration=72_000)
    assert len(read_event_list(page)) == page.locator(".bar").count() == 3878
    bar = page.locator('[data-start="70300.0"]')
    assert bar.bounding_box()["width"] == 3
    page.locator("#zoom").press("End")
    page.locator("tbody tr").nth(3800).click()
    box, tick = bar.bounding_box(), page.locator("#axis span", has_text="19:31:40")
    assert box["width"] > 100
    assert 0 < box["x"] < page.viewport_size["width"]
    assert tick.bounding_box()["x"] == pytest.approx(box["x"], abs=2)
    assert page.locator(".text").first.bounding_box()["x"] > 0


def test_the_event_list_is_readable_without_javascript_and_in_print(browser, page, tmp_path):
    cues = [Cue(3700, 3710.26, "late", 0.9), Cue(5, 6, "weak", 0.2), Cue(1, 2, "early", 0.6)]
    options = {"annotations": [Cue(3, 4, "missed")], "threshold": 0.5}
    expected = [
        ["0:01.0", "0:02.0", "early", "0.60"],
        ["0:03.0", "0:04.0", "missed", "annotated"],
        ["1:01:40.0", "1:01:50.3", "late", "0.90"],
    ]
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        open_timeline(static_page := context.new_page(), tmp_path, cues, **options)
        assert static_page.locator("table").is_visible()
        assert read_event_list(static_page) == expected
        assert static_page.inner_text("caption") == "2 of 3 events score at least 0.50."

    open_timeline(page, tmp_path, cues * 50, **options)
    page.locator("#minScore").press("Home")
    page.emulate_media(media="print")
    assert len(read_event_list(page)) == 151
    assert page.inner_text("caption") == "150 of 150 events score at least 0.00."
    assert page.eval_on_selector("#events", "(list) => list.clientHeight >= list.scrollHeight")
    assert not page.locator("video").is_visible()


def test_tab_moves_in_time_order_across_lanes(page, tmp_path):
    cues = [Cue(50, 55, "a", 0.6), Cue(30, 35, "b", 0.9), Cue(10, 15, "a", 0.8)]
    cues.append(Cue(25, 26, "a", 0.1))
    annotations = [Cue(40, 45, "a"), Cue(20, 24, "c")]
    open_timeline(page, tmp_path, cues, annotations=annotations, threshold=0.5)
    page.focus("#minScore")
    starts = []
    for _ in range(5):
        page.keyboard.press("Tab")
        starts.append(page.evaluate("Number(document.activeElement.dataset.start)"))
    assert starts == [10, 20, 30, 40, 50]


def test_overlapping_annotations_are_all_visible(page, tmp_path):
    annotations = [Cue(*bounds, "a") for bounds in [(20, 30), (10, 50), (20, 30), (60, 70)]]
    open_timeline(page, tmp_path, [Cue(0, 80, "a"), Cue(0, 80, "b")], annotations=annotations)
    is_on_top = page.eval_on_selector_all(
        "button",
        """(buttons) => buttons.map((button) => {
          const { x, y, width, height } = button.getBoundingClientRect();
          return document.elementFromPoint(x + width / 2, y + height / 2) === button;
        })""",
    )
    assert is_on_top == [True] * 6


@pytest.mark.parametrize(
    ("duration", "wrong_seconds", "message"),
    [
        (10, 20, "lasts 0:20, but these results are for a video of 0:10"),
        (None, 2, "lasts 0:02, but the last segment ends at 0:09"),
    ],
)
def test_a_wrong_video_is_reported_and_can_be_replaced(
    page, tmp_path, duration, wrong_seconds, message
):
    open_timeline(page, tmp_path, [Cue(8, 9, "a")], duration=duration)

    def choose_video(name, seconds):
        assert page.locator(FILE_INPUT).is_visible()
        page.set_input_files(FILE_INPUT, write_video(tmp_path / name, generate_scene(seconds), 1))
        page.evaluate(
            """async () => {
              const video = document.querySelector("video");
              while (video.readyState < 2) await new Promise(requestAnimationFrame);
            }"""
        )
        return page.inner_text("#videoError")

    assert choose_video("wrong.mp4", wrong_seconds) == f"wrong.mp4 {message}. Choose another file."
    (tmp_path / "text.mp4").write_text("not a video")
    page.set_input_files(FILE_INPUT, tmp_path / "text.mp4")
    page.get_by_text("cannot play text.mp4").wait_for()
    assert choose_video("right.mp4", 10) == ""


def test_the_sliders_agree_with_the_bars_after_back(page, tmp_path):
    open_timeline(page, tmp_path, [Cue(0, 1, "a", 0.2), Cue(90, 99, "a", 0.8)], threshold=0.5)
    page.locator("#minScore").press("Home")
    page.locator("#zoom").press("End")
    page.goto("about:blank")
    page.go_back()
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
    min_score, log2_zoom = (float(page.input_value(name)) for name in ("#minScore", "#zoom"))
    assert page.locator(".bar:visible").count() == (min_score <= 0.2) + (min_score <= 0.8)
    assert page.inner_text("#zoomValue") == f"{2**log2_zoom:g}\N{MULTIPLICATION SIGN}"


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_text_contrast_meets_wcag_aa(page, tmp_path, color_scheme):
    page.emulate_media(color_scheme=color_scheme)
    cues = [Cue(0, 10, f"class {i}", 0.9) for i in range(60)]
    open_timeline(page, tmp_path, cues, annotations=[Cue(1, 2, "class 0")])
    page.locator(".bar").first.click()
    srgb = np.array(page.evaluate(READ_TEXT_COLORS)) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    darker, lighter = np.sort(linear @ [0.2126, 0.7152, 0.0722]).T
    assert len(np.unique(srgb, axis=0)) > 60
    assert ((lighter + 0.05) / (darker + 0.05)).min() >= 4.5


def test_markup_is_escaped_on_the_page(page, tmp_path):
    write_timeline(tmp_path / "a.html", CUES, None, f"</title>{MARKUP}\udcff")
    page.goto((tmp_path / "a.html").as_uri())
    assert page.locator(".text").all_inner_texts() == [cue.text for cue in CUES]
    assert page.title() == page.inner_text("h1") == f"</title>{MARKUP}\ufffd"
    assert page.locator("img, b").count() == 0


def test_chromium_reads_the_subtitles_back(page, tmp_path):
    edge_cases = [Cue(-1, 0, "two\n\nlines"), Cue(3599.9996, 360_000.25, "late")]
    write_webvtt(tmp_path / "a.vtt", CUES + edge_cases)
    actual = page.evaluate(
        """async (text) => {
          const track = document.createElement("track");
          document.createElement("video").appendChild(track);
          track.src = URL.createObjectURL(new Blob([text], { type: "text/vtt" }));
          track.track.mode = "hidden";
          await new Promise((loaded, failed) => { track.onload = loaded; track.onerror = failed; });
          return [...track.track.cues].map(
            (cue) => [cue.startTime, cue.endTime, cue.getCueAsHTML().textContent]);
        }""",
        (tmp_path / "a.vtt").read_text("utf-8"),
    )
    assert actual == [
        [0, 0.001, "two lines"],
        [0.4, 0.8, "A man waves."],
        [2.0, 2.6, MARKUP],
        [3600, 360_000.25, "late"],
    ]


def test_subtitles_are_in_order(tmp_path):
    write_webvtt(tmp_path / "a.vtt", [Cue(61.5, 62, "a < b"), Cue(0, 1, "first")])
    assert (tmp_path / "a.vtt").read_text() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nfirst\n\n"
        "00:01:01.500 --> 00:01:02.000\na &lt; b\n"
    )


def test_preview_is_downscaled_and_rotated_and_has_audio(tmp_path):
    frames = generate_scene(25, size=(721, 1281))
    source = write_video(tmp_path / "a.mov", frames, codec="png", rotation=-90, sound=1)
    assert write_preview(tmp_path / "b.mp4", source) == 1
    with av.open(tmp_path / "b.mp4") as preview:
        video_stream = preview.streams.video[0]
        assert (video_stream.width, video_stream.height, video_stream.frames) == (360, 640, 25)
        audio = np.concatenate([frame.to_ndarray()[0] for frame in preview.decode(audio=0)])
    assert len(audio) / 48_000 == pytest.approx(1, abs=0.1)
    assert audio.std() > 0.2


def test_a_damaged_video_leaves_no_page(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(InputError, match=r"a\.mp4: cannot be read as a video"):
        write_timeline(tmp_path / "a.html", CUES, tmp_path / "a.mp4", "")
    assert not (tmp_path / "a.html").exists()
