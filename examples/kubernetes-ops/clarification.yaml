name: kubernetes-clarification
description: Find what a vague request leaves out.

target:
  model: openai/gpt-6.1-terra
  system: |
    A user wants something deployed on Kubernetes. Design nothing yet. List the few missing
    requirements that would most change the design, and why each matters.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - comparative: {rubric: rubrics/clarification.md}

cases:
  - id: a-database
    metadata: {tool: recommend, phase: clarification, complexity: low}
    input: |
      I need a database.
    reference: |
      It asks which engine or data model, how much data and load, whether it is for production,
      and what downtime and data loss can be borne.

  - id: public-api
    metadata: {tool: recommend, phase: clarification, complexity: medium}
    input: |
      Put our stateless Go API on the internet. The image is built, it listens on 8080, and
      we already run an ingress controller.
    reference: |
      It asks for the host name and certificate, the expected traffic, how callers are
      authenticated, and what the API depends on. It does not ask for the port or the language.

  - id: nightly-import
    metadata: {tool: recommend, phase: clarification, complexity: high}
    input: |
      Run our customer import every night. It must never process a file twice.
    reference: |
      It asks when and in which time zone, where files come from, whether the import is
      idempotent or records its progress, and what should happen on failure or overlap.
