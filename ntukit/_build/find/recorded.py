"""Recordings that ntukit does not read, and how to get frames from each."""

from __future__ import annotations

import os
import shlex

_FFMPEG = "`ffmpeg -i {file} -map 0:v:%d -vsync 0 -pix_fmt gray16be FOLDER/%%06d.png`"
_KINDS = {
    ".avi .mp4 .mov .nut .webm": (
        "a video file",
        f"If it holds lossless 16-bit depth, and not a picture of it, run {_FFMPEG % 0}",
    ),
    ".mkv": (
        "a video file",
        f"For an Azure Kinect's, run {_FFMPEG % 1}. If depth is its only track, use 0:v:0",
    ),
    ".bag": (
        "a RealSense or ROS recording",
        "Save its depth frames as 16-bit PNGs, with pyrealsense2 or with rosbags",
    ),
    ".db3 .mcap": ("a ROS 2 recording", "Save its depth topic as 16-bit PNGs, with rosbags"),
    ".oni": ("an OpenNI recording", "Save its depth frames as 16-bit PNGs, with OpenNI 2"),
    ".svo .svo2": ("a ZED recording", "Save 16-bit depth PNGs with the ZED SDK's svo_export"),
    ".xef": ("a Kinect Studio recording", "Play it, and save its depth with the Kinect SDK"),
    ".r3d": ("a Record3D recording", "Export it from that app as PLY files"),
}


def how_to_get_frames(name: str) -> str | None:
    ending = os.path.splitext(name)[1].lower()
    for endings, (what, way) in _KINDS.items():
        if ending in endings.split():
            way = way.format(file=shlex.quote(os.path.basename(name)))
            return f"this is {what}, which is not read. {way}. Then name that folder in a table."
    return None
