name: kubernetes-solution
description: Pick the resources that meet a need.

target:
  model: openai/gpt-6.1-terra
  system: |
    Pick the Kubernetes resources that meet the need, from the built-in kinds and what is
    installed. Say what each is for. Write no manifests.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - rubric: {as: k8s_correctness, file: rubrics/k8s_correctness.md, scale: [wrong, flawed, sound]}
  - comparative: {rubric: rubrics/solution.md}

cases:
  - id: internal-docs
    metadata: {tool: recommend, phase: solution_assembly, complexity: low}
    input: |
      Need: serve a static site from an image, inside the cluster only. Short outages are fine.
      Installed: Istio, Knative, cert-manager.
    reference: |
      A Deployment and a ClusterIP Service are enough, with no Ingress or load balancer.

  - id: highly-available-postgres
    metadata: {tool: recommend, phase: solution_assembly, complexity: medium}
    input: |
      Need: PostgreSQL that survives the loss of a node, with nightly backups and alerts.
      Installed: CloudNativePG, Prometheus Operator.
    reference: |
      A CloudNativePG Cluster with several instances on different nodes, a ScheduledBackup to
      storage outside the cluster, a PodMonitor and a PrometheusRule; not a bare StatefulSet.

  - id: log-shipper
    metadata: {tool: recommend, phase: solution_assembly, complexity: high}
    input: |
      Need: ship container logs from every node, tainted ones too, with their pods' labels.
      Installed: no operators.
    reference: |
      A DaemonSet with tolerations and a read-only hostPath for the logs, a ConfigMap, and a
      ServiceAccount bound to a ClusterRole that can read pods. No custom resources.
