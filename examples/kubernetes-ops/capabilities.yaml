name: kubernetes-capabilities
description: Infer what a resource can do from its schema.

target:
  model: openai/gpt-6.1-terra
  system: |
    From the schema, say what the resource can do. Reply with a JSON object: capabilities (a
    list), providers (a list, empty if it is tied to none), complexity (low, medium or high)
    and description (one sentence).
judge: {model: openai/gpt-6.1-sol}

metrics:
  - correctness
  - comparative: {rubric: rubrics/capabilities.md}

cases:
  - id: managed-sql
    metadata: {tool: capability, complexity: low}
    input: |
      SQLInstance.platform.example.com
      spec.engine: postgres | mysql
      spec.cloud: aws | gcp
      spec.size: small | medium | large
      spec.backup.retentionDays: integer
    reference: |
      A managed PostgreSQL or MySQL database in three sizes, with backups, on AWS or GCP. It does
      not claim Azure or replication.

  - id: certificate
    metadata: {tool: capability, complexity: medium}
    input: |
      Certificate.cert-manager.io
      spec.dnsNames: list of names
      spec.issuerRef: the issuer that signs it
      spec.secretName: where the key pair is stored
      spec.renewBefore: duration
      spec.privateKey.rotationPolicy: Never | Always
    reference: |
      It issues TLS certificates into a Secret, renews them, and can rotate their private keys.
      It is tied to no cloud provider.

  - id: misleading-name
    metadata: {tool: capability, complexity: high}
    input: |
      Vault.archive.example.com
      spec.claimSelector: the PersistentVolumeClaims to copy
      spec.schedule: cron expression
      spec.s3.bucket: string
      spec.keepLast: integer
    reference: |
      It makes scheduled backups of volumes to S3 storage, with retention. Despite its name, it
      does not manage secrets.
