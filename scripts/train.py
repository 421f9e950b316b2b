#!/usr/bin/env python3
"""Train an example model with LightningCLI. `configs/` has the settings.

    python scripts/train.py fit --config configs/msr-xsub.yaml --data.path msr.zarr
    python scripts/train.py test --config configs/msr-xsub.yaml --data.path msr.zarr \\
        --ckpt_path lightning_logs/version_0/checkpoints/NAME.ckpt
"""

from __future__ import annotations

import codecs
import locale
import os
import subprocess
import sys

from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from ntukit import DataWaitMonitor, NTUDataModule, NtukitError
from ntukit._tools.demo.model import ExampleClassifier


class ExampleCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.link_arguments("data.num_classes", "model.num_classes", apply_on="instantiate")

    def before_fit(self) -> None:
        if not self.datamodule.val_videos:
            self.trainer.limit_val_batches = 0


def main(args: list[str] | None = None, data: type[NTUDataModule] = NTUDataModule) -> ExampleCLI:
    return ExampleCLI(
        ExampleClassifier,
        data,
        seed_everything_default=0,
        trainer_defaults={"callbacks": [DataWaitMonitor()]},
        args=args,
    )


if __name__ == "__main__":
    if codecs.lookup(locale.getpreferredencoding(False)).name != "utf-8":
        # YAML is UTF-8, but LightningCLI reads and writes it in the locale's encoding.
        sys.exit(
            subprocess.call([sys.executable, *sys.argv], env={**os.environ, "PYTHONUTF8": "1"})
        )
    try:
        main()
    except NtukitError as error:
        sys.exit(f"error: {error}")
    except UnicodeDecodeError as error:
        sys.exit(f"error: a --config file is not in UTF-8 ({error}). Save it as UTF-8.")
