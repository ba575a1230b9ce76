name: kubernetes-policies
description: Turn a rule into something that the cluster enforces.

target:
  model: openai/gpt-6.1-terra
  system: |
    Turn the rule into Kubernetes resources that enforce it, using built-in kinds only. Say what
    will be refused, and how to roll it out safely.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - rubric: {as: k8s_correctness, file: rubrics/k8s_correctness.md, scale: [wrong, flawed, sound]}
  - comparative: {rubric: rubrics/policies.md}

cases:
  - id: restricted-pods
    metadata: {tool: policy, complexity: low}
    input: |
      No pod in namespace payments may run as root or be privileged. Leave other namespaces alone.
    reference: |
      Label the namespace payments with pod-security.kubernetes.io/enforce: restricted, after
      trying warn or audit. It does not use PodSecurityPolicy, which was removed.

  - id: read-logs-only
    metadata: {tool: policy, complexity: medium}
    input: |
      The group support may list pods and read their logs in namespace shop. It must not read
      secrets or open a shell.
    reference: |
      A Role in shop that only reads pods and pods/log, and a RoleBinding to the group support.
      It has no wildcard, secrets, pods/exec or ClusterRoleBinding.

  - id: database-ingress
    metadata: {tool: policy, complexity: high}
    input: |
      Pods labelled app=db in namespace data accept traffic only on 5432, and only from pods
      labelled app=api in namespace core.
    reference: |
      A NetworkPolicy in data for app=db, with one ingress rule for TCP 5432 whose
      namespaceSelector and podSelector are in the same entry of from, so that both must hold.
