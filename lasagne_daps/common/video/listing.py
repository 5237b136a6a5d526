"""Find the video files in a directory."""

import os
from pathlib import Path

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike

# Used only to select files from a directory. FFmpeg detects the format from the contents.
VIDEO_SUFFIXES = frozenset(
    ".264 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .h264 .hevc .m2t .m2ts .m2v .m4v .mjpeg "  # noqa: SIM905
    ".mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .ts .vob .webm .wmv "
    ".y4m".split()
)


def find_videos(videos: PathLike) -> dict[str, Path]:
    """Return each video's path by its stem. `videos` is a file, or a directory tree to search."""
    root = Path(videos).absolute()
    if root.is_file():
        return {root.stem: root}
    if not root.is_dir():
        raise InputError(f"{videos}: no such file or directory; check the path of the videos")
    paths: dict[str, Path] = {}
    for directory, subdirectories, files in os.walk(root, onerror=_raise_listing_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for file in sorted(Path(directory, name) for name in files if not name.startswith(".")):
            if file.suffix.lower() in VIDEO_SUFFIXES and paths.setdefault(file.stem, file) != file:
                raise InputError(f"{file}: has the same name as {paths[file.stem]}; rename one")
    if not paths:
        raise InputError(f"{videos}: holds no .mp4, .mkv, .avi or other video; check the path")
    return dict(sorted(paths.items()))


def _raise_listing_error(error: OSError) -> None:
    raise InputError(
        f"{error.filename}: cannot be listed ({error.strerror}); check its permissions"
    )
