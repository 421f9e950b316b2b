"""Files that ntukit does not read, and what to give instead of each."""

from __future__ import annotations

import os
import re
import shlex

_UNPACK = "this archive is not read in place. Unpack it with `%s`, and give the result."
_JOIN = "this archive is not read in place. Join its pieces with `%s`, and give the result."
_RECORDING = "this is %s, which is not read. %s. Then name that folder in a table."
_FFMPEG = "`ffmpeg -i {file} -map 0:v:%d -vsync 0 -pix_fmt gray16be FOLDER/%%06d.png`"
_AS_PNGS = "Save its depth frames as 16-bit PNGs, with %s"

# Each result keeps the archive's name, by which a store knows that a missing setup has come.
_ARCHIVES = {
    r"\.z\d\d+": _JOIN % "zip -s 0 {stem}.zip --out {stem}.joined.zip",
    r"\.zip\.\d{3}": _JOIN % "cat {stem}.zip.[0-9]* > {stem}.joined.zip",
    r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)": _UNPACK
    % "mkdir {stem} && tar -xf {file} -C {stem}",
    r"\.(tar\.gz|tgz)\.(\d+|[a-z]{2})": _UNPACK
    % "mkdir {stem} && cat {pieces}.* | tar -xz -C {stem}",
    r"\.rar": _UNPACK % "unrar x {file} {stem}/",
    r"\.7z": _UNPACK % "7z x {file} -o{stem}",
    r"\.7z\.\d{3}": _UNPACK % "7z x {pieces}.001 -o{stem}",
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


def _advice_among(table: dict[str, str], path: str) -> str | None:
    name = os.path.basename(path)
    for ending, advice in table.items():
        if match := re.fullmatch(f"(.*?){ending}", name, re.IGNORECASE):
            words = {"stem": match[1], "file": name, "pieces": os.path.splitext(name)[0]}
            return f"{path}: " + advice.format(**{k: shlex.quote(v) for k, v in words.items()})
    return None


def how_to_unpack(path: str) -> str | None:
    """A sentence that names the file, if it is an archive of a kind that is not read."""
    advice = _advice_among(_ARCHIVES, path)
    is_in_zip = advice and not os.path.exists(path)
    return f"{advice} It lies in a zip, so unzip that first." if is_in_zip else advice


def what_to_give_for(path: str) -> str | None:
    """The same for any file that is known, and is not read."""
    return how_to_unpack(path) or _advice_among(_OTHER_FILES, path)
