"""The commands that say what is installed."""

__lazy_modules__ = ["martdsl.backend"]

import shutil
from filecmp import cmp
from pathlib import Path

import click

import martdsl
from martdsl.backend import backend_names, load_backend
from martdsl.cli.common import PATH, bundled, example
from martdsl.errors import MartError


@click.command()
@click.argument("name", required=False)
@click.option("--copy", type=PATH, metavar="FOLDER", help="Copy the example there, with its data.")
def examples(name: str | None, copy: Path | None) -> None:
    """List the bundled problems, or print one."""
    if name is None:
        if copy:
            raise MartError("--copy needs the name of an example")
        for stem, path in bundled().items():
            print(f"{stem:23} {path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
        return
    path = example(name.removesuffix(".mart"), f"there is no example named {name}")
    if copy:
        _copy([path, *martdsl.load(path).source.data_files().values()], copy)
    else:
        print(path.read_text(encoding="utf-8"), end="")


def _copy(originals: list[Path], folder: Path) -> None:
    for original in originals:
        if (taken := folder / original.name).exists() and not cmp(original, taken, shallow=False):
            raise MartError(f"{taken} exists, and will not be overwritten", remedy="choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for original in originals:
        print(shutil.copyfile(original, folder / original.name))


@click.command()
def backends() -> None:
    """List the backends, with their versions and devices."""
    for name in backend_names():
        try:
            backend = load_backend(name)
            print(f"{name:8} {backend.version():14} {', '.join(backend.devices())}")
        except MartError as error:
            print(f"{name:8} {error.message}: {error.remedy}")
