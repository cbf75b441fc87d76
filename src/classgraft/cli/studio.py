"""The studio command."""

from contextlib import suppress
from pathlib import Path

import click

from classgraft.cli import options, printing
from classgraft.errors import InputError, require


@click.command()
@click.argument("model")
@click.argument("folder", type=Path)
@click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="8765 if it is free.")
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="OUT",
    help="Where Save writes. The default is MODEL if classgraft saved it, or else a new folder.",
)
@click.option("--open", "launch", is_flag=True, help="Open the page in your browser.")
@options.opening
def studio(model: str, folder: Path, port: int | None, output: Path | None, launch: bool) -> None:
    """Add classes and mark their matches on a local page.

    FOLDER holds unlabelled images or texts, or is a table of them. Every change is kept as you
    make it, and the same command takes the work up again. No model is written until you save.

    \b
    Examples:
      classgraft studio timm/resnet50.a1_in1k photos/ -o my-model
      classgraft studio intents tickets.csv --port 9000
    """
    for module in ("starlette", "uvicorn"):
        require(module, "studio")
    from classgraft.studio import server
    from classgraft.studio.actions import Studio
    from classgraft.studio.collection import Collection
    from classgraft.studio.session import resumed

    folder = folder.expanduser()
    if not folder.exists():
        raise InputError(f"There is no folder {str(folder)!r}. Check the path.")
    with (
        server.listen(port) as listener,
        resumed(model, folder, output, options.load_classifier) as session,
    ):
        classifier, changes = session.work
        collection = Collection.read(classifier, folder)
        address = server.address(listener)
        if changes:
            printing.say(f"Unsaved changes brought back: {len(changes):,}.")
        for other in session.waiting:
            printing.say(
                f"Unsaved changes that wait with {other.model} and {other.folder}: "
                f"{other.changes:,}. The page can bring them in."
            )
        printing.say(f"Save writes to {session.destination}.")
        printing.say(f"The studio is at {address} (Ctrl+C stops it).", bold=True)
        if printing.wants_json():
            printing.print_json({"url": address, "output": str(session.destination)})
        if launch:
            click.launch(address)

        collection.start(collection.gallery.embedding(collection.items))
        with suppress(KeyboardInterrupt):
            server.server(Studio(session, collection), listener).run([listener])
        if session.work.changes:
            printing.say("Your unsaved changes are kept. The same command brings them back.")
        collection.stop()
