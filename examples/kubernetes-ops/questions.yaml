name: kubernetes-questions
description: Ask what is needed to configure a chosen solution.

target:
  model: openai/gpt-6.1-terra
  system: |
    The resources for a Kubernetes solution are chosen. Write the questions that settle their
    configuration, required ones first, each with a safe default where there is one.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - comparative: {rubric: rubrics/questions.md}

cases:
  - id: web-app
    metadata: {tool: recommend, phase: question_generation, complexity: low}
    input: |
      Need: a public web shop. Chosen: Deployment, Service, Ingress, HorizontalPodAutoscaler.
    reference: |
      The questions cover the image, port, host name and TLS, requests and limits, health
      checks, and the least and most replicas.

  - id: postgres
    metadata: {tool: recommend, phase: question_generation, complexity: medium}
    input: |
      Need: PostgreSQL for orders, in production. Chosen: a CloudNativePG Cluster and a
      ScheduledBackup. Already known: version 16, in namespace orders.
    reference: |
      The questions cover the number of instances, storage size and class, resources,
      credentials, and where and how often to back up. None asks for the version or namespace.

  - id: queue-worker
    metadata: {tool: recommend, phase: question_generation, complexity: high}
    input: |
      Need: workers that drain a RabbitMQ queue, where a message can take ten minutes.
      Chosen: Deployment, and a KEDA ScaledObject and TriggerAuthentication.
    reference: |
      The questions cover the image, the queue and its credentials, messages per replica, the
      least and most replicas, and a grace period long enough to finish a message.
