"""Options that several commands share. A command reads them through the functions here."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from classgraft.readers.decoding import file_encoding

if TYPE_CHECKING:
    from classgraft import Classifier

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


def _shared(*names: str, **settings: Any) -> Decorator:
    """An option whose value goes to `setting`, and not to the command's arguments."""

    def keep(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value is not None and value is not False:
            ctx.meta[f"classgraft.{parameter.name}"] = value

    return click.option(*names, expose_value=False, callback=keep, **settings)


def _read_as(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is not None:
        ctx.with_resource(file_encoding(name))


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def setting(name: str, default: Any = None) -> Any:
    return click.get_current_context().meta.get(f"classgraft.{name}", default)


as_json = _shared("--json", is_flag=True, help="Print JSON alone.")
no_cache = _shared("--no-cache", is_flag=True, help="Neither read nor write the cache.")
encoding = click.option(
    "--encoding",
    metavar="NAME",
    expose_value=False,
    callback=_read_as,
    help="The encoding of tables and text files that are not Unicode, such as cp1252.",
)
#: For every command that may run a backbone or an encoder. Read them with `running_settings`.
running = together(
    _shared(
        "--encoder", metavar="MODEL", help="The CLIP, SigLIP or sentence model for class text."
    ),
    _shared("--device", metavar="NAME", help="cpu, cuda or mps. The default is the best at hand."),
    _shared("--precision", metavar="NAME", help="auto, the default, or exact for plain float32."),
    encoding,
    no_cache,
    as_json,
)
#: For every command that takes a MODEL. Open it with `load`.
opening = together(
    _shared("--names", metavar="FILE", help="Class names in row order, for a model that has none."),
    _shared("--arch", metavar="NAME", help="The timm or torchvision architecture of a checkpoint."),
    _shared("--image-size", "--size", type=click.IntRange(1), help="Its input size in pixels."),
    _shared(
        "--crop", type=float, help="The share of the resized image that its centre crop keeps."
    ),
    _shared("--mean", metavar="R,G,B", help="What is subtracted from its pixels."),
    _shared("--std", metavar="R,G,B", help="What its pixels are then divided by."),
    _shared("--pixel-range", metavar="LOW,HIGH", help="Their range before that, such as 0,255."),
    _shared("--multi-label", is_flag=True, help="Its classes each have a sigmoid of their own."),
    running,
)
output = click.option(
    "-o",
    "--output",
    required=True,
    type=Path,
    metavar="OUT",
    help="The folder to write, or a file for a model that came as one.",
)
new_class = click.option(
    "--class", "inline", multiple=True, metavar="NAME[=DESCRIPTION]", help="A new class."
)
class_table = click.option("--classes", "table", type=Path, metavar="TABLE", help="A class table.")
method = click.option(
    "--method",
    type=click.Choice(["auto", "paper"]),
    default="auto",
    help="auto, the default, or the paper's method as published.",
)
html = click.option("--html", type=Path, metavar="FILE", help="Also write a self-contained report.")


def running_settings() -> dict[str, Any]:
    return {
        "encoder": setting("encoder"),
        "device": setting("device"),
        "precision": setting("precision", "auto"),
        "cache": not setting("no_cache"),
    }


def opening_settings() -> dict[str, Any]:
    names = setting("names")
    return {
        **{
            name: setting(name)
            for name in ("arch", "image_size", "crop", "mean", "std", "pixel_range")
        },
        "classes": Path(names) if names else None,
        "multi_label": setting("multi_label", False),
        **running_settings(),
    }


def load(source: str) -> "Classifier":
    import classgraft

    return classgraft.load(source, **opening_settings())


def load_classifier(source: str) -> "Classifier":
    from classgraft import Detector, ModelError

    if isinstance(model := load(source), Detector):
        raise ModelError(f"{source} is a detector, and this command is for classifiers.")
    return model


def pairs(values: tuple[str, ...], classes: Sequence[str] = ()) -> list[tuple[str, str | None]]:
    """Split each NAME[=VALUE]. A name may begin with `=`, or hold one if it is among `classes`."""
    ends = [max((len(c) for c in classes if v.startswith(f"{c}=")), default=1) for v in values]
    split = [(v[:end], *v[end:].partition("=")) for v, end in zip(values, ends, strict=True)]
    return [((first + rest).strip(), tail.strip() or None) for first, rest, _, tail in split]
