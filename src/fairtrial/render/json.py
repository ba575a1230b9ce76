"""A result as the JSON that `--json` prints."""

import json

from fairtrial.core.frozen import Frozen


def json_text(result: Frozen) -> str:
    return json.dumps(result.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"
