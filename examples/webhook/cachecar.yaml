# python3 examples/webhook/webhook.py &
# cachecar serve -f examples/webhook/cachecar.yaml
apiVersion: cachecar.dev/v1alpha1
kind: CacheConfig
metadata: {name: default}
spec:
  providers:
    - {name: openai, type: openai, baseUrl: "https://api.openai.com/v1"}
  guardrailChain: by-team
---
apiVersion: cachecar.dev/v1alpha1
kind: GuardrailChain
metadata: {name: by-team}
spec:
  prompt:
    - {name: tools, webhook: {url: "http://127.0.0.1:8090", version: "1"}}
  response:
    - {name: tickets, webhook: {url: "http://127.0.0.1:8090", version: "1"}}
