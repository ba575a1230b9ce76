"""Run and export evals in the format of OpenAI Evals."""
