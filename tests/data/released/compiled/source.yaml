apiVersion: v1
kind: Secret
metadata:
  name: keys
  labels: {cachecar.dev/secret: "true"}
stringData: {openai: made-up-provider-key, admin: made-up-admin-key}
---
apiVersion: cachecar.dev/v1alpha1
kind: CacheConfig
metadata: {name: default}
spec:
  providers:
    - {name: main, type: openai, baseUrl: "http://127.0.0.1:9/v1", apiKey: {secretKeyRef: {name: keys, key: openai}}}
    - {name: claude, type: anthropic, baseUrl: "http://127.0.0.1:9"}
  models:
    - {name: smart, targets: [{provider: main, model: large}, {provider: claude, model: backup}]}
  admin: {key: {secretKeyRef: {name: keys, key: admin}}}
  exact: {ttl: 2h, maxMemory: 16Mi}
  ignoreFields: [user]
  partitionBy: {headers: [X-Tenant]}
  limits: {requestBody: 8Mi}
  telemetry: {logLevel: info}
  sidecar: {env: [{name: TZ, value: UTC}]}
  guardrailChain: baseline
  workflows:
    - {name: legal, match: {userPath: /team/legal}, cache: false}
---
apiVersion: cachecar.dev/v1alpha1
kind: GuardrailChain
metadata: {name: baseline}
spec:
  prompt:
    - {name: people, pii: {entities: [email], restore: true}}
    - {name: tone, systemPrompt: {content: Be brief.}}
  response:
    - {name: keys, replace: {pattern: 'sk-\w+', with: "[key]"}}
---
apiVersion: cachecar.dev/v1alpha1
kind: ClusterGuardrailChain
metadata: {name: company}
spec:
  prompt:
    - {name: words, block: {words: [forbidden]}}
