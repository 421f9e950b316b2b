#!/usr/bin/env python3
"""Train an example model with LightningCLI. `configs/` has the settings.

python scripts/train.py fit --config configs/msr-xsub.yaml --data.path msr.zarr
python scripts/train.py test --ckpt_path lightning_logs/version_0/checkpoints/NAME.ckpt
"""

from __future__ import annotations

import codecs
import functools
import json
import locale
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import jsonargparse
import torch
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback

from ntukit import DataWaitMonitor, NTUDataModule, NtukitError
from ntukit._core.urls import hide_secrets, without_secrets
from ntukit._lightning.eval_config import without_augmentation
from ntukit._tools.demo.model import ExampleClassifier

CLIP_OPTIONS = ("config", "eval_config")


def merged(earlier: Any, later: Any) -> Any:
    """A dict changes only the fields that it names, at any depth."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return {**earlier, **{key: merged(earlier.get(key), value) for key, value in later.items()}}


def all_merged(layers: list[Any]) -> dict[str, Any]:
    return functools.reduce(merged, layers, {})


def nested(value: Any, key: str = "") -> Any:
    """Settings with a dict in place of each dotted key, preset's name and file of data settings."""
    if isinstance(value, str) and key in CLIP_OPTIONS:
        return {"preset": value}
    if isinstance(value, str) and key == "data":
        value = read_yaml(value)
    if not isinstance(value, dict):
        return value
    result: dict[str, Any] = {}
    for dotted, item in value.items():
        first, _, rest = str(dotted).partition(".")
        result = merged(result, {first: nested({rest: item} if rest else item, first)})
    return result


def read_yaml(file_or_text: str) -> Any:
    is_file = os.path.isfile(file_or_text)
    text = Path(file_or_text).read_text("utf-8") if is_file else file_or_text
    return jsonargparse.get_loader("yaml")(text)


def take_apart(words: list[str]) -> tuple[list[Any], list[Any], list[str]]:
    """Each file's and flag's settings in order, those of the clips' flags, and all other words."""
    settings, of_clip_flags, others = [], [], []
    remaining = iter(words)
    for word in remaining:
        flag, has_value, value = word.partition("=")
        is_for_clips = flag.split(".")[:2] in [["--data", option] for option in CLIP_OPTIONS]
        if not is_for_clips and flag not in ("-c", "--config", "--data", "--ckpt_path"):
            others.append(word)
            continue
        value = value if has_value else next(remaining, "")
        if is_for_clips:
            settings.append(nested({flag[2:]: read_yaml(value)}))
            of_clip_flags.append(settings[-1])
        else:
            is_file = flag in ("-c", "--config")
            settings.append(nested(read_yaml(value) if is_file else {flag[2:]: value}))
            others += [flag, value]
    return [each for each in settings if isinstance(each, dict)], of_clip_flags, others


def saved_data_settings(checkpoint: str | None) -> dict[str, Any]:
    if not checkpoint or not os.path.isfile(checkpoint):
        return {}
    saved = torch.load(checkpoint, "cpu", weights_only=True).get("datamodule_hyper_parameters", {})
    if saved.get("eval_config"):
        saved["eval_config"] = without_augmentation(saved["eval_config"])
    return {key: value for key, value in saved.items() if value is not None and key[0] != "_"}


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        super().error(hide_secrets(message))


class SaveConfigWithoutSecrets(SaveConfigCallback):
    def __init__(self, parser: Any, config: Any, **options: Any) -> None:
        config = config.clone()
        config["data.storage_options"] = None
        for key, value in list(config.items()):
            config[key] = without_secrets(value)
        super().__init__(parser, config, **options)


class ExampleCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.link_arguments("data.num_classes", "model.num_classes", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """LightningCLI lets a later file or flag replace a whole config, so merge those here.

        A checkpoint's settings are the defaults, and its clips also overrule the files.
        """
        command, *words = (sys.argv[1:] if args is None else args) or ["--help"]
        if command not in (*self.subcommands(), "-h", "--help"):
            parser.error(f"Begin with one of the commands {', '.join(self.subcommands())}.")
        layers, of_clip_flags, others = take_apart(words)
        self.saved = saved_data_settings(all_merged(layers).get("ckpt_path"))
        defaults = {key: value for key, value in self.saved.items() if key not in CLIP_OPTIONS}
        if self.saved:
            layers += [{"data": self.saved}, *of_clip_flags]
        data = all_merged(layers).get("data") or {}
        clips = {option: data[option] for option in CLIP_OPTIONS if option in data}
        first, last = (f"--config={json.dumps({'data': each})}" for each in (defaults, clips))
        shows = [word for word in others if word.startswith("--print_config")]
        others = [word for word in others if word not in shows]
        self.config = parser.parse_args([command, first, *others, last, *shows])

    def after_instantiate_classes(self) -> None:
        protocol = self.datamodule.hparams["protocol"]
        if isinstance(protocol, str) and self.saved.get("protocol", protocol) != protocol:
            raise NtukitError(
                f"The checkpoint was trained under another protocol than {protocol}, so it may "
                "have learnt this one's test videos. Leave the protocol out."
            )

    def before_fit(self) -> None:
        if not self.datamodule.val_videos:
            self.trainer.limit_val_batches = 0


def main(args: list[str] | None = None, data: type[NTUDataModule] = NTUDataModule) -> ExampleCLI:
    return ExampleCLI(
        ExampleClassifier,
        data,
        save_config_callback=SaveConfigWithoutSecrets,
        seed_everything_default=0,
        trainer_defaults={"callbacks": [DataWaitMonitor()]},
        parser_class=Parser,
        parser_kwargs={command: {"allow_abbrev": False} for command in ExampleCLI.subcommands()},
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
