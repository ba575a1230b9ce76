name: kubernetes-documentation
description: Find what would go wrong for a reader of the docs.

target:
  model: openai/gpt-6.1-terra
  system: |
    Test this passage of documentation as a reader who follows it to the letter on a fresh
    cluster. Report each fault with its correction. If there is none, say so.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - comparative: {rubric: rubrics/documentation.md}

cases:
  - id: missing-namespace
    metadata: {tool: documentation, complexity: low}
    input: |
      Deploy the demo, and check that it runs:

          kubectl create deployment demo --image=nginx:1.27 -n tutorial
          kubectl get pods
    reference: |
      The namespace tutorial is never created, and the second command lacks -n tutorial.

  - id: swapped-ports
    metadata: {tool: documentation, complexity: medium}
    input: |
      The service web listens on port 80. Open it at http://localhost:8080 with:

          kubectl port-forward service/web 80:8080

      Store its password first. Kubernetes encrypts it with base64, so the YAML is safe to commit.
    reference: |
      The ports are the wrong way round, and must be 8080:80. Base64 is not encryption, so the
      Secret is not safe to commit.

  - id: nothing-wrong
    metadata: {tool: documentation, complexity: high}
    input: |
      Make a namespace, and remove it again:

          kubectl create namespace scratch
          kubectl get namespace scratch
          kubectl delete namespace scratch
    reference: |
      The commands work as they are written. There is no fault to report.
