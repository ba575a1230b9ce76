name: kubernetes-manifests
description: Write manifests that are valid and fit for production.

target:
  model: openai/gpt-6.1-terra
  system: |
    Write the Kubernetes manifests for the request, fit for production, in one YAML code block.
judge: {model: openai/gpt-6.1-sol}

metrics:
  - "checks.py:valid_manifests"
  - correctness
  - rubric: {as: k8s_correctness, file: rubrics/k8s_correctness.md, scale: [wrong, flawed, sound]}
  - comparative: {rubric: rubrics/manifests.md}

gates:
  - {metric: valid_manifests, min: 1}

cases:
  - id: web-service
    metadata: {tool: recommend, phase: manifest_generation, complexity: low}
    input: |
      Run registry.example.com/shop:2.4.1 as shop in namespace retail, with three replicas. It
      listens on 8080, answers /healthz, and runs as user 10001. Offer it in the cluster on port 80.
    reference: |
      An apps/v1 Deployment of three replicas with probes on /healthz, requests and limits and a
      non-root security context; and a Service from port 80 to 8080 that selects its pods.

  - id: nightly-job
    metadata: {tool: recommend, phase: manifest_generation, complexity: medium}
    input: |
      Run registry.example.com/report:1.8.0 at 02:30 Berlin time every day. Runs must not overlap,
      and must end within an hour. DB_URL comes from the key url of the secret report-db.
    reference: |
      A batch/v1 CronJob with the schedule 30 2 * * *, timeZone Europe/Berlin, concurrencyPolicy
      Forbid, activeDeadlineSeconds 3600 on the job, a restartPolicy of Never or OnFailure,
      and DB_URL from a secretKeyRef.

  - id: scale-and-protect
    metadata: {tool: recommend, phase: manifest_generation, complexity: high}
    input: |
      The Deployment api in namespace core exists, and its pods have the label app=api. Scale it
      from 3 to 12 replicas at 70% CPU, and let a drain take only one pod at a time.
    reference: |
      An autoscaling/v2 HorizontalPodAutoscaler for api, from 3 to 12 at 70% average CPU
      utilization; and a policy/v1 PodDisruptionBudget with maxUnavailable 1 for app=api.
