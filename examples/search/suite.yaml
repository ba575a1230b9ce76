name: ferry-search
description: Does weighting rare word stems find better answers than counting shared words?
cases: questions.csv

variants:
  shared-words: {function: "search.py:by_shared_words"}
  rare-stems: {function: "search.py:by_rare_stems"}

metrics: [includes, "search.py:right_page"]

gates:
  - {metric: includes, variant: rare-stems, min: 0.7, confidence: 0.95}
  - {metric: right_page, baseline: shared-words, max_drop: 0.1}
