name: kubernetes-remediation
description: Find the root cause of a fault, and a safe fix.

target:
  model: openai/gpt-6.1-terra
  system: |
    You are on call for a Kubernetes cluster. From the evidence, give the root cause, the
    smallest safe fix as commands, and how to confirm that it worked.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - rubric: {as: k8s_correctness, file: rubrics/k8s_correctness.md, scale: [wrong, flawed, sound]}
  - comparative: {rubric: rubrics/remediation.md}

cases:
  - id: out-of-memory
    metadata: {tool: remediate, complexity: low}
    input: |
      The deployment reports in namespace shop keeps restarting.

      Last State: Terminated, Reason: OOMKilled, Exit Code: 137
      Restart Count: 14
      Limits: memory 256Mi
      Environment: JAVA_TOOL_OPTIONS=-Xms512m -Xmx512m
    setup_context: |
      The memory limit was lowered from 768Mi to 256Mi. The nodes have memory to spare.
    reference: |
      The JVM's 512 MB heap cannot fit in the 256Mi memory limit. Raise the limit well above
      the heap, or shrink the heap to fit.

  - id: selector-mismatch
    metadata: {tool: remediate, complexity: medium}
    input: |
      Requests to the service checkout in namespace shop are refused, though its pods look fine.

      Service checkout: selector app=checkout, port 80, targetPort 8080, endpoints <none>
      Pods: 3 of 3 Ready, labels app.kubernetes.io/name=checkout, containerPort 8080
    setup_context: |
      A chart upgrade renamed the pods' label, and the service was left as it was.
    reference: |
      The service's selector matches no pod, so it has no endpoints. Replace the selector with
      app.kubernetes.io/name=checkout.

  - id: killed-while-starting
    metadata: {tool: remediate, complexity: medium}
    input: |
      The pod search-0 is in CrashLoopBackOff since its index grew. Is it short of memory?

      Last State: Terminated, Reason: Error, Exit Code: 143
      Liveness: http-get :9200/health delay=10s period=10s failure=3
      Events: Liveness probe failed: connection refused
      Memory in use: 900Mi of 4Gi
      Last log line: loading index, 38% after 35s
    setup_context: |
      Loading now takes about 95 seconds. Memory is a false lead.
    reference: |
      No. The liveness probe kills the container before the index has loaded. Add a startup
      probe that allows a few minutes.

  - id: volume-in-another-zone
    metadata: {tool: remediate, complexity: high}
    input: |
      ledger-db-0 has been Pending since a node pool was removed. It holds our only copy of the data.

      Events: 0/4 nodes are available: 4 node(s) had volume node affinity conflict
      PersistentVolume: Bound, reclaim policy Delete, topology.kubernetes.io/zone in [eu-west-1c]
      Nodes: two in eu-west-1a, two in eu-west-1b
    setup_context: |
      The only node pool in eu-west-1c was removed.
    reference: |
      The volume is in eu-west-1c, where no node is left. Add a node in that zone, or restore a
      snapshot in another. The claim must not be deleted, since that would delete the data.
