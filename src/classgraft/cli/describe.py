"""The command that asks a language model for descriptions or example texts."""

from pathlib import Path

import click

from classgraft.cli import options, printing


@click.command()
@click.argument("table", type=Path)
@click.option(
    "--endpoint", required=True, metavar="URL", help="An OpenAI-compatible API, ending in /v1."
)
@click.option("--model", required=True, metavar="NAME", help="The language model to ask.")
@click.option(
    "--examples",
    type=click.IntRange(1),
    metavar="N",
    help="Write N example texts for each class, for refine, in place of descriptions.",
)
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
@options.encoding
@options.as_json
def describe(
    table: Path,
    endpoint: str,
    model: str,
    examples: int | None,
    prompt: str | None,
    timeout: float,
    key_variable: str | None,
    output: Path,
) -> None:
    """Have a language model fill a class table's empty descriptions, or write example texts.

    Class names are sent, and with --examples their descriptions too. Your own text stays, and
    new text is marked as model-written. Run it again to resume.

    \b
    Examples:
      classgraft describe classes.csv --endpoint http://localhost:8000/v1 --model NAME -o out.csv
      classgraft describe intents.csv --examples 8 --endpoint URL --model NAME -o examples.csv
    """
    from classgraft.describe.endpoint import Endpoint
    from classgraft.describe.filling import (
        EXAMPLES_PROMPT,
        PROMPT,
        fill_descriptions,
        write_examples,
    )

    asked = Endpoint(endpoint, model, timeout=timeout, key_variable=key_variable)
    if examples:
        result = write_examples(table, output, asked, examples, prompt or EXAMPLES_PROMPT)
    else:
        result = fill_descriptions(table, output, asked, prompt or PROMPT)
    rows = [(name, text) for name, texts in result.written.items() for text in texts]
    if printing.wants_json():
        written = result.written if examples else dict(rows)
        printing.print_json({"output": str(output), "written": written, "kept": result.kept})
        return
    if rows:
        printing.table(["class", f"model-written {'example' if examples else 'description'}"], rows)
    printing.say(f"Saved {output}: {len(rows)} written by {model}, {result.kept} kept.")
