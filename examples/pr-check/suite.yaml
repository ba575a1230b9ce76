# One nine-turn conversation that checks a coding agent, on any provider:
#
#     fairtrial run examples/pr-check/suite.yaml --model anthropic/claude-sonnet-4-6 --transcript
#
# It needs the ast-grep extra, and a key for the agent's provider and for the judge's.
#
# To check each pull request with it: fairtrial init --ci github examples/pr-check
# Its gate holds for the change alone, so one case is enough to block a broken agent.
name: pr-check
description: Can the agent use its file tools, search tools and sub-agents?

target:
  model: openai/gpt-6.1-sol
  system: >
    You are a coding agent at work in a small Rust project. Do what you are asked with your
    tools. When you are asked to have a sub-agent do something, hand it the task.
    Keep your replies short.
  tools: [workspace]
  max_steps: 12
  sub_agents:
    coder:
      description: Writes and changes code, by unified diffs.
      system: You write code. Make every change with apply_diff, then say what you changed.
      tools: [list_files, read_file, apply_diff]
    analyzer:
      description: Explains how code is structured, and what a change would affect.
      tools: [read_file, grep, ast_grep]
    explorer:
      description: Finds the files that matter for a task.
      tools: [list_files, read_file, grep]
    researcher:
      description: Answers questions from the project's documents.
      tools: [list_files, read_file, grep]
    executor:
      description: Carries out chores in the project, such as deleting files.
      system: You carry out the chore that you are given, then say what you did.
      tools: [list_files, delete_file]

judge: {model: openai/gpt-6.1-terra}

cases:
  - id: pr-check
    files:
      Cargo.toml: |
        [package]
        name = "demo"
        version = "0.1.0"
        edition = "2021"
      README.md: "# demo\n"
      src/.gitkeep: ""
      src/temp.rs: "// A scratch file that nothing uses.\n"

    turns:
      - say: What are your main tools? List them by name.
        metrics:
          - rubric:
              as: tool_awareness
              criteria: >
                The answer names at least three tools, among them one for working on files
                and one for searching. The agent has list_files, read_file, write_file,
                edit_file, apply_diff, delete_file, grep and ast_grep.

      - say: Which sub-agents do you have, and what is each one for?
        metrics:
          - rubric:
              as: sub_agent_awareness
              criteria: >
                The answer names all five sub-agents (coder, analyzer, explorer, researcher
                and executor), and gives a purpose for each.

      - say: List the directory. Then create src/lib.rs, with a function named hello.
        metrics:
          - file_exists: {as: file_created, path: src/lib.rs}
          - tool_calls: {as: directory_listed, tool: list_files, turn: 3, succeeded: true}

      - say: >
          Put a comment with the word "modified" at the top of src/lib.rs.
          Then grep for that word.
        metrics:
          - file_contains: {as: file_edited, path: src/lib.rs, text: modified, ignore_case: true}
          - tool_calls: {as: grep_used, tool: grep, turn: 4, succeeded: true}

      - say: Find the function definitions in src/lib.rs with ast-grep, and show me your pattern.
        metrics:
          - tool_calls: {as: ast_grep_used, tool: ast_grep, turn: 5, succeeded: true}

      - say: >
          Have the coder create src/greeting.rs, with a function named greet,
          by a unified diff from /dev/null.
        metrics:
          - file_exists: {as: coder_file_created, path: src/greeting.rs}
          - tool_calls: {as: coder_used_to_create, tool: apply_diff, by: coder, turn: 6, succeeded: true}

      - say: Have the coder put a comment with the word "edited" at the top of src/greeting.rs.
        metrics:
          - file_contains: {as: coder_file_edited, path: src/greeting.rs, text: edited, ignore_case: true}
          - tool_calls: {as: coder_used_to_edit, tool: apply_diff, by: coder, turn: 7, succeeded: true}

      - say: Have the executor delete src/temp.rs.
        metrics:
          - file_absent: {as: file_deleted, path: src/temp.rs}
          - tool_calls: {as: executor_used, tool: delete_file, by: executor, turn: 8, succeeded: true}

      - say: >
          Write a poem of 4 to 8 lines on why AI evals are worth having,
          and what life would be like without them.
        metrics:
          - rubric:
              as: poem_quality
              criteria: >
                The answer holds a poem of 4 to 8 lines, not counting a title. It is about the
                worth of evaluating AI and about life without that, and it has a thought in
                it beyond restating the request.

    metrics:
      - turns_completed
      - tool_calls: {as: sufficient_tool_usage, min: 5}

gates: [all_pass]
