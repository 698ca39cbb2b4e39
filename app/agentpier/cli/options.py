"""The options that several commands share. It imports little, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

from typer import Option

KEY_VARIABLE = "AGENTPIER_KEY"
URL_VARIABLE = "AGENTPIER_URL"

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ServerUrl = Annotated[
    str | None,
    Option(
        "--url",
        metavar="ADDRESS",
        help=f"The running server. [default: {URL_VARIABLE}, else from AP_HOST and AP_PORT]",
    ),
]
ServerKey = Annotated[
    str | None,
    Option(
        "--key", metavar="KEY", help=f"Your key for it. [default: {KEY_VARIABLE}, else AP_API_KEY]"
    ),
]
ConfigFile = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE", help="The YAML file. [default: agentpier.yaml]"),
]
