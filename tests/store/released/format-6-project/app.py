import os

import fairtrial.core.errors


def answer(question):
    if question == "4 + 4" and os.environ.get("OUTAGE"):
        raise fairtrial.core.errors.Unavailable("the provider is down")
    return str(sum(map(int, question.split("+"))))
