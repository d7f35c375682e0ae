apiVersion: v2
name: cachecar
description: Gives every pod that calls an LLM its own caching, guarded gateway.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [llm, cache, guardrails, sidecar]
