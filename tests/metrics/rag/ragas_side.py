"""Runs where ragas is installed: scores scenarios with its own metrics and a scripted model."""

import asyncio
import json
import sys

from langchain_core.outputs import Generation, LLMResult
from ragas import SingleTurnSample, metrics
from ragas.embeddings import BaseRagasEmbeddings
from ragas.llms import BaseRagasLLM


class Scripted(BaseRagasLLM):
    def __init__(self, replies):
        super().__init__()
        self.replies = iter(replies)
        self.calls = 0

    def generate_text(self, prompt, n=1, **_):
        self.calls += n
        texts = [json.dumps(next(self.replies)) for _ in range(n)]
        return LLMResult(generations=[[Generation(text=text) for text in texts]])

    async def agenerate_text(self, prompt, n=1, **_):
        return self.generate_text(prompt, n)

    def is_finished(self, response):
        return True


class Table(BaseRagasEmbeddings):
    def __init__(self, vectors):
        super().__init__()
        self.vectors = vectors

    def embed_query(self, text):
        return self.vectors[text]

    def embed_documents(self, texts):
        return [self.vectors[text] for text in texts]

    async def aembed_query(self, text):
        return self.embed_query(text)

    async def aembed_documents(self, texts):
        return self.embed_documents(texts)

    async def embed_text(self, text, is_async=True):
        return self.embed_query(text)


def flagged(flags, key):
    return [{"statement": "s", "reason": "r", key: int(flag)} for flag in flags]


def metrics_and_replies(scenario):
    embeddings = Table(scenario["vectors"])
    answered, expected = scenario["answer_claims"], scenario["reference_claims"]
    claims = [{"statements": ["s"] * len(side)} for side in (answered, expected)]
    counts = {"TP": answered.count(True), "FP": answered.count(False), "FN": expected.count(False)}
    classes = {name: [{"statement": "s", "reason": "r"}] * count for name, count in counts.items()}
    correctness = metrics.AnswerCorrectness(
        weights=scenario["weights"],
        beta=scenario["beta"],
        answer_similarity=metrics.AnswerSimilarity(embeddings=embeddings),
    )
    return {
        "faithfulness": (
            metrics.Faithfulness(),
            [claims[0], {"statements": flagged(answered, "verdict")}],
        ),
        "answer_correctness": (correctness, [*claims, classes]),
        "answer_relevancy": (
            metrics.AnswerRelevancy(embeddings=embeddings),
            [
                {"question": f"guess {index}", "noncommittal": int(flag)}
                for index, flag in enumerate(scenario["evasive"])
            ],
        ),
        "context_recall": (
            metrics.ContextRecall(),
            [{"classifications": flagged(expected, "attributed")}],
        ),
        "context_precision": (metrics.ContextPrecision(), flagged(scenario["useful"], "verdict")),
    }


async def score(scenario):
    item = scenario["item"]
    sample = SingleTurnSample(
        user_input=item["question"],
        response=item["answer"],
        reference=item["reference"],
        retrieved_contexts=item["contexts"],
    )
    results = {}
    for name, (metric, replies) in metrics_and_replies(scenario).items():
        metric.llm = Scripted(replies)
        value = await metric.single_turn_ascore(sample)
        results[name] = {"value": float(value), "calls": metric.llm.calls}
    return results


async def main():
    print(json.dumps([await score(scenario) for scenario in json.load(sys.stdin)]))


if __name__ == "__main__":
    asyncio.run(main())
