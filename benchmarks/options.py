"""An option that picks some of a list of names."""

import argparse
from collections.abc import Collection


def add_selection(parser: argparse.ArgumentParser, flag: str, names: Collection[str]) -> None:
    def select(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := set(chosen).difference(names):
            raise argparse.ArgumentTypeError(f"no {min(unknown)!r} among {', '.join(names)}")
        return [name for name in names if name in chosen]

    hint = f"some of these, with commas; default: all. {', '.join(names)}"
    parser.add_argument(flag, type=select, default=list(names), metavar="NAMES", help=hint)
