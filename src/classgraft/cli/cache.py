"""The command that shows and clears the cache."""

import click

from classgraft.cli import options, printing


@click.command()
@click.argument("action", type=click.Choice(["info", "clear"]), default="info")
@options.as_json
def cache(action: str) -> None:
    """Show what the cache holds, or clear it.

    CLASSGRAFT_CACHE moves the cache, and CLASSGRAFT_CACHE_GB bounds each of its two parts.

    \b
    Examples:
      classgraft cache
      classgraft cache clear
    """
    from dataclasses import asdict

    from classgraft import cache as store

    if action == "clear":
        store.clear()
    held = store.summary()
    if printing.wants_json():
        printing.print_json(asdict(held) | {"folder": str(held.folder)})
    elif action == "clear":
        printing.say(f"Cleared the cache in {held.folder}.")
    else:
        parts = [
            ("features", held.vectors, held.vectors_size),
            ("converted backbones", held.graphs, held.graphs_size),
        ]
        rows = (
            [name, f"{count:,}", f"{size / 1e6:,.1f}", f"{held.limit / 1e6:,.0f}"]
            for name, count, size in parts
        )
        printing.say(f"{held.folder}\n")
        printing.table(["holds", "entries", "MB", "limit in MB"], rows, numbers=3)
