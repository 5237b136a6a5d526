"""Draw annotated videos of a street, as sample data for `make detector`."""

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, ROAD_TOP = 480, 270, 190
TYPICAL_SECONDS = {"bus": 6, "walker": 10, "balloon": 8}
COLORS = ("#c0392b", "#e6a817", "#2867b2", "#7d3c98", "#1e8a70")
VIDEO_NAMES = {"train.csv": ("monday", "tuesday", "wednesday"), "test.csv": ("thursday",)}


class Event(NamedTuple):
    """One object that crosses the frame, with times in seconds."""

    start: float
    end: float
    label: str
    color: str
    moves_left: bool


def generate_events(
    seconds: float, labels: Sequence[str], rng: np.random.Generator
) -> Iterator[Event]:
    """Yield events that cycle through `labels` in random order, with pauses between them."""
    end = 0.0
    while True:
        for label in rng.permutation(labels).tolist():
            start = round(end + rng.uniform(2, 8), 1)
            end = round(start + TYPICAL_SECONDS[label] * rng.uniform(0.7, 1.4), 1)
            if end > seconds - 1:
                return
            yield Event(start, end, label, rng.choice(COLORS), rng.random() < 0.5)


def render_frame(time: float, events: Sequence[Event], phase: float) -> np.ndarray:
    """Return the RGB frame at `time`. The clouds and the light change regardless of `events`."""
    canvas = ImageDraw.Draw(image := Image.new("RGB", (WIDTH, HEIGHT), "#a9d3ee"))
    for k in range(3):
        x, y = (phase + 190 * k + (3 + k) * time) % (WIDTH + 160) - 120, 12 + 17 * k
        canvas.ellipse((x, y, x + 110, y + 26), "#f4f8fb")
    for k, wall_color in enumerate(("#d9b48f", "#c98b7a", "#e3d3a8", "#a9b8a0")):
        x, top = 14 + 118 * k, 112 - 18 * (k % 2)
        canvas.rectangle((x, top, x + 96, ROAD_TOP), wall_color)
        canvas.polygon((x - 6, top, x + 48, top - 28, x + 102, top), "#6e4a3c")
        for left in x + 14, x + 60:
            canvas.rectangle((left, top + 14, left + 22, top + 38), "#47596b")
    canvas.rectangle((0, ROAD_TOP, WIDTH, HEIGHT), "#55585e")
    canvas.rectangle((0, ROAD_TOP, WIDTH, ROAD_TOP + 16), "#b5b1a8")
    for event in events:
        if 0 <= (progress := (time - event.start) / (event.end - event.start)) <= 1:
            _draw_object(
                canvas, event, WIDTH * (1 - progress if event.moves_left else progress), time
            )
    return np.asarray(image.point(lambda v: v * (0.92 + 0.08 * math.sin(phase + time / 9))))


def _draw_object(canvas: ImageDraw.ImageDraw, event: Event, x: float, time: float) -> None:
    if event.label == "bus":
        canvas.rounded_rectangle((x - 95, 165, x + 95, 243), 10, event.color)
        for left in x + np.arange(-85, 85, 35):
            canvas.rectangle((left, 176, left + 28, 202), "#d8ecf7")
        for left in x - 72, x + 44:
            canvas.ellipse((left, 229, left + 28, 257), "#aaa", "#1c1c1c", 8)
    elif event.label == "walker":
        for side in np.array([-16, 16]) * math.sin(6 * time):
            canvas.line((x, 166, x + side, 202), "#26303a", 8)
            canvas.line((x, 136, x - side, 164), event.color, 6)
        canvas.rounded_rectangle((x - 9, 130, x + 9, 170), 6, event.color)
        canvas.ellipse((x - 9, 111, x + 9, 130), "#e8b892")
    else:
        y = 45 + 8 * math.sin(time)
        canvas.polygon((x - 22, y + 20, x, y + 50, x + 22, y + 20), outline="#4a3626")
        canvas.ellipse((x - 30, y - 32, x + 30, y + 32), event.color)
        canvas.ellipse((x - 11, y - 32, x + 11, y + 32), "#fbf3df")
        canvas.rectangle((x - 8, y + 46, x + 8, y + 58), "#7a5230")


def write_video(
    path: Path,
    seed: int,
    fps: int = 25,
    seconds: float = 80,
    labels: Sequence[str] = (*TYPICAL_SECONDS,),
) -> list[str]:
    """Write one video, and return its lines of the annotation table."""
    rng = np.random.default_rng(seed)
    phase, events = rng.uniform(0, WIDTH), list(generate_events(seconds, labels, rng))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", fps, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT
        )
        for index in range(round(seconds * fps)):
            frame = av.VideoFrame.from_ndarray(render_frame(index / fps, events, phase))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return [f"{path.name},{event.start},{event.end},{event.label}" for event in events]


def main() -> None:
    """Write the videos and their annotation tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="a new directory for four videos and two tables"
    )
    directory = parser.parse_args().directory
    if directory.exists():
        parser.error(f"{directory}: already exists; give a new directory")
    directory.mkdir(parents=True)
    seeds = iter(range(sum(map(len, VIDEO_NAMES.values()))))
    for table, names in VIDEO_NAMES.items():
        rows = [
            row for name in names for row in write_video(directory / f"{name}.mp4", next(seeds))
        ]
        (directory / table).write_text("\n".join(["video,start,end,label", *rows, ""]))


if __name__ == "__main__":
    main()
