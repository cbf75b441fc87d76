"""The command line. Modules here import the library inside their commands, so --help is quick."""

import warnings
from functools import lru_cache
from typing import Any

import click

from classgraft import progress
from classgraft.cli import (
    asking,
    cache,
    changing,
    describe,
    editing,
    embed,
    evaluating,
    options,
    printing,
    protocol,
    studio,
)
from classgraft.errors import ClassgraftError, ClassgraftWarning


class Commands(click.Group):
    """Shows mistakes and notices as plain lines on standard error."""

    def main(self, *args: Any, **settings: Any) -> Any:
        printing.prepare_streams()
        return super().main(*args, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), progress.shown_by(printing.progress_bar):
            # Other libraries' warnings are addressed to programmers.
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", ClassgraftWarning)
            once = lru_cache(None)(printing.note)  # A report reads its examples a second time.
            warnings.showwarning = lambda message, *_, **__: once(f"Note: {message}")
            try:
                return super().invoke(ctx)
            except ClassgraftError as error:
                raise click.ClickException(printing.plain(str(error))) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        changing.add,
        asking.explain,
        asking.predict,
        changing.refine,
        evaluating.evaluate,
        asking.search,
        studio.studio,
        changing.balance,
        editing.rename,
        editing.remove,
        editing.merge,
        editing.split,
        asking.classes,
        describe.describe,
        changing.train,
        changing.export,
        embed.embed,
        cache.cache,
        protocol.protocol,
    ],
)
@click.version_option(package_name="classgraft")
@options.as_json
@options.no_cache
def main() -> None:
    """Add classes to a trained classifier from words alone, and improve them with examples.

    \b
    Examples:
      classgraft add timm/resnet50.a1_in1k --class pagoda --class dahlia -o my-model
      classgraft explain my-model pagoda
      classgraft refine my-model examples/ -o my-model
      classgraft predict my-model photo.jpg
    """
