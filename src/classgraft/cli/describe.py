"""The command that asks a language model for descriptions."""

from pathlib import Path

import click

from classgraft.cli import options, printing


@click.command()
@click.argument("table", type=Path)
@click.option(
    "--endpoint", required=True, metavar="URL", help="An OpenAI-compatible API, ending in /v1."
)
@click.option("--model", required=True, metavar="NAME", help="The language model to ask.")
@click.option("--prompt", metavar="TEXT", help="Your own question, with {name} in it.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each answer.",
)
@click.option(
    "--key-variable", metavar="NAME", help="The variable with the key.  [default: OPENAI_API_KEY]"
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=Path,
    metavar="TABLE",
    help="The table to write or resume.",
)
@options.as_json
def describe(
    table: Path,
    endpoint: str,
    model: str,
    prompt: str | None,
    timeout: float,
    key_variable: str | None,
    output: Path,
) -> None:
    """Fill a class table's empty descriptions from a language model.

    Only the names of those classes are sent. Your own descriptions stay, and the new ones are
    marked as model-written. Run it again to resume.

    \b
    Example:
      classgraft describe classes.csv --endpoint http://localhost:8000/v1 --model NAME -o out.csv
    """
    from classgraft.describe import PROMPT, fill_descriptions
    from classgraft.endpoint import Endpoint

    asked = Endpoint(endpoint, model, timeout=timeout, key_variable=key_variable)
    result = fill_descriptions(table, output, asked, prompt or PROMPT)
    if printing.wants_json():
        printing.print_json({"output": str(output), "written": result.written, "kept": result.kept})
        return
    if result.written:
        printing.table(["class", "model-written description"], result.written.items())
    printing.say(f"Saved {output}: {len(result.written)} written by {model}, {result.kept} kept.")
