"""`ntukit preprocess`."""

from __future__ import annotations

import argparse

from ntukit._build.preprocess import PartlyBuiltError, preprocess
from ntukit._core.errors import note
from ntukit._core.text import count_text


def run(args: argparse.Namespace) -> int:
    flags = {flag: value for flag, value in vars(args).items() if flag != "command"}
    try:
        preprocess(**flags)
    except PartlyBuiltError as error:
        for message in error.messages:
            note(f"error: {message}")
        note(f"{count_text(len(error.messages), 'input')} failed. Correct them and run this again.")
        return 1
    return 0
