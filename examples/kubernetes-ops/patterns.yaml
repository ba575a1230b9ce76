name: kubernetes-patterns
description: Draft a reusable deployment pattern.

target:
  model: openai/gpt-6.1-terra
  system: |
    Draft a deployment pattern for a Kubernetes platform team: the phrases in a user's request
    that should trigger it, the resources that it suggests, and its rationale.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - rubric: {as: k8s_correctness, file: rubrics/k8s_correctness.md, scale: [wrong, flawed, sound]}
  - comparative: {rubric: rubrics/patterns.md}

cases:
  - id: horizontal-scaling
    metadata: {tool: pattern, complexity: low}
    input: |
      A pattern for stateless services whose load varies. Start from the trigger "scaling".
    reference: |
      Triggers such as autoscaling, traffic spikes and variable load. A Deployment with resource
      requests and a HorizontalPodAutoscaler.

  - id: public-https
    metadata: {tool: pattern, complexity: medium}
    input: |
      A pattern for public HTTPS services. We run an ingress controller and cert-manager.
      It must not fire for internal services.
    reference: |
      Triggers such as public, internet-facing and custom domain, and no bare "service". A
      Service, and an Ingress with TLS from cert-manager.

  - id: clustered-store
    metadata: {tool: pattern, complexity: high}
    input: |
      A pattern for quorum-based stores that have no operator. Start from the trigger "etcd".
    reference: |
      Triggers such as quorum, Raft and ZooKeeper. A StatefulSet of an odd size with volume
      claim templates, a headless Service, spreading over nodes, and a PodDisruptionBudget.
