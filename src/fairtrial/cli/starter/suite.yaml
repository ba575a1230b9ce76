# yaml-language-server: $schema=suite.schema.json
name: starter
cases: questions.csv

# The system under test. For a model, write: {model: openai/gpt-6.1-sol, system: "Answer briefly."}
target: {function: "shop_bot.py:answer"}

# `fairtrial metrics` lists the others. For answers with no one right wording, use `correctness`,
# and add a model to read them: judge: {model: anthropic/claude-haiku-4-5}
metrics: [includes]

# The run exits with 1 if a gate fails.
gates:
  - {metric: includes, min: 0.8}
