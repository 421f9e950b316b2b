"""Files that ntukit does not read, and what to give instead of each."""

from __future__ import annotations

import os
import re
import shlex

_RECORDING = "this is %s, which is not read. %s. Then name that folder in a table."
_FFMPEG = "`ffmpeg -i {file} -map 0:v:%d -vsync 0 -pix_fmt gray16be FOLDER/%%06d.png`"
_AS_PNGS = "Save its depth frames as 16-bit PNGs, with %s"

# Each result keeps the archive's name, by which a store knows that a missing setup has come.
_UNPACKING = {
    r"\.z\d\d+": "zip -s 0 {stem}.zip --out {stem}.joined.zip",
    r"\.zip\.\d{3}": "cat {stem}.zip.[0-9]* > {stem}.joined.zip",
    r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)": "mkdir {stem} && tar -xf {file} -C {stem}",
    r"\.(tar\.gz|tgz)\.(\d+|[a-z]{2})": "mkdir {stem} && cat {pieces}.* | tar -xz -C {stem}",
    r"\.rar": "unrar x {file} {stem}/",
    r"\.7z": "7z x {file} -o{stem}",
    r"\.7z\.\d{3}": "7z x {pieces}.001 -o{stem}",
}
_RECORDINGS = {
    r"\.(avi|mp4|mov|nut|webm)": (
        "a video file",
        f"If it holds lossless 16-bit depth, and not a picture of it, run {_FFMPEG % 0}",
    ),
    r"\.mkv": (
        "a video file",
        f"For an Azure Kinect's, run {_FFMPEG % 1}. If depth is its only track, use 0:v:0",
    ),
    r"\.bag": ("a RealSense or ROS recording", _AS_PNGS % "pyrealsense2 or with rosbags"),
    r"\.(db3|mcap)": ("a ROS 2 recording", _AS_PNGS % "rosbags"),
    r"\.oni": ("an OpenNI recording", _AS_PNGS % "OpenNI 2"),
    r"\.svo2?": ("a ZED recording", _AS_PNGS % "the ZED SDK's svo_export"),
    r"\.xef": ("a Kinect Studio recording", _AS_PNGS % "the Kinect SDK"),
    r"\.r3d": ("a Record3D recording", "Export it from that app as PLY files"),
}
_OTHER_FILES = {
    r"_(rgb|ir)\.(avi|mp4)": "this is one of NTU's RGB or infrared videos, and holds no depth.",
    r"\.skeleton": "this is a skeleton, and holds no depth. Give it after --skeletons.",
    r"(skeleton|3danno|hrnet|_joint|ntu\d+_c[sv]).*\.(npy|npz|pkl|mat|h5|json)": (
        "this looks like converted skeletons, which hold no depth, and lack the joints' pixels. "
        "After --skeletons, give NTU's own .skeleton files."
    ),
    **{ending: _RECORDING % words for ending, words in _RECORDINGS.items()},
}


def _look_up(path: str, table: dict[str, str]) -> str | None:
    """The text for a file's ending, with the file's names quoted for a shell."""
    name = os.path.basename(path)
    for ending, text in table.items():
        if match := re.fullmatch(f"(.*?){ending}", name, re.IGNORECASE):
            words = {"stem": match[1], "file": name, "pieces": os.path.splitext(name)[0]}
            return text.format(**{key: shlex.quote(word) for key, word in words.items()})
    return None


def how_to_unpack(path: str) -> str | None:
    """A sentence that names the file, if it is an archive of a kind that is not read."""
    if (command := _look_up(path, _UNPACKING)) is None:
        return None
    in_zip = "" if os.path.exists(path) else " It lies in a zip, so unzip that first."
    return (
        f"{path}: this archive is not read in place. Run `{command}`, and give the result.{in_zip}"
    )


def what_to_give_for(path: str) -> str | None:
    """The same for any file that is known, and is not read."""
    advice = _look_up(path, _OTHER_FILES)
    return how_to_unpack(path) or (advice and f"{path}: {advice}")
