name: support-bot
cases: cases.csv
target:
  function: "src/supportbot/bot.py:answer"
  contexts: "src/supportbot/retriever.py:search"
metrics: [includes, retrieval.hit, cost, latency]
